"""The second stage: the regions that it trains on, its loss, and its detections."""

from functools import partial
from typing import NamedTuple

import jax
import jax.numpy as jnp
from jax import Array

from jaxinc.detect import boxes
from jaxinc.detect.matching import Targets, sample
from jaxinc.detect.nms import nms
from jaxinc.detect.rpn import Proposals, smooth_l1, weighted_mean

WEIGHTS = 10, 5
LEAST_SCORE = 1e-3


class Regions(NamedTuple):
    boxes: Array  # [count, 4]
    slots: Array  # [count]; 0 for the background
    deltas: Array  # [count, 4]: to the true box
    real: Array


class Detections(NamedTuple):
    boxes: Array  # [count, 4], the best first
    slots: Array
    scores: Array  # 0 for padding


def sample_regions(
    key: Array, proposals: Proposals, targets: Targets, count: int, balance: bool
) -> Regions:
    candidates = jnp.concatenate([proposals.boxes, targets.boxes])
    usable = jnp.concatenate([proposals.real, targets.slots > 0])
    draw = partial(sample, count=count, share=0.25, thresholds=(0.5, 0.5), balance=balance)
    rows, matches, positive, real = draw(key, candidates, usable, targets)
    deltas = boxes.encode(targets.boxes[matches], candidates[rows], WEIGHTS)
    return Regions(candidates[rows], positive * targets.slots[matches], deltas, real)


def head_loss(
    logits: Array, deltas: Array, regions: Regions, unlabelled: Array, knee: float
) -> Array:
    """Cross-entropy and smooth-L1. A region without a box may be of any `unlabelled` slot."""
    rows, foreground = jnp.arange(len(logits)), regions.slots > 0
    logs = jax.nn.log_softmax(logits)
    background = jax.nn.logsumexp(jnp.where(unlabelled[None], logs, -1e9), -1)
    errors = deltas[rows, regions.slots] - regions.deltas
    losses = jnp.where(foreground, smooth_l1(errors, knee) - logs[rows, regions.slots], -background)
    return weighted_mean(losses, regions.real)


def detections(
    logits: Array, deltas: Array, proposals: Proposals, size: Array, threshold: float, count: int
) -> Detections:
    scores = jax.nn.softmax(logits)[:, 1:] * proposals.real[:, None]
    slots = jnp.tile(jnp.arange(1, logits.shape[1]), len(logits))
    moved = boxes.clip(boxes.decode(deltas[:, 1:], proposals.boxes[:, None], WEIGHTS), size)
    moved, scores = moved.reshape(-1, 4), scores.ravel()
    usable = (scores >= LEAST_SCORE) & (boxes.area(moved) > 0)
    rows, real = nms(moved, jnp.where(usable, scores, -jnp.inf), threshold, count, slots)
    return Detections(moved[rows], slots[rows], scores[rows] * real)
