"""What a network makes of a batch within the compiled step, each thing computed when asked for."""

from dataclasses import dataclass
from functools import cached_property, partial
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jax import Array, lax

from jaxinc.detect import boxes, network
from jaxinc.detect.distillation import top_down_map
from jaxinc.detect.matching import Targets
from jaxinc.detect.rpn import Proposals, propose, usable_anchors
from jaxinc.detect.settings import StepSettings
from jaxinc.nn.backbone import Arrays


class Part(NamedTuple):
    """Images of one task on one canvas."""

    pixels: Any  # uint8 [n, h, w, 3]
    sizes: Any  # [n, 2]
    targets: Targets
    keys: Any  # uint32 [n, 2]: each row has its own, so the number of devices changes nothing

    def random(self, purpose: int) -> Array:
        keys = jax.random.wrap_key_data(self.keys, impl="threefry2x32")
        return jax.vmap(jax.random.fold_in, (0, None))(keys, purpose)


@dataclass(frozen=True)
class View:
    settings: StepSettings
    arrays: Arrays  # the backbone's
    head: Arrays
    features: Array  # the C4 map [n, h, w, c]
    sizes: Array

    @cached_property
    def map(self) -> Array:
        """`features` in float32, for a loss."""
        return self.features.astype("float32")

    @cached_property
    def anchors(self) -> Array:
        _, rows, columns, _ = self.features.shape
        return boxes.anchors(rows, columns, self.settings.anchors)

    @cached_property
    def cells(self) -> Array:
        """[n, h, w]: which are not padding."""
        _, rows, columns, _ = self.features.shape
        return jax.vmap(partial(boxes.real_cells, rows=rows, columns=columns))(self.sizes)

    @cached_property
    def rpn(self) -> tuple[Array, Array]:
        return network.rpn_outputs(self.head, self.features)

    def propose(self, candidates: int, count: int) -> Proposals:
        def one(logits: Array, deltas: Array, size: Array) -> Proposals:
            return propose(logits, deltas, anchors, size, candidates, count)

        anchors = self.anchors
        return jax.vmap(one)(*lax.stop_gradient(self.rpn), self.sizes)

    @cached_property
    def proposals(self) -> Proposals:
        """Those of training."""
        return self.propose(self.settings.candidates, self.settings.proposals)

    def top_down(self, targets: Targets) -> Array:
        """Equation 5's attention [n, h, w]."""
        hypotheses, anchors = self.proposals, self.anchors
        if self.settings.top_down == "anchors":
            usable = jax.vmap(partial(usable_anchors, anchors))(self.sizes)
            hypotheses = Proposals(jnp.broadcast_to(anchors, (*usable.shape, 4)), usable)
        _, rows, columns = self.cells.shape
        return jax.vmap(partial(top_down_map, rows=rows, columns=columns))(hypotheses, targets)

    def outputs(self, rois: Array) -> tuple[Array, Array]:
        """The head's logits and deltas."""
        name = self.settings.backbone
        return network.roi_outputs(name, self.arrays, self.head, self.features, rois)


class Pair(NamedTuple):
    """The network in training and the one before this step, on the same images."""

    student: View  # with the head of the images' own task
    rehearsed: View  # the student with the old head that the teacher uses
    teacher: View
    part: Part
