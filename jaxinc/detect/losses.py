"""The losses of Faster R-CNN and of attentive feature distillation: arrays in, arrays out.

`DetectorOutputs.losses` applies the first two to a batch.
"""

import jax
import jax.numpy as jnp
from jax import Array

from jaxinc.detect.distillation import (
    attended,
    attention_transfer,
    bottom_up,
    energy,
    top_down_map,
    uniform,
)
from jaxinc.detect.head import head_loss
from jaxinc.detect.rpn import rpn_loss, smooth_l1

__all__ = [
    "afd_loss",
    "attended",
    "attention_transfer",
    "bottom_up",
    "distillation_weight",
    "energy",
    "head_loss",
    "rpn_loss",
    "smooth_l1",
    "top_down_map",
    "uniform",
]


def afd_loss(
    student: Array,
    teacher: Array,
    top_down: Array,
    cells: Array,
    teacher_top_down: Array | None = None,
) -> Array:
    """Compute attentive feature distillation, equation 6: the bottom-up plus the top-down loss.

    Args:
        student: The feature maps of the network in training, [n, h, w, c].
        teacher: Those of the network before this task, on the same images.
        top_down: Equation 5's attention [n, h, w], as `DetectorOutputs.top_down` gives it.
        cells: bool [n, h, w]: those that are not padding.
        teacher_top_down: The teacher's own attention. By default it takes the student's.

    Returns:
        Each image's loss before λ, [n].

    References:
        Liu et al., Multi-Task Incremental Learning for Object Detection, 2020.

    Example:
        >>> import jax.numpy as jnp
        >>> from jaxinc.detect.losses import afd_loss
        >>> maps, cells = jnp.ones((1, 2, 2, 3)), jnp.ones((1, 2, 2), bool)
        >>> afd_loss(2 * maps, maps, jnp.ones((1, 2, 2)), cells).tolist()
        [3.0]
    """
    theirs = top_down if teacher_top_down is None else teacher_top_down
    top = jax.vmap(attended)(student, teacher, top_down, theirs, cells)
    return jax.vmap(bottom_up)(student, teacher, cells) + top


def distillation_weight(teacher: Array, cells: Array, relative: float = 1.5) -> Array:
    """Compute a λ for each image under which the size of the backbone's features cancels.

    Args:
        teacher: The teacher's feature maps, [n, h, w, c].
        cells: bool [n, h, w]: those that are not padding.
        relative: The setting `distil_relative`.

    Returns:
        `relative` over the mean energy of each image's cells, [n].
    """
    total = jnp.where(cells, energy(teacher), 0).sum((1, 2))
    return relative * cells.sum((1, 2)) / (total + 1e-6)
