"""The second stage: the regions that it trains on, its loss, and its detections."""

from functools import partial
from typing import NamedTuple

import jax
import jax.numpy as jnp
from jax import Array

from jaxinc.detect import ops
from jaxinc.detect.matching import Targets, sample
from jaxinc.detect.rpn import Proposals, smooth_l1, weighted_mean

WEIGHTS = 10, 5  # of the box coding
SCORE_FLOOR = 1e-3  # under which there is no detection


class Regions(NamedTuple):
    """The regions of one image that the head trains on."""

    boxes: Array  # [count, 4]
    slots: Array  # [count]; 0 for the background
    deltas: Array  # [count, 4]: to the true box
    valid: Array  # bool [count]


class Limits(NamedTuple):
    """How many boxes each stage of detection keeps of an image.

    Attributes:
        candidates: The anchors before the RPN's NMS.
        proposals: Those after it.
        detections: The final boxes.
        nms: The IoU over which a class's detections suppress each other.
        gate: On a frozen backbone, how many of its class's radii away a region may lie, or None.
    """

    candidates: int = 2000
    proposals: int = 300
    detections: int = 100
    nms: float = 0.5
    gate: float | None = 1.5


class Detections(NamedTuple):
    """An image's detections, the best first. In a batch, each field has a first axis n.

    Attributes:
        boxes: [count, 4].
        slots: int [count]. The task's first class is slot 1.
        scores: [count], which are 0 for padding.
    """

    boxes: Array
    slots: Array
    scores: Array


def sample_regions(
    key: Array, proposals: Proposals, targets: Targets, count: int, balance: bool
) -> Regions:
    """Draw `count` regions from the proposals and the true boxes, at most a quarter on objects."""
    candidates = jnp.concatenate([proposals.boxes, targets.boxes])
    usable = jnp.concatenate([proposals.valid, targets.slots > 0])
    draw = partial(sample, count=count, share=0.25, thresholds=(0.5, 0.5), balance=balance)
    rows, matches, positive, valid = draw(key, candidates, usable, targets)
    deltas = ops.encode(targets.boxes[matches], candidates[rows], WEIGHTS)
    return Regions(candidates[rows], positive * targets.slots[matches], deltas, valid)


def head_loss(
    logits: Array, deltas: Array, regions: Regions, unlabelled: Array, knee: float
) -> tuple[Array, Array]:
    """Compute the head's two losses, as means over the valid regions.

    Args:
        logits: [r, slots].
        deltas: [r, slots, 4].
        regions: What `sample_regions` drew.
        unlabelled: bool [slots]. A region without a box may be any of these slots.
        knee: Of the smooth-L1 loss.

    Returns:
        The cross-entropy, and the smooth-L1 loss of the objects' boxes.
    """
    rows, foreground = jnp.arange(len(logits)), regions.slots > 0
    logs = jax.nn.log_softmax(logits)
    background = jax.nn.logsumexp(jnp.where(unlabelled[None], logs, -1e9), -1)
    cross_entropy = -jnp.where(foreground, logs[rows, regions.slots], background)
    errors = jnp.where(foreground, smooth_l1(deltas[rows, regions.slots] - regions.deltas, knee), 0)
    return weighted_mean(cross_entropy, regions.valid), weighted_mean(errors, regions.valid)


def score_boxes(logits: Array, deltas: Array, rois: Array, size: Array) -> tuple[Array, Array]:
    """Return each class's box [r, classes, 4] and score [r, classes], or 0 for no detection."""
    scores = jax.nn.softmax(logits)[:, 1:]
    moved = ops.clip(ops.decode(deltas[:, 1:], rois[:, None], WEIGHTS), size)
    return moved, jnp.where((scores >= SCORE_FLOOR) & (ops.area(moved) > 0), scores, 0)


def select_detections(
    logits: Array, deltas: Array, proposals: Proposals, size: Array, limits: Limits
) -> Detections:
    """Turn `logits` [r, slots] and `deltas` [r, slots, 4] into boxes, with NMS by class."""
    moved, scores = score_boxes(logits, deltas, proposals.boxes, size)
    moved, scores = moved.reshape(-1, 4), (scores * proposals.valid[:, None]).ravel()
    slots = jnp.tile(jnp.arange(1, logits.shape[1]), len(logits))
    ranked = jnp.where(scores > 0, scores, -jnp.inf)
    rows, valid = ops.nms(moved, ranked, limits.nms, limits.detections, slots)
    return Detections(moved[rows], slots[rows], scores[rows] * valid)
