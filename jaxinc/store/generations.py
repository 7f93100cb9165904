"""A model on disk: immutable generations behind one pointer.

    jaxinc-model.json                     the history, and which generation is current
    jaxinc-generations/N/manifest.json    a generation, which names its checkpoints
    jaxinc-generations/arrays/HASH/       an Orbax checkpoint, shared by all that have its arrays
    jaxinc-generations/.unfinished/N/     snapshots of a step from N that was interrupted

A change writes a new generation and then replaces the pointer, so a crash at any moment leaves the
old model or the new one.
"""

import json
import os
import shutil
from collections.abc import Iterator, Mapping
from contextlib import contextmanager, suppress
from dataclasses import replace
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from jaxinc.errors import UserError
from jaxinc.store import checkpoints, disk, migrations
from jaxinc.store.history import KEPT_CHANGES, History
from jaxinc.utils.hosts import on_first
from jaxinc.utils.progress import log

# NumPy arrays by group and name, none of them empty. A group is what generations share or do not.
type Groups = dict[str, dict[str, Any]]

_SMALL_BYTES = 1 << 20  # smaller groups share one checkpoint, since each takes time to open


class Generation(NamedTuple):
    """One state of a model, in the present format."""

    number: int
    manifest: dict[str, Any]
    arrays: Groups


def _bundle(groups: Groups) -> list[dict[str, np.ndarray]]:
    """The contents of each checkpoint, keyed by `group:name`."""
    bundles: dict[str, dict[str, np.ndarray]] = {}
    for group, arrays in groups.items():
        named = {f"{group}:{name}": np.asarray(array) for name, array in arrays.items()}
        large = sum(array.nbytes for array in named.values()) >= _SMALL_BYTES
        bundles.setdefault(group if large else "", {}).update(named)
    return [bundle for bundle in bundles.values() if bundle]


