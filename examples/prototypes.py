"""`prototypes.py PRESET DATA OUT`: a method with state, which keeps no image.

It remembers each class's mean feature, trains the head on those, and holds the features in place.
From this folder it is also `--method prototypes:Prototypes`.
"""

import sys

import jax.numpy as jnp
import numpy as np
from jax import Array
from pydantic import Field

import jaxinc
from jaxinc import classify
from jaxinc.classify import ByClass, Exposure, Learner, classifiers, losses


def prototype_terms(outputs: losses.Outputs, drift: float) -> dict[str, Array]:
    terms = {"classification": losses.softmax_loss(outputs)}
    if outputs.teacher_features is not None:
        logits = outputs.context @ outputs.params["head.weights"].T  # a row for each slot
        each = losses.softmax_loss(outputs._replace(logits=logits, targets=jnp.eye(len(logits))))
        terms["prototypes"] = each.mean(where=outputs.distilled[0])
        terms["drift"] = drift * jnp.square(outputs.features - outputs.teacher_features).mean(1)
    return terms


class Prototypes(classify.Method):
    class Settings(classify.Settings):
        drift: float = Field(default=1, ge=0, description="The weight of the features' drift.")

    def __init__(self) -> None:
        # Attributes are saved with the model. A `ByClass` gains a row of zeros for each new class.
        self.means: ByClass | None = None

    def learn(self, learner: Learner, exposure: Exposure) -> classifiers.Classifier:
        absent = [name for name in learner.classes if name not in exposure.classes]
        options = {"distil": absent, "context": self.means, "drift": self.settings.drift}
        learner.fit(exposure.examples, prototype_terms, **options)

        means = np.zeros_like(learner.head) if self.means is None else self.means.values
        for name in exposure.classes:
            images = [example.image for example in exposure.examples if example.label == name]
            means[learner.slots[name]] = learner.features(images).mean(0)
        self.means = ByClass(means)
        return classifiers.NearestMean(means)


if __name__ == "__main__":
    with jaxinc.show_progress():
        results = jaxinc.run(*sys.argv[1:], method=Prototypes)
    print(
        f"last accuracy {results['last']:.1%}; losses: {', '.join(results['steps'][-1]['losses'])}"
    )
