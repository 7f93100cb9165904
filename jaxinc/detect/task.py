"""All that a detector keeps of one task, and its stored form."""

import hashlib
import json
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any, ClassVar, Self

import numpy as np

from jaxinc.core.names import FormerNames, record_removal, record_rename
from jaxinc.core.state import Codec
from jaxinc.data.images import DIGEST_BYTES, ArrayImage
from jaxinc.data.loading import digests
from jaxinc.data.records import BoxedImage
from jaxinc.detect.head import Limits
from jaxinc.detect.settings import Settings
from jaxinc.detect.task_head import remove_slot
from jaxinc.errors import UserError
from jaxinc.nn.state import Arrays
from jaxinc.store.generations import Groups
from jaxinc.train import parallel
from jaxinc.utils.progress import log
from jaxinc.utils.text import plural

CODEC = Codec((BoxedImage,), lambda image: image.resized(*image.size))
_COLUMNS = {"boxes": float, "difficult": bool, "crowd": bool, "areas": float}


@dataclass(frozen=True, eq=False)
class TrainingImage:
    """An image to train on, or an exemplar.

    Attributes:
        boxed: The image and its boxes.
        classes: Those that its data set labels. Others may be in view without a box.
        step: The step in which it came.
        extras: The arrays that a method keeps with it, by name.
    """

    boxed: BoxedImage
    classes: tuple[str, ...]
    step: int = 0
    extras: Mapping[str, Any] = field(default_factory=dict)


def hash_boxes(boxed: BoxedImage) -> bytes:
    """Identify an image's boxes in any order. Models store these, so the recipe is fixed."""
    corners = np.rint(boxed.boxes).astype(int).tolist()
    rows = sorted(zip(boxed.labels, corners, boxed.ignored.tolist(), strict=True))
    return hashlib.sha256(json.dumps(rows).encode()).digest()[:DIGEST_BYTES]


def deduplicate(images: Sequence[BoxedImage]) -> list[BoxedImage]:
    """Return each image once. Of copies whose boxes differ, the one with the most is kept."""
    kept: dict[bytes, BoxedImage] = {}
    for digest, boxed in zip(digests([one.image for one in images]), images, strict=True):
        kept[digest] = max(kept.get(digest, boxed), boxed, key=lambda one: len(one.boxes))
    if copies := len(images) - len(kept):
        log.info("left out %s, keeping the copy with the most boxes", plural(copies, "duplicate"))
    return list(kept.values())


