"""Dark Experience Replay++ (Buzzega et al., 2020).

Each exemplar keeps the logits that the network gave it when it entered the memory. Every batch of
new images is joined by a batch of exemplars, which must match those logits and their labels.
"""

import jax.numpy as jnp
import numpy as np
from pydantic import Field

from jaxinc.classify import settings
from jaxinc.classify.by_class import ByClass
from jaxinc.classify.classifiers import Classifier, SoftmaxHead
from jaxinc.classify.learner import Exposure, Learner
from jaxinc.classify.losses import Outputs, softmax_loss
from jaxinc.classify.method import Method
from jaxinc.train.step import Term


def der_terms(outputs: Outputs, alpha: float, beta: float) -> dict[str, Term]:
    """Compute the cross-entropy CE on the new rows, and α MSE + β CE on the replayed ones.

    The squared error is a mean over the classes that an exemplar's logits were recorded for.
    """
    cross_entropy = softmax_loss(outputs)
    terms: dict[str, Term] = {"classification": (cross_entropy, ~outputs.replayed)}
    if "logits" in outputs.extras:
        recorded = outputs.extras["recorded"]
        errors = jnp.where(recorded, jnp.square(outputs.logits - outputs.extras["logits"]), 0)
        terms["replayed_logits"] = alpha * errors.sum(1) / recorded.sum(1).clip(1), outputs.replayed
        terms["replayed_labels"] = beta * cross_entropy, outputs.replayed
    return terms


class DERPlusPlus(Method):
    """Exemplars are herded, and their logits recorded, at the end of each step."""

    class Settings(settings.Settings):
        alpha: float = Field(default=0.1, ge=0, description="The weight of the exemplars' logits.")
        beta: float = Field(default=0.5, ge=0, description="The weight of the exemplars' labels.")

    uses = settings.TRAINING_KEYS
    rehearses = True

    def learn(self, learner: Learner, exposure: Exposure) -> Classifier:
        alpha, beta = self.settings.alpha, self.settings.beta
        learner.fit(exposure.examples, der_terms, replay=learner.exemplars, alpha=alpha, beta=beta)
        learner.herd()

        new = [exemplar for exemplar in learner.exemplars if not exemplar.extras]
        logits = learner.features([exemplar.image for exemplar in new]) @ learner.head.T
        recorded = ByClass(np.ones(len(learner.classes), bool))
        learner.attach(new, logits=list(map(ByClass, logits)), recorded=[recorded] * len(new))
        return SoftmaxHead(learner.head)
