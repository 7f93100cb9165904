"""How an experiment's data sets become tasks: a preset's `tasks`, or one for each data set."""

from collections.abc import Sequence
from typing import Any, NamedTuple

from pydantic import Field, NonNegativeInt, PositiveInt

from jaxinc.data.holdout import hold_out, split_for_scoring
from jaxinc.data.records import BoxedDataset, BoxedImage, box_classes, class_name
from jaxinc.detect.task import deduplicate
from jaxinc.errors import UserError
from jaxinc.utils.config import Config, suggest


class TaskPlan(Config):
    """One entry of an experiment's `tasks`."""

    name: str | None = Field(default=None, description="By default, its folder's.")
    data: tuple[PositiveInt, ...] = Field(
        default=(),
        description="The `--data` that it joins, counted from 1. It is scored on the first. "
        "By default, the one at its own place.",
    )
    train: str | None = Field(default=None, description="The split to train on.")
    test: str | None = Field(default=None, description="The split to score on.")
    rename: dict[str, str] = Field(
        default_factory=dict, description="A mapping from old class names to new ones."
    )
    classes: tuple[str, ...] | None = Field(
        default=None,
        description="Keep these classes. Training then takes only the images that show one, "
        "without their other boxes. All test images are scored.",
    )
    span: tuple[NonNegativeInt, PositiveInt] | None = Field(
        default=None, description="Likewise, keep the slice `[start, end]` of the sorted classes."
    )
    settings: dict[str, Any] = Field(
        default_factory=dict, description="Its own, above the preset's and under yours."
    )


class Protocol(Config):
    """The keys that a detection experiment has beside a detector's settings."""

    tasks: tuple[TaskPlan, ...] = Field(
        default=(), description="A list of tasks. By default there is one for each `--data`."
    )
    holdout: float = Field(
        default=0.2,
        gt=0,
        lt=1,
        description="The share of a task's images held out as a test set where its data has none.",
    )
    validation: float = Field(
        default=0,
        ge=0,
        lt=1,
        description="Hold out this share of the training images and score on it, leaving the test "
        "split unread.",
    )
    start: str | None = Field(
        default=None,
        description="The model of a run with only the first task, so that comparisons share it.",
    )


class TaskSplits(NamedTuple):
    """What one task of an experiment trains on and is scored on."""

    name: str
    classes: tuple[str, ...]
    train: list[BoxedImage]
    test: list[BoxedImage]
    scored_on: str


def plan_tasks(protocol: Protocol, count: int) -> list[TaskPlan]:
    """Return the tasks for `count` data sets, each with its `data` filled in."""
    given = enumerate(protocol.tasks or [TaskPlan()] * count, 1)
    filled = [plan.model_copy(update={"data": plan.data or (place,)}) for place, plan in given]
    if (needed := max(max(plan.data) for plan in filled)) != count:
        raise UserError(f"these tasks take {needed} data sets, not {count}: pass --data for each")
    return filled


def read_task(
    plan: TaskPlan, datasets: Sequence[BoxedDataset], protocol: Protocol, seed: int
) -> TaskSplits:
    """Gather a task's images. It trains on all of its data sets, and is scored on the first."""
    first, *_ = joined = [datasets[number - 1] for number in plan.data]
    train = deduplicate([image for data in joined for image in data.select(plan.train, "train")])
    train, test, scored_on = split_for_scoring(
        first,
        train,
        plan.test,
        hold_out,
        holdout=protocol.holdout,
        validation=protocol.validation,
        seed=seed,
    )

    name = class_name(plan.name or first.title)
    names = {class_name(old): class_name(new) for old, new in plan.rename.items()}
    train, test = ([image.rename_classes(names) for image in part] for part in (train, test))
    present = box_classes(train)
    classes = sorted(set(map(class_name, plan.classes or present)))
    for missing in sorted(set(classes) - set(present)):
        raise UserError(f"{first.name} has no {missing} to train on: {suggest(missing, present)}")
    classes = classes[slice(*plan.span or (None,))]
    if plan.classes or plan.span:
        train = [kept for image in train if (kept := image.filter_classes(classes)).objects]
    if not classes or not set(box_classes(test)) & set(classes):
        raise UserError(f"the task {name} has no boxes to learn, or none to score on: add some")
    return TaskSplits(name, tuple(classes), train, test, scored_on)
