"""A model on disk: immutable generations and a pointer.

    jaxinc-model.json                     {"format", "current", "previous"}
    jaxinc-generations/N/manifest.json
    jaxinc-generations/N/arrays/          an Orbax checkpoint
    jaxinc-generations/.unfinished/N/     snapshots of a step from N that was interrupted

A change writes a whole new generation and then swaps the pointer, so a crash at any moment
leaves the old model or the new one. The generation before stays, for `undo` and for readers.
"""

import json
import os
import shutil
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any, NamedTuple

from jaxinc.engine import checkpoints, disk
from jaxinc.engine.hosts import on_first
from jaxinc.errors import UserError

FORMAT = 1


class Generation(NamedTuple):
    number: int
    manifest: dict[str, Any]
    arrays: dict[str, Any]  # nested dictionaries of NumPy arrays, none of them empty


class Store:
    def __init__(self, folder: str | os.PathLike[str]) -> None:
        self.folder = Path(folder)
        self._pointer = self.folder / "jaxinc-model.json"
        self._generations = self.folder.absolute() / "jaxinc-generations"
        self.scratch = self._generations / ".unfinished"
        self._locked = False

    @on_first
    def exists(self) -> bool:
        return self._pointer.is_file()

    @on_first
    def kind(self) -> str:
        """`classifier` or `detector`, without reading the arrays."""
        with self.intact():
            try:
                path = self._generations / str(self._state()["current"]) / "manifest.json"
                return str(json.loads(path.read_bytes())["kind"])
            except (OSError, ValueError):  # `read` follows a writer, or names the damage
                return str(self.read().manifest["kind"])

    def read(self) -> Generation:
        return Generation(*self._read())

    @on_first
    def _read(self) -> tuple[int, dict[str, Any], dict[str, Any]]:
        number = self._state()["current"]
        folder = self._generations / str(number)
        try:
            manifest = json.loads((folder / "manifest.json").read_bytes())
            found = disk.checksums(folder / "arrays")
            for name, checksum in manifest.pop("checksums", {}).items():
                if found.get(name) != checksum:
                    raise ValueError(f"{name} has changed or is missing")
            return number, manifest, checkpoints.load(folder / "arrays")
        except Exception as error:  # Orbax and TensorStore report damage in many ways
            if self._state()["current"] != number:  # writers have moved on, and removed this one
                return self._read()
            raise UserError(
                f"{folder} is damaged or incomplete: restore it from a copy, or run `jaxinc undo`"
            ) from error

    @contextmanager
    def intact(self) -> Iterator[None]:
        """For code that makes sense of what was read."""
        try:
            yield
        except (LookupError, TypeError, ValueError, AttributeError) as error:
            raise UserError(
                f"{self.folder} is damaged, or from a later version: restore it, or upgrade jaxinc"
            ) from error

    @contextmanager
    def writer(self) -> Iterator[None]:
        """Be the only one to change the model. A mistake in making a new one leaves no folder."""
        if self._locked:
            yield
            return
        self._require_room()
        made = [
            path for path in (self._generations, *self._generations.parents) if not path.exists()
        ]
        self._generations.mkdir(parents=True, exist_ok=True)
        refusal = f"{self.folder} is being changed by another process: wait for it to end"
        with disk.locked(self._generations / ".lock", refusal):
            self._locked = True
            try:
                yield
                self._drop_stale_snapshots()
            except Exception:
                if made and not (self._pointer.exists() or self.scratch.exists()):
                    shutil.rmtree(self._generations, ignore_errors=True)
                    with suppress(OSError):
                        for path in made[1:]:
                            path.rmdir()
                raise
            finally:
                self._locked = False

    @on_first
    def write(self, manifest: dict[str, Any], arrays: dict[str, Any], parent: int | None) -> int:
        """Add the generation that follows `parent`, which must still be the current one."""
        with self.writer():
            if parent != (self._state()["current"] if self.exists() else None):
                raise UserError(f"{self.folder} was changed by another process: try again")
            # Numbers are never reused, so a stale writer cannot mistake its parent.
            number = max(parent, *self._numbers()) + 1 if parent else 1
            self._fill(self._generations / str(number), manifest, arrays)
            disk.write_json(
                self._pointer, {"format": FORMAT, "current": number, "previous": parent}
            )
            for old in self._numbers() - {number, parent}:
                shutil.rmtree(self._generations / str(old), ignore_errors=True)
        return number

    def _fill(self, folder: Path, manifest: dict[str, Any], arrays: dict[str, Any]) -> None:
        shutil.rmtree(folder, ignore_errors=True)
        try:
            folder.mkdir()
            checkpoints.save(folder / "arrays", arrays)
            checksums = disk.checksums(folder / "arrays")
            disk.write_json(folder / "manifest.json", manifest | {"checksums": checksums})
            for path in *disk.contents(folder), self._generations:
                disk.sync(path)
        except (OSError, ValueError) as error:  # TensorStore's are all ValueErrors
            shutil.rmtree(folder, ignore_errors=True)
            raise UserError(
                f"cannot save {self.folder}, which stays as it was ({str(error)[:200]}): "
                "check the free space and the permissions"
            ) from error

    def can_undo(self) -> bool:
        return self._state()["previous"] is not None

    def undo(self) -> None:
        """Point back at the generation before. The next change removes the one that was undone."""
        self._state()  # refuses what is not a model, before the lock is made there
        with self.writer():
            state = self._state()
            if state["previous"] is None:
                raise UserError(
                    f"{self.folder} has no earlier state, since only the last change is kept: "
                    "use `jaxinc forget`, or delete the folder"
                )
            if not (self._generations / str(state["previous"]) / "manifest.json").is_file():
                raise UserError(f"{self.folder} has lost its earlier state: restore it from a copy")
            disk.write_json(self._pointer, state | {"current": state["previous"], "previous": None})

    def _drop_stale_snapshots(self) -> None:
        if self.scratch.exists() and self._pointer.is_file():
            for path in set(self.scratch.iterdir()) - {
                self.scratch / str(self._state()["current"])
            }:
                shutil.rmtree(path, ignore_errors=True)
            with suppress(OSError):
                self.scratch.rmdir()

    def _require_room(self) -> None:
        """Refuse a place that is neither a model nor free for one."""
        self._require_no_links()
        # Only the first generation can exist without a pointer, as what a crash left behind.
        orphans = {path.name for path in self._generations.glob("[0-9]*")} - {"1"}
        vacant = not orphans and disk.is_vacant(self.folder, self._generations.name)
        if not (vacant or self._pointer.is_file()):
            raise UserError(f"{self.folder} exists and is not a model: choose another folder")

    def _require_no_links(self) -> None:
        for path in self._pointer, self._generations, *disk.contents(self._generations):
            if path.is_symlink():
                raise UserError(
                    f"{path} is a link, and a model is read only from its own folder: "
                    "if you trust it, use a copy made with `cp -rL`"
                )

    def _numbers(self) -> set[int]:
        return {int(path.name) for path in self._generations.iterdir() if path.name.isdecimal()}

    def _state(self) -> dict[str, Any]:
        self._require_no_links()
        if not self._pointer.is_file():
            if any(self._generations.glob("[0-9]*/manifest.json")):
                raise UserError(f"{self._pointer} is missing: restore it, or finish its `learn`")
            raise UserError(
                f"{self.folder} is not a model: pass a folder made by `jaxinc learn`, or RUN/model"
            )
        try:
            state = json.loads(self._pointer.read_bytes())
            if state["format"] > FORMAT:
                raise UserError(
                    f"{self.folder} has format {state['format']}: upgrade jaxinc to open it"
                )
            # They become parts of paths.
            previous = state["previous"] and int(state["previous"])
            return {
                "format": state["format"],
                "current": int(state["current"]),
                "previous": previous,
            }
        except (ValueError, KeyError, TypeError) as error:
            raise UserError(f"{self._pointer} is damaged: restore it from a copy") from error
