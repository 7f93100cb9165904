"""A data set's files: which image an annotation belongs to, and which split.

Images are only ever chosen from the files found here, so an annotation cannot name another.
"""

import os
import re
from collections.abc import Iterable, Mapping
from functools import cached_property
from pathlib import Path, PureWindowsPath
from xml.etree import ElementTree

from jaxinc.data.boxed.annotations import Annotation
from jaxinc.data.folders import IMAGE_FOLDERS, is_image, left_out, walk
from jaxinc.data.records import UNSPLIT, class_name, split_role
from jaxinc.errors import UserError

LABEL_FOLDERS = {"annotations", "labels", "label_2"}
IMAGE_BYTES = 16 << 20  # of one image's annotations
SET_BYTES = 8 << 30  # of a file for a whole split


def content(path: Path, most: int) -> bytes:
    if path.stat().st_size > most:
        raise UserError(f"{path} is over the limit of {most >> 20} MB: split or remove it")
    return path.read_bytes()


def start(path: Path) -> bytes:
    """Enough to tell a file's kind by its ASCII."""
    with path.open("rb") as file:
        return file.read(4096).replace(b"\0", b"")


def lines(path: Path, most: int = IMAGE_BYTES) -> list[tuple[int, str]]:
    """The lines that are not blank, stripped, with their numbers."""
    try:
        text = content(path, most).decode("utf-8-sig")
    except UnicodeDecodeError as error:
        raise UserError(f"{path} is not UTF-8 text: save it as that") from error
    return [(n, line.strip()) for n, line in enumerate(text.splitlines(), 1) if line.strip()]


def xml(path: Path, most: int = IMAGE_BYTES) -> ElementTree.Element:
    """The parser opens no file that an entity names, and bounds what entities expand to."""
    try:
        return ElementTree.fromstring(content(path, most).lstrip())
    except (ElementTree.ParseError, ValueError, LookupError) as error:
        raise UserError(f"{path} is not XML in UTF-8 ({error}): mend or remove it") from error


def stem(name: str | Path) -> str:
    """Of a path from any system."""
    return class_name(PureWindowsPath(name).stem)


class Files:
    def __init__(self, root: Path, paths: list[Path]) -> None:
        self.root, self._all = root, paths

    def named(self, *suffixes: str) -> list[Path]:
        return [path for path in self._all if path.suffix.lower() in suffixes]

    def folders(self, path: Path) -> tuple[str, ...]:
        """Those between the root and `path`."""
        return tuple(part for part in path.parts[len(self.root.parts) : -1] if part != "..")

    @cached_property
    def own_stems(self) -> set[str]:
        return {stem(path) for path in self._all if is_image(path)}

    @cached_property
    def images(self) -> dict[str, list[Path]]:
        """By stem. A folder of annotations alone takes those of the image folders beside it."""
        paths: Iterable[Path] = self._all
        if not self.own_stems:
            beside = sorted(filter(Path.is_dir, (self.root / os.pardir).iterdir()))
            folders = [f for f in beside if f.name.lower() in IMAGE_FOLDERS or split_role(f.name)]
            paths = [path for folder in folders for path in walk(folder)]
        found: dict[str, list[Path]] = {}
        for path in filter(is_image, paths):
            found.setdefault(stem(path), []).append(path)
        return found

    def image_for(self, source: Path, name: str | None = None, split: str = "") -> Path:
        """The image called `name`, or else called as the annotation file `source` is."""
        wanted = PureWindowsPath(class_name(name or source.name))
        choices = self.images.get(wanted.stem, [])
        for fits in (
            lambda path: (
                PureWindowsPath(class_name(path)).parts[-len(wanted.parts) :] == wanted.parts
            ),
            lambda path: split in self.folders(path),
            lambda path: self._place(path) == self._place(source),
        ):
            choices = (len(choices) > 1 and list(filter(fits, choices))) or choices
        if len(choices) > 1:
            raise UserError(f"{source} could mean {choices[0]} or {choices[1]}: rename one of them")
        if not choices:
            raise UserError(f"{source} has no image {wanted.stem}: add it, or remove its labels")
        return choices[0]

    def _place(self, path: Path) -> list[str]:
        """The same for `A/images/B/x.jpg` and `A/labels/B/x.txt`."""
        return [f for f in self.folders(path) if f.lower() not in IMAGE_FOLDERS | LABEL_FOLDERS]

    def split_of(self, path: Path) -> str:
        """The nearest folder that is named as a split is, also in CVAT's `obj_NAME_data`."""
        names = (re.sub(r"^obj_(.+)_data$", r"\1", f) for f in reversed(self.folders(path)))
        return next(filter(split_role, names), UNSPLIT)

    def divide(
        self, annotations: Iterable[Annotation], lists: Mapping[Path, Path]
    ) -> dict[str, list[Annotation]]:
        """By `lists`, which maps each file of image names to the folder it covers, or by folder."""
        by_path = {Path(annotation.image.name): annotation for annotation in annotations}
        splits: dict[str, list[Path]] = {}
        for path in by_path:
            splits.setdefault(self.split_of(path), []).append(path)
        if lists and len(splits) == 1:
            splits = {}
            for file, folder in lists.items():
                names = [line for _, line in lines(file, SET_BYTES)]
                stems = {*map(class_name, names), *map(stem, names)}
                splits.setdefault(file.stem, []).extend(
                    path for path in by_path if stem(path) in stems and path.is_relative_to(folder)
                )
        elif len(splits) > 1:
            splits.pop(UNSPLIT, None)
        taken = {path for paths in splits.values() for path in paths}
        left_out([path for path in by_path if path not in taken], "image", "in no split")
        return {name: [by_path[path] for path in paths] for name, paths in splits.items() if paths}

    def unannotated(self, annotations: Iterable[Annotation]) -> list[Path]:
        """The other images in the folders that have annotated ones."""
        taken = {Path(annotation.image.name) for annotation in annotations}
        folders = {path.parent for path in taken}
        paths = (path for same in self.images.values() for path in same)
        return [path for path in paths if path.parent in folders and path not in taken]
