"""The methods. Each trains on equation 2, and they differ in its last term."""

from collections.abc import Callable, Mapping
from typing import Any, ClassVar

import jax
import jax.numpy as jnp
from jax import Array, lax

from jaxinc.detect import distillation
from jaxinc.detect.views import Pair
from jaxinc.engine.lesson import find_class


class Method:
    """Fine-tuning, and the base of the others. A method has no state."""

    defaults: ClassVar[Mapping[str, Any]] = {}  # settings, under the preset's and the user's
    frozen: ClassVar[bool] = False  # only the first step trains the backbone
    incremental: ClassVar[bool] = True  # if not, it learns all tasks at once
    every_head: ClassVar[bool] = False  # the teacher uses each old head in turn, not only the last

    def distil(self, pair: Pair) -> Array | None:
        """Each image's distillation loss, before λ."""
        return None


class Joint(Method):
    incremental = False


class Frozen(Method):
    frozen = True


def _on_maps(loss: Callable[..., Array], pair: Pair, *attention: Array) -> Array:
    maps = pair.student.map, pair.teacher.map
    return jax.vmap(loss)(*maps, *attention, pair.student.cells)


class Feature(Method):
    def distil(self, pair: Pair) -> Array:
        return _on_maps(distillation.uniform, pair)


class Attention(Method):
    defaults = {"distil": 1000}

    def distil(self, pair: Pair) -> Array:
        return _on_maps(distillation.attention_transfer, pair)


class BottomUp(Method):
    def distil(self, pair: Pair) -> Array:
        return _on_maps(distillation.bottom_up, pair)


class TopDown(Method):
    def distil(self, pair: Pair) -> Array:
        ours = pair.student.top_down(pair.part.targets)
        own = pair.student.settings.top_down == "own"
        theirs = pair.teacher.top_down(pair.part.targets) if own else ours
        return _on_maps(distillation.attended, pair, ours, theirs)


class AFD(Method):
    """Attentive feature distillation: equation 6."""

    defaults = {"memory": 20}

    def distil(self, pair: Pair) -> Array:
        return BottomUp().distil(pair) + TopDown().distil(pair)


class LwF(Method):
    """An old head must answer as it did, on the regions that it least took for background."""

    defaults = {"distil": 0.1}  # its authors' 1 slows the new task, and keeps no more
    every_head = True

    def distil(self, pair: Pair) -> Array:
        teacher = pair.teacher
        scored, kept, drawn = teacher.settings.lwf_rois
        proposals = teacher.propose(teacher.settings.candidates, scored)
        logits, deltas = teacher.outputs(proposals.boxes)

        def choose(key: Array, logits: Array, real: Array) -> Array:
            _, best = lax.top_k(jnp.where(real, -jax.nn.log_softmax(logits)[:, 0], -1), kept)
            return jax.random.permutation(key, best)[:drawn]

        rows = jax.vmap(choose)(pair.part.random(2), logits, proposals.real)
        (rois, real), taught = jax.tree.map(
            lambda array: jax.vmap(lambda a, r: a[r])(array, rows), (proposals, (logits, deltas))
        )
        return jax.vmap(distillation.outputs)(pair.rehearsed.outputs(rois), taught, real)


DEFAULT = "afd"
METHODS: dict[str, type[Method]] = {
    "finetune": Method,
    "lwf": LwF,
    "feature": Feature,
    "attention": Attention,
    "afd-bu": BottomUp,
    "afd-td": TopDown,
    "afd": AFD,
    "joint": Joint,
    "frozen": Frozen,
}


def find_method(name: str) -> type[Method]:
    """One of METHODS, or a user's own as `module:Class`."""
    return find_class(name, METHODS, Method)
