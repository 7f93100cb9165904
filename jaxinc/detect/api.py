"""What the commands do for boxes. `jaxinc.api` passes its calls on to these."""

from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from statistics import fmean
from typing import Any

import numpy as np

from jaxinc.data.images import Picture
from jaxinc.data.loading import digests, verify
from jaxinc.data.records import BoxedDataset, box_classes, class_name
from jaxinc.detect import storage
from jaxinc.detect.inference import MIN_SCORE, detect, limits
from jaxinc.detect.methods import DEFAULT, find_method
from jaxinc.detect.model import Detector, Task
from jaxinc.detect.network import initial_backbone
from jaxinc.detect.settings import FIXED
from jaxinc.detect.teaching import Material, boxes_digest, deduplicate, settings_for, teach
from jaxinc.engine.lesson import keep_method, keep_settings, scratch_for
from jaxinc.engine.store import Store
from jaxinc.errors import UserError
from jaxinc.metrics.precision import average_precisions, overlaps
from jaxinc.progress import log


@dataclass(frozen=True)
class LearnedTask:
    """What `learn` did. If `images` is 0, nothing has changed."""

    created: bool
    task: str
    classes_before: tuple[str, ...]  # the task's; empty if it is new
    classes: tuple[str, ...]
    images: int  # learned in this call: new, or with other boxes than before
    known: int  # learned before, and passed over


@dataclass(frozen=True)
class Detection:
    task: str
    label: str
    score: float
    box: tuple[float, ...]


@dataclass(frozen=True)
class Detected:
    image: str
    detections: list[Detection]  # the best first

    def above(self, score: float) -> "Detected":
        return replace(self, detections=[one for one in self.detections if one.score >= score])


@dataclass(frozen=True)
class TaskEvaluation:
    map: float  # the mean of `per_class`
    ap_kind: str
    per_class: dict[str, float]  # those of the task's classes that the data has a box of
    task: str
    images: int
    trained_on: int
    unknown_classes: dict[str, int]  # the data's other classes and their boxes, not scored


def learn(
    store: Store,
    dataset: BoxedDataset,
    split: str | None,
    method: str | None,
    overrides: Mapping[str, Any],
    task: str | None,
) -> LearnedTask:
    old, generation, _ = storage.load(store) if store.exists() else (None, None, None)
    method = keep_method(store, old.method, method) if old else method or DEFAULT
    recipe = find_method(method)
    kept = old.settings.model_dump() if old else {"balance": True}  # `run` starts from the paper
    settings = settings_for(recipe, kept, overrides)
    if old:
        keep_settings(store, old.settings, settings, FIXED)
    name = dataset.title if task is None else class_name(task)
    if not name.strip() or (task is None and dataset.format == "arrays"):
        raise UserError("the task has no name: pass one as --task, or task= in Python")
    images = deduplicate(dataset.select(split, "train"))
    known = old.task(name) if old and name in old.names else None
    seen, before = (known.seen, known.classes) if known else ({}, ())
    classes = tuple(box_classes(images))
    returned = set(classes) - set(before)  # after `forget`, its images are worth learning again
    new = [
        boxed
        for boxed in images
        if seen.get(boxed.image.digest) != boxes_digest(boxed) or returned & set(boxed.objects)
    ]
    if not new:
        return LearnedTask(False, name, before, before, 0, len(images))
    if known and task is None:
        raise UserError(
            f"{store.folder} has a task called {name}: pass --task with that name to continue it, "
            "or with another for a new task"
        )
    if known and "scale" in overrides and settings.scale != known.scale:
        raise UserError(f"{name} keeps scale={known.scale}: drop scale=, or start another task")
    if not (classes or known):
        raise UserError(f"{dataset.name} has no boxes to learn: label some")
    if old and not recipe.incremental:
        raise UserError(f"{method} learns all tasks at once: pass them all to `jaxinc run`")

    verify(boxed.image for boxed in new)
    model = old or Detector(method, settings, *initial_backbone(settings))
    material = Material(name, settings.scale, new, classes or before)
    shown = [(boxed.image.digest, boxes_digest(boxed)) for boxed in new]
    scratch = scratch_for(store, generation, method, settings, name, material.classes, shown)
    model = teach(replace(model, settings=settings), recipe, [material], scratch)
    storage.save(store, model, generation)
    after = model.task(name).classes
    return LearnedTask(not old, name, before, after, len(new), len(images) - len(new))


