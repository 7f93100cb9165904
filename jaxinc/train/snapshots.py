"""Saves within a long step, so that an interruption costs minutes and not the step."""

import time
from collections import deque
from collections.abc import Callable
from pathlib import Path
from typing import Any, NamedTuple

import jax
import numpy as np

from jaxinc.errors import UserError
from jaxinc.store.generations import Generation, Store
from jaxinc.train import parallel, stopping
from jaxinc.utils import hosts
from jaxinc.utils.progress import log

INTERVAL_SECONDS = 120.0
_SAVE = 1  # a request to save and go on. A signal's number, which is larger, asks to save and stop


class Position(NamedTuple):
    """How far training has come."""

    epoch: int  # counted from 0
    update: int  # finished within that epoch
    losses: list[Any]  # the record so far, as JSON


def _read(store: Store) -> Generation:
    try:
        return store.read()
    except UserError as error:
        raise UserError(
            f"the progress saved in {store.folder} cannot be read: delete that folder to repeat "
            "this part of the training"
        ) from error


def _is_key(leaf: Any) -> bool:
    return jax.numpy.issubdtype(leaf.dtype, jax.dtypes.prng_key)


def _pack(state: object) -> dict[str, Any]:
    """The arrays in `state` by their index, without empty ones, and random keys as their bits."""
    leaves = [jax.random.key_data(x) if _is_key(x) else x for x in jax.tree.leaves(state)]
    return {str(index): leaf for index, leaf in enumerate(leaves) if leaf.size}


def _unpack[T](arrays: dict[str, Any], like: T) -> T:
    leaves, structure = jax.tree.flatten(like)
    for name, array in arrays.items():
        if _is_key(leaf := leaves[int(name)]):
            array = jax.random.wrap_key_data(array, impl=jax.random.key_impl(leaf))
        leaves[int(name)] = array
    return jax.tree.unflatten(structure, leaves)


def _describe(arrays: dict[str, Any]) -> dict[str, object]:
    return {name: (array.shape, array.dtype) for name, array in arrays.items()}


class Snapshots:
    """The saves of one stage of training, in `folder`."""

    def __init__(self, folder: Path) -> None:
        self.store = Store(folder)
        self.generation: int | None = None
        self._saved_at = time.monotonic()
        self._request = 0
        self._votes: deque[jax.Array] = deque()

    def resume[T](self, state: T, epochs: int) -> tuple[T, Position] | None:
        """Return the saved arrays in the structure of `state` and their position, if any.

        Raises:
            UserError: If they are of other shapes, or have trained for more than `epochs`.
        """
        if not self.store.exists():
            return None
        self.generation, manifest, arrays = _read(self.store)
        if "position" in manifest and manifest["position"] is None:  # nothing in it can be used
            return None
        saved = arrays.get("training", {})
        if _describe(saved) != _describe(_pack(state)) or manifest["position"][:2] > [epochs, 0]:
            raise UserError(f"{self.store.folder} holds other training: choose another folder")
        return parallel.replicate(_unpack(saved, state)), Position(*manifest["position"])

    def is_due(self) -> bool:
        """Return whether the clock or a signal asks for a save. Every host gets the same answer."""
        late = time.monotonic() - self._saved_at >= INTERVAL_SECONDS
        self._request = stopping.pending_signal() or (_SAVE if late else 0)
        if hosts.is_distributed():  # votes are read late, as losses are, so that no device waits
            self._votes.append(parallel.max_over_hosts(self._request))
            self._request = int(self._votes.popleft()) if len(self._votes) > 2 else 0
        return bool(self._request)

    def save(self, state: object, position: Position) -> None:
        """Save a tree of arrays, and then stop the program if it was a signal that asked."""
        arrays = {"training": jax.device_get(_pack(state))}
        self.generation = self.store.write({"position": position}, arrays, self.generation, keep=0)
        self._saved_at = time.monotonic()
        self._votes.clear()
        if self._request > _SAVE:
            epoch, update, _ = position
            log.warning("saved at epoch %d, update %d: the same command resumes", epoch + 1, update)
            stopping.stop(self._request)


def compute_once(folder: Path, compute: Callable[[], np.ndarray]) -> np.ndarray:
    """Return what `compute` returns, saving it in `folder` so that it never runs twice."""
    if (store := Store(folder)).exists():
        return _read(store).arrays["result"]["result"]
    store.write({}, {"result": {"result": (result := compute())}}, None)
    stop_if_asked()
    return result


def stop_if_asked() -> None:
    """Stop if any host has a signal pending. Call it at a moment when all is saved."""
    number = stopping.pending_signal()
    if hosts.is_distributed():
        number = int(parallel.max_over_hosts(number))
    if number:
        stopping.stop(number)
