"""Distillation on images that are gone: joining an old head and a retrained one, layer by layer.

A linear layer's outputs on some images depend on those only through the second moments of its
inputs. So with the old moments A and the new B, the weights W that minimise the squared error to
the old layer's outputs on the old images, plus that to the new layer's on the new ones, are

    W = W_old + ((1 − s) A + s B)⁻¹ s B (W_new − W_old)

for the new images' share s, as in RegMean (Jin et al., 2023). The head changes most for inputs
unlike any that it knew. A convolution is treated as a linear layer at each offset.
"""

from collections.abc import Callable, Iterable
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
import scipy.linalg
from jax import Array, lax

from jaxinc.detect.frozen.task import head_structure
from jaxinc.detect.frozen.views import HeadOutputs
from jaxinc.detect.rpn import Proposals
from jaxinc.detect.settings import StepSettings
from jaxinc.detect.views import Batch
from jaxinc.nn.state import Arrays
from jaxinc.train import parallel
from jaxinc.train.parallel import ShardedBatch

SHRINKAGE = 0.1  # the share of their mean that is added to the moments' diagonal
_REGIONS = 32


def _sum_moments(arrays: Arrays, batch: Batch) -> dict[str, Array]:
    """By layer. Half of an image's weight is the top-down attention, and half is spread evenly."""
    head, targets = head_structure().merge(arrays), batch.targets
    outputs = HeadOutputs(head, batch.pixels, batch.sizes, StepSettings())
    objects = outputs.top_down(targets, Proposals(targets.boxes, targets.slots > 0))
    parts = objects * outputs.cells, outputs.cells
    attention = sum(x / jnp.maximum(x.sum((1, 2), keepdims=True), 1e-6) for x in parts)

    logits, boxes = outputs.rpn
    _, best = lax.top_k(logits.max(-1), min(_REGIONS, logits.shape[1]))
    crops = outputs.crop(jnp.take_along_axis(boxes, best[..., None], 1))
    hidden, valid = jax.vmap(head.embed_crops)(crops), outputs.cells.any((1, 2))

    def sum_products(x: Array, weights: Any) -> Array:
        weights = weights.reshape(weights.shape + (1,) * (x.ndim - weights.ndim))
        rows = (x * jnp.sqrt(weights.astype(jnp.float32))).reshape(-1, x.shape[-1])
        return (rows.T @ rows)[None]

    *inputs, own_map = (sum_products(x, attention) for x in outputs.activations)
    return {
        "projection": sum_products(batch.pixels, attention),
        **{f"convs.{index}": moments for index, moments in enumerate(inputs)},
        **dict.fromkeys(("cell_scores", "cell_boxes"), own_map),
        "hidden": sum_products(crops, valid),
        **dict.fromkeys(("scores", "deltas"), sum_products(hidden, valid)),
    }


_compiled = parallel.map_batches(_sum_moments)


def measure_moments(
    head: Arrays, batches: Iterable[Callable[[], ShardedBatch]], batch_size: int
) -> Arrays:
    """Return the mean second moments of the inputs of each of a `LightHead`'s layers, [d, d]."""
    totals: Arrays = {}
    arrays, count = parallel.replicate(head), 0
    for read in batches:
        sums = _compiled(arrays, read().rows)
        for layer, shares in sums.items():
            totals[layer] = totals.get(layer, 0) + parallel.gather(shares, len(jax.devices())).sum(
                0
            )
        count += batch_size
    return {layer: total / count for layer, total in totals.items()}


def blend_heads(old: Arrays, new: Arrays, before: Arrays, after: Arrays, share: float) -> Arrays:
    """Return the head that is nearest to `old` on the old images, and to `new` on the new ones.

    Args:
        old: The arrays of a `LightHead`.
        new: The same after training on the new images.
        before: What `measure_moments` gave on the old images.
        after: What it gave on the new ones.
        share: The weight of the new images, from 0 to 1. Biases move by this share.
    """
    blended = {name: old[name] + np.float32(share) * (new[name] - old[name]) for name in old}
    for layer in before:
        width, name = len(before[layer]), f"{layer}.weight"
        first, second = (
            x + SHRINKAGE * (np.trace(x) / width + 1e-12) * np.eye(width)
            for x in (before[layer], after[layer])
        )
        mix = scipy.linalg.solve(
            (1 - share) * first + share * second, share * second, assume_a="pos"
        )
        change = (new[name] - old[name]).reshape(-1, width, old[name].shape[-1])
        blended[name] = old[name] + (mix @ change).reshape(old[name].shape).astype(np.float32)
    return blended
