"""The distillation losses of one image. Maps are [h, w, c], and `cells` [h, w] marks real cells.

Equation numbers are those of Liu et al., *Multi-Task Incremental Learning for Object Detection*.
"""

import jax.numpy as jnp
from jax import Array

from jaxinc.detect.boxes import STRIDE, iou
from jaxinc.detect.matching import Targets
from jaxinc.detect.rpn import Proposals, smooth_l1


def _unit(attention: Array, cells: Array) -> Array:
    attention = jnp.where(cells, attention, 0)
    return attention / jnp.sqrt(jnp.square(attention).sum() + 1e-12)


def energy(features: Array) -> Array:
    """Equation 4: the self-attention map."""
    return jnp.square(features).sum(-1)


def attended(student: Array, teacher: Array, ours: Array, theirs: Array, cells: Array) -> Array:
    """Equations 3 and 5, with the student's and the teacher's attention maps."""
    ours, theirs = (_unit(attention, cells)[..., None] for attention in (ours, theirs))
    return jnp.square(ours * student - theirs * teacher).sum() / 2


def bottom_up(student: Array, teacher: Array, cells: Array) -> Array:
    return attended(student, teacher, energy(student), energy(teacher), cells)


def uniform(student: Array, teacher: Array, cells: Array) -> Array:
    """Feature distillation: equation 3 with the same attention everywhere."""
    return attended(student, teacher, jnp.ones(cells.shape), jnp.ones(cells.shape), cells)


def attention_transfer(student: Array, teacher: Array, cells: Array) -> Array:
    """Zagoruyko and Komodakis: the mean squared difference of the unit self-attention maps."""
    difference = _unit(energy(student), cells) - _unit(energy(teacher), cells)
    return jnp.square(difference).sum() / jnp.maximum(cells.sum(), 1)


def top_down_map(proposals: Proposals, targets: Targets, rows: int, columns: int) -> Array:
    """Equation 5's M: for each true box, the mean filled proposal above half its best IoU."""
    usable = proposals.real[:, None] & (targets.slots > 0)[None]
    ious = jnp.where(usable, iou(proposals.boxes, targets.boxes), 0)
    chosen = ious > ious.max(0, keepdims=True) / 2
    weights = (chosen / jnp.maximum(chosen.sum(0, keepdims=True), 1)).sum(1)

    def covered(axis: int, count: int) -> Array:
        """[proposals, count]: the share of each cell along `axis`."""
        start, end = jnp.split(proposals.boxes[:, axis::2] / STRIDE, 2, axis=1)
        edges = jnp.arange(count)[None]
        return (end - edges).clip(0, 1) - (start - edges).clip(0, 1)

    return jnp.einsum("p,ph,pw->hw", weights, covered(1, rows), covered(0, columns))


def outputs(student: tuple[Array, Array], teacher: tuple[Array, Array], real: Array) -> Array:
    """Shmelkov et al., on each region's logits [r, slots] and deltas [r, slots, 4]."""
    logits = student[0] - teacher[0]
    losses = jnp.square(logits - logits.mean(1, keepdims=True)).mean(1)
    losses += smooth_l1((student[1] - teacher[1])[:, 1:], 1).mean(1)
    return jnp.where(real, losses, 0).sum() / jnp.maximum(real.sum(), 1)
