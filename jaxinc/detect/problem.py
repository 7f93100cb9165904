"""Detection, as the driver sees it."""

from collections import Counter
from collections.abc import Collection, Mapping, Sequence
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any

from jaxinc.core.names import FormerNames, match_names, note_renames
from jaxinc.core.problem import Problem, Request, Update
from jaxinc.data.decoding import Decoding
from jaxinc.data.loading import digests
from jaxinc.data.records import BoxedDataset, BoxedImage, box_classes, class_name
from jaxinc.data.screening import keep_readable, score_readable
from jaxinc.data.unreadable import find_digest
from jaxinc.detect.evaluation import score_detections, write_report
from jaxinc.detect.exemplars import update_exemplars
from jaxinc.detect.frozen.learner import FrozenLearner
from jaxinc.detect.inference import MIN_SCORE
from jaxinc.detect.learner import Learner, TaskData
from jaxinc.detect.method import Method
from jaxinc.detect.methods import METHODS
from jaxinc.detect.model import DESIGNS, DetectorModel
from jaxinc.detect.results import LearnedTask, TaskEvaluation
from jaxinc.detect.settings import Settings
from jaxinc.detect.task import Task, deduplicate, hash_boxes
from jaxinc.errors import UserError
from jaxinc.nn.factory import is_resnet
from jaxinc.utils.config import suggest
from jaxinc.utils.seeds import make_rng
from jaxinc.utils.text import plural


class Detection(Problem[DetectorModel, Sequence[TaskData]]):
    """Images with boxes, and the detectors that learn them."""

    name = "boxes"
    model_type = DetectorModel
    method_type = Method
    methods = METHODS
    default_method = "afd"  # of `run`
    learn_defaults = {"balance": True}  # `run` starts from the paper's Faster R-CNN

    def create(self, method: str, settings: Settings) -> DetectorModel:
        network, _ = DESIGNS[self.find_method(method).design]
        return DetectorModel(method=method, settings=settings, network=network.create(settings))

    def choose_default_method(self, given: Mapping[str, Any]) -> str:
        """A ResNet has to train, which only the paper's detector does."""
        names = (given.get(key) for key in ("backbone", "weights"))
        return "afd" if any(isinstance(x, str) and is_resnet(x) for x in names) else "frozen-vit"

    def inherit_settings(self, model: DetectorModel, request: Request) -> Settings:
        _, name = _name_task(model, request)
        return model.task(name).settings if name in model.names else model.settings

    def plan(
        self, model: DetectorModel, method: type[Method], settings: Settings, request: Request
    ) -> Update[DetectorModel, Sequence[TaskData]]:
        dataset = request.dataset
        assert isinstance(dataset, BoxedDataset)
        given, name = _name_task(model, request)
        note_renames({given: name} if given != name else {})
        known = model.task(name) if name in model.names else None
        images, labelled = deduplicate(request.records), _labelled_classes(dataset, request)
        names: FormerNames = {}
        if known:
            names = note_renames(_match_classes(known, labelled, [images]))
            images = [boxed.rename_classes(names) for boxed in images]
            # Data that names no class at all is of backgrounds, and teaches against false alarms.
            labelled = tuple(names.get(label, label) for label in labelled) or known.classes
        new = [boxed for boxed in images if not (known and known.knows(boxed))]
        if known and settings.scale != known.scale:
            raise UserError(f"{name} keeps scale={known.scale}: drop scale=, or start another task")

        def describe(after: DetectorModel, created: bool, changed: dict[str, Any]) -> LearnedTask:
            task, defaults = after.task(name), method.make_settings(self.learn_defaults)
            inherited = {} if created else _differences(settings, defaults)
            last = model.tasks[-1].settings if model.tasks and not known else model.settings
            dropped = _differences(last, model.settings)
            scored: Any = task if new and after.is_frozen else None
            # A scale that each task chooses for itself is neither inherited nor dropped.
            own = {*changed, "scale"} if model.settings.scale is None else set(changed)
            return LearnedTask(
                scale=task.scale,
                evaluation=scored and scored.evaluation,
                scored_on=scored and scored.scored_on,
                created=created,
                task=name,
                classes_before=known.classes if known else (),
                classes=task.classes,
                images=len(new),
                known=len(images) - len(new),
                changed_settings=changed,
                inherited_settings={k: v for k, v in inherited.items() if k not in own},
                dropped_settings={k: v for k, v in dropped.items() if k not in own},
                dropped_exemplars=max(len(known.exemplars) - len(task.exemplars), 0)
                if known
                else 0,
            )

        if known and not new:
            task = replace(known, settings=settings)
            if len(task.exemplars) > settings.memory:
                task = update_exemplars(task, [], make_rng(settings.seed, "exemplars", model.steps))
            return Update(model.with_task(task), None, "", None, describe)
        if known and request.task is None:
            raise UserError(
                f"the model has a task called {name}: pass --task with that name to continue it, "
                "or with another for a new task"
            )
        if not (classes := tuple(box_classes(images))) and not known:
            raise UserError(f"{dataset.name} has no boxes to learn: label some")
        if model.tasks and not method.incremental:
            raise UserError(
                f"{model.method} learns all tasks at once: pass them all to `jaxinc run`"
            )
        data = TaskData(name, settings, new, classes, labelled)
        if model.is_frozen:
            split, learned = dataset.find("validation"), set(new)
            validation = [b.rename_classes(names) for b in dataset.splits[split]] if split else []
            validation = keep_readable(validation, len(images), model.decoding)
            others = [boxed for boxed in images if boxed not in learned]
            data = replace(data, known=others, validation=validation)
        summary = f"learned {plural(len(new), 'image')} for the task {name}"
        hashes = [(b.image.digest, hash_boxes(b)) for b in (*new, *data.known)]
        fingerprint = (
            name,
            classes,
            labelled,
            hashes,
            digests([b.image for b in data.validation or ()]),
        )
        return Update(model, [data], summary, fingerprint, describe)

    def begin_step(
        self, model: DetectorModel, method: Any, data: Sequence[TaskData], scratch: Path | None
    ) -> Learner:
        return (FrozenLearner if model.is_frozen else Learner)(model, data, scratch)

    def evaluate(
        self,
        model: DetectorModel,
        dataset: BoxedDataset,
        split: str | None,
        task: str | None,
        ap: str | None,
        min_score: float | None,
        report: Path | None,
    ) -> TaskEvaluation:
        kind = Settings.parse({"ap": ap}).ap if ap else None
        truths = dataset.select(split, "test", "validation")
        found = box_classes(truths)
        chosen = _choose_task(model, found, dataset.name) if task is None else model.task(task)
        names = note_renames(_match_classes(chosen, found, dataset.splits.values()))
        truths = [boxed.rename_classes(names) for boxed in truths]
        if not set(box_classes(truths)) & set(chosen.classes):
            raise UserError(
                f"{task or 'the model'} knows no class of {dataset.name}: "
                "learn them first, or compare the names with `jaxinc inspect`"
            )
        detect = partial(model.detect, task=chosen.name)
        truths, detections = score_readable(detect, truths, model.decoding)
        result = score_detections(
            chosen.name,
            chosen.classes,
            truths,
            detections,
            ap_kind=kind or chosen.settings.ap,
            min_score=MIN_SCORE if min_score is None else min_score,
            trained_on=sum(map(model.has_learned, digests([boxed.image for boxed in truths]))),
        )
        if report is not None:
            write_report(report, result, truths, detections)
        return result

    def describe_data(self, dataset: BoxedDataset) -> dict[str, Any]:
        # An image that is in several splits, such as `train` and `trainval`, counts once.
        images = {id(b.image): b for split in dataset.splits.values() for b in split}.values()
        counts = Counter(label for boxed in images for label in boxed.labels if label)
        return {
            "format": dataset.format,
            "images": len(images),
            "boxes": sum(len(boxed.boxes) for boxed in images),
            "ignored": sum(int(boxed.ignored.sum()) for boxed in images),
            "splits": {name: len(split) for name, split in dataset.splits.items()},
            "classes": dict(sorted(counts.items())),
        }


