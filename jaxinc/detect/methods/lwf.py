"""Learning without Forgetting for detection (Shmelkov et al., 2017)."""

import jax
import jax.numpy as jnp
from jax import Array, lax

from jaxinc.detect import distillation
from jaxinc.detect.method import DISTILLATION_KEYS, Method
from jaxinc.detect.views import Pair


class LwF(Method):
    """An old head must answer as it did, on the regions that it least took for background."""

    defaults = {"distil": 0.1}  # its authors' 1 slows the new task, and keeps no more
    uses = DISTILLATION_KEYS | {"lwf_rois"}
    every_head = True

    def distil(self, pair: Pair) -> Array:
        teacher = pair.teacher
        scored, kept, drawn = teacher.settings.lwf_rois
        proposals = teacher.propose(teacher.settings.candidates, scored)
        logits, deltas = teacher.outputs(proposals.boxes)

        def choose(key: Array, logits: Array, valid: Array) -> Array:
            _, best = lax.top_k(jnp.where(valid, -jax.nn.log_softmax(logits)[:, 0], -1), kept)
            return jax.random.permutation(key, best)[:drawn]

        rows = jax.vmap(choose)(pair.part.random(2), logits, proposals.valid)
        (rois, valid), taught = jax.tree.map(
            lambda array: jax.vmap(lambda a, r: a[r])(array, rows), (proposals, (logits, deltas))
        )
        compare = jax.vmap(distillation.outputs, (0, 0, 0, None))
        return compare(pair.rehearsed.outputs(rois), taught, valid, teacher.slots)
