"""What `learn`, `predict` and `evaluate` return for labels."""

from dataclasses import dataclass, field
from typing import Any

from jaxinc.classify.novelty import Decision


@dataclass(frozen=True)
class Learned:
    """What `learn` did. If `images` is 0 and `changed_settings` is empty, nothing has changed.

    Attributes:
        created: Whether the model is new.
        classes_before: Its classes before this call.
        classes: Its classes now.
        images: How many it learned in this call, the moved ones among them.
        moved: How many it had learned under another class.
        known: How many it had learned, and passed over.
        decision: What `learn_unsupervised` took the clip for.
        changed_settings: The settings that now differ from those that the model had.
    """

    created: bool
    classes_before: tuple[str, ...]
    classes: tuple[str, ...]
    images: int
    moved: int
    known: int
    decision: Decision | None = None
    changed_settings: dict[str, Any] = field(default_factory=dict)


@dataclass(frozen=True)
class Prediction:
    """An image's name, its `label`, which is None under `min_score`, and a `score` from 0 to 1."""

    image: str
    label: str | None
    score: float


@dataclass(frozen=True)
class Evaluation:
    """A classifier's accuracy on the images of the classes that it knows.

    Attributes:
        accuracy: The share of those images that it labels correctly.
        per_class: The same share for each class.
        class_mean: The mean of `per_class`, which is what `run` reports.
        images: How many were scored.
        trained_on: How many of them it has learned.
        unknown_classes: The data's other classes and their numbers of images.
    """

    accuracy: float
    per_class: dict[str, float]
    class_mean: float | None
    images: int
    trained_on: int
    unknown_classes: dict[str, int]
