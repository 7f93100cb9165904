"""A data set's files, indexed so that each look-up takes constant time.

Images are only ever chosen from the files found here, so an annotation cannot point outside them.
"""

import os
import re
from collections.abc import Callable, Hashable, Iterable, Iterator
from functools import cached_property
from pathlib import Path
from typing import NamedTuple
from urllib.parse import unquote

from jaxinc.data.folders import is_image
from jaxinc.data.names import (
    is_copy,
    is_image_folder,
    name_splits,
    names_predictions,
    split_role,
    strip_content_words,
)
from jaxinc.data.records import class_name

type Parts = tuple[str, ...]

_DOCUMENT = re.compile(
    r"(?i)readme.*|(licen[cs]e|copying|citation)(\.txt)?|source\.txt|.*\.(md|pdf)"
)
_ULTRALYTICS_RUNS = {"detect", "segment", "pose", "obb", "train", "val"}  # as in runs/detect


class Place(NamedTuple):
    """A folder of a data set.

    Attributes:
        parts: The names of the folders from the root down to it.
        key: What those tell besides a kind of content: equal for `A/images/B` and `A/labels/B`.
        split: The split that they name, if any.
        role: That split's role.
        holds_images: Whether its own name says that it holds images.
        is_backup: Whether it lies in a backup, or among a training tool's outputs.
    """

    parts: Parts = ()
    key: Parts = ()
    split: str | None = None
    role: str | None = None
    holds_images: bool = False
    is_backup: bool = False


type Feature = Callable[[Place], Iterable[Hashable]]


class Candidates:
    """Images that share a name. They are grouped once by each feature that they are asked for."""

    __slots__ = "_groups", "images"

    def __init__(self) -> None:
        self.images: list[tuple[Path, Place]] = []
        self._groups: dict[Feature, dict[Hashable, Candidates]] | None = None

    def __len__(self) -> int:
        return len(self.images)

    def having(self, feature: Feature, value: Hashable) -> "Candidates":
        """Return those whose folder has `value` among its values of `feature`."""
        if len(self) <= 1:
            return self if self and value in feature(self.images[0][1]) else Candidates()
        self._groups = self._groups or {}
        if feature not in self._groups:
            self._groups[feature] = _group(self.images, lambda image: feature(image[1]))
        return self._groups[feature].get(value) or Candidates()

    def prefer(self, feature: Feature, values: Iterable[Hashable]) -> "Candidates":
        """Return those that have the first of `values` that any has, or else all."""
        return next(filter(None, (self.having(feature, value) for value in values)), self)


def _group(
    images: Iterable[tuple[Path, Place]], keys: Callable[[tuple[Path, Place]], Iterable[Hashable]]
) -> dict[Hashable, Candidates]:
    groups: dict[Hashable, Candidates] = {}
    for image in images:
        for key in keys(image):
            if key not in groups:
                groups[key] = Candidates()
            groups[key].images.append(image)
    return groups


def starts(parts: Parts) -> list[Parts]:
    """Return each start of a path, from the longest down to the empty one."""
    return [parts[:length] for length in range(len(parts), -1, -1)]


def ends(parts: Parts) -> list[Parts]:
    """Return each end of a path that is not empty, from the longest down."""
    return [parts[start:] for start in range(len(parts))]


def split_path(name: str) -> Parts:
    """Split a POSIX or Windows path, as a file states it, into normalised names."""
    return tuple(part for part in re.split(r"[/\\]", class_name(name)) if part not in ("", "."))


def _simplify(name: str) -> str:
    """Undo what tools do to names: another case, URL escapes, an upload's prefix, lost zeros."""
    name = re.sub(r"^[0-9a-f]{8}(-|__)", "", class_name(unquote(name)).casefold().strip())
    return name.lstrip("0") or name if name.isdecimal() else name


