"""What `learn`, `predict` and `evaluate` return for boxes."""

from dataclasses import dataclass, field, replace
from typing import Any


@dataclass(frozen=True)
class LearnedTask:
    """What `learn` did. If `images` is 0 and `changed_settings` is empty, nothing has changed.

    Attributes:
        created: Whether the model is new.
        task: The task's name.
        classes_before: Its classes before this call, which are none if it is new.
        classes: Its classes now.
        images: How many it learned in this call: new ones, or with other boxes than before.
        known: How many it had learned, and passed over.
        changed_settings: The task's settings that differ from those that it started from.
        inherited_settings: Those that are not the defaults, and came from the task's earlier steps
            or from the model's creation.
        dropped_settings: For a new task, those that the task before it had for itself alone.
        dropped_exemplars: How many fewer exemplars the task has than before.
        scale: The short side of the task's images.
        evaluation: How the task scores, without the model's others. None if nothing was learned,
            and for the paper's detector.
        scored_on: The images of that score, in words.
    """

    created: bool
    task: str
    classes_before: tuple[str, ...]
    classes: tuple[str, ...]
    images: int
    known: int
    changed_settings: dict[str, Any] = field(default_factory=dict)
    inherited_settings: dict[str, Any] = field(default_factory=dict)
    dropped_settings: dict[str, Any] = field(default_factory=dict)
    dropped_exemplars: int = 0
    scale: int | None = None
    evaluation: "TaskEvaluation | None" = None
    scored_on: str | None = None

    @property
    def failed(self) -> bool:
        """Whether it was scored, and has an mAP or a recall under 1%."""
        scores = (self.evaluation.map, self.evaluation.recall) if self.evaluation else ()
        return any(score is not None and score < 0.01 for score in scores)


@dataclass(frozen=True)
class Detection:
    """One object. Its `box` is (x1, y1, x2, y2), in the upright image's own pixels."""

    task: str
    label: str
    score: float
    box: tuple[float, ...]


@dataclass(frozen=True)
class Detected:
    """An image's name, and its `detections`, the best first."""

    image: str
    detections: list[Detection]

    def above(self, score: float) -> "Detected":
        """Return it with only the detections from `score` up."""
        return replace(self, detections=[one for one in self.detections if one.score >= score])


@dataclass(frozen=True)
class TaskEvaluation:
    """One task's average precision, and its precision and recall at one score and an IoU of 0.5.

    A fraction whose denominator is 0 is None.

    Attributes:
        map: The mean of `per_class`.
        ap_kind: `all-point`, `11-point` or `coco`.
        per_class: The AP of each of the task's classes that the data has a box of.
        task: The task's name.
        images: How many were scored.
        trained_on: How many of them the model has learned.
        unknown_classes: The data's other classes and their numbers of boxes.
        min_score: The score from which a detection counts for precision and recall.
        precision: The share of those detections, over all classes, that hit a true box.
        recall: The share of the true boxes, over all of the task's classes, that they hit.
        per_class_precision: The precision of each of the task's classes.
        per_class_recall: The recall of each.
    """

    map: float | None
    ap_kind: str
    per_class: dict[str, float]
    task: str
    images: int
    trained_on: int
    unknown_classes: dict[str, int]
    min_score: float
    precision: float | None
    recall: float | None
    per_class_precision: dict[str, float | None]
    per_class_recall: dict[str, float | None]
