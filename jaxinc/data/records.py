"""What every reader returns: lists of labelled images, by split."""

import unicodedata
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass

from jaxinc.config import suggest
from jaxinc.data.images import Image
from jaxinc.errors import UserError

UNSPLIT = "all"  # the one split of data that has none


@dataclass(frozen=True)
class Example:
    image: Image
    label: str | None  # None for an unlabelled frame, and for a negative sample
    negative: Image | None = None  # a patch of the same frame that misses the object
    clip: str | None = None  # names the sequence of frames that it belongs to


def class_name(label: object) -> str:
    """A label as text, with accents composed so that macOS's spelling names the same class."""
    return unicodedata.normalize("NFC", label.decode() if isinstance(label, bytes) else str(label))


def by_class(examples: Iterable[Example]) -> dict[str, list[Example]]:
    """The labelled examples of each class, the classes in sorted order."""
    groups: dict[str, list[Example]] = {}
    for example in examples:
        if example.label is not None:
            groups.setdefault(example.label, []).append(example)
    return dict(sorted(groups.items()))


def by_clip(examples: Iterable[Example]) -> list[list[Example]]:
    """The frames of each clip, the clips in the order given. Empty unless these are clips."""
    clips: dict[str, list[Example]] = {}
    for example in examples:
        if example.clip is not None:
            clips.setdefault(example.clip, []).append(example)
    return list(clips.values())


def split_role(name: str) -> str | None:
    """`train`, `validation` or `test` for the usual spellings of each, else None."""
    spellings = {
        "train": ("train", "training"),
        "validation": ("val", "valid", "validation"),
        "test": ("test", "testing"),
    }
    return next((role for role, names in spellings.items() if name.lower() in names), None)


@dataclass(frozen=True)
class Dataset:
    name: str
    format: str
    splits: Mapping[str, Sequence[Example]]  # may read a split only when it is asked for

    def find(self, *roles: str) -> str | None:
        """The name of the split that has the first of these roles to be present and labelled."""
        named = (name for role in roles for name in self.splits if split_role(name) == role)
        return next((name for name in named if self.splits[name]), None)

    def select(self, split: str | None, *roles: str) -> Sequence[Example]:
        """The split that the user named, else one of `roles`, else everything if it is unsplit."""
        if split is None:
            split = UNSPLIT if UNSPLIT in self.splits else self.find(*roles)
        if split is None:
            choices = ", ".join(self.splits)
            raise UserError(f"{self.name} has no {roles[0]} split: pass --split, one of {choices}")
        split = split if split in self.splits else self.find(split_role(split) or split) or split
        if split not in self.splits:
            raise UserError(f"{self.name} has no split {split}: {suggest(split, self.splits)}")
        if not self.splits[split]:
            raise UserError(f"{self.name} has no labelled images in {split}: pass another --split")
        return self.splits[split]
