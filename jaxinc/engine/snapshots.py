"""Saves within a long step, so that an interruption costs minutes and not the step."""

import time
from collections import deque
from collections.abc import Callable
from pathlib import Path
from typing import TypeVar

import jax
import numpy as np

from jaxinc.engine import hosts, parallel, stopping
from jaxinc.engine.store import Store
from jaxinc.progress import log

T = TypeVar("T")

INTERVAL_SECONDS = 120.0
_DUE = 1  # a wish to save and go on. A signal's number, which is larger, asks to save and stop


class Snapshots:
    """Of one stage of training."""

    def __init__(self, folder: Path) -> None:
        self.store = Store(folder)
        self.generation: int | None = None
        self.saved_at = time.monotonic()
        self._votes: deque[jax.Array] = deque()

    def resume(self, state: T) -> tuple[T, int, int]:
        """The saved state, its finished epochs and its updates since; or else `state`, 0 and 0."""
        if not self.store.exists():
            return state, 0, 0
        self.generation, manifest, arrays = self.store.read()
        leaves = [arrays[str(index)] for index in range(len(arrays))]
        state = jax.tree.unflatten(jax.tree.structure(state), leaves)
        return state, manifest["epochs"], manifest.get("updates", 0)

    def offer(self, state: object, epochs: int, updates: int, last: bool) -> None:
        """Save by the clock, on a signal, or at the end of a stage that has been saved before."""
        due = time.monotonic() - self.saved_at >= INTERVAL_SECONDS
        wish = stopping.requested() or _DUE * due
        if hosts.several():  # votes are read late, as losses are, so that no device waits
            self._votes.append(parallel.highest(wish))
            wish = int(self._votes.popleft()) if len(self._votes) > 2 else 0
        if wish or (last and self.generation is not None):
            leaves = jax.device_get(jax.tree.leaves(state))
            arrays = {str(index): leaf for index, leaf in enumerate(leaves)}
            manifest = {"epochs": epochs, "updates": updates}
            self.generation = self.store.write(manifest, arrays, self.generation)
            self.saved_at = time.monotonic()
            self._votes.clear()
        if wish > _DUE:
            log.warning(
                "saved at epoch %d, update %d: the same command resumes", epochs + 1, updates
            )
            stopping.stop(wish)


def kept(folder: Path, compute: Callable[[], np.ndarray]) -> np.ndarray:
    """What `compute` returns, which is saved in `folder` so that it never runs twice."""
    if (store := Store(folder)).exists():
        return store.read().arrays["result"]
    store.write({}, {"result": (result := compute())}, None)
    stop_if_asked()
    return result


def stop_if_asked() -> None:
    """At a moment when all is saved. One host's signal stops them all."""
    number = stopping.requested()
    if number := int(parallel.highest(number)) if hosts.several() else number:
        stopping.stop(number)