class ImageIndex:
    """Images by name.

    Args:
        images: Their paths, each with its folder.
    """

    def __init__(self, images: Iterable[tuple[Path, Place]]) -> None:
        self._images = list(images)
        self.by_stem = _group(self._images, lambda image: [class_name(image[0].stem)])

    @cached_property
    def _by_name(self) -> dict[Hashable, Candidates]:
        return _group(self._images, lambda image: [class_name(image[0].name)])

    @cached_property
    def _by_simple_name(self) -> dict[Hashable, Candidates]:
        return _group(
            self._images,
            lambda image: {_simplify(image[0].stem), _simplify(image[0].name.partition(".")[0])},
        )

    @cached_property
    def folder_names(self) -> set[str]:
        """The names of the folders that hold the images."""
        return {name for _, place in self._images for name in place.parts[-1:]}

    def find(self, name: str) -> Iterator[tuple[bool, Candidates]]:
        """Yield the images that a name with or without a suffix could mean, the likeliest first.

        Each group comes with whether its stem is exactly the one that was asked for.
        """
        stem = os.path.splitext(name)[0] if is_image(name) else name
        if stem != name and (found := self._by_name.get(name)):
            yield True, found
        if found := self.by_stem.get(stem):
            yield True, found
        if found := self._by_simple_name.get(_simplify(stem)):
            yield False, found


class FileIndex:
    """The files below a data set's folder, for the format readers.

    Args:
        root: The folder.
        paths: Its files, in the order of `walk`.
        config: The `data.yaml` that was passed as the data set, if one was.

    Attributes:
        images: The images.
        others: The files that are not images, nor documents such as a README.
    """

    def __init__(self, root: Path, paths: list[Path], config: Path | None = None) -> None:
        self.root, self.config = root, config
        self.images = list(filter(is_image, paths))
        stems = {path.stem for path in self.images}
        self.others = [
            path
            for path in paths
            if not is_image(path) and (path.stem in stems or not _DOCUMENT.fullmatch(path.name))
        ]
        self._places = self._describe_folders()

    def _describe_folders(self) -> dict[str, Place]:
        depth = len(self.root.parts)
        image_parents = {os.path.dirname(path) for path in self.images}
        folders = {
            folder: tuple(class_name(p) for p in Path(folder).parts[depth:] if p != os.pardir)
            for folder in image_parents | {os.path.dirname(path) for path in self.others}
        }
        children: dict[Parts, set[str]] = {}
        with_images: dict[Parts, set[str]] = {}
        for folder, parts in folders.items():
            for level, name in enumerate(parts):
                children.setdefault(parts[:level], set()).add(name)
                if folder in image_parents:
                    with_images.setdefault(parts[:level], set()).add(name)

        places: dict[Parts, Place] = {(): Place()}
        for parent in sorted(children, key=len):
            above, names = places[parent], children[parent]
            image_folders = with_images.get(parent, set())
            splits = name_splits(names) | name_splits(image_folders)
            splits |= name_splits(names - image_folders)
            # Within a split, a lone `train` is a class or an exporter's default name.
            if above.split and len(set(map(split_role, splits))) < 2:
                splits = {}
            for name in names:
                split = splits.get(name, above.split)
                places[(*parent, name)] = Place(
                    (*parent, name),
                    (*above.key, *filter(None, [strip_content_words(name)])),
                    split,
                    split and split_role(split),
                    is_image_folder(name),
                    above.is_backup
                    or is_copy(name, names)
                    or (len(names) > 1 and name.lower() in ("backup", "backups", "bak"))
                    or (len(names) > 1 and names_predictions(name))
                    or (parent[-1:] == ("runs",) and name in _ULTRALYTICS_RUNS),
                )
        return {folder: places[parts] for folder, parts in folders.items()}

    def place(self, path: str | Path) -> Place:
        """Return the folder of one of the files."""
        return self._places[os.path.dirname(path)]

    def index(self, images: Iterable[Path]) -> ImageIndex:
        """Index some of the images by name."""
        return ImageIndex((path, self.place(path)) for path in images)

    @cached_property
    def current_images(self) -> ImageIndex:
        """The images that are not in a backup, by name."""
        return self.index(path for path in self.images if not self.place(path).is_backup)

    @cached_property
    def copies(self) -> set[Path]:
        """The other files that are in a backup, or named as a copy of the file beside them."""
        stems: dict[tuple[str, str], set[str]] = {}
        for path in self.others:
            stems.setdefault((os.path.dirname(path), path.suffix), set()).add(path.stem)
        return {
            path
            for path in self.others
            if self.place(path).is_backup
            or (
                is_copy(path.stem, stems[os.path.dirname(path), path.suffix])
                and class_name(path.stem) not in self.current_images.by_stem
            )
        }

    def with_suffix(self, *suffixes: str) -> list[Path]:
        """Return the files that have one of the lower-case `suffixes`, except for copies."""
        return [path for path, suffix in self._suffixes.items() if suffix in suffixes]

    @cached_property
    def _suffixes(self) -> dict[Path, str]:
        return {path: path.suffix.lower() for path in self.others if path not in self.copies}
