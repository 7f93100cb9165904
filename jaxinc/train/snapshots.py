"""Saves within a long step, so that an interruption costs minutes and not the step."""

import time
from collections import deque
from collections.abc import Callable
from pathlib import Path
from typing import Any, NamedTuple, TypeVar

import jax
import numpy as np

from jaxinc.errors import UserError
from jaxinc.store.generations import Store
from jaxinc.train import parallel, stopping
from jaxinc.utils import hosts
from jaxinc.utils.progress import log

T = TypeVar("T")

INTERVAL_SECONDS = 120.0
_SAVE = 1  # a request to save and go on. A signal's number, which is larger, asks to save and stop


class Position(NamedTuple):
    """How far training has come."""

    epoch: int  # counted from 0
    update: int  # finished within that epoch
    losses: list[Any]  # the record so far, as JSON


class Snapshots:
    """The saves of one stage of training, in `folder`."""

    def __init__(self, folder: Path) -> None:
        self.store = Store(folder)
        self.generation: int | None = None
        self._saved_at = time.monotonic()
        self._request = 0
        self._votes: deque[jax.Array] = deque()

    def resume(self, state: T) -> tuple[T, Position] | None:
        """Return the saved arrays in the structure of `state` and their position, if any."""
        if not self.store.exists():
            return None
        self.generation, manifest, arrays = self.store.read()
        expected, structure = jax.tree.flatten(state)
        saved = arrays.get("training", {})
        leaves = [saved[key] for key in sorted(saved, key=int)]
        if list(map(np.shape, leaves)) != list(map(np.shape, expected)):
            raise UserError(f"{self.store.folder} holds other training: choose another folder")
        return parallel.replicate(jax.tree.unflatten(structure, leaves)), Position(
            *manifest["position"]
        )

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
        leaves = jax.device_get(jax.tree.leaves(state))
        arrays = {"training": {str(index): leaf for index, leaf in enumerate(leaves)}}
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
        return store.read().arrays["result"]["result"]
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
