"""The output folder, in which whatever has its final name is whole. See docs/crib-data.md."""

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

FORMAT = 1
MANIFEST = "crib.json"
SHEET, GROUPS = "contact_sheet.png", "object_groups.json"
_MAY_GROW = "exposures", "scenes", "test_scenes"  # more leave the earlier ones as they are


class Folder:
    def __init__(self, root: Path, settings: Settings, restart: bool = False) -> None:
        self.root, self._settings, self._restart = root, settings, restart
        self._unfinished = root / ".unfinished"

    def check(self, contents: dict[str, Any]) -> None:
        """Refuse to mix this render with anything else. `contents` is as for `claim`."""
        if not self.root.exists() or (
            self.root.is_dir() and all(path.name.startswith(".") for path in self.root.iterdir())
        ):
            return
        try:
            earlier = json.loads((self.root / MANIFEST).read_bytes())
            if earlier["crib"] > FORMAT:
                raise RenderError(f"{self.root} has format {earlier['crib']}: upgrade jaxinc")
            settings = Settings.model_validate(earlier["settings"])
        except (OSError, ValueError, KeyError, TypeError):
            if (self.root / MANIFEST).exists():
                raise RenderError(f"{self.root / MANIFEST} is damaged: restore it") from None
            raise RenderError(
                f"{self.root} exists and is not a render: choose another --out"
            ) from None
        for difference in () if self._restart else self._differences(settings, earlier, contents):
            raise RenderError(
                f"{self.root} was rendered with {difference}: "
                "choose another --out, or pass --restart"
            )

    def _differences(
        self, settings: Settings, earlier: dict[str, Any], contents: dict[str, Any]
    ) -> Iterator[str]:
        for key, now in self._settings:
            was = getattr(settings, key)
            grown = key in _MAY_GROW and was and now and now > was
            if was != now and not grown and key != "poses":  # the file may move; its poses count
                yield f"{key}={json.dumps(was)}"
        if earlier["poses"] != contents["poses"]:
            yield "other poses"
        if objects := contents.get("objects"):
            for name in earlier["objects"] | objects:
                if earlier["objects"].get(name) != objects.get(name):
                    yield f"other models, such as {name}"

    @contextmanager
    def claim(self, contents: dict[str, Any]) -> Iterator[None]:
        """Be the one writer. The manifest, with `contents`, says `finished` after the block."""
        self.check(contents)
        self.root.mkdir(parents=True, exist_ok=True)
        try:
            lock = filelock.FileLock(self.root / ".cribgen.lock").acquire(blocking=False)
        except filelock.Timeout:
            raise RenderError(f"{self.root} is in use by another render: wait for it") from None

        def write_manifest(finished: bool) -> None:
            settings = self._settings.model_dump(mode="json")
            manifest = {"crib": FORMAT, "finished": finished, "settings": settings, **contents}
            with self.writing(MANIFEST, files=True) as (path,):
                self.save_json(manifest, path, indent=1)

        with lock:
            self.check(contents)
            shutil.rmtree(self._unfinished, ignore_errors=True)
            self._unfinished.mkdir()
            if self._restart:
                self._discard()
            write_manifest(False)
            yield
            write_manifest(True)
            shutil.rmtree(self._unfinished)

    def _discard(self) -> None:
        """What a render wrote, a part at once. Those that mark a job as done go first."""
        tasks = [path.name for path in self.root.glob("records/*")]
        parts = "train_data", "test_data", "records", *tasks, "masks", "backgrounds", SHEET, GROUPS
        with tempfile.TemporaryDirectory(dir=self._unfinished) as bin_:
            for name in filter(self.has, parts):
                (self.root / name).rename(Path(bin_, name))

    def has(self, place: str) -> bool:
        return (self.root / place).exists()

    @contextmanager
    def writing(self, *places: str, files: bool = False) -> Iterator[list[Path]]:
        """A new folder, or a path for a file, for each place. They move there in order."""
        with tempfile.TemporaryDirectory(dir=self._unfinished) as stage:
            paths = [Path(stage, f"{i}{Path(place).suffix}") for i, place in enumerate(places)]
            for path in [] if files else paths:
                path.mkdir()
            yield paths
            for path, place in zip(paths, places, strict=True):
                target = self.root / place
                target.parent.mkdir(parents=True, exist_ok=True)
                shutil.rmtree(target, ignore_errors=True)  # masks whose frames never followed
                path.replace(target)

    def frame_name(self, index: int) -> str:
        return f"{index:04}.{self._settings.image_format}"

    def load_picture(self, place: str) -> np.ndarray:
        with PIL.Image.open(self.root / place) as picture:
            return np.asarray(picture)

    @staticmethod
    def save_picture(pixels: np.ndarray, path: Path) -> None:
        # Each format reads its own option. Noisy pixels hardly compress at any level.
        PIL.Image.fromarray(pixels).save(
            path, quality=90, compress_level=1 if pixels.ndim > 2 else 6
        )

    @staticmethod
    def save_json(value: object, path: Path, indent: int | None = None) -> None:
        path.write_text(json.dumps(value, indent=indent), "ascii")
