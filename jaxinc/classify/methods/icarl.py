"""iCaRL (Rebuffi et al., 2017), as the CRIB supplement adapts it in B.1 and F.

Train on the exposure and the exemplars, herd new exemplars within a fixed budget, and predict the
class with the nearest mean of exemplars.
"""

from jaxinc.classify.classifiers import Classifier
from jaxinc.classify.learner import Exposure, Learner
from jaxinc.classify.losses import sigmoid_terms
from jaxinc.classify.method import Method
from jaxinc.classify.settings import TRAINING_KEYS


class ICaRL(Method):
    """The exposure's classes, new or returning, learn from labels; the others from the teacher."""

    uses = TRAINING_KEYS | {"reduction"}
    rehearses = True
    distils = True
    threshold = 1.31

    def learn(self, learner: Learner, exposure: Exposure) -> Classifier:
        absent = [name for name in learner.classes if name not in exposure.classes]
        learner.fit(
            exposure.examples + exposure.negatives + learner.exemplars,
            sigmoid_terms,
            distil=absent if self.distils else (),
            reduction=learner.settings.reduction,
        )
        learner.herd()
        return learner.mean_of_exemplars()


class ICaRLWithoutDistillation(ICaRL):
    """Every class learns from labels."""

    distils = False
