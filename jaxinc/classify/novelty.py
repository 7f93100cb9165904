"""Learning without labels: does an exposure show a new object, or one that the model knows?

The paper's rule was not released, so this one is ours. Take the exposure's mean unit feature, and
its distance on the unit sphere to the nearest class mean. Beyond a threshold the object is new.
Features are whitened first. That damps what many classes share, such as a background or a lamp, and
what changes within the exposure, such as the pose.
"""

from collections.abc import Mapping, Sequence
from itertools import count
from typing import NamedTuple

import numpy as np
import scipy

from jaxinc.classify import memory
from jaxinc.classify.classifiers import NearestMean, l2_normalize
from jaxinc.classify.method import Method
from jaxinc.classify.model import ClassifierModel
from jaxinc.classify.ridge import RidgeClassifier, expand
from jaxinc.data.images import Image
from jaxinc.data.loading import digests
from jaxinc.errors import UserError

_FLOOR = 0.05  # directions with less power than this are damped alike
_GRAM_FLOOR = 0.02  # the same for `ridge`, for each frame of the exposure


class Decision(NamedTuple):
    """What a model takes an unlabelled exposure for."""

    label: str  # the learner's own name for the object
    new: bool
    nearest: str | None  # None, like `distance`, while the model knows nothing
    distance: float | None
    threshold: float


def require_means(name: str, method: type[Method]) -> None:
    """Refuse a method that cannot learn without labels."""
    if method.threshold is None:
        raise UserError(
            f"{name} keeps no class means to tell a new object from a known one: "
            "use icarl-nd, icarl-d, e2eil-nd, e2eil-d, ncm or ridge"
        )


def distances(frames: np.ndarray, means: np.ndarray) -> np.ndarray:
    """Measure from the mean of the unit features `frames` [n, d] to each of `means`: 0 to 2.

    Both are whitened by (M + _FLOOR · I)^-½, and then scaled to length 1. M adds up the outer
    products of the unit means and the frames' mean outer product. It is a sum and not a mean so
    that one threshold serves few classes and many.
    """
    rows = np.concatenate([l2_normalize(means), frames / np.sqrt(len(frames))])
    _, singular, axes = np.linalg.svd(rows, full_matrices=False)
    points = np.concatenate([frames.mean(0, keepdims=True), means])
    points = l2_normalize(points @ axes.T / np.sqrt(singular**2 + _FLOOR))  # the axes span them
    return np.linalg.norm(points[1:] - points[0], axis=1)


def ridge_distances(features: np.ndarray, ridge: RidgeClassifier) -> np.ndarray:
    """Measure as `distances` does, among the random features, with M over all learned images."""
    frames = expand(features, ridge.projection)
    moment = ridge.full_gram() + frames.T @ frames
    moment[np.diag_indices_from(moment)] += _GRAM_FLOOR * len(frames)
    root = scipy.linalg.cholesky(moment.T, lower=True, overwrite_a=True)
    points = np.concatenate([frames.mean(0, keepdims=True), ridge.sums])
    points = l2_normalize(scipy.linalg.solve_triangular(root, points.T, lower=True).T)
    return np.linalg.norm(points[1:] - points[0], axis=1)


def nearest_class(model: ClassifierModel, features: np.ndarray) -> tuple[str, float]:
    """Find the class whose mean is nearest to that of `features` [n, d], and its distance."""
    means = model.classifier
    if isinstance(means, RidgeClassifier):
        found = ridge_distances(features, means)
    else:
        if not isinstance(means, NearestMean):
            means = memory.mean_of_exemplars(model.memory, model.classes, model.features)
        found = distances(l2_normalize(features), means.sums)
    return model.classes[found.argmin()], float(found.min())


def decide(
    model: ClassifierModel, method: type[Method], images: Sequence[Image]
) -> tuple[Decision, Mapping[bytes, np.ndarray]]:
    """Decide what `images` show. Also return their features by digest, for the step to reuse."""
    features = model.features(images)
    return _decision(model, method, features), dict(zip(digests(images), features, strict=True))


def _decision(model: ClassifierModel, method: type[Method], features: np.ndarray) -> Decision:
    threshold = model.settings.threshold or method.threshold
    assert threshold is not None
    nearest, distance = nearest_class(model, features) if model.classes else (None, None)
    if nearest is not None and distance is not None and distance <= threshold:
        return Decision(nearest, False, nearest, distance, threshold)
    names = (f"object-{number}" for number in count(len(model.classes) + 1))
    label = next(name for name in names if name not in (*model.classes, *model.former_names))
    return Decision(label, True, nearest, distance, threshold)


def calibrate(nearest: Sequence[float], new: Sequence[bool]) -> tuple[float, float] | None:
    """Find the threshold with the best F1 for "new", midway between two distances, and that F1.

    Returns None unless both kinds of exposure occur.
    """
    values, truth = np.asarray(nearest, float), np.asarray(new, bool)
    levels = np.unique(values)
    if truth.all() or not truth.any() or len(levels) < 2:
        return None
    thresholds = (levels[1:] + levels[:-1]) / 2
    called = values[None] > thresholds[:, None]
    scores = 2 * (called & truth[None]).sum(1) / (called.sum(1) + truth.sum())
    return float(thresholds[scores.argmax()]), float(scores.max())
