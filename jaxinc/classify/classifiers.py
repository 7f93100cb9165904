"""The last part of a model: from features to a score for each class.

Classifiers are plain arrays, so a model predicts without the code of the method that taught it.
"""

from abc import ABC, abstractmethod
from dataclasses import dataclass, replace
from typing import ClassVar, Self

import numpy as np
import scipy  # its submodules load on first use


def unit(vectors: np.ndarray) -> np.ndarray:
    """Scaled to length 1 along the last axis, in float64; zero stays zero."""
    vectors = np.asarray(vectors, np.float64)
    return vectors / np.linalg.norm(vectors, axis=-1, keepdims=True).clip(1e-12)


@dataclass(frozen=True)
class Classifier(ABC):
    """Every field of a classifier is an array."""

    kind: ClassVar[str]

    @abstractmethod
    def logits(self, features: np.ndarray) -> np.ndarray:
        """[n, features] → [n, classes]; the largest wins."""

    def scores(self, logits: np.ndarray) -> np.ndarray:
        """The logits as fractions."""
        return np.clip(logits, 0, 1)

    @abstractmethod
    def without(self, slot: int) -> Self:
        """With one class dropped, and the later ones moved down."""


@dataclass(frozen=True)
class _Head(Classifier):
    weights: np.ndarray  # [classes, features]

    def logits(self, features: np.ndarray) -> np.ndarray:
        return np.matmul(features.astype(np.float64), self.weights.T)

    def without(self, slot: int) -> Self:
        return replace(self, weights=np.delete(self.weights, slot, 0))


class SoftmaxHead(_Head):
    kind = "softmax"

    def scores(self, logits: np.ndarray) -> np.ndarray:
        return scipy.special.softmax(logits, axis=-1)


class SigmoidHead(_Head):
    kind = "sigmoid"

    def scores(self, logits: np.ndarray) -> np.ndarray:
        return scipy.special.expit(logits)


@dataclass(frozen=True)
class NearestMean(Classifier):
    """The cosine to each class's mean unit feature, which ranks as distance on the sphere does."""

    kind = "nearest-mean"
    sums: np.ndarray  # [classes, features]

    def logits(self, features: np.ndarray) -> np.ndarray:
        return np.matmul(unit(features), unit(self.sums).T)

    def without(self, slot: int) -> Self:
        return replace(self, sums=np.delete(self.sums, slot, 0))
