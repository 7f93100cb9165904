"""The records that every reader returns, and the data sets that hold them by split."""

import os
import unicodedata
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cache
from pathlib import Path
from typing import Any, Self

import numpy as np

from jaxinc.data.account import Account
from jaxinc.data.images import Image, Picture
from jaxinc.data.names import is_split_name, split_role
from jaxinc.errors import UserError
from jaxinc.utils.config import suggest

UNSPLIT = "all"  # the one split of data that has none


@dataclass(frozen=True)
class Example:
    """One image of a classification data set.

    Attributes:
        image: The image, which is decoded when its pixels are asked for.
        label: Its class name. None for an unlabelled frame, and for a negative sample.
        negative: A patch of the same frame that does not overlap the object, if there is one.
        clip: The name of the sequence of frames that it belongs to, if any.
        extras: Arrays that a method keeps with an exemplar, by name. They take no part in
            equality or hashing.
    """

    image: Image
    label: str | None
    negative: Image | None = None
    clip: str | None = None
    extras: Mapping[str, Any] = field(default_factory=dict, compare=False)


@dataclass(frozen=True, eq=False)
class BoxedImage:
    """One image of a detection data set.

    A difficult or crowd box is *ignored*: it is not learned, sampled as background, or scored.

    Attributes:
        image: The image, which is decoded when its pixels are asked for.
        boxes: [n, 4], as [x1, y1, x2, y2]: continuous, from 0, in the upright image's pixels.
        labels: Each box's class name, or "" for a region to ignore whatever the class.
        difficult: bool [n], VOC's flag for an object that is hard to recognise.
        crowd: bool [n], whether the box is a region of many objects.
        areas: [n], in pixels: the masks' areas where the source has them, else the boxes'.
    """

    image: Picture
    boxes: np.ndarray
    labels: tuple[str, ...]
    difficult: np.ndarray
    crowd: np.ndarray
    areas: np.ndarray

    @property
    def ignored(self) -> np.ndarray:
        """Whether each box is difficult or a crowd, bool [n]."""
        return self.difficult | self.crowd

    @property
    def objects(self) -> list[str]:
        """The labels of the boxes that are not ignored."""
        return [
            label for label, ignored in zip(self.labels, self.ignored, strict=True) if not ignored
        ]

    def filter_classes(self, classes: Iterable[str]) -> Self:
        """Return a copy with only the boxes of `classes`, and the regions without a class."""
        wanted = {"", *classes}
        rows = [row for row, label in enumerate(self.labels) if label in wanted]
        arrays = {key: getattr(self, key)[rows] for key in ("boxes", "difficult", "crowd", "areas")}
        return replace(self, labels=tuple(self.labels[row] for row in rows), **arrays)

    def add_box(self, box: np.ndarray, label: str) -> Self:
        """Return a copy with one more object, whose `box` [4] is [x1, y1, x2, y2]."""
        return replace(
            self,
            boxes=np.vstack([self.boxes, box]),
            labels=(*self.labels, label),
            difficult=np.append(self.difficult, False),
            crowd=np.append(self.crowd, False),
            areas=np.append(self.areas, np.prod(box[2:] - box[:2])),
        )

    def rename_classes(self, names: Mapping[str, str]) -> Self:
        """Return a copy whose labels are mapped through `names`. Other labels stay."""
        return replace(self, labels=tuple(names.get(label, label) for label in self.labels))


def box_classes(images: Iterable[BoxedImage]) -> list[str]:
    """Return the sorted classes that have at least one box that is not ignored."""
    return sorted({label for image in images for label in image.objects})


def class_name(label: object) -> str:
    """Convert a label to text in Unicode's NFC form, since macOS decomposes accents in paths."""
    return unicodedata.normalize("NFC", label.decode() if isinstance(label, bytes) else str(label))


def label_text(label: Any, where: str) -> str:
    """Convert a name or a number from a caller's array to a class name.

    Args:
        label: Text, bytes, a number, or an array with one element. 3.0 and 3 are the class "3".
        where: What to call the label in an error, such as `labels[4]`.
    """
    try:
        if not isinstance(label, str | bytes):
            label = np.asarray(label).item()
        if isinstance(label, bytes):
            label = label.decode()
    except UnicodeDecodeError as error:
        raise UserError(f"{where} is not UTF-8 text: pass a name or a number") from error
    except (TypeError, ValueError) as error:
        raise UserError(f"{where} is not one value: pass a name or a number") from error
    if label in (None, "") or (isinstance(label, float) and np.isnan(label)):
        raise UserError(f"{where} is missing: label the image, or leave it out")
    if isinstance(label, float) and label.is_integer():
        label = int(label)
    return class_name(label)


