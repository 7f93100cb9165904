"""The distillation losses of one image, each a scalar.

`student` and `teacher` are feature maps [h, w, c], and `cells` [h, w] is false on padding.
Equation numbers are those of Liu et al., *Multi-Task Incremental Learning for Object Detection*.
"""

import jax.numpy as jnp
from jax import Array

from jaxinc.detect.matching import Targets
from jaxinc.detect.ops.boxes import STRIDE, coverage, iou
from jaxinc.detect.rpn import Proposals, smooth_l1


def _normalize(attention: Array, cells: Array) -> Array:
    attention = jnp.where(cells, attention, 0)
    return attention / jnp.sqrt(jnp.square(attention).sum() + 1e-12)


def energy(features: Array) -> Array:
    """Compute equation 4, the self-attention map: [..., h, w, c] → [..., h, w]."""
    return jnp.square(features).sum(-1)


def attended(student: Array, teacher: Array, ours: Array, theirs: Array, cells: Array) -> Array:
    """Compute equations 3 and 5: ½ ‖M_s F_s − M_t F_t‖², for attention maps of unit norm.

    `ours` and `theirs` [h, w] are the student's and the teacher's maps, before that scaling.
    """
    ours, theirs = (_normalize(attention, cells)[..., None] for attention in (ours, theirs))
    return jnp.square(ours * student - theirs * teacher).sum() / 2


def bottom_up(student: Array, teacher: Array, cells: Array) -> Array:
    """Compute equation 3 with each network's own `energy` as its attention."""
    return attended(student, teacher, energy(student), energy(teacher), cells)


def uniform(student: Array, teacher: Array, cells: Array) -> Array:
    """Compute plain feature distillation: equation 3 with the same attention everywhere."""
    return attended(student, teacher, jnp.ones(cells.shape), jnp.ones(cells.shape), cells)


def attention_transfer(student: Array, teacher: Array, cells: Array) -> Array:
    """Compute the mean squared difference of the unit energy maps (Zagoruyko and Komodakis)."""
    difference = _normalize(energy(student), cells) - _normalize(energy(teacher), cells)
    return jnp.square(difference).sum() / jnp.maximum(cells.sum(), 1)


def top_down_map(
    proposals: Proposals, targets: Targets, rows: int, columns: int, stride: int = STRIDE
) -> Array:
    """Compute equation 5's attention M, [rows, columns], on a map of that `stride`.

    Each true box adds the mean of the filled proposals whose IoU with it is over half the best.
    """
    usable = proposals.valid[:, None] & (targets.slots > 0)[None]
    ious = jnp.where(usable, iou(proposals.boxes, targets.boxes), 0)
    chosen = ious > ious.max(0, keepdims=True) / 2
    weights = (chosen / jnp.maximum(chosen.sum(0, keepdims=True), 1)).sum(1)
    boxes = proposals.boxes / stride
    down, across = coverage(boxes[:, 1::2], rows), coverage(boxes[:, 0::2], columns)
    return jnp.einsum("p,ph,pw->hw", weights, down, across)


def outputs(
    student: tuple[Array, Array],
    teacher: tuple[Array, Array],
    valid: Array,
    slots: Array | None = None,
) -> Array:
    """Compute the distillation of a head's outputs, as Shmelkov et al. do.

    Args:
        student: Each region's logits [r, slots] and deltas [r, slots, 4].
        teacher: The same.
        valid: bool [r]: the regions that count.
        slots: bool [slots]: the columns that are not padding. By default, all.
    """
    logits = student[0] - teacher[0]
    columns = jnp.ones((1, logits.shape[1]), bool) if slots is None else slots[None]
    losses = jnp.square(logits - logits.mean(1, keepdims=True, where=columns)).mean(
        1, where=columns
    )
    losses += smooth_l1((student[1] - teacher[1])[:, 1:], 1).mean(1, where=columns[:, 1:])
    return jnp.where(valid, losses, 0).sum() / jnp.maximum(valid.sum(), 1)
