"""Ridge regression on random ReLU features of a frozen backbone.

All that it keeps are sums over images, so the order and grouping of the steps cannot matter.
"""

from dataclasses import replace

import numpy as np

from jaxinc.classify.classifiers import Classifier
from jaxinc.classify.learner import Exposure, Learner
from jaxinc.classify.method import Method
from jaxinc.classify.model import ClassifierModel
from jaxinc.classify.ridge import RidgeClassifier, expand, random_projection, solve


class Ridge(Method):
    """Add the exposure to the Gram matrix and the class sums, and solve again."""

    uses = {"random_features", "strength"}
    frozen = True
    threshold = 1.32

    def learn(self, learner: Learner, exposure: Exposure) -> Classifier:
        (classes, inputs), width = learner.head.shape, learner.settings.random_features
        sums, counts = np.zeros((classes, width)), np.zeros(classes)
        if isinstance(before := learner.before.classifier, RidgeClassifier):
            projection, gram = before.projection, before.full_gram()
            sums[: len(before.sums)], counts[: len(before.sums)] = before.sums, before.counts
        else:
            projection = random_projection(inputs, width, learner.rng("projection"))
            gram = np.zeros((width, width))

        images = len(learner.before.seen)
        for block in learner.blocks():
            expanded = expand(block.features, projection)
            fresh = expanded[block.fresh]  # an image that has moved is in the Gram matrix already
            gram += fresh.T @ fresh
            images += len(fresh)
            sums += block.changes.T @ expanded
            counts += block.changes.sum(0)

        weights, strength = solve(gram, sums, counts, images, learner.settings.strength)
        triangle = gram[np.tri(width, dtype=bool)]
        return RidgeClassifier(projection, triangle, sums, counts, weights, np.array(strength))

    @classmethod
    def reconfigure(cls, model: ClassifierModel, changed: set[str]) -> ClassifierModel:
        """Solve again for another `strength`."""
        if "strength" not in changed or not isinstance(old := model.classifier, RidgeClassifier):
            return model
        sums = old.full_gram(), old.sums, old.counts
        weights, strength = solve(*sums, len(model.seen), model.settings.strength)
        return replace(model, classifier=replace(old, weights=weights, strength=np.array(strength)))
