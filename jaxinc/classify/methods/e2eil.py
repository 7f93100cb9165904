"""End-to-End Incremental Learning (Castro et al., 2018), as CRIB adapts it in B.2 and E.2.

Train on the exposure and the exemplars; then fine-tune on the exemplars alone, where every class
has an equal share.
"""

import jax.numpy as jnp
from jax import Array

from jaxinc.classify.classifiers import Classifier, SoftmaxHead
from jaxinc.classify.learner import Exposure, Learner
from jaxinc.classify.losses import Outputs, distillation_loss, sigmoid_loss, softmax_loss
from jaxinc.classify.method import Method
from jaxinc.classify.settings import TRAINING_KEYS


def e2eil_terms(outputs: Outputs, temperature: float) -> dict[str, Array]:
    """Compute L_C and T² L_D. A lone class has a constant softmax, so it takes E.1."""
    labels_only = outputs._replace(distilled=jnp.zeros_like(outputs.distilled))
    alone = outputs.known.sum() == 1
    return {
        "classification": jnp.where(alone, sigmoid_loss(labels_only), softmax_loss(outputs)),
        "distillation": temperature**2 * distillation_loss(outputs, temperature),
    }


class E2EIL(Method):
    """Both stages distil the classes that their teacher knows."""

    uses = TRAINING_KEYS | {"temperature", "balance_epochs", "balance_lr"}
    defaults = {
        "batch_size": 200,
        "lr_decay": 10,
        "lr_every": 10,
        "weight_decay": 1e-4,
        "augment": "e2eil",
    }
    rehearses = True
    distils = True
    threshold = 1.34

    def learn(self, learner: Learner, exposure: Exposure) -> Classifier:
        settings = learner.settings
        first_and_alone = learner.step == 1 and len(learner.classes) == 1
        negatives = exposure.negatives if first_and_alone else []
        learner.fit(
            exposure.examples + negatives + learner.exemplars,
            e2eil_terms,
            distil=learner.before.classes if self.distils else (),
            temperature=settings.temperature,
        )
        learner.herd()

        if settings.balance_epochs:
            # Castro's temporary loss: for this stage alone the new classes are distilled too,
            # from the network that has just learned them.
            learner.fit(
                learner.exemplars,
                e2eil_terms,
                distil=learner.classes if self.distils else (),
                teacher=learner.network,
                epochs=settings.balance_epochs,
                lr=settings.balance_lr,
                temperature=settings.temperature,
            )
            learner.herd()
        return SoftmaxHead(learner.head)


class E2EILWithoutDistillation(E2EIL):
    """Both stages learn from labels alone."""

    uses = E2EIL.uses - {"temperature"}
    distils = False
