"""Scoring a learner that names the objects itself: section G of the CRIB supplement."""

from collections.abc import Sequence

import numpy as np
import scipy


def match_labels(truth: Sequence[str], predicted: Sequence[str]) -> dict[str, str]:
    """Match a learner's own labels to the true classes, by maximum-weight bipartite matching.

    An edge's weight is the number of test images of that class that got that label.

    Args:
        truth: The true class of each test image, [n].
        predicted: The learner's label for each, [n].

    Returns:
        The true class of each matched label. Unmatched labels are omitted, so their images count
        as wrong.
    """
    classes, rows = np.unique(truth, return_inverse=True)
    labels, columns = np.unique(predicted, return_inverse=True)
    weights = np.zeros((len(classes), len(labels)), int)
    np.add.at(weights, (rows, columns), 1)
    pairs = zip(*scipy.optimize.linear_sum_assignment(weights, maximize=True), strict=True)
    return {str(labels[j]): str(classes[i]) for i, j in pairs if weights[i, j]}