def by_class(examples: Iterable[Example]) -> dict[str, list[Example]]:
    """Group the labelled examples by class, with the classes sorted."""
    groups: dict[str, list[Example]] = {}
    for example in examples:
        if example.label is not None:
            groups.setdefault(example.label, []).append(example)
    return dict(sorted(groups.items()))


def by_clip(examples: Iterable[Example]) -> list[list[Example]]:
    """Group examples by clip, in order of first appearance. Those without a clip are omitted."""
    clips: dict[str, list[Example]] = {}
    for example in examples:
        if example.clip is not None:
            clips.setdefault(example.clip, []).append(example)
    return list(clips.values())


class LazySplits[Record: (Example, BoxedImage)](Mapping[str, Sequence[Record]]):
    """A mapping from `names` to records that calls `read(name)` on a split's first use."""

    def __init__(self, names: Iterable[str], read: Callable[[str], Sequence[Record]]) -> None:
        self._names = list(names)
        self._read: Callable[[str], Sequence[Record]] = cache(read)

    def __iter__(self) -> Iterator[str]:
        return iter(self._names)

    def __len__(self) -> int:
        return len(self._names)

    def __contains__(self, name: object) -> bool:
        return name in self._names

    def __getitem__(self, name: str) -> Sequence[Record]:
        return self._read(name)


@dataclass(frozen=True)
class Splits[Record: (Example, BoxedImage)]:
    """A data set: records by split.

    Attributes:
        name: Its path or another description, for messages.
        format: The format that it was read as, such as `folders`, `crib` or `coco`.
        splits: The records of each split, which may be read only when they are asked for. Data
            without splits has the one split `"all"`.
        account: What became of each of its images and annotation files.
        parts: The splits that were joined into one of `splits`, such as `train2021` and
            `train2022`. `select` takes their names too.
    """

    name: str
    format: str
    splits: Mapping[str, Sequence[Record]]
    account: Account = field(default_factory=Account, kw_only=True, compare=False, repr=False)
    parts: Mapping[str, Sequence[Record]] = field(default_factory=dict, kw_only=True, repr=False)

    @property
    def title(self) -> str:
        """The data set's name without its parent folders, or a zip file's suffix."""
        path = Path(os.path.abspath(self.name.removeprefix("tfds:")))
        return class_name(path.stem if path.suffix.lower() == ".zip" else path.name)

    def find(self, *roles: str) -> str | None:
        """Return the name of a non-empty split for the first of `roles` that has one, or None."""
        names = sorted(self.splits, key=lambda name: not is_split_name(name))  # `train` first
        named = (name for role in roles for name in names if split_role(name) == role)
        return next((name for name in named if self.splits[name]), None)

    def select(self, split: str | None, *roles: str) -> Sequence[Record]:
        """Return the records of one split.

        Args:
            split: Its name, in any usual spelling. If None: everything if the data has no splits,
                else the split that `find(*roles)` names.
            *roles: `train`, `validation` or `test`, in order of preference.

        Raises:
            UserError: If there is no such split, or it has no labelled images.
        """
        if split is None:
            split = UNSPLIT if UNSPLIT in self.splits else self.find(*roles)
        if split is None:
            choices = ", ".join(self.splits)
            raise UserError(f"{self.name} has no {roles[0]} split: pass --split, one of {choices}")
        if split in self.parts and split not in self.splits:
            return self.parts[split]
        split = split if split in self.splits else self._respell(split)
        if split not in self.splits:
            raise UserError(f"{self.name} has no split {split}: {suggest(split, self.splits)}")
        if not self.splits[split]:
            raise UserError(f"{self.name} has no labelled images in {split}: pass another --split")
        return self.splits[split]

    def _respell(self, split: str) -> str:
        """Return this data set's name for a split such as `valid`, or else the name as it is."""
        role = split_role(split) if is_split_name(split) else None
        return (role and self.find(role)) or split


class Dataset(Splits[Example]):
    """A classification data set: each split is a sequence of `Example`s."""


@dataclass(frozen=True)
class BoxedDataset(Splits[BoxedImage]):
    """A detection data set: each split is a sequence of `BoxedImage`s.

    Attributes:
        classes: The classes that the data set labels, sorted: those that it declares, whether or
            not a box of them occurs, and those of any box in any split, ignored boxes included.
            For splits in memory it defaults to the labels that occur.
    """

    classes: tuple[str, ...] = ()

    def __post_init__(self) -> None:
        names = set(self.classes)
        if not isinstance(self.splits, LazySplits):  # their readers list the labels that occur
            for images in self.splits.values():
                names.update(label for image in images for label in image.labels)
        object.__setattr__(self, "classes", tuple(sorted(names - {""})))
