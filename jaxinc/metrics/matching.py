"""Scoring a learner that names the objects itself: section G of the CRIB supplement."""

from collections.abc import Sequence

import numpy as np
import scipy


def match_labels(truth: Sequence[str], predicted: Sequence[str]) -> dict[str, str]:
    """The true class of each of the learner's labels, by maximum-weight bipartite matching.

    An edge weighs as many as the test images of that class that got that label. Labels that are
    left over are missing from the result, and a class that is left over scores 0.
    """
    classes, rows = np.unique(truth, return_inverse=True)
    labels, columns = np.unique(predicted, return_inverse=True)
    weights = np.zeros((len(classes), len(labels)), int)
    np.add.at(weights, (rows, columns), 1)
    pairs = zip(*scipy.optimize.linear_sum_assignment(weights, maximize=True), strict=True)
    return {str(labels[j]): str(classes[i]) for i, j in pairs if weights[i, j]}
