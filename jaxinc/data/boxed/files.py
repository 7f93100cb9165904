"""A data set's files: which image and which split an annotation belongs to.

Images are only ever chosen from the files found here, so an annotation cannot point outside them.
"""

import os
import re
from collections.abc import Iterable, Mapping
from functools import cached_property
from pathlib import Path, PureWindowsPath
from xml.etree import ElementTree

from jaxinc.data.boxed.annotations import Annotation
from jaxinc.data.folders import IMAGE_FOLDERS, is_image, walk, warn_left_out
from jaxinc.data.records import UNSPLIT, class_name, split_role
from jaxinc.errors import UserError

LABEL_FOLDERS = {"annotations", "labels", "label_2"}
IMAGE_BYTES = 16 << 20  # the limit for one image's annotation file
SET_BYTES = 8 << 30  # the limit for a whole split's annotation file


def content(path: Path, most: int) -> bytes:
    """Read a file's bytes, refusing one of more than `most` bytes."""
    if path.stat().st_size > most:
        raise UserError(f"{path} is over the limit of {most >> 20} MB: split or remove it")
    return path.read_bytes()


def read_head(path: Path) -> bytes:
    """Read a file's first 4 KiB without NUL bytes, so ASCII patterns also match UTF-16."""
    with path.open("rb") as file:
        return file.read(4096).replace(b"\0", b"")


def read_lines(path: Path, max_bytes: int = IMAGE_BYTES) -> list[tuple[int, str]]:
    """Read a UTF-8 file's non-blank lines, stripped, as (line number from 1, text)."""
    try:
        text = content(path, max_bytes).decode("utf-8-sig")
    except UnicodeDecodeError as error:
        raise UserError(f"{path} is not UTF-8 text: save it as that") from error
    return [(n, line.strip()) for n, line in enumerate(text.splitlines(), 1) if line.strip()]


def read_xml(path: Path, max_bytes: int = IMAGE_BYTES) -> ElementTree.Element:
    """Parse an XML file. The parser loads no external entity, and bounds entity expansion."""
    try:
        return ElementTree.fromstring(content(path, max_bytes).lstrip())
    except (ElementTree.ParseError, ValueError, LookupError) as error:
        raise UserError(f"{path} is not XML in UTF-8 ({error}): fix or remove it") from error


def stem(name: str | Path) -> str:
    """Return the normalised file name without its suffix, of a POSIX or Windows path."""
    return class_name(PureWindowsPath(name).stem)


class FileIndex:
    """The files `paths` below a data set's folder `root`, indexed for the format readers."""

    def __init__(self, root: Path, paths: list[Path]) -> None:
        self.root, self._all = root, paths

    def with_suffix(self, *suffixes: str) -> list[Path]:
        """Return the files that have one of the lower-case `suffixes`, in any case."""
        return [path for path in self._all if path.suffix.lower() in suffixes]

    def folders(self, path: Path) -> tuple[str, ...]:
        """Return the names of the folders between the root and `path`."""
        return tuple(part for part in path.parts[len(self.root.parts) : -1] if part != "..")

    @cached_property
    def image_stems(self) -> set[str]:
        """The stems of the images below the root."""
        return {stem(path) for path in self._all if is_image(path)}

    @cached_property
    def images(self) -> dict[str, list[Path]]:
        """The images by stem. If the root has none, those of the image folders beside it."""
        paths: Iterable[Path] = self._all
        if not self.image_stems:
            siblings = sorted(filter(Path.is_dir, (self.root / os.pardir).iterdir()))
            folders = [f for f in siblings if f.name.lower() in IMAGE_FOLDERS or split_role(f.name)]
            paths = [path for folder in folders for path in walk(folder)]
        found: dict[str, list[Path]] = {}
        for path in filter(is_image, paths):
            found.setdefault(stem(path), []).append(path)
        return found

    def find_image(self, source: Path, name: str | None = None, split: str = "") -> Path:
        """Find the image that an annotation belongs to.

        Args:
            source: The annotation file.
            name: The image's name or path in that file. By default the file's own stem.
            split: The annotation's split, which decides between images of one name.

        Raises:
            UserError: If there is no such image, or more than one.
        """
        wanted = PureWindowsPath(class_name(name or source.name))
        choices = self.images.get(wanted.stem, [])
        for matches in (
            lambda path: (
                PureWindowsPath(class_name(path)).parts[-len(wanted.parts) :] == wanted.parts
            ),
            lambda path: split in self.folders(path),
            lambda path: self._pairing_key(path) == self._pairing_key(source),
        ):
            if len(choices) > 1:  # narrow them down, unless that leaves none
                choices = list(filter(matches, choices)) or choices
        if len(choices) > 1:
            raise UserError(f"{source} could mean {choices[0]} or {choices[1]}: rename one of them")
        if not choices:
            raise UserError(f"{source} has no image {wanted.stem}: add it, or remove its labels")
        return choices[0]

    def _pairing_key(self, path: Path) -> list[str]:
        """Return a key that is equal for `A/images/B/x.jpg` and `A/labels/B/x.txt`."""
        return [f for f in self.folders(path) if f.lower() not in IMAGE_FOLDERS | LABEL_FOLDERS]

    def infer_split(self, path: Path) -> str:
        """Return the nearest folder name that is a split's, also in CVAT's `obj_NAME_data`."""
        names = (re.sub(r"^obj_(.+)_data$", r"\1", f) for f in reversed(self.folders(path)))
        return next(filter(split_role, names), UNSPLIT)

    def assign_splits(
        self, annotations: Iterable[Annotation], lists: Mapping[Path, Path]
    ) -> dict[str, list[Annotation]]:
        """Group annotations by split: by their images' folders, or else by lists of images.

        Args:
            annotations: All annotations. Those in no split are left out with a warning.
            lists: Maps each file of image names, which is named after its split, to the folder
                that it covers.
        """
        by_path = {Path(annotation.image.name): annotation for annotation in annotations}
        splits: dict[str, list[Path]] = {}
        for path in by_path:
            splits.setdefault(self.infer_split(path), []).append(path)
        if lists and len(splits) == 1:
            splits = {}
            for file, folder in lists.items():
                names = [line for _, line in read_lines(file, SET_BYTES)]
                stems = {*map(class_name, names), *map(stem, names)}
                splits.setdefault(file.stem, []).extend(
                    path for path in by_path if stem(path) in stems and path.is_relative_to(folder)
                )
        elif len(splits) > 1:
            splits.pop(UNSPLIT, None)
        used = {path for paths in splits.values() for path in paths}
        warn_left_out([path for path in by_path if path not in used], "image", "in no split")
        return {name: [by_path[path] for path in paths] for name, paths in splits.items() if paths}

    def find_unannotated(self, annotations: Iterable[Annotation]) -> list[Path]:
        """Return the images without an annotation in the folders that have annotated ones."""
        used = {Path(annotation.image.name) for annotation in annotations}
        folders = {path.parent for path in used}
        paths = (path for same in self.images.values() for path in same)
        return [path for path in paths if path.parent in folders and path not in used]