@dataclass(frozen=True, repr=False, eq=False)
class Task:
    """One task of a detector.

    Attributes:
        name: What users call it.
        settings: Its own, from which its next step starts.
        head: The arrays of its `TaskHead`, by dotted path.
        classes: The names from slot 1 on.
        max_objects: The most in one of its training images.
        seen: The hash of each learned image's boxes, by the image's digest.
        exemplars: Copies of some of its images, at its scale.
        former_names: What its classes were called before they were renamed.
        first_names: The name under which `seen` hashes a class's boxes, if it is not its own.
    """

    settings_type: ClassVar[type[Settings]] = Settings
    name: str
    settings: Settings
    head: Arrays
    classes: tuple[str, ...] = ()
    max_objects: int = 0
    seen: Mapping[bytes, bytes] = field(default_factory=dict)
    exemplars: tuple[TrainingImage, ...] = ()
    former_names: FormerNames = field(default_factory=dict)
    first_names: Mapping[str, str] = field(default_factory=dict)

    @property
    def scale(self) -> int:
        """The short side of its images."""
        assert self.settings.scale is not None
        return self.settings.scale

    @property
    def limits(self) -> Limits:
        """Those of its settings, raised if its training images were crowded."""
        return Limits(
            candidates=max(self.settings.test_candidates, 20 * self.max_objects),
            proposals=max(self.settings.test_proposals, 3 * self.max_objects),
            detections=max(self.settings.detections, 2 * self.max_objects),
            nms=self.settings.nms,
        )

    @cached_property
    def replicated_head(self) -> Arrays:
        """`head`, copied to every device."""
        return parallel.replicate(self.head)

    def hash_boxes(self, boxed: BoxedImage) -> bytes:
        """Hash boxes under present names in a way that no renaming changes."""
        return hash_boxes(boxed.rename_classes(self.first_names))

    def knows(self, boxed: BoxedImage) -> bool:
        """Return whether it has learned this image with these boxes, and has all their classes."""
        learned = self.seen.get(boxed.image.digest) == self.hash_boxes(boxed)
        return learned and set(boxed.objects) <= set(self.classes)

    def rename_class(self, old: str, new: str) -> "Task":
        """Return it with the class `old` called `new`."""
        if new in self.classes:
            raise UserError(f"the name '{new}' is taken in {self.name}: choose another")

        def swap(names: tuple[str, ...]) -> tuple[str, ...]:
            # `new` may be among an exemplar's classes, declared by its data but never learned.
            return tuple(new if name == old else name for name in names if name != new)

        first_names = dict(self.first_names)
        first_names[new] = first_names.pop(old, old)
        return replace(
            self,
            classes=swap(self.classes),
            exemplars=tuple(
                replace(one, boxed=one.boxed.rename_classes({old: new}), classes=swap(one.classes))
                for one in self.exemplars
            ),
            former_names=record_rename(self.former_names, old, new),
            first_names=first_names,
        )

    def remove_class(self, gone: str) -> "Task":
        """Return it without a class. Its exemplars then say nothing of that class."""
        classes = tuple(name for name in self.classes if name != gone)
        exemplars = [
            replace(
                one,
                boxed=one.boxed.filter_classes(classes),
                classes=tuple(name for name in one.classes if name != gone),
            )
            for one in self.exemplars
        ]
        return replace(
            self._without_slot(self.classes.index(gone) + 1),
            classes=classes,
            exemplars=tuple(one for one in exemplars if one.boxed.objects),
            former_names=record_removal(self.former_names, gone),
            first_names={name: first for name, first in self.first_names.items() if name != gone},
        )

    def _without_slot(self, slot: int) -> Self:
        return replace(self, head=remove_slot(self.head, slot))

    def pack(self, prefix: str) -> tuple[dict[str, Any], Groups]:
        """Return its entry in the manifest, and its arrays in groups that start with `prefix`."""
        seen = np.frombuffer(b"".join(a + b for a, b in self.seen.items()), np.uint8)
        extras, extra_arrays = CODEC.encode([dict(one.extras) for one in self.exemplars])
        images = [one.boxed.image for one in self.exemplars]
        arrays = {
            f"{prefix}.head": self.head,
            f"{prefix}.seen": {"digests": seen.reshape(-1, 2, DIGEST_BYTES)},
            f"{prefix}.exemplars": {str(k): one.resized(*one.size) for k, one in enumerate(images)},
            f"{prefix}.extras": extra_arrays,
        }
        exemplars = [
            {
                "digest": one.boxed.image.digest.hex(),
                "classes": one.classes,
                "step": one.step,
                "labels": one.boxed.labels,
                **{key: getattr(one.boxed, key).tolist() for key in _COLUMNS},
            }
            for one in self.exemplars
        ]
        entry = {
            "name": self.name,
            "classes": self.classes,
            "settings": self.settings.model_dump(mode="json"),
            "max_objects": self.max_objects,
            "former_names": dict(self.former_names),
            "first_names": dict(self.first_names),
            "exemplars": exemplars,
            "extras": extras,
        }
        return entry, arrays

    @classmethod
    def unpack(cls, entry: dict[str, Any], arrays: Groups, prefix: str) -> Self:
        """Rebuild a task from what `pack` returned."""
        exemplars, extras = [], CODEC.decode(entry["extras"], arrays.get(f"{prefix}.extras", {}))
        for number, (row, own) in enumerate(zip(entry["exemplars"], extras, strict=True)):
            pixels = arrays[f"{prefix}.exemplars"][str(number)]
            image = ArrayImage(pixels, "exemplar", bytes.fromhex(row["digest"]))
            columns = {key: np.array(row[key], kind) for key, kind in _COLUMNS.items()}
            boxed = BoxedImage(image, labels=tuple(row["labels"]), **columns)
            exemplars.append(TrainingImage(boxed, tuple(row["classes"]), row["step"], own))
        return cls(
            name=entry["name"],
            settings=cls.settings_type.restore(entry["settings"]),
            head=arrays[f"{prefix}.head"],
            classes=tuple(entry["classes"]),
            max_objects=entry["max_objects"],
            seen={a.tobytes(): b.tobytes() for a, b in arrays[f"{prefix}.seen"]["digests"]},
            exemplars=tuple(exemplars),
            former_names=dict(entry["former_names"]),
            first_names=dict(entry["first_names"]),
        )
