"""The one module that calls `jax.pmap`. One device is the same code with an axis of one.

A batch's rows are dealt out in order: to the hosts, and within each to its devices.
"""

from collections.abc import Callable, Iterable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax.experimental import multihost_utils

from jaxinc.utils import hosts
from jaxinc.utils.arithmetic import ceil_div

AXIS = "batch"


class ShardedBatch(NamedTuple):
    """This host's part of a batch, laid out for its devices."""

    rows: Any  # a tree of arrays [devices, rows each, ...]
    valid: Any  # bool [devices, rows each]: which rows are not padding. None if all are


def _pmap(function: Callable[..., Any], **options: Any) -> Callable[..., Any]:
    """All programs share one axis name, or the result of one would compile the next anew."""

    def mapped(*arguments: Any) -> Any:
        # XLA's compiler crashes on several CPU devices if a program reads an empty input.
        filled = jax.tree.map(lambda x: x if x.size else jnp.zeros(x.shape, x.dtype), arguments)
        return function(*filled)

    return jax.pmap(mapped, AXIS, **options)


def map_batches(function: Callable[[Any, Any], Any]) -> Callable[[Any, Any], Any]:
    """Compile `function(replicated, batch)`, whose result has a row for each row of the batch."""
    return _pmap(function, in_axes=(None, 0))


def map_updates(function: Callable[[Any, Any, Any], Any]) -> Callable[[Any, Any, Any], Any]:
    """Compile `function(state, batch, replicated)`, for a `ShardedBatch`. It consumes `state`.

    Its result must be the same on every device; pmap does not check that.
    """
    # Given a flat tuple, pmap applies it to the leaves if there happen to be just as many.
    in_axes = None, ShardedBatch(0, 0), None
    return _pmap(function, in_axes=in_axes, out_axes=None, donate_argnums=0)


_replicate = _pmap(lambda tree, _: tree, in_axes=(None, 0), out_axes=None)
_max = _pmap(lambda number: jax.lax.pmax(number, AXIS), out_axes=None)


def replicate[T](tree: T) -> T:
    """Copy `tree` to every device, laid out as an update's result so that one program serves."""
    return _replicate(tree, np.zeros(jax.local_device_count(), np.int32))


def max_over_hosts(number: int) -> jax.Array:
    """Return the largest `number` over all hosts."""
    return _max(np.full(jax.local_device_count(), number, np.int32))


def _rows_per_host(size: int) -> int:
    return ceil_div(size, jax.device_count()) * jax.local_device_count()


def host_share[T](rows: Sequence[T], size: int) -> Sequence[T]:
    """Return this host's part of `rows`, a batch that will be padded to `size`. It may be empty."""
    each = _rows_per_host(size)
    return rows[jax.process_index() * each :][:each]


def shard(rows: Any, size: int) -> ShardedBatch:
    """Pad this host's part of a batch with zeros, and deal it out to the devices.

    Args:
        rows: A tree of arrays [n, ...], for the rows that `host_share` gives.
        size: The rows of the whole batch when it is full.
    """

    def pad(array: np.ndarray) -> np.ndarray:
        padded = np.zeros((_rows_per_host(size), *array.shape[1:]), array.dtype)
        padded[: len(array)] = array
        each = len(padded) // jax.local_device_count()
        return padded.reshape(jax.local_device_count(), each, *array.shape[1:])

    return ShardedBatch(jax.tree.map(pad, rows), pad(np.ones(len(jax.tree.leaves(rows)[0]), bool)))


def shard_whole(batch: Any) -> ShardedBatch:
    """Deal out a tree of arrays [n, ...] that all hosts have, padding only to fill the devices.

    The padding repeats the last row. On zeros a loss may not be finite, which no mask would keep
    out of its gradient.
    """
    sizes = {np.shape(array)[:1] for array in jax.tree.leaves(batch)}
    if len(sizes) != 1 or sizes & {(), (0,)}:
        shapes = jax.tree.map(np.shape, batch)
        raise ValueError(f"a batch is a tree of arrays [n, ...] with one n over 0, not {shapes}")
    ((size,),) = sizes
    each = _rows_per_host(size)
    places = np.arange(each).reshape(jax.local_device_count(), -1) + jax.process_index() * each
    rows = jax.tree.map(lambda array: np.asarray(array)[np.minimum(places, size - 1)], batch)
    return ShardedBatch(rows, places < size if size % jax.device_count() else None)


def overlap[T, R](function: Callable[[T], R], items: Iterable[T]) -> Iterator[R]:
    """Yield `function` of each item in order, running two at a time to keep devices busy.

    Across hosts it runs one at a time, since all of them must start their programs in one order.
    """
    with ThreadPoolExecutor(2) as pool:
        yield from (map if hosts.is_distributed() else pool.map)(function, items)


def gather(sharded: jax.Array, count: int) -> np.ndarray:
    """Return the first `count` rows of a result of `map_batches`, from all hosts."""
    rows = np.asarray(sharded).reshape(-1, *sharded.shape[2:])
    if hosts.is_distributed():
        rows = multihost_utils.process_allgather(rows, tiled=True)
    return rows[:count]
