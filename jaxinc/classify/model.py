"""A classifier's whole state. It is never modified: every change makes a new one."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import TypeVar

import numpy as np

from jaxinc.classify.classifiers import Classifier
from jaxinc.classify.memory import Memory
from jaxinc.classify.network import Network, feature_batches
from jaxinc.classify.settings import Settings
from jaxinc.config import suggest
from jaxinc.data.images import Image
from jaxinc.data.records import class_name
from jaxinc.errors import UserError

T = TypeVar("T")


@dataclass(frozen=True, repr=False, eq=False)
class Model:
    method: str
    settings: Settings
    network: Network
    classes: tuple[str, ...] = ()  # the table from slot to name
    classifier: Classifier | None = None  # None before the first step
    memory: Memory = field(default_factory=dict)
    # The class of each image that it has learned, by digest; None once that class is forgotten.
    seen: Mapping[bytes, str | None] = field(default_factory=dict)
    steps: int = 0

    def feature_batches(
        self, images: Sequence[Image], mirror: bool = False
    ) -> Iterator[np.ndarray]:
        return feature_batches(self.network, self.settings, images, mirror)

    def features(self, images: Sequence[Image], mirror: bool = False) -> np.ndarray:
        return np.concatenate(list(self.feature_batches(images, mirror)))

    def classify(self, features: np.ndarray) -> list[tuple[str, float]]:
        """The best class for each row of `features`, and its score."""
        assert self.classifier is not None
        logits = self.classifier.logits(features)
        rows = zip(logits.argmax(1), self.classifier.scores(logits), strict=True)
        return [(self.classes[slot], float(scores[slot])) for slot, scores in rows]

    def predict(self, images: Sequence[Image]) -> list[tuple[str, float]]:
        return [row for batch in self.feature_batches(images) for row in self.classify(batch)]

    def slot(self, name: str) -> int:
        name = class_name(name)
        if name not in self.classes:
            raise UserError(f"the model has no class {name}: {suggest(name, self.classes)}")
        return self.classes.index(name)

    def renamed(self, old: str, new: str) -> "Model":
        old, new = self.classes[self.slot(old)], class_name(new)
        if new in self.classes or not new.strip():
            raise UserError(f"the name '{new}' is taken or empty: choose another")

        def swap(name: T) -> T | str:
            return new if name == old else name

        return replace(
            self,
            classes=tuple(map(swap, self.classes)),
            memory={swap(name): images for name, images in self.memory.items()},
            seen={digest: swap(name) for digest, name in self.seen.items()},
        )

    def without(self, name: str) -> "Model":
        slot = self.slot(name)
        gone = self.classes[slot]
        return replace(
            self,
            classes=self.classes[:slot] + self.classes[slot + 1 :],
            network=self.network.without_row(slot),
            classifier=self.classifier.without(slot) if self.classifier else None,
            memory={name: images for name, images in self.memory.items() if name != gone},
            seen={digest: None if name == gone else name for digest, name in self.seen.items()},
        )
