"""Per-class accuracy, and the summaries of a matrix of scores.

A matrix has a row for each step and a column for each class. An entry is None until its class has
been taught, or if the class has no test images. What is undefined is None, never 0.
"""

from collections import Counter
from collections.abc import Iterable, Sequence
from statistics import fmean

Matrix = Sequence[Sequence[float | None]]


def per_class_accuracy(truth: Sequence[str], predicted: Sequence[str | None]) -> dict[str, float]:
    """Compute the fraction of each class's images that are labelled correctly.

    Args:
        truth: The true class of each image, [n].
        predicted: The predicted class of each image, [n]. None counts as wrong.

    Returns:
        The accuracy of each class in `truth`, sorted by name.
    """
    hits = Counter(t for t, p in zip(truth, predicted, strict=True) if t == p)
    return {name: hits[name] / count for name, count in sorted(Counter(truth).items())}


def confusions(truth: Sequence[str], predicted: Sequence[str]) -> dict[str, dict[str, int]]:
    """Count `truth` [n] against `predicted` [n], as true class → predicted class → images."""
    counts: dict[str, dict[str, int]] = {}
    for (name, label), count in Counter(zip(truth, predicted, strict=True)).items():
        counts.setdefault(name, {})[label] = count
    return counts


def mean(values: Iterable[float | None]) -> float | None:
    """Return the mean of the values that are not None, or None if there are none."""
    defined = [value for value in values if value is not None]
    return fmean(defined) if defined else None


def summarise(matrix: Matrix) -> dict[str, float | None]:
    """Compute the standard summaries of an incremental run.

    Args:
        matrix: Scores [steps, columns], None where a column has no score.

    Returns:
        These values, each None where it is undefined:

        - `last`: the mean of the last row.
        - `average`: the mean of every row's mean.
        - `forgetting`: over the columns scored before the last step, the mean of the best earlier
          score minus the last score. It is negative if they have improved.
        - `backward_transfer`: over the same columns, the mean of the last score minus the first
          score. It is negative if they have got worse.

    References:
        Lopez-Paz and Ranzato, Gradient Episodic Memory for Continual Learning, 2017.
    """
    drops, transfers = [], []
    for *earlier, last in zip(*matrix, strict=True):
        scored = [score for score in earlier if score is not None]
        if scored and last is not None:
            drops.append(max(scored) - last)
            transfers.append(last - scored[0])
    return {
        "last": mean(matrix[-1]) if matrix else None,
        "average": mean(map(mean, matrix)),
        "forgetting": mean(drops),
        "backward_transfer": mean(transfers),
    }


def forgetting_matrix(matrix: Matrix) -> list[list[float | None]]:
    """Compute the score that each column lost in each step.

    Args:
        matrix: Scores [steps, columns], with at least one step.

    Returns:
        The previous step's score minus this step's, [steps, columns], None where either is
        missing. A column's entries add up to its first score minus its last.
    """
    earlier = [[None] * len(matrix[0]), *matrix[:-1]]
    return [
        [None if a is None or b is None else a - b for a, b in zip(before, now, strict=True)]
        for before, now in zip(earlier, matrix, strict=True)
    ]