class Store:
    """A model's folder. Among many hosts, only the first needs to see it."""

    def __init__(self, folder: str | os.PathLike[str]) -> None:
        self.folder = Path(folder)
        self._pointer = self.folder / "jaxinc-model.json"
        self._generations = self.folder.absolute() / "jaxinc-generations"
        self._arrays = self._generations / "arrays"
        self.scratch = self._generations / ".unfinished"
        self._locked = False

    @on_first
    def exists(self) -> bool:
        """Return whether the folder holds a model."""
        return self._pointer.is_file()

    def history(self) -> History:
        """Read the pointer file."""
        self._require_no_links()
        if not self._pointer.is_file():
            if any(self._generations.glob("[0-9]*/manifest.json")):
                raise UserError(f"{self._pointer} is missing: restore it, or finish its `learn`")
            raise UserError(
                f"{self.folder} is not a model: pass a folder made by `jaxinc learn`, or RUN/model"
            )
        try:
            pointer = json.loads(self._pointer.read_bytes())
            migrations.require_known_format(pointer["format"], self.folder)
            return History.from_json(pointer)
        except (ValueError, KeyError, TypeError, OverflowError) as error:
            raise UserError(f"{self._pointer} is damaged: restore it from a copy") from error

    def read(self, number: int | None = None) -> Generation:
        """Read and check the generation `number`, by default the current one."""
        return Generation(*self._read(number))

    @on_first
    def _read(self, wanted: int | None) -> tuple[int, dict[str, Any], Groups]:
        number = wanted or self.history().current
        assert number is not None
        try:
            manifest = self._manifest(number)
            if migrations.is_outdated(manifest):
                folder = self._generations / str(number)
                return number, *migrations.read_generation(folder, manifest, checkpoints.load)
            groups: Groups = {}
            for folder in self._checkpoints(manifest):
                for key, array in checkpoints.load(folder).items():
                    group, _, name = key.partition(":")
                    groups.setdefault(group, {})[name] = array
            return number, manifest, groups
        except Exception as error:  # Orbax and TensorStore report damage in many ways
            if not wanted and self.history().current != number:  # a writer has removed this one
                return self._read(None)
            raise UserError(
                f"{self._generations / str(number)} is damaged or incomplete: "
                "restore the model from a copy, or run `jaxinc undo`"
            ) from error

    def _manifest(self, number: int) -> dict[str, Any]:
        return dict(json.loads((self._generations / str(number) / "manifest.json").read_bytes()))

    def _checkpoints(self, manifest: Mapping[str, Any]) -> list[Path]:
        # Parsed as numbers, because they become parts of paths.
        return [self._arrays / f"{int(name, 16):032x}" for name in manifest.get("checkpoints", ())]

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
        with disk.lock(self._generations / ".lock", refusal):
            self._locked = True
            try:
                yield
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
    def write(
        self,
        manifest: dict[str, Any],
        arrays: Groups,
        parent: int | None,
        *,
        summary: str = "",
        forgets: bool = False,
        keep: int = KEPT_CHANGES,
    ) -> int:
        """Add a generation and make it current.

        Args:
            manifest: Any JSON object.
            arrays: A group whose arrays an earlier generation has is not written again.
            parent: The generation that this one follows, which must still be current.
            summary: The change in words, for the history.
            forgets: Whether the next change is to remove every generation before this one.
            keep: How many earlier generations stay.

        Returns:
            The new generation's number.
        """
        with self.writer():
            history = self.history() if self.exists() else History()
            if parent != history.current:
                raise UserError(f"{self.folder} was changed by another process: try again")
            # Numbers are never reused, so a stale writer cannot mistake its parent.
            number = max([*history.numbers, *self._numbers()]) + 1 if parent else 1
            try:
                self._write_generation(number, manifest, arrays)
            except (OSError, ValueError) as error:  # TensorStore's are all ValueErrors
                self._remove_unused(history)
                raise UserError(
                    f"cannot save {self.folder}, which stays as it was ({str(error)[:200]}): "
                    "check the free space and the permissions"
                ) from error
            after = history.append(number, summary, forgets, keep)
            disk.write_json(self._pointer, after.to_json())
            self._remove_unused(after)
            shutil.rmtree(self.scratch, ignore_errors=True)
        for entry in history.undone:
            log.warning("change %d was undone, and is now gone: %s", entry.change, entry.summary)
        return number

    def _write_generation(self, number: int, manifest: dict[str, Any], arrays: Groups) -> None:
        self._arrays.mkdir(exist_ok=True)
        bundles = {checkpoints.hash_arrays(bundle): bundle for bundle in _bundle(arrays)}
        for name, bundle in bundles.items():
            if not checkpoints.is_intact(self._arrays / name):
                checkpoints.save(self._arrays / name, bundle)
        own = {"format": migrations.FORMAT, "checkpoints": list(bundles)}
        disk.write_json(self._generations / str(number) / "manifest.json", manifest | own)
        disk.sync(self._generations)

    def _remove_unused(self, history: History) -> None:
        unused = [self._generations / str(n) for n in self._numbers() - set(history.numbers)]
        with suppress(OSError, ValueError, TypeError):  # a damaged manifest may name any checkpoint
            manifests = map(self._manifest, history.numbers)
            used = {folder for manifest in manifests for folder in self._checkpoints(manifest)}
            unused += set(self._arrays.iterdir()) - used
        for folder in unused:
            shutil.rmtree(folder, ignore_errors=True)

    def finish_last_change(self) -> None:
        """Remove what the last change leaves behind if it is killed just after it took effect."""
        with self.writer():
            self._remove_unused(history := self.history())
            for folder in self.scratch.glob("[0-9]*"):
                if int(folder.name) < (history.current or 0):  # later ones wait for a `redo`
                    shutil.rmtree(folder, ignore_errors=True)
            with suppress(OSError):
                self.scratch.rmdir()

    def switch_to(self, number: int) -> None:
        """Make another generation of the history the current one. Nothing is removed."""
        with self.writer():
            disk.write_json(self._pointer, replace(self.history(), current=number).to_json())

    def is_interrupted(self) -> bool:
        """Return whether a step from the current generation has left snapshots."""
        return (self.scratch / str(self.history().current)).is_dir()

    def _require_room(self) -> None:
        """Refuse a place that is neither a model nor free for one."""
        self._require_no_links()
        # Only the first generation can exist without a pointer, as what a crash left behind.
        orphans = {path.name for path in self._generations.glob("[0-9]*")} - {"1"}
        vacant = not orphans and disk.is_vacant(self.folder, self._generations.name)
        if not (vacant or self._pointer.is_file()):
            raise UserError(f"{self.folder} exists and is not a model: choose another folder")

    def _require_no_links(self) -> None:
        for path in self._pointer, self._generations, *disk.list_tree(self._generations):
            if path.is_symlink():
                raise UserError(
                    f"{path} is a link, and a model is read only from its own folder: "
                    "if you trust it, use a copy made with `cp -rL`"
                )

    def _numbers(self) -> set[int]:
        return {int(path.name) for path in self._generations.iterdir() if path.name.isdecimal()}
