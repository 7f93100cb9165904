"""All that the detector on a frozen backbone keeps of one task, and its stored form."""

import zlib
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cache, cached_property
from typing import Any, Self

import numpy as np
from flax import nnx

from jaxinc.data.images import DIGEST_BYTES
from jaxinc.data.records import BoxedImage
from jaxinc.detect.frozen.gate import Statistics
from jaxinc.detect.frozen.head import LightHead
from jaxinc.detect.frozen.module import ClassGroup, renumber_slots
from jaxinc.detect.frozen.settings import FrozenSettings
from jaxinc.detect.head import Limits
from jaxinc.detect.results import TaskEvaluation
from jaxinc.detect.task import Task
from jaxinc.nn.state import Arrays, Structure, add_prefix, remove_prefix, split
from jaxinc.store.generations import Groups
from jaxinc.train import parallel

UNLABELLED = 0  # in place of a checksum, for a class that an image's data did not label


@cache
def head_structure() -> Structure[LightHead]:
    """Return what builds a `LightHead` around stored arrays, whatever their sizes."""
    return split(nnx.eval_shape(lambda: LightHead(1, 1, rngs=nnx.Rngs(0))))[0]


def checksum_columns(boxed: BoxedImage, names: Sequence[str]) -> np.ndarray:
    """Identify the boxes of each of `names` in an image, whatever their order or class's name.

    Models store these, so the recipe is fixed. Returns uint32 [len(names)], none of which is 0.
    """
    rows = np.column_stack([np.rint(boxed.boxes), boxed.ignored]).astype(int)
    labels = np.array(boxed.labels, str)
    texts = (str(sorted(rows[labels == name].tolist())) for name in names)
    return np.array([zlib.crc32(text.encode()) or 1 for text in texts], np.uint32)


@dataclass(frozen=True, repr=False, eq=False)
class Group:
    """The classes that a task gained in one lesson, which share a head.

    Attributes:
        head: The arrays of its `LightHead`.
        statistics: Of its classes' descriptors.
        slots: int [columns]: the task's slot for each column, 0 for padding or a forgotten class.
        moments: The second moments of its layers' inputs over the images that it has learned.
        seen: The checksum of each column's boxes in each of those images, by the image's digest.
    """

    head: Arrays
    statistics: Statistics
    slots: np.ndarray
    moments: Arrays = field(default_factory=dict)
    seen: Mapping[bytes, np.ndarray] = field(default_factory=dict)

    def build(self) -> ClassGroup:
        """Return a module around its arrays."""
        return ClassGroup(head_structure().merge(self.head), self.statistics, self.slots)

    @cached_property
    def replicated(self) -> tuple[Structure[ClassGroup], Arrays]:
        """The structure of that module, and its arrays on every device."""
        structure, arrays = split(self.build())
        return structure, parallel.replicate(arrays)

    def pack(self) -> Arrays:
        """Return all that it holds as arrays."""
        digests = np.frombuffer(b"".join(self.seen), np.uint8).reshape(-1, DIGEST_BYTES)
        return {
            **add_prefix(self.head, "head."),
            **add_prefix(self.statistics._asdict(), "statistics."),
            **add_prefix(self.moments, "moments."),
            "slots": self.slots,
            "digests": digests,
            "checksums": np.array(list(self.seen.values())),
        }

    @classmethod
    def unpack(cls, arrays: Arrays) -> "Group":
        """Rebuild a group from what `pack` returned."""
        return cls(
            head=remove_prefix(arrays, "head."),
            statistics=Statistics(**remove_prefix(arrays, "statistics.")),
            slots=arrays["slots"],
            moments=remove_prefix(arrays, "moments."),
            seen=dict(zip(map(bytes, arrays["digests"]), arrays["checksums"], strict=True)),
        )


@dataclass(frozen=True, repr=False, eq=False)
class FrozenTask(Task):
    """A task whose layers are in its `groups`, and not in `head`.

    Attributes:
        groups: One for each lesson that brought new classes, the oldest first.
        evaluation: How it scored in the lesson that made it, which is not stored.
        scored_on: The images of that score, in words.
    """

    settings_type = FrozenSettings
    settings: FrozenSettings
    groups: tuple[Group, ...] = ()
    evaluation: TaskEvaluation | None = None
    scored_on: str | None = None

    @property
    def limits(self) -> Limits:
        return super().limits._replace(gate=self.settings.gate)

    def name_columns(self, group: Group) -> list[str]:
        """Return the class of each of a group's columns, or "" for one that has none."""
        return [("", *self.classes)[slot] for slot in group.slots]

    def _without_slot(self, slot: int) -> Self:
        groups = []
        for group in self.groups:
            statistics = group.statistics
            for column in np.flatnonzero(group.slots == slot).tolist():
                statistics = statistics.remove(column)
            slots = renumber_slots(group.slots, slot)
            groups.append(replace(group, statistics=statistics, slots=slots))
        return replace(self, groups=tuple(group for group in groups if group.slots.any()))

    def pack(self, prefix: str) -> tuple[dict[str, Any], Groups]:
        entry, arrays = super().pack(prefix)
        arrays |= {f"{prefix}.group{k}": group.pack() for k, group in enumerate(self.groups)}
        return entry | {"groups": len(self.groups)}, arrays

    @classmethod
    def unpack(cls, entry: dict[str, Any], arrays: Groups, prefix: str) -> Self:
        task = super().unpack(entry, arrays | {f"{prefix}.head": {}}, prefix)
        groups = (Group.unpack(arrays[f"{prefix}.group{k}"]) for k in range(entry["groups"]))
        return replace(task, groups=tuple(groups))
