"""The first check on a detection: a region must resemble what its class was taught on.

A region's descriptor is the mean of the backbone's last block over its box, at unit length. A head
keeps a few means of those for each class and one covariance, and no descriptor itself.
"""

from collections.abc import Sequence
from itertools import combinations
from typing import Any, NamedTuple

import jax.numpy as jnp
import numpy as np
import scipy.linalg
from flax import nnx
from jax import Array

from jaxinc.detect import ops
from jaxinc.nn.state import Frozen

MEANS = 4  # for each class. Each lesson adds one, and beyond this number the nearest two are joined
STEEPNESS = 8  # of the factor's logarithm, for each radius beyond the margin
_FOLDS = 5
# With few boxes, the estimates lean on values that are loose for any kind of object.
_PRIOR_BOXES, _PRIOR_VARIANCE, _PRIOR_RADIUS = 3, 0.3, 1.5


def describe_regions(features: Any, boxes: Any) -> Any:
    """Return the descriptors [r, d] of `boxes` [r, 4] on a map [h, w, d], in NumPy or in JAX."""
    xp, (rows, columns, width) = features.__array_namespace__(), features.shape
    down, across = ops.coverage(boxes[:, 1::2], rows), ops.coverage(boxes[:, 0::2], columns)
    weights = (down[:, :, None] * across[:, None]).reshape(boxes.shape[0], rows * columns)
    sums = weights @ features.reshape(rows * columns, width)
    return sums / xp.sqrt((sums * sums).sum(1, keepdims=True) + 1e-12)


class Statistics(NamedTuple):
    """What a head keeps of its classes' descriptors.

    Attributes:
        means: [columns, 4, d].
        counts: [columns, 4]: the boxes behind each mean, or 0 for a free place.
        covariance: [d, d], of the descriptors around their means.
        radii: [columns]: the squared distance within which 99% of a class's unseen boxes lie.
    """

    means: np.ndarray
    counts: np.ndarray
    covariance: np.ndarray
    radii: np.ndarray

    @classmethod
    def empty(cls, columns: int, width: int) -> "Statistics":
        """Return those of no box."""
        shapes = (columns, MEANS, width), (columns, MEANS), (width, width), (columns,)
        return cls(*(np.zeros(shape, np.float32) for shape in shapes))

    def shrink_covariance(self) -> np.ndarray:
        """Return the covariance with its mean variance added to the diagonal, in float64."""
        count, width = float(self.counts.sum()), len(self.covariance)
        prior = _PRIOR_BOXES * _PRIOR_VARIANCE / width * np.eye(width)
        covariance = (count * self.covariance.astype(float) + prior) / (count + _PRIOR_BOXES)
        return covariance + np.trace(covariance) / width * np.eye(width)

    def compute_whitening(self) -> np.ndarray:
        """Return the matrix [d, d] after which Mahalanobis distances are Euclidean."""
        factor = scipy.linalg.cholesky(self.shrink_covariance())
        return scipy.linalg.solve_triangular(factor, np.eye(len(factor))).astype(np.float32)

    def remove(self, column: int) -> "Statistics":
        """Return them without the means of one class."""
        means, counts = self.means.copy(), self.counts.copy()
        means[column], counts[column] = 0, 0
        return self._replace(means=means, counts=counts)

    def _add(self, descriptors: np.ndarray, columns: np.ndarray) -> "Statistics":
        """With a new mean for each class among `columns`, and the radii as they were."""
        means, counts = self.means.copy(), self.counts.copy()
        scatter = self.covariance * counts.sum()
        for column in np.unique(columns):
            own = descriptors[columns == column]
            centres = np.vstack([means[column], own.mean(0)])
            sizes = np.append(counts[column], len(own))
            scatter += (own - centres[-1]).T @ (own - centres[-1])
            gaps = {
                (a, b): (centres[a] - centres[b]) * _weigh_pair(sizes[a], sizes[b])
                for a, b in combinations(range(MEANS + 1), 2)
            }
            a, b = min(gaps, key=lambda pair: float(gaps[pair] @ gaps[pair]))  # Ward's criterion
            scatter += np.outer(gaps[a, b], gaps[a, b])
            centres[a] += (centres[b] - centres[a]) * sizes[b] / max(sizes[a] + sizes[b], 1)
            sizes[a] += sizes[b]
            means[column], counts[column] = np.delete(centres, b, 0), np.delete(sizes, b)
        return Statistics(means, counts, scatter / max(counts.sum(), 1), self.radii)

    def update(
        self, descriptors: Sequence[np.ndarray], columns: Sequence[np.ndarray]
    ) -> "Statistics":
        """Return them after a lesson. The radii come from cross-validation over its images.

        Args:
            descriptors: Those of each image's true boxes, [boxes, d].
            columns: The column of each of those boxes.
        """
        folds = np.repeat(np.arange(len(columns)) % _FOLDS, list(map(len, columns)))
        points, labels = np.concatenate(descriptors), np.concatenate(columns)
        if not len(points):
            return self
        distances = np.full(len(points), np.inf)
        for held in (folds == fold for fold in np.unique(folds)):
            rest = self._add(points[~held], labels[~held])
            table = measure_distances(points[held], *rest[:2], rest.compute_whitening())
            distances[held] = table[np.arange(held.sum()), labels[held]]

        radii, measured = self.radii.copy(), np.isfinite(distances)
        for column in np.unique(labels):
            own, known = distances[measured & (labels == column)], self.counts[column].sum()
            old = radii[column] if known else _PRIOR_RADIUS * points.shape[1]
            new = max(np.quantile(x, 0.99) for x in (own, distances[measured])) if len(own) else 0
            radii[column] = np.average([old, new], weights=[known + _PRIOR_BOXES, len(own)])
        return self._add(points, labels)._replace(radii=radii)


def _weigh_pair(first: float, second: float) -> float:
    return np.sqrt(first * second / max(first + second, 1))


def measure_distances(descriptors: Any, means: Any, counts: Any, whitening: Any) -> Any:
    """Compute squared Mahalanobis distances to each class's nearest mean, in NumPy or in JAX.

    Args:
        descriptors: [r, d].
        means: As in `Statistics`, like `counts`.
        counts: [columns, 4].
        whitening: From `Statistics.compute_whitening`.

    Returns:
        [r, columns], which is infinite for a class without a mean.
    """
    xp = descriptors.__array_namespace__()
    points, centres = descriptors @ whitening, means.reshape(-1, means.shape[-1]) @ whitening
    squares = (points * points).sum(1)[:, None] + (centres * centres).sum(1)[None]
    distances = (squares - 2 * points @ centres.T).reshape(points.shape[0], *counts.shape)
    return xp.where(counts[None] > 0, distances, np.inf).min(2)


class Gate(nnx.Module):
    """Lowers the score of a region that lies far from its class's `statistics`."""

    def __init__(self, statistics: Statistics) -> None:
        self.means, self.counts = Frozen(statistics.means), Frozen(statistics.counts)
        self.whitening, self.radii = (
            Frozen(statistics.compute_whitening()),
            Frozen(statistics.radii),
        )

    def __call__(self, descriptors: Array, margin: float) -> Array:
        """Return the factor [r, columns] on the scores of regions with `descriptors` [r, d].

        It is exactly 1 within `margin` times a class's radius, and for a class without statistics.
        """
        counts = self.counts[...]
        distances = measure_distances(descriptors, self.means[...], counts, self.whitening[...])
        excess = jnp.maximum(distances / (self.radii[...][None] + 1e-6) - margin, 0)
        return jnp.where(counts.sum(1)[None] > 0, jnp.exp(-STEEPNESS * excess), 1)
