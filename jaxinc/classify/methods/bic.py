"""Bias Correction (Wu et al., 2019).

Train on the exposure and the exemplars with distillation, holding out a few images of each class.
The classes with more images end with larger logits, so fit a scale α and a shift β for theirs on
the held-out images.
"""

import numpy as np
import scipy
from jax import Array
from pydantic import Field

from jaxinc.classify import memory, settings
from jaxinc.classify.by_class import ByClass
from jaxinc.classify.classifiers import BiasedSoftmaxHead, Classifier
from jaxinc.classify.learner import Exposure, Learner
from jaxinc.classify.losses import Outputs, distillation_loss, softmax_loss
from jaxinc.classify.method import Method
from jaxinc.data.records import Example, by_class

_PRIOR = 0.01  # pulls towards no correction, as a few held-out images can be separable


def bic_terms(outputs: Outputs, temperature: float) -> dict[str, Array]:
    """Compute (1 − λ) L_c and λ L_d, each [n], where λ is the old classes' share."""
    share = outputs.distilled.sum() / outputs.known.sum()
    scale, shift = outputs.context  # the teacher's own correction
    corrected = outputs._replace(teacher=outputs.teacher * scale[None] + shift[None])
    return {
        "classification": (1 - share) * softmax_loss(outputs),
        "distillation": share * distillation_loss(corrected, temperature),
    }


def fit_correction(logits: np.ndarray, slots: np.ndarray, shown: np.ndarray) -> np.ndarray:
    """Minimise the cross-entropy of `logits` [n, classes] against `slots` [n].

    Returns:
        α and β, under which the columns that are `shown`, bool [classes], become α · logit + β.
    """

    def loss(correction: np.ndarray) -> float:
        alpha, beta = correction
        logs = scipy.special.log_softmax(np.where(shown, alpha * logits + beta, logits), axis=1)
        return (
            -logs[np.arange(len(slots)), slots].mean() + _PRIOR * ((alpha - 1) ** 2 + beta**2) / 2
        )

    return scipy.optimize.minimize(loss, [1.0, 0.0], bounds=[(0, None), (None, None)]).x


class BiC(Method):
    """Its state is the correction of each class, which the next step's teacher applies."""

    class Settings(settings.Settings):
        bias_share: float = Field(
            default=0.1,
            gt=0,
            lt=1,
            description="The images of each class that are held out to fit the correction, as a "
            "share of its exemplars.",
        )

    uses = settings.TRAINING_KEYS | {"temperature"}
    rehearses = True
    scale = shift = ByClass(np.zeros(0))

    def learn(self, learner: Learner, exposure: Exposure) -> Classifier:
        shown = np.isin(learner.classes, exposure.classes)
        examples = exposure.examples + learner.exemplars
        examples, held_out = (examples, []) if shown.all() else self._hold_out(learner, examples)
        learner.fit(
            examples,
            bic_terms,
            distil=[name for name in learner.classes if name not in exposure.classes],
            context=(self.scale, self.shift),
            temperature=self.settings.temperature,
        )
        learner.herd()

        alpha, beta = 1.0, 0.0
        slots = np.array([learner.slots[str(example.label)] for example in held_out], int)
        if len(set(shown[slots])) == 2:  # images of one side alone would push every answer its way
            features = learner.features([example.image for example in held_out])
            alpha, beta = fit_correction(features.astype(float) @ learner.head.T, slots, shown)
        scale, shift = np.where(shown, alpha, 1.0), np.where(shown, beta, 0.0)
        self.scale, self.shift = ByClass(scale), ByClass(shift)
        return BiasedSoftmaxHead(scale[:, None] * learner.head, shift)

    def _hold_out(
        self, learner: Learner, examples: list[Example]
    ) -> tuple[list[Example], list[Example]]:
        """Take equally many distinct images from each class, leaving it at least one."""
        quota = memory.quota(self.settings.memory, len(learner.classes))
        count = max(round(self.settings.bias_share * quota), 1)
        held_out: dict[bytes, Example] = {}
        for slot, members in enumerate(by_class(examples).values()):
            distinct = list({example.image.digest: example for example in members}.items())
            rows = learner.rng("hold out", learner.step, slot).permutation(len(distinct))
            held_out |= dict(distinct[row] for row in rows[: min(count, len(distinct) - 1)])
        return [e for e in examples if e.image.digest not in held_out], list(held_out.values())
