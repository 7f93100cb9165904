"""The base class of every method."""

from abc import ABC, abstractmethod
from collections.abc import Mapping
from typing import Any, ClassVar

from jaxinc.classify.classifiers import Classifier
from jaxinc.classify.learner import Exposure, Learner


class Method(ABC):
    """How to learn one exposure. A method has no state: all that lasts is in the model."""

    defaults: ClassVar[Mapping[str, Any]] = {}  # settings, under the preset's and the user's
    rehearses: ClassVar[bool] = False  # keeps exemplars, so the budget must cover every class
    frozen: ClassVar[bool] = False  # never trains the network, and is shown each image only once
    incremental: ClassVar[bool] = True  # if not, it starts afresh and is shown all data at once
    # Without labels, the default distance beyond which an object is new. It needs class means.
    threshold: ClassVar[float | None] = None

    @abstractmethod
    def learn(self, learner: Learner, exposure: Exposure) -> Classifier:
        """Update `learner`, and return the classifier for all of its classes."""
