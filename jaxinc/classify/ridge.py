"""Ridge regression on random ReLU features, solved from running sums in float64."""

from dataclasses import dataclass, replace
from typing import Any, Self

import jax
import numpy as np
import scipy

from jaxinc.classify.classifiers import Classifier, l2_normalize

# Expanded features have a length of about 1, so one range suits any backbone and amount of data.
# The floor matters: with fewer images than features, or with near copies, GCV can favour zero.
STRENGTHS = np.logspace(-2, 2, 33)


def random_projection(inputs: int, outputs: int, rng: np.random.Generator) -> np.ndarray:
    """Draw a matrix [inputs, outputs] under which `expand` keeps a vector's length on average."""
    return rng.normal(0, (2 / outputs) ** 0.5, (inputs, outputs)).astype(np.float32)


def expand(features: Any, projection: np.ndarray) -> Any:
    """Map `features` [n, inputs] to their random ReLU features φ, [n, outputs]."""
    projected = l2_normalize(features) @ projection
    return jax.nn.relu(projected) if isinstance(projected, jax.Array) else projected.clip(0)


@dataclass(frozen=True)
class RidgeClassifier(Classifier):
    """A regression for each class on d random features, and the sums that it was solved from."""

    kind = "ridge"
    per_class = ("weights",)
    shared = ("projection",)
    projection: np.ndarray  # [features, d]
    gram: np.ndarray  # Σ φφᵀ over every image, forgotten ones too: its lower triangle, row by row
    sums: np.ndarray  # [classes, d]: Σ φ over each class
    counts: np.ndarray  # [classes]
    weights: np.ndarray  # [classes, d]
    strength: np.ndarray

    def logits(self, features: Any) -> Any:
        return expand(features, self.projection) @ self.weights.T

    def full_gram(self) -> np.ndarray:
        """Return the whole Gram matrix, [d, d]."""
        triangle = np.tri(self.projection.shape[1], dtype=bool)
        gram = np.zeros(triangle.shape)
        gram[triangle] = gram.T[triangle] = self.gram
        return gram

    def remove_class(self, slot: int) -> Self:
        """Each class is a regression of its own, so the others need not be solved again."""
        sums, counts, weights = (
            np.delete(rows, slot, 0) for rows in (self.sums, self.counts, self.weights)
        )
        return replace(self, sums=sums, counts=counts, weights=weights)


def solve(
    gram: np.ndarray, sums: np.ndarray, counts: np.ndarray, images: int, strength: float | None
) -> tuple[np.ndarray, float]:
    """Return class-balanced weights [classes, d], and λ: `strength`, or else GCV's choice.

    The regression onto class c's indicator is w = (G + λI)⁻¹ s, where s is its sum. Its outputs
    shrink with the class's share of the images, so a rare class would never win. Dividing by its
    count overshoots, because a mean of few images is noisy and then wins too often. So each w is
    scaled to wᵀ(G + λI)w = images / classes: every class's output has the same power, that of an
    indicator among classes of equal size.
    """
    if strength is None:
        strength = float(STRENGTHS[np.argmin(gcv(gram, sums, counts, images))])
    shifted = gram.copy()
    shifted[np.diag_indices_from(shifted)] += strength
    factor = scipy.linalg.cho_factor(shifted.T, overwrite_a=True)
    weights = scipy.linalg.cho_solve(factor, sums.T).T
    power = np.einsum("cd,cd->c", weights, sums).clip(1e-300)
    return weights * np.sqrt(images / len(sums) / power)[:, None], strength


def gcv(gram: np.ndarray, sums: np.ndarray, counts: np.ndarray, images: int) -> np.ndarray:
    """Estimate the squared error for each of STRENGTHS, by generalised cross-validation.

    G = QTQᵀ with T tridiagonal takes half the time of an eigendecomposition, and makes the solve
    for each strength linear in d.
    """
    linalg, lapack = scipy.linalg, scipy.linalg.lapack
    work = int(lapack.dsytrd_lwork(len(gram), lower=1)[0])
    reflectors, diagonal, below, tau, _ = lapack.dsytrd(gram, lower=1, lwork=work)
    rotated = sums.T.copy()  # Qᵀs; Q leaves the first coordinate alone
    rotated[1:] = lapack.dormqr("L", "T", reflectors[1:, :-1], tau, rotated[1:], 64 * len(sums))[0]
    eigenvalues = linalg.eigvalsh_tridiagonal(diagonal, below, lapack_driver="sterf")

    def error(strength: float) -> float:
        bands = np.stack([diagonal + strength, np.append(below, 0)])
        weights = linalg.solveh_banded(bands, rotated, lower=True)
        residual = counts.sum() - np.vdot(weights, rotated) - strength * np.vdot(weights, weights)
        freedom = np.sum(eigenvalues / (eigenvalues + strength))
        return float(residual / images / (1 - freedom / images) ** 2)

    return np.array([error(strength) for strength in STRENGTHS])
