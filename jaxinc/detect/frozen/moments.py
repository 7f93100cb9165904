"""Distillation on images that are gone, from the second moments of each layer's inputs.

Over inputs whose second moments are M, a change D of a linear layer's weights changes its outputs
by a mean square of trace(Dᵀ M D). So M is all that feature distillation needs of the old images.
A convolution is treated as a linear layer at each offset.
"""

from collections.abc import Callable, Iterable
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from jaxinc.detect.frozen.task import head_structure
from jaxinc.detect.frozen.views import HeadOutputs
from jaxinc.detect.rpn import Proposals
from jaxinc.detect.settings import StepSettings
from jaxinc.detect.views import Batch
from jaxinc.nn.state import Arrays
from jaxinc.train import parallel
from jaxinc.train.parallel import ShardedBatch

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


def scale_moments(head: Arrays, moments: Arrays, weight: float) -> dict[str, tuple[Any, Any]]:
    """Return each layer's moments, and `weight` over the mean square of that layer's outputs."""
    return {
        layer: (own, np.float32(weight / (_measure_outputs(head[f"{layer}.weight"], own) + 1e-12)))
        for layer, own in moments.items()
    }


def _measure_outputs(weights: Any, moments: Any) -> Any:
    """trace(Wᵀ M W), summed over a convolution's offsets or a crop's bins."""
    width = len(moments)
    columns = weights.reshape(-1, width, weights.shape[-1]).swapaxes(0, 1).reshape(width, -1)
    return (columns * (moments @ columns)).sum()


def drift_loss(head: Arrays, old: Arrays, scaled: dict[str, tuple[Any, Any]]) -> Array:
    """Compute the relative squared change of each layer's outputs on the old images, summed.

    Args:
        head: The arrays of a `LightHead` in training.
        old: Those before the lesson.
        scaled: What `scale_moments` returned for `old`.
    """
    total = jnp.zeros(())
    for layer, (moments, factor) in scaled.items():
        weights, biases = (head[key] - old[key] for key in (f"{layer}.weight", f"{layer}.bias"))
        total += factor * (_measure_outputs(weights, moments) + jnp.square(biases).sum())
    return total
