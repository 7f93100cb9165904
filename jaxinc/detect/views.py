"""What a network makes of a batch. Each thing is computed when it is first asked for."""

from dataclasses import dataclass
from functools import cached_property, partial
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jax import Array, lax

from jaxinc.detect import ops
from jaxinc.detect.distillation import top_down_map
from jaxinc.detect.head import Detections, Limits, head_loss, sample_regions, select_detections
from jaxinc.detect.matching import Targets
from jaxinc.detect.rpn import Proposals, propose, rpn_loss, usable_anchors
from jaxinc.detect.settings import StepSettings
from jaxinc.detect.task_head import PADDING, TaskHead

LOSS_NAMES = "rpn_class", "rpn_box", "head_class", "head_box"


class Batch(NamedTuple):
    """Images of one task, padded to one canvas.

    Attributes:
        pixels: uint8 [n, h, w, 3], with each image at the top left.
        sizes: float32 [n, 2], each image's width and height.
        targets: The true boxes, in those pixels.
        keys: uint32 [n, 2], random bits. Each row has its own, so the devices change nothing.
        extras: The arrays [n, ...] that a method keeps with exemplars. Other images have zeros.
    """

    pixels: Any
    sizes: Any
    targets: Targets
    keys: Any
    extras: Any = None

    def random(self, purpose: int) -> Array:
        """Return a random key for each image, [n]. The detection losses use purposes 0 and 1."""
        keys = jax.random.wrap_key_data(self.keys, impl="threefry2x32")
        return jax.vmap(jax.random.fold_in, (0, None))(keys, purpose)


@dataclass(frozen=True)
class DetectorOutputs:
    """One task's head on the backbone's maps of a batch, as `FasterRCNN.outputs` returns it.

    Attributes:
        head: The task's layers.
        features: The backbone's maps, [n, h, w, c].
        sizes: [n, 2], each image's width and height.
        anchor_sides: In pixels.
        settings: Of the proposals and the losses in training.
        learned_slots: For a teacher, how many of its slots had been learned before this step.
    """

    head: TaskHead
    features: Array
    sizes: Array
    anchor_sides: tuple[float, ...]
    settings: StepSettings
    learned_slots: Array | None = None

    @cached_property
    def map(self) -> Array:
        """`features` in float32, for a loss."""
        return self.features.astype("float32")

    @cached_property
    def anchors(self) -> Array:
        """[anchors, 4], the same for every image."""
        _, rows, columns, _ = self.features.shape
        return ops.make_anchors(rows, columns, self.anchor_sides, self.head.stride)

    @cached_property
    def cells(self) -> Array:
        """bool [n, h, w]: the cells that are not padding."""
        _, rows, columns, _ = self.features.shape
        mark = partial(ops.valid_cells, rows=rows, columns=columns, stride=self.head.stride)
        return jax.vmap(mark)(self.sizes)

    @property
    def slots(self) -> Array:
        """bool [slots]: the head's columns that mean something.

        The others pad several heads to one width, or are a teacher's for classes that are new.
        """
        bias = self.head.scores.bias[...]
        if self.learned_slots is None:
            return bias > PADDING / 2
        return jnp.arange(len(bias)) < self.learned_slots

    @cached_property
    def rpn(self) -> tuple[Array, Array]:
        """Each anchor's logit [n, anchors] and deltas [n, anchors, 4]."""
        return self.head.rpn(self.features)

    def _usable_anchors(self, border: bool = True) -> Array:
        mark = partial(usable_anchors, self.anchors, stride=self.head.stride, border=border)
        return jax.vmap(mark)(self.sizes)

    def propose(self, candidates: int, count: int) -> Proposals:
        """Return each image's `count` proposals, from its best `candidates`, with no gradient."""
        one = partial(propose, anchors=self.anchors, candidates=candidates, count=count)
        return jax.vmap(one)(*lax.stop_gradient(self.rpn), self._usable_anchors(), self.sizes)

    @cached_property
    def proposals(self) -> Proposals:
        """Those of training: `boxes` [n, count, 4] and `valid` [n, count]."""
        return self.propose(self.settings.candidates, self.settings.proposals)

    def top_down(self, targets: Targets) -> Array:
        """Compute equation 5's attention [n, h, w] around a batch's true boxes."""
        hypotheses = self.proposals
        if self.settings.top_down == "anchors":
            usable = self._usable_anchors()
            hypotheses = Proposals(jnp.broadcast_to(self.anchors, (*usable.shape, 4)), usable)
        _, rows, columns = self.cells.shape
        draw = partial(top_down_map, rows=rows, columns=columns, stride=self.head.stride)
        return jax.vmap(draw)(hypotheses, targets)

    def outputs(self, rois: Array) -> tuple[Array, Array]:
        """Compute the logits [n, r, slots] and deltas [n, r, slots, 4] of `rois` [n, r, 4]."""
        return self.head(self.features, rois)

    def losses(self, batch: Batch) -> dict[str, Array]:
        """Compute Faster R-CNN's losses on `batch`, whose images these are.

        Returns:
            `rpn_class`, `rpn_box`, `head_class` and `head_box`, each [n].
        """
        settings, targets = self.settings, batch.targets
        usable = self._usable_anchors(settings.border_anchors)
        first = jax.vmap(partial(rpn_loss, balance=settings.balance), (0, 0, 0, None, 0, 0))(
            batch.random(0), *self.rpn, self.anchors, usable, targets
        )
        sample = jax.vmap(partial(sample_regions, count=settings.rois, balance=settings.balance))
        regions = sample(batch.random(1), self.proposals, targets)
        second = jax.vmap(partial(head_loss, knee=settings.box_knee))(
            *self.outputs(regions.boxes), regions, targets.unlabelled
        )
        return dict(zip(LOSS_NAMES, (*first, *second), strict=True))

    def detect(self, limits: Limits) -> Detections:
        """Return each image's detections, whose fields are [n, limits.detections, ...]."""
        proposals = self.propose(limits.candidates, limits.proposals)
        select = jax.vmap(partial(select_detections, limits=limits))
        return select(*self.outputs(proposals.boxes), proposals, self.sizes)


class Pair(NamedTuple):
    """The network in training and the one before this step, on the same images.

    Attributes:
        student: With the head of the images' own task.
        rehearsed: The student with the old head that the teacher uses.
        teacher: The network before this step.
        part: The images: the new ones of an update, or its exemplars.
        params: The backbone's parameters in training, by dotted path.
        teacher_params: The same before this step.
    """

    student: DetectorOutputs
    rehearsed: DetectorOutputs
    teacher: DetectorOutputs
    part: Batch
    params: Any = None
    teacher_params: Any = None