def predict(model: Detector, images: Sequence[Picture], min_score: float) -> list[Detected]:
    results = detect(model, images, model.tasks)
    predictions = []
    for row, image in enumerate(images):
        found = []
        for task in model.tasks:
            own = [
                Detection(task.name, label, float(score), tuple(box.tolist()))
                for box, label, score in zip(*results[task.name][row], strict=True)
                if score >= min_score
            ]
            if len(own) == limits(model.settings, task).detections and own[-1].score >= MIN_SCORE:
                log.warning(
                    "%s may hold more than %s's %d detections", image.name, task.name, len(own)
                )
            found += own
        predictions.append(Detected(image.name, _once_each(found, model.settings.nms)))
    return predictions


def _once_each(found: list[Detection], threshold: float) -> list[Detection]:
    """Where two tasks know a class, the better of their boxes on an object."""
    found = sorted(found, key=lambda one: -one.score)
    boxes = np.array([one.box for one in found]).reshape(-1, 4)
    close = overlaps(boxes, boxes)[0] > threshold
    kept: list[int] = []
    for row, one in enumerate(found):
        rivals = (found[other] for other in kept if close[row, other])
        if not any(rival.label == one.label and rival.task != one.task for rival in rivals):
            kept.append(row)
    return [found[row] for row in kept]


def _task_for(model: Detector, classes: set[str], data: str) -> Task:
    """The only task with just these classes; else with all of them; else with any."""
    for fits in (classes.__eq__, classes.issubset, classes.intersection):
        tasks = [task for task in model.tasks if fits(set(task.classes))]
        if len(tasks) > 1:
            raise UserError(f"{data} could be for {tasks[0].name} or {tasks[1].name}: pass --task")
        if tasks:
            return tasks[0]
    return model.tasks[0]


def evaluate(
    model: Detector, dataset: BoxedDataset, split: str | None, name: str | None, ap: str | None
) -> TaskEvaluation:
    kind = model.settings.parse(model.settings.model_dump() | ({"ap": ap} if ap else {})).ap
    truths = dataset.select(split, "test", "validation")
    counts = Counter(label for boxed in truths for label in boxed.objects)
    task = _task_for(model, set(counts), dataset.name) if name is None else model.task(name)
    if not set(counts) & set(task.classes):
        raise UserError(
            f"{name or 'the model'} knows no class of {dataset.name}: "
            "learn them first, or compare the names with `jaxinc inspect`"
        )
    images = [boxed.image for boxed in truths]
    scores = average_precisions(
        truths, detect(model, images, [task])[task.name], task.classes, kind
    )
    return TaskEvaluation(
        map=fmean(scores.values()),
        ap_kind=kind,
        per_class=scores,
        task=task.name,
        images=len(images),
        trained_on=sum(any(d in t.seen for t in model.tasks) for d in digests(images)),
        unknown_classes={c: n for c, n in sorted(counts.items()) if c not in task.classes},
    )


def describe_model(model: Detector) -> dict[str, Any]:
    return {
        "method": model.method,
        "steps": model.steps,
        "images": sum(len(task.seen) for task in model.tasks),
        "exemplars": sum(len(task.exemplars) for task in model.tasks),
        "tasks": {
            task.name: {
                "classes": list(task.classes),
                "scale": task.scale,
                "images": len(task.seen),
                "exemplars": len(task.exemplars),
            }
            for task in model.tasks
        },
        "settings": model.settings.model_dump(mode="json"),
    }


def describe_data(dataset: BoxedDataset) -> dict[str, Any]:
    """An image that is in several splits, such as `train` and `trainval`, counts once."""
    images = {id(b.image): b for split in dataset.splits.values() for b in split}.values()
    verify(boxed.image for boxed in images)
    counts = Counter(label for boxed in images for label in boxed.labels if label)
    return {
        "format": dataset.format,
        "images": len(images),
        "boxes": sum(len(boxed.boxes) for boxed in images),
        "ignored": sum(int(boxed.ignored.sum()) for boxed in images),
        "splits": {name: len(split) for name, split in dataset.splits.items()},
        "classes": dict(sorted(counts.items())),
    }