DETECTION = Detection()


def _name_task(model: DetectorModel, request: Request) -> tuple[str, str]:
    """The name that a request gives its task, and the one that the model now has for it."""
    assert request.dataset is not None
    given = request.dataset.title if request.task is None else class_name(request.task)
    if not given.strip() or (request.task is None and request.dataset.format == "arrays"):
        raise UserError("the task has no name: pass one as --task, or task= in Python")

    def count_known(names: FormerNames) -> int:
        seen = model.task(names.get(given, given)).seen
        return sum(find_digest(boxed.image) in seen for boxed in request.records)

    return given, match_names([given], model.former_names, model.names, count_known).get(
        given, given
    )


def _labelled_classes(dataset: BoxedDataset, request: Request) -> tuple[str, ...]:
    if request.classes is None:
        return dataset.classes
    listed = [request.classes] if isinstance(request.classes, str) else request.classes
    classes = tuple(class_name(name).strip() for name in listed)
    for name in box_classes(request.records):
        if name not in classes:
            raise UserError(
                f"--classes leaves out {name}, which has boxes: {suggest(name, classes)}"
            )
    return classes


def _match_classes(
    task: Task, given: Sequence[str], splits: Collection[Sequence[BoxedImage]]
) -> FormerNames:
    """The present names of `given`. The `splits` are read only to settle a name that was reused."""

    def count_known(names: FormerNames) -> int:
        if len({names.get(name, name) for name in given}) < len(set(given)):
            return -1  # it would make one class of two
        images = (boxed for split in splits for boxed in split if find_digest(boxed.image))
        return sum(task.knows(boxed.rename_classes(names)) for boxed in images)

    return match_names(given, task.former_names, task.classes, count_known)


def _choose_task(model: DetectorModel, classes: Sequence[str], data: str) -> Task:
    """The only task with just these classes; else with all of them; else with any."""
    for fits in set.__eq__, set.issubset, set.intersection:
        tasks = []
        for task in model.tasks:
            names = _match_classes(task, classes, [])
            if fits({names.get(name, name) for name in classes}, set(task.classes)):
                tasks.append(task)
        if len(tasks) > 1:
            raise UserError(f"{data} could be for {tasks[0].name} or {tasks[1].name}: pass --task")
        if tasks:
            return tasks[0]
    return model.tasks[0]


def _differences(settings: Settings, others: Settings) -> Mapping[str, Any]:
    """The values in `settings` that differ from `others`, apart from those that all tasks share."""
    theirs = others.model_dump(mode="json")
    own = settings.model_dump(mode="json", exclude={*settings.fixed, *Decoding.model_fields})
    return {key: value for key, value in own.items() if value != theirs.get(key)}
