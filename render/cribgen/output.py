"""The output folder of a render. docs/crib-data.md describes its files.

Everything is written under a temporary name and then renamed. So a file or a clip that exists is
complete, and an interrupted render resumes by skipping those.
"""

import json
import shutil
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import filelock
import numpy as np
import PIL.Image

from cribgen.errors import RenderError
from cribgen.settings import Settings

FORMAT_VERSION = 1
MANIFEST_FILE = "crib.json"
CONTACT_SHEET_FILE = "contact_sheet.png"
OBJECT_GROUPS_FILE = "object_groups.json"
# Raising one of these adds files, and leaves the earlier ones valid.
_EXTENDABLE_SETTINGS = ("exposures", "scenes", "test_scenes")


class OutputFolder:
    """The folder that a render writes to. Its methods take paths relative to `root`.

    Args:
        root: The folder, which need not exist yet.
        settings: The settings of this render.
        restart: Whether to delete an earlier render in the folder instead of resuming it.
    """

    def __init__(self, root: Path, settings: Settings, restart: bool = False) -> None:
        self.root = root
        self._settings = settings
        self._restart = restart
        self._staging_dir = root / ".unfinished"

    def check_compatible(self, inputs: dict[str, Any]) -> None:
        """Check that the folder is absent, empty, or a render that this one may resume or restart.

        Args:
            inputs: As for `open_for_writing`. Without "objects", the models are not compared.

        Raises:
            RenderError: If the folder holds anything else.
        """
        if not self.root.exists():
            return
        if self.root.is_dir() and all(path.name.startswith(".") for path in self.root.iterdir()):
            return
        manifest_file = self.root / MANIFEST_FILE
        try:
            manifest = json.loads(manifest_file.read_bytes())
            if manifest["crib"] > FORMAT_VERSION:
                raise RenderError(f"{self.root} has format {manifest['crib']}: upgrade jaxinc")
            stored_settings = Settings.model_validate(manifest["settings"])
        except (OSError, ValueError, KeyError, TypeError):
            if manifest_file.exists():
                raise RenderError(f"{manifest_file} is damaged: restore it") from None
            raise RenderError(
                f"{self.root} exists and is not a render: choose another --out"
            ) from None
        if self._restart:
            return
        if difference := self._find_difference(stored_settings, manifest, inputs):
            raise RenderError(
                f"{self.root} was rendered with {difference}: "
                "choose another --out, or pass --restart"
            )

    def _find_difference(
        self, stored_settings: Settings, manifest: dict[str, Any], inputs: dict[str, Any]
    ) -> str | None:
        """Describe the first difference from the stored render that prevents resuming it."""
        for key, value in self._settings:
            if key == "poses":  # the file may have moved, so its contents are compared below
                continue
            stored = getattr(stored_settings, key)
            extended = key in _EXTENDABLE_SETTINGS and stored and value and value > stored
            if stored != value and not extended:
                return f"{key}={json.dumps(stored)}"
        if manifest["poses"] != inputs["poses"]:
            return "other poses"
        if objects := inputs.get("objects"):
            for name in manifest["objects"] | objects:
                if manifest["objects"].get(name) != objects.get(name):
                    return f"other models, such as {name}"
        return None

    @contextmanager
    def open_for_writing(self, inputs: dict[str, Any]) -> Iterator[None]:
        """Lock the folder and write its manifest, which is marked `finished` if the block succeeds.

        Args:
            inputs: What decides the data besides the settings, to be stored in the manifest.
                "poses" is the user's trajectory as lists, or None. "objects", which is optional,
                maps each model's path to its digest and its missing files.

        Raises:
            RenderError: If `check_compatible` fails, or another render holds the lock.
        """
        self.check_compatible(inputs)
        self.root.mkdir(parents=True, exist_ok=True)
        try:
            lock = filelock.FileLock(self.root / ".cribgen.lock").acquire(blocking=False)
        except filelock.Timeout:
            raise RenderError(f"{self.root} is in use by another render: wait for it") from None
        with lock:
            self.check_compatible(inputs)  # another render may have written since the first check
            shutil.rmtree(self._staging_dir, ignore_errors=True)
            self._staging_dir.mkdir()
            if self._restart:
                self._delete_render()
            self._write_manifest(inputs, finished=False)
            yield
            self._write_manifest(inputs, finished=True)
            shutil.rmtree(self._staging_dir)

    def _write_manifest(self, inputs: dict[str, Any], *, finished: bool) -> None:
        settings = self._settings.model_dump(mode="json")
        manifest = {"crib": FORMAT_VERSION, "finished": finished, "settings": settings, **inputs}
        self.write_json(manifest, MANIFEST_FILE, indent=1)

    def _delete_render(self) -> None:
        """Delete what a render wrote, and nothing else, with one atomic rename for each entry."""
        # These mark jobs as done, so they go first, in case the deletion is interrupted.
        markers = ["train_data", "test_data", "records"]
        tasks = [path.name for path in self.root.glob("records/*")]
        others = ["masks", "backgrounds", CONTACT_SHEET_FILE, OBJECT_GROUPS_FILE]
        with tempfile.TemporaryDirectory(dir=self._staging_dir) as trash:
            for name in markers + tasks + others:
                if self.contains(name):
                    (self.root / name).rename(Path(trash, name))

    def contains(self, path: str) -> bool:
        """Return whether the file or folder `path` exists, which means that it is complete."""
        return (self.root / path).exists()

    @contextmanager
    def stage_files(self, *paths: str) -> Iterator[list[Path]]:
        """Write files atomically. This needs `open_for_writing`.

        Args:
            *paths: The destinations. If the block succeeds, the files are moved there in this
                order, so the one that marks a job as done should be last.

        Yields:
            A temporary path for each destination, with the same suffix.
        """
        with tempfile.TemporaryDirectory(dir=self._staging_dir) as temp_dir:
            temp_paths = [
                Path(temp_dir, f"{index}{Path(path).suffix}") for index, path in enumerate(paths)
            ]
            yield temp_paths
            for temp_path, path in zip(temp_paths, paths, strict=True):
                destination = self.root / path
                destination.parent.mkdir(parents=True, exist_ok=True)
                # An interrupted render can leave a clip's masks without its frames.
                shutil.rmtree(destination, ignore_errors=True)
                temp_path.replace(destination)

    @contextmanager
    def stage_folders(self, *paths: str) -> Iterator[list[Path]]:
        """Write whole folders atomically, as `stage_files` does files. Yields empty folders."""
        with self.stage_files(*paths) as temp_paths:
            for temp_path in temp_paths:
                temp_path.mkdir()
            yield temp_paths

    def write_json(self, value: object, path: str, indent: int | None = None) -> None:
        """Write a JSON file atomically. This needs `open_for_writing`.

        Args:
            value: Anything that `json.dumps` accepts.
            path: The file, relative to `root`.
            indent: The number of spaces for each level, or None to write one line.
        """
        with self.stage_files(path) as (temp_path,):
            save_json(value, temp_path, indent)

    def format_frame_name(self, index: int) -> str:
        """Return the file name of frame `index` in this render's format, such as "0007.png"."""
        return f"{index:04}.{self._settings.image_format}"

    def load_image(self, path: str) -> np.ndarray:
        """Return the image at `path` as uint8 [H, W, 3], or as [H, W] if it is a mask."""
        with PIL.Image.open(self.root / path) as image:
            return np.asarray(image)


def save_image(pixels: np.ndarray, path: Path) -> None:
    """Save an image.

    Args:
        pixels: uint8 [H, W, 3], or [H, W] for a mask.
        path: The file, whose suffix selects PNG or JPEG.
    """
    # JPEG reads `quality`, and PNG `compress_level`. Noisy frames hardly compress at any level.
    compress_level = 1 if pixels.ndim > 2 else 6
    PIL.Image.fromarray(pixels).save(path, quality=90, compress_level=compress_level)


def save_json(value: object, path: Path, indent: int | None = None) -> None:
    """Save `value` to `path` as ASCII JSON, on one line unless `indent` is given."""
    path.write_text(json.dumps(value, indent=indent), "ascii")
