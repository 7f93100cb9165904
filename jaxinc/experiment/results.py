"""The types of a run's results.json. docs/experiments.md says what each key means."""

from typing import Any, NotRequired, TypedDict


class StepRecord(TypedDict):
    """One finished step. Scores are fractions."""

    taught: list[str]
    seconds: float
    losses: dict[str, float]  # each term's mean in the last epoch
    epoch_losses: dict[str, list[float]]
    accuracy: NotRequired[float | None]
    map: NotRequired[float | None]
    pictures: NotRequired[list[dict[str, str]]]
    # With a score for each class.
    unique_seen: NotRequired[int]
    learner_count: NotRequired[int]
    distance: NotRequired[float | None]
    label: NotRequired[str]
    # With a score for each task or data set.
    per_class: NotRequired[dict[str, dict[str, float]]]


class Results(TypedDict):
    """What `jaxinc.run` returns. Scores are fractions, and what is undefined is None."""

    jaxinc_run: int
    id: str
    metric: str
    last: float | None
    average: float | None
    forgetting: float | None
    backward_transfer: float | None
    planned_steps: int
    classes: list[str]
    matrix: list[list[float | None]]
    steps: list[StepRecord]
    method: str
    code: NotRequired[str]
    settings: dict[str, Any]
    decoding: NotRequired[dict[str, Any]]
    data: str
    schedule: list[list[str]]
    source: dict[str, str]
    environments: list[dict[str, Any]]
    scored_on: NotRequired[str | dict[str, str]]
    # For labels.
    stream: NotRequired[dict[str, Any]]
    classifier: NotRequired[str]
    trained_on: NotRequired[int]
    confusions: NotRequired[dict[str, dict[str, int]]]
    matching: NotRequired[dict[str, str]]
    threshold: NotRequired[float]
    calibration: NotRequired[dict[str, float] | None]
    # With a score for each task or data set.
    tasks: NotRequired[dict[str, float | None]]
    forgetting_matrix: NotRequired[list[list[float | None]]]
    # For boxes.
    protocol: NotRequired[dict[str, Any]]
    ap_kind: NotRequired[str]
    old: NotRequired[float | None]
    new: NotRequired[float | None]
    overall: NotRequired[float | None]
