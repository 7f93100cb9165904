"""The one module that calls `jax.pmap`. One device is the same code with an axis of one."""

from collections.abc import Callable
from typing import Any, TypeVar

import jax
import numpy as np

T = TypeVar("T")

AXIS = "batch"


def map_batches(function: Callable[[Any, Any], Any]) -> Callable[[Any, Any], Any]:
    """Compile `function(replicated, batch)`, whose result has a row for each row of the batch."""
    return jax.pmap(function, AXIS, in_axes=(None, 0))


def map_updates(function: Callable[[Any, Any, Any], Any]) -> Callable[[Any, Any, Any], Any]:
    """Compile `function(state, replicated, batch)`, which consumes `state`.

    Its result must be the same on every device; pmap does not check that.
    """
    return jax.pmap(function, AXIS, in_axes=(None, None, 0), out_axes=None, donate_argnums=0)


_replicate = jax.pmap(lambda tree, _: tree, in_axes=(None, 0), out_axes=None)


def replicate(tree: T) -> T:
    """Copy `tree` to every device, laid out as an update's result so that one program serves."""
    return _replicate(tree, np.zeros(jax.local_device_count(), np.int32))


def shard(rows: T, size: int) -> tuple[T, np.ndarray]:
    """Pad a tree of arrays [n, ...] to `size` rows or just over, as [devices, rows each, ...].

    Also returns the mask of the real rows, in the same layout.
    """
    devices = jax.local_device_count()
    total = -(-size // devices) * devices

    def spread(array: np.ndarray) -> np.ndarray:
        padded = np.zeros((total, *array.shape[1:]), array.dtype)
        padded[: len(array)] = array
        return padded.reshape(devices, -1, *array.shape[1:])

    return jax.tree.map(spread, rows), spread(np.ones(len(jax.tree.leaves(rows)[0]), bool))


def gather(sharded: jax.Array, count: int) -> np.ndarray:
    """The first `count` rows of a result of `map_batches`, on the host."""
    return np.asarray(sharded).reshape(-1, *sharded.shape[2:])[:count]
