"""Elastic Weight Consolidation (Kirkpatrick et al., 2017), in Schwarz et al.'s online form.

A quadratic penalty ties each parameter to its value after the last step, in proportion to its
Fisher information summed over the steps so far. No image is stored.
"""

import jax
import jax.numpy as jnp
import optax
from jax import Array
from pydantic import Field

from jaxinc.classify import settings
from jaxinc.classify.classifiers import Classifier, SoftmaxHead
from jaxinc.classify.learner import Exposure, Learner
from jaxinc.classify.losses import Outputs, softmax_loss
from jaxinc.classify.method import Method
from jaxinc.nn.state import Arrays


def ewc_terms(outputs: Outputs, weight: float) -> dict[str, Array]:
    """Compute the cross-entropy [n], and the scalar λ/2 Σ F (θ − θ*)²."""
    terms = {"classification": softmax_loss(outputs)}
    if outputs.context is not None:
        fisher, anchor = outputs.context
        penalties = [fisher[k] * jnp.square(outputs.params[k] - anchor[k]) for k in fisher]
        terms["penalty"] = weight / 2 * optax.tree.sum(penalties)
    return terms


class EWC(Method):
    """Its state is the diagonal of the empirical Fisher information."""

    class Settings(settings.Settings):
        ewc_lambda: float = Field(default=100, ge=0, description="λ, the weight of the penalty.")
        ewc_decay: float = Field(
            default=1,
            ge=0,
            le=1,
            description="γ, which multiplies the earlier steps' Fisher information at each step.",
        )
        fisher_images: int = Field(
            default=200,
            gt=0,
            description="The most images that estimate a step's Fisher information.",
        )

    defaults = {"clip": 10}  # a stiff penalty would otherwise make SGD diverge
    uses = settings.TRAINING_KEYS
    fisher: Arrays | None = None

    def learn(self, learner: Learner, exposure: Exposure) -> Classifier:
        context = None if self.fisher is None else (self.fisher, learner.params)
        learner.fit(exposure.examples, ewc_terms, context=context, weight=self.settings.ewc_lambda)

        rows = learner.rng("fisher", learner.step).permutation(len(exposure.examples))
        sample = [exposure.examples[row] for row in rows[: self.settings.fisher_images]]
        fisher, decay = learner.squared_gradients(sample, softmax_loss), self.settings.ewc_decay
        if self.fisher is not None:
            fisher = jax.tree.map(lambda old, new: decay * old + new, self.fisher, fisher)
        self.fisher = fisher
        return SoftmaxHead(learner.head)
