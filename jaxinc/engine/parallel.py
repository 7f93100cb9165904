"""The one module that calls `jax.pmap`. One device is the same code with an axis of one.

A batch's rows are dealt out in order: to the hosts, and within each to its devices.
"""

from collections.abc import Callable, Sequence
from typing import Any, TypeVar

import jax
import numpy as np
from jax.experimental import multihost_utils

from jaxinc.engine import hosts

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
_highest = jax.pmap(lambda number: jax.lax.pmax(number, AXIS), AXIS, out_axes=None)


def replicate(tree: T) -> T:
    """Copy `tree` to every device, laid out as an update's result so that one program serves."""
    return _replicate(tree, np.zeros(jax.local_device_count(), np.int32))


def highest(number: int) -> jax.Array:
    """Of the numbers that the hosts give."""
    return _highest(np.full(jax.local_device_count(), number, np.int32))


def _rows_per_host(size: int) -> int:
    return -(-size // jax.device_count()) * jax.local_device_count()


def share(rows: Sequence[T], size: int) -> Sequence[T]:
    """This host's part of a batch that is padded to `size` rows. It may be empty."""
    each = _rows_per_host(size)
    return rows[jax.process_index() * each :][:each]


def shard(rows: T, size: int) -> tuple[T, np.ndarray]:
    """Pad this host's `share`, a tree of arrays [n, ...], to [devices, rows each, ...].

    Also returns the mask of the real rows, in the same layout.
    """

    def spread(array: np.ndarray) -> np.ndarray:
        padded = np.zeros((_rows_per_host(size), *array.shape[1:]), array.dtype)
        padded[: len(array)] = array
        return padded.reshape(jax.local_device_count(), -1, *array.shape[1:])

    return jax.tree.map(spread, rows), spread(np.ones(len(jax.tree.leaves(rows)[0]), bool))


def gather(sharded: jax.Array, count: int) -> np.ndarray:
    """The first `count` rows of a result of `map_batches`, from all hosts."""
    rows = np.asarray(sharded).reshape(-1, *sharded.shape[2:])
    return (multihost_utils.process_allgather(rows, tiled=True) if hosts.several() else rows)[
        :count
    ]
