"""A model on disk: immutable generations and a pointer. The one module that calls Orbax.

    jaxinc-model.json                     {"format", "current", "previous"}
    jaxinc-generations/N/manifest.json
    jaxinc-generations/N/arrays/          an Orbax checkpoint

A change writes a whole new generation and then swaps the pointer, so a crash at any moment
leaves the old model or the new one. The generation before stays, for `undo` and for readers.
"""

import json
import os
import shutil
from pathlib import Path
from typing import Any, NamedTuple

import jax
import numpy as np
import orbax.checkpoint as ocp
from filelock import FileLock

from jaxinc.errors import UserError

FORMAT = 1


def write_json(path: Path, value: object) -> None:
    """Replace `path` all at once, and durably."""
    temporary = path.with_name(f".{path.name}.new")
    with temporary.open("w", encoding="utf-8") as file:
        json.dump(value, file, indent=1, allow_nan=False)
        file.flush()
        os.fsync(file.fileno())
    temporary.replace(path)


def is_vacant(folder: Path, *own: str) -> bool:
    """Whether `folder` is absent, or holds nothing but hidden files and those named in `own`."""
    if not folder.exists():
        return True
    return folder.is_dir() and all(
        entry.name in own or (entry.name.startswith(".") and entry.is_file())
        for entry in folder.iterdir()
    )


class Generation(NamedTuple):
    number: int
    manifest: dict[str, Any]
    arrays: dict[str, Any]  # nested dictionaries of NumPy arrays, none of them empty


class Store:
    def __init__(self, folder: str | os.PathLike[str]) -> None:
        self.folder = Path(folder)
        self._pointer = self.folder / "jaxinc-model.json"
        self._generations = self.folder.absolute() / "jaxinc-generations"

    def exists(self) -> bool:
        return self._pointer.is_file()

    def require_room(self) -> None:
        """Refuse a place that is neither a model nor free for one."""
        # Only the first generation can exist without a pointer, as what a crash left behind.
        orphans = {path.name for path in self._generations.glob("[0-9]*")} - {"1"}
        if not self.exists() and (orphans or not is_vacant(self.folder, self._generations.name)):
            raise UserError(f"{self.folder} exists and is not a model: choose another folder")

    def kind(self) -> str:
        """`classifier` or `detector`, without reading the arrays."""
        try:
            path = self._generations / str(self._state()["current"]) / "manifest.json"
            return str(json.loads(path.read_bytes())["kind"])
        except (OSError, ValueError):  # `read` follows a writer, or names the damage
            return str(self.read().manifest["kind"])

    def read(self) -> Generation:
        number = self._state()["current"]
        folder = self._generations / str(number)
        try:
            manifest = json.loads((folder / "manifest.json").read_bytes())
            with ocp.PyTreeCheckpointer() as checkpointer:
                tree = checkpointer.metadata(folder / "arrays").item_metadata.tree
                as_numpy = jax.tree.map(lambda _: ocp.RestoreArgs(restore_type=np.ndarray), tree)
                arrays = checkpointer.restore(folder / "arrays", restore_args=as_numpy)
        except Exception as error:  # Orbax and TensorStore report damage in many ways
            if self._state()["current"] != number:  # writers have moved on, and removed this one
                return self.read()
            raise UserError(
                f"{folder} is damaged or incomplete: restore it from a copy, or run `jaxinc undo`"
            ) from error
        return Generation(number, manifest, arrays)

    def write(self, manifest: dict[str, Any], arrays: dict[str, Any], parent: int | None) -> int:
        """Add the generation that follows `parent`, which must still be the current one."""
        self.require_room()
        with self._lock():
            current = self._state()["current"] if self.exists() else None
            if current != parent:
                raise UserError(f"{self.folder} was changed by another process: try again")
            # Numbers are never reused, so a stale writer cannot mistake its parent.
            number = max(self._numbers()) + 1 if current else 1
            folder = self._generations / str(number)
            shutil.rmtree(folder, ignore_errors=True)
            folder.mkdir(parents=True)
            with ocp.PyTreeCheckpointer() as checkpointer:
                checkpointer.save(folder / "arrays", arrays)
            write_json(folder / "manifest.json", manifest)
            write_json(self._pointer, {"format": FORMAT, "current": number, "previous": current})
            for old in self._numbers() - {number, current}:
                shutil.rmtree(self._generations / str(old), ignore_errors=True)
        return number

    def can_undo(self) -> bool:
        return self._state()["previous"] is not None

    def undo(self) -> None:
        """Point back at the generation before. The next change removes the one that was undone."""
        self._state()  # refuses what is not a model, before the lock is made there
        with self._lock():
            state = self._state()
            if state["previous"] is None:
                raise UserError(
                    f"{self.folder} has no earlier state, since only the last change is kept: "
                    "use `jaxinc forget`, or delete the folder"
                )
            write_json(self._pointer, state | {"current": state["previous"], "previous": None})

    def _lock(self) -> FileLock:
        self._generations.mkdir(parents=True, exist_ok=True)
        return FileLock(self._generations / ".lock")

    def _numbers(self) -> set[int]:
        return {int(path.name) for path in self._generations.iterdir() if path.name.isdecimal()}

    def _state(self) -> dict[str, Any]:
        if not self.exists():
            raise UserError(
                f"{self.folder} is not a model: pass a folder made by `jaxinc learn`, or RUN/model"
            )
        try:
            state: dict[str, Any] = json.loads(self._pointer.read_bytes())
            newer = state["format"] > FORMAT
        except (ValueError, KeyError, TypeError) as error:
            raise UserError(f"{self._pointer} is damaged: restore it from a copy") from error
        if newer:
            raise UserError(
                f"{self.folder} has format {state['format']}: upgrade jaxinc to open it"
            )
        return state
