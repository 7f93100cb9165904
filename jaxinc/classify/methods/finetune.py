"""The lower bound: train on each exposure alone, and do nothing against forgetting."""

from jax import Array

from jaxinc.classify.classifiers import Classifier, SoftmaxHead
from jaxinc.classify.learner import Exposure, Learner
from jaxinc.classify.losses import Outputs, softmax_loss
from jaxinc.classify.method import Method
from jaxinc.classify.settings import TRAINING_KEYS


def _terms(outputs: Outputs) -> dict[str, Array]:
    return {"classification": softmax_loss(outputs)}


class Finetune(Method):
    """Cross-entropy on the exposure, over all known classes."""

    uses = TRAINING_KEYS

    def learn(self, learner: Learner, exposure: Exposure) -> Classifier:
        learner.fit(exposure.examples, _terms)
        return SoftmaxHead(learner.head)
