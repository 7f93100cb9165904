"""Statistics of the gradients of single examples."""

from collections.abc import Callable, Iterable
from functools import lru_cache
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from flax import nnx
from jax import Array, lax

from jaxinc.nn.state import Arrays, Structure, get_arrays, split
from jaxinc.train import parallel
from jaxinc.train.parallel import AXIS, ShardedBatch
from jaxinc.train.step import LossFunction


@lru_cache(maxsize=8)
def _compile(structure: Structure[Any], loss_fn: LossFunction) -> Callable[[Any, Any, Any], Any]:
    def add(totals: Arrays, batch: ShardedBatch, shared: tuple[Arrays, Any]) -> Arrays:
        arrays, context = shared

        def loss(params: Arrays) -> Array:
            terms = loss_fn(structure.merge(arrays | params), batch.rows, context).values()
            return jnp.stack(
                [(t[0] * t[1] if isinstance(t, tuple) else t).sum() for t in terms]
            ).sum()

        grads = jax.grad(loss)({name: arrays[name] for name in totals})
        squares = jax.tree.map(lambda grad: jnp.where(batch.valid[0], jnp.square(grad), 0), grads)
        return jax.tree.map(jnp.add, totals, lax.psum(squares, AXIS))

    return parallel.map_updates(add)


def sum_squared_gradients(
    module: nnx.Module, loss_fn: LossFunction, batches: Iterable[ShardedBatch], context: Any
) -> Arrays:
    """Add up the squares of each example's gradient, for every `nnx.Param` of `module`.

    Args:
        module: In evaluation mode.
        loss_fn: `loss_fn(module, batch, context)`, as for `make_train_step`.
        batches: Each has one row for every device.
        context: A tree of arrays for `loss_fn`.

    Returns:
        NumPy arrays in the parameters' shapes, by dotted path.
    """
    structure, arrays = split(module)
    add, shared = _compile(structure, loss_fn), parallel.replicate((arrays, context))
    params = get_arrays(module, nnx.Param)
    totals = parallel.replicate({name: np.zeros(p.shape, p.dtype) for name, p in params.items()})
    for batch in batches:
        totals = jax.block_until_ready(add(totals, batch, shared))
    return jax.device_get(totals)
