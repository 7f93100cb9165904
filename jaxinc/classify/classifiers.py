"""The last part of a model: from features to a score for each class.

Classifiers are plain arrays, so a model predicts without the code of the method that taught it.
They compute in float64 on NumPy arrays, and in float32 on JAX arrays.
"""

from abc import ABC, abstractmethod
from dataclasses import dataclass, replace
from typing import Any, ClassVar, Self

import jax
import numpy as np
import scipy  # its submodules load on first use


def _widen(array: Any) -> Any:
    return array if isinstance(array, jax.Array) else np.asarray(array, np.float64)


def _special_functions(array: Any) -> Any:
    return jax.scipy.special if isinstance(array, jax.Array) else scipy.special


def l2_normalize(vectors: Any) -> Any:
    """Scale `vectors` [..., d] to length 1 along the last axis. Zero stays zero."""
    vectors = _widen(vectors)
    return vectors / ((vectors * vectors).sum(-1, keepdims=True) + 1e-24) ** 0.5


unit = l2_normalize  # the name that methods copied from this package's files import


@dataclass(frozen=True)
class Classifier(ABC):
    """The base class of classifiers. Every field of one is an array.

    Attributes:
        kind: Its name in a stored model.
        per_class: The fields that prediction reads and that have a row for each class.
        shared: The other fields that prediction reads.
    """

    kind: ClassVar[str]
    per_class: ClassVar[tuple[str, ...]]
    shared: ClassVar[tuple[str, ...]] = ()

    @abstractmethod
    def logits(self, features: Any) -> Any:
        """Map `features` [n, d] to logits [n, classes], of which the largest wins."""

    def scores(self, logits: Any) -> Any:
        """Map `logits` [n, classes] to scores from 0 to 1, in the same shape."""
        return logits.clip(0, 1)

    def remove_class(self, slot: int) -> Self:
        """Return it without the class at `slot`, and with the later ones moved down."""
        rows = {name: np.delete(getattr(self, name), slot, 0) for name in self.per_class}
        return replace(self, **rows)


@dataclass(frozen=True)
class _LinearHead(Classifier):
    per_class: ClassVar[tuple[str, ...]] = ("weights",)
    weights: np.ndarray  # [classes, d]

    def logits(self, features: Any) -> Any:
        return _widen(features) @ self.weights.T


class SoftmaxHead(_LinearHead):
    """A linear layer without a bias, `weights` [classes, d], and a softmax over the classes."""

    kind = "softmax"

    def scores(self, logits: Any) -> Any:
        return _special_functions(logits).softmax(logits, axis=-1)


@dataclass(frozen=True)
class BiasedSoftmaxHead(SoftmaxHead):
    """A `SoftmaxHead` that adds `bias` [classes] to its logits."""

    kind = "biased-softmax"
    per_class = "weights", "bias"
    bias: np.ndarray

    def logits(self, features: Any) -> Any:
        return super().logits(features) + self.bias[None]


class SigmoidHead(_LinearHead):
    """A linear layer without a bias, `weights` [classes, d], and a sigmoid for each class."""

    kind = "sigmoid"

    def scores(self, logits: Any) -> Any:
        return _special_functions(logits).expit(logits)


@dataclass(frozen=True)
class NearestMean(Classifier):
    """The cosine to each class's mean unit feature, which ranks as distance on the sphere does.

    Attributes:
        sums: [classes, d], the sum of each class's unit features.
    """

    kind = "nearest-mean"
    per_class = ("sums",)
    sums: np.ndarray

    def logits(self, features: Any) -> Any:
        return l2_normalize(features) @ l2_normalize(self.sums).T
