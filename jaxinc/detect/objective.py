"""What the compiled step computes for a detector: equation 2."""

from dataclasses import dataclass, replace
from functools import partial
from typing import NamedTuple

import jax
import jax.numpy as jnp
from jax import Array, lax

from jaxinc.detect import network
from jaxinc.detect.distillation import energy
from jaxinc.detect.head import head_loss, sample_regions
from jaxinc.detect.methods import Method
from jaxinc.detect.rpn import rpn_loss, usable_anchors
from jaxinc.detect.settings import StepSettings
from jaxinc.detect.views import Pair, Part, View
from jaxinc.engine.parallel import AXIS
from jaxinc.nn.backbone import Arrays


class Role(NamedTuple):
    """A part's key in a batch. Being a key, it is static."""

    exemplars: bool
    task: int
    teacher: int  # the old task whose head the teacher uses; -1 for no teacher


class Weights(NamedTuple):
    backbone: Arrays
    heads: dict[int, Arrays]  # by task


def detection_loss(view: View, part: Part) -> Array:
    """Each image's four losses, added."""
    settings, anchors, targets = view.settings, view.anchors, part.targets
    usable = jax.vmap(partial(usable_anchors, anchors, border=settings.border_anchors))
    first = jax.vmap(partial(rpn_loss, balance=settings.balance), (0, 0, 0, None, 0, 0))(
        part.random(0), *view.rpn, anchors, usable(view.sizes), targets
    )
    sample = jax.vmap(partial(sample_regions, count=settings.rois, balance=settings.balance))
    regions = sample(part.random(1), view.proposals, targets)
    second = jax.vmap(partial(head_loss, knee=settings.box_knee))
    return first + second(*view.outputs(regions.boxes), regions, targets.unlabelled)


def strength(teacher: View) -> Array | float:
    """λ. Unless it is set, each image's is relative to the energy of the teacher's mean cell."""
    if teacher.settings.distil is not None:
        return teacher.settings.distil
    total = jnp.where(teacher.cells, energy(teacher.map), 0).sum((1, 2))
    return teacher.settings.distil_relative * teacher.cells.sum((1, 2)) / (total + 1e-6)


@dataclass(frozen=True)
class DetectorObjective:
    """`before` is the whole model, and so the teacher. `params` replace its trained arrays."""

    settings: StepSettings
    method: type[Method]

    def __call__(
        self,
        params: Weights,
        stats: None,
        before: Weights,
        batch: dict[Role, Part],
        mask: dict[Role, Array],
    ) -> tuple[dict[Role, Array], None]:
        name, arrays = self.settings.backbone, before.backbone | params.backbone
        heads = before.heads | params.heads
        counts = {role: lax.psum(real.sum(), AXIS) for role, real in mask.items()}
        losses = {}
        for role, part in batch.items():
            frozen = network.frozen_features(self.settings, arrays, part.pixels, part.sizes)
            features = network.shared_features(name, arrays, frozen)
            student = View(self.settings, arrays, heads[role.task], features, part.sizes)
            losses[role] = detection_loss(student, part)
            if role.teacher < 0:
                continue
            taught = network.shared_features(name, before.backbone, frozen)
            head = before.heads[role.teacher]
            teacher = View(self.settings, before.backbone, head, taught, part.sizes)
            pair = Pair(student, replace(student, head=heads[role.teacher]), teacher, part)
            if (distilled := self.method().distil(pair)) is not None:
                # Its mean is over the whole batch, where the detection losses have one per part.
                share = counts[role] / sum(counts.values())
                losses[role] += share * strength(teacher) * distilled
        return losses, stats
