"""The lower bound: train on each exposure alone, and do nothing against forgetting."""

from jaxinc.classify.classifiers import Classifier, SoftmaxHead
from jaxinc.classify.learner import Exposure, Learner
from jaxinc.classify.losses import softmax_loss
from jaxinc.classify.method import Method


class Finetune(Method):
    def learn(self, learner: Learner, exposure: Exposure) -> Classifier:
        learner.fit(exposure.examples, softmax_loss)
        return SoftmaxHead(learner.head)
