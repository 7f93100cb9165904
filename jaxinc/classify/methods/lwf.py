"""Learning without Forgetting (Li and Hoiem, 2016), with the sigmoid losses of CRIB's E.1.

The exposure's classes learn from its labels. Every other class keeps the outputs that the network
gave, before this step, on the same images. No image is stored.
"""

from jaxinc.classify.classifiers import Classifier, SigmoidHead
from jaxinc.classify.learner import Exposure, Learner
from jaxinc.classify.losses import sigmoid_terms
from jaxinc.classify.method import Method
from jaxinc.classify.settings import TRAINING_KEYS


class LwF(Method):
    """Distillation on the new images alone."""

    uses = TRAINING_KEYS | {"reduction"}

    def learn(self, learner: Learner, exposure: Exposure) -> Classifier:
        learner.fit(
            exposure.examples + exposure.negatives,
            sigmoid_terms,
            distil=[name for name in learner.classes if name not in exposure.classes],
            reduction=learner.settings.reduction,
        )
        return SigmoidHead(learner.head)
