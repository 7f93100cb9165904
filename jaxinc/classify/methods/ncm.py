"""Nearest class mean on a frozen backbone: a running sum of unit features for each class."""

import numpy as np

from jaxinc.classify.classifiers import Classifier, NearestMean, l2_normalize
from jaxinc.classify.learner import Exposure, Learner
from jaxinc.classify.method import Method


class NCM(Method):
    """It trains nothing, so the order of the steps cannot matter."""

    uses = frozenset()
    frozen = True
    threshold = 1.31

    def learn(self, learner: Learner, exposure: Exposure) -> Classifier:
        sums = np.zeros(learner.head.shape)
        if isinstance(before := learner.before.classifier, NearestMean):
            sums[: len(before.sums)] = before.sums
        for block in learner.blocks():
            sums += block.changes.T @ l2_normalize(block.features)
        return NearestMean(sums)
