"""The base class of every method for labels."""

from abc import ABC, abstractmethod
from dataclasses import replace
from typing import Any, ClassVar

from jaxinc.classify import memory
from jaxinc.classify.classifiers import Classifier, NearestMean
from jaxinc.classify.learner import Exposure, Learner
from jaxinc.classify.model import ClassifierModel
from jaxinc.classify.settings import Settings
from jaxinc.core import method as base
from jaxinc.core.settings import COMMON_KEYS
from jaxinc.errors import UserError


class Method(base.Method, ABC):
    """How a classifier learns one exposure. See `jaxinc.core.method.Method` for the rest.

    Attributes:
        rehearses: Whether it keeps exemplars, so that `memory` must cover every class.
        threshold: Without labels, the default distance beyond which an object is new. It needs
            class means or exemplars, and None says that it has neither.
    """

    Settings: ClassVar[type[Any]] = Settings
    rehearses: ClassVar[bool] = False
    threshold: ClassVar[float | None] = None

    @abstractmethod
    def learn(self, learner: Learner, exposure: Exposure) -> Classifier:
        """Update `learner`, and return the classifier for all of its classes."""

    @classmethod
    def reconfigure(cls, model: ClassifierModel, changed: set[str]) -> ClassifierModel:
        """Apply the settings that have `changed` in `model`, when there is no image to learn."""
        if "memory" not in changed or not model.memory:
            return model
        count = memory.quota(model.settings.memory, len(model.classes))
        if all(len(images) <= count for images in model.memory.values()):
            return model
        model = model.with_memory({name: kept[:count] for name, kept in model.memory.items()})
        if isinstance(model.classifier, NearestMean):
            means = memory.mean_of_exemplars(model.memory, model.classes, model.features)
            model = replace(model, classifier=means)
        return model

    @classmethod
    def _optional_keys(cls) -> set[str]:
        always = {*COMMON_KEYS, "image_size", "normalize"}
        always |= {"memory"} if cls.rehearses else set()
        always |= {"threshold"} if cls.threshold else set()
        return Settings.model_fields.keys() - always

    @classmethod
    def check_settings(cls, settings: Any) -> None:
        super().check_settings(settings)
        if cls.frozen and settings.normalize == "mean-image":
            raise UserError(
                "a frozen backbone needs inputs that never change: set normalize=imagenet"
            )
