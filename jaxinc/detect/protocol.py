"""How an experiment's data sets become tasks: a preset's `tasks`, or one for each data set."""

from collections.abc import Sequence
from typing import Any, NamedTuple

from pydantic import Field, NonNegativeInt, PositiveInt

from jaxinc.config import Config, suggest
from jaxinc.data.holdout import hold_out, split_for_scoring
from jaxinc.data.records import BoxedDataset, BoxedImage, box_classes, class_name
from jaxinc.detect.teaching import deduplicate
from jaxinc.errors import UserError


class TaskPlan(Config):
    name: str | None = None
    data: tuple[PositiveInt, ...] = ()  # which data sets it joins, from 1; else its own place
    train: str | None = None  # a split's name
    test: str | None = None
    rename: dict[str, str] = Field(default_factory=dict)
    classes: tuple[str, ...] | None = None
    span: tuple[NonNegativeInt, PositiveInt] | None = None  # a slice of the sorted classes
    settings: dict[str, Any] = Field(default_factory=dict)


class Protocol(Config):
    tasks: tuple[TaskPlan, ...] = ()
    holdout: float = Field(0.2, gt=0, lt=1)
    validation: float = Field(0, ge=0, lt=1)
    start: str | None = None  # a model that has learned the first task


class TaskData(NamedTuple):
    name: str
    classes: tuple[str, ...]
    train: list[BoxedImage]
    test: list[BoxedImage]
    scored_on: str


def plans(protocol: Protocol, count: int) -> list[TaskPlan]:
    """For `count` data sets, with each plan's `data` filled in."""
    given = enumerate(protocol.tasks or [TaskPlan()] * count, 1)
    filled = [plan.model_copy(update={"data": plan.data or (place,)}) for place, plan in given]
    if (needed := max(max(plan.data) for plan in filled)) != count:
        raise UserError(f"these tasks take {needed} data sets, not {count}: pass --data for each")
    return filled


def task_data(
    plan: TaskPlan, datasets: Sequence[BoxedDataset], protocol: Protocol, seed: int
) -> TaskData:
    """A joined task trains on all of its data sets, and is scored on the first."""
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
    return TaskData(name, tuple(classes), train, test, scored_on)
