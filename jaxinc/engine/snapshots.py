"""Saves within a long training stage, so that an interruption costs minutes and not the stage."""

import time
from pathlib import Path
from typing import TypeVar

import jax

from jaxinc.engine.store import Store

T = TypeVar("T")

INTERVAL_SECONDS = 120.0


class Snapshots:
    def __init__(self, folder: Path) -> None:
        self.store = Store(folder)
        self.generation: int | None = None
        self.saved_at = time.monotonic()

    def resume(self, state: T) -> tuple[T, int]:
        """The saved state and its count of finished epochs, or else `state` and 0."""
        if not self.store.exists():
            return state, 0
        self.generation, manifest, arrays = self.store.read()
        leaves = [arrays[str(index)] for index in range(len(arrays))]
        return jax.tree.unflatten(jax.tree.structure(state), leaves), manifest["epochs"]

    def offer(self, state: object, epochs: int, last: bool) -> None:
        """Save if it is time to, or if this ends a stage that was long enough to be saved."""
        due = time.monotonic() - self.saved_at >= INTERVAL_SECONDS
        if due or (last and self.generation is not None):
            leaves = jax.device_get(jax.tree.leaves(state))
            arrays = {str(index): leaf for index, leaf in enumerate(leaves)}
            self.generation = self.store.write({"epochs": epochs}, arrays, self.generation)
            self.saved_at = time.monotonic()
