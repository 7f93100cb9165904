"""The losses of a `LightHead` on one image. A true box's slot is 1 more than its column."""

import jax
import jax.numpy as jnp
import optax
from jax import Array, lax

from jaxinc.detect import ops
from jaxinc.detect.matching import IGNORED, Targets, class_sizes, cover_ignored
from jaxinc.detect.rpn import Proposals, weighted_mean

CELLS_PER_BOX = 10
BOX_WEIGHT, REGION_WEIGHT = 3, 2
_LEAST_QUALITY = 0.2  # the target of a true box's best cell while its box is still far off
_LEAST_TOTAL = 4  # about one object's targets, so that an image without any weighs no more
_JITTERED, _JITTER = 16, 0.37  # copies of true boxes, and the most that their deltas can be


def assign_cells(
    logits: Array, boxes: Array, centres: Array, cells: Array, targets: Targets
) -> tuple[Array, Array, Array]:
    """Give each true box the cells that predict it best, as in TOOD (Feng et al., 2021).

    A box takes the 10 cells within it that have the highest √score × IoU⁴, and the cell of its
    centre. A cell that several boxes take goes to the one that it overlaps most.

    Args:
        logits: [cells, columns].
        boxes: Each cell's prediction, [cells, 4].
        centres: [cells, 2].
        cells: bool [cells]: those that are not padding.
        targets: The true boxes.

    Returns:
        For each cell: the row of its true box; the target of that box's class, which is the box's
        best IoU for its best cell and 0 for the background; and whether the cell is ignored.
    """
    start, end = targets.boxes[:, None, :2], targets.boxes[:, None, 2:]
    inside = ((centres[None] > start) & (centres[None] < end)).all(-1)
    central = (abs(centres[None] - (start + end) / 2) <= 0.5).all(-1)
    eligible = (inside | central) & cells[None] & (targets.slots > 0)[:, None]
    ious = ops.iou(targets.boxes, boxes)
    scores = jax.nn.sigmoid(logits).T[jnp.maximum(targets.slots - 1, 0)]
    fit = jnp.where(eligible, jnp.sqrt(scores) * (ious + 0.01) ** 4, 0)

    rows = jnp.arange(len(fit))[:, None]
    _, best = lax.top_k(fit, min(CELLS_PER_BOX, len(cells)))
    taken = central.at[rows, best].set(True) & eligible
    owners = jnp.where(taken, ious, -1).argmax(0)
    taken &= owners[None] == rows
    fit, quality = fit * taken, jnp.maximum((ious * taken).max(1, keepdims=True), _LEAST_QUALITY)
    goals = (quality * fit / (fit.max(1, keepdims=True) + 1e-20)).max(0)
    ignored = ((inside | central) & (targets.slots == IGNORED)[:, None]).any(0) & ~taken.any(0)
    return owners, goals, ignored


def cell_loss(
    logits: Array, boxes: Array, centres: Array, cells: Array, targets: Targets
) -> tuple[Array, Array]:
    """Compute the first stage's losses, with the arguments of `assign_cells`.

    Returns:
        The binary cross-entropy, and 3 × (1 − GIoU) weighted by the cells' targets. Both are sums,
        divided by the sum of the targets or by 4 if that is less.
    """
    owners, goals, ignored = assign_cells(
        *lax.stop_gradient((logits, boxes)), centres, cells, targets
    )
    labels = jax.nn.one_hot(targets.slots[owners] - 1, logits.shape[1]) * goals[:, None]
    entropies = optax.sigmoid_binary_cross_entropy(logits, labels).sum(1) * (cells & ~ignored)
    errors = 1 - ops.generalized_iou(boxes, targets.boxes[owners])
    total = jnp.maximum(goals.sum(), _LEAST_TOTAL)
    return entropies.sum() / total, BOX_WEIGHT * (errors * goals).sum() / total


def add_jittered(key: Array, proposals: Proposals, targets: Targets) -> Proposals:
    """Append 16 shifted and stretched copies of true boxes, drawn evenly from their classes."""
    noise, objects = jax.random.uniform(key, (_JITTERED, 9)), targets.slots > 0
    edges = (objects / jnp.maximum(class_sizes(targets.slots, objects), 1)).cumsum()
    rows = (noise[:, :1] * edges[-1] < edges[None]).argmax(1)
    copies = ops.decode(_JITTER * (noise[:, 1:5] - noise[:, 5:]), targets.boxes[rows])
    return Proposals(
        jnp.concatenate([proposals.boxes, copies]),
        jnp.concatenate([proposals.valid, objects[rows]]),
    )


def region_loss(
    logits: Array, boxes: Array, regions: Proposals, targets: Targets
) -> tuple[Array, Array]:
    """Compute the second stage's losses.

    Args:
        logits: [r, 1 + columns].
        boxes: The refined ones, [r, 4].
        regions: What the head was shown. One is an object from an IoU of 0.5.
        targets: The true boxes.

    Returns:
        2 × the mean cross-entropy, and 3 × the mean of 1 − GIoU over regions with an IoU from 0.4.
    """
    ious = ops.iou(regions.boxes, targets.boxes) * (targets.slots > 0)[None]
    matches, best = ious.argmax(1), ious.max(1)
    counted = regions.valid & ((best >= 0.5) | ~cover_ignored(regions.boxes, targets, 0.5))
    slots = jnp.where(best >= 0.5, targets.slots[matches], 0)
    entropies = optax.softmax_cross_entropy_with_integer_labels(logits, slots)
    errors = 1 - ops.generalized_iou(boxes, targets.boxes[matches])
    return (
        REGION_WEIGHT * weighted_mean(entropies, counted),
        BOX_WEIGHT * weighted_mean(errors, counted & (best >= 0.4)),
    )
