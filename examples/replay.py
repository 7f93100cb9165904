"""A method of your own: softmax training on the exposure and the exemplars, with smoothed labels.

From this folder: jaxinc learn MODEL DATA --method replay:Replay options.smoothing=0.2
"""

from jax import Array

from jaxinc.classify.classifiers import Classifier
from jaxinc.classify.learner import Exposure, Learner
from jaxinc.classify.losses import Outputs, softmax_loss
from jaxinc.classify.method import Method


def smoothed_loss(outputs: Outputs, smoothing: float) -> Array:
    uniform = outputs.known / outputs.known.sum()
    targets = (1 - smoothing) * outputs.targets + smoothing * uniform
    return softmax_loss(outputs._replace(targets=targets))


class Replay(Method):
    defaults = {"epochs": 5, "options": {"smoothing": 0.1}}
    rehearses = True

    def learn(self, learner: Learner, exposure: Exposure) -> Classifier:
        smoothing = learner.settings.options["smoothing"]
        learner.fit(exposure.examples + learner.exemplars, smoothed_loss, smoothing=smoothing)
        learner.herd()
        return learner.mean_of_exemplars()
