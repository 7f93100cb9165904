"""The experiment on boxes: a step for each task."""

import hashlib
from collections.abc import Mapping, Sequence
from dataclasses import replace
from statistics import fmean
from typing import Any

from jaxinc.core.driver import require_fixed
from jaxinc.core.scenario import Scenario, Step
from jaxinc.core.storage import load_model
from jaxinc.data.decoding import Decoding
from jaxinc.data.loading import describe_source, digests
from jaxinc.data.records import BoxedDataset, BoxedImage
from jaxinc.data.screening import screen, select_test
from jaxinc.detect import illustrations
from jaxinc.detect.exemplars import update_exemplars
from jaxinc.detect.learner import TaskData
from jaxinc.detect.model import DetectorModel
from jaxinc.detect.problem import DETECTION
from jaxinc.detect.protocol import Protocol, TaskPlan, plan_tasks, read_task
from jaxinc.detect.settings import Settings
from jaxinc.detect.task import TrainingImage, hash_boxes
from jaxinc.errors import UserError
from jaxinc.metrics.accuracy import forgetting_matrix, mean
from jaxinc.metrics.precision import average_precisions
from jaxinc.reporting.drawing import Illustration
from jaxinc.store.generations import Store
from jaxinc.utils.progress import log
from jaxinc.utils.seeds import make_rng
from jaxinc.utils.text import plural


class TaskStream(Scenario[DetectorModel]):
    """The tasks that `protocol` makes of some data sets, each scored by its mAP.

    Args:
        method: The method's name.
        preset: The preset's settings. A task's own lie between these and the user's.
        given: The user's settings.
        protocol: The tasks, and what to score on.
        datasets: What the tasks are made of.
        split: The split to score on, in place of each task's.

    Attributes:
        task_settings: Each task's.
    """

    problem = DETECTION
    metric = "map"
    settings: Settings

    def __init__(
        self,
        method: str,
        preset: Mapping[str, Any],
        given: Mapping[str, Any],
        protocol: Protocol,
        datasets: Sequence[BoxedDataset],
        split: str | None = None,
    ) -> None:
        if split and protocol.validation:
            raise UserError("--split and validation both say what to score on: drop one")
        self.method, self.protocol, self.recipe = method, protocol, self.problem.find_method(method)
        self.settings = self.recipe.make_settings(preset, given)
        plans = plan_tasks(protocol, len(datasets))
        self.task_settings = [self.recipe.make_settings(preset, p.settings, given) for p in plans]
        for key in *Settings.fixed, *Decoding.model_fields, "ap":
            if any(getattr(own, key) != getattr(self.settings, key) for own in self.task_settings):
                raise UserError(f"all tasks share {key}: set it outside `tasks`")
        if not self.recipe.incremental:  # one training serves them all
            scales = ({"scale": own.scale} for own in self.task_settings)
            self.task_settings = [self.settings.model_copy(update=scale) for scale in scales]

        plans = [plan.model_copy(update={"test": split or plan.test}) for plan in plans]
        self._first = self._load_first(Store(protocol.start)) if protocol.start else None
        datasets = self._screen(datasets, plans)
        self.tasks = [read_task(plan, datasets, protocol, self.settings.seed) for plan in plans]
        self.columns = [task.name for task in self.tasks]
        if len(set(self.columns)) < len(self.columns):
            raise UserError(
                f"two tasks have one name among {', '.join(self.columns)}: "
                'name them, as in "tasks=[{name: a}, {name: b}]"'
            )
        self.steps = [[c] for c in self.columns] if self.recipe.incremental else [self.columns]
        every = [boxed.image for task in self.tasks for boxed in (*task.train, *task.test)]
        self.source = describe_source([dataset.title for dataset in datasets], digests(every))
        if self._first:
            self._require_first_task(self._first)

    def _screen(
        self, datasets: Sequence[BoxedDataset], plans: Sequence[TaskPlan]
    ) -> list[BoxedDataset]:
        """Check the splits that it uses, and return the data sets as its model is to see them."""
        train: list[BoxedImage] = []
        test: list[BoxedImage] = []
        for plan in plans:
            joined = [datasets[number - 1] for number in plan.data]
            train += [boxed for data in joined for boxed in data.select(plan.train, "train")]
            test += [] if self.protocol.validation else select_test(joined[0], plan.test)
        asked = self.settings.decoding()
        asked = self._first.extend_decoding(asked) if self._first else asked
        screening = screen(train, asked, test=test)
        self.decoding = screening.decoding
        return list(map(screening.apply_to_splits, datasets))

    def _load_first(self, store: Store) -> DetectorModel:
        if not self.recipe.incremental:
            raise UserError(f"{self.method} learns all tasks at once: drop start=")
        model = load_model(store, [DetectorModel])
        if model.network.design != self.recipe.design:
            raise UserError(
                f"{store.folder} is another kind of detector than {self.method}'s: drop start="
            )
        require_fixed(store, model.settings, self.settings)
        return model

    def _require_first_task(self, model: DetectorModel) -> None:
        seen = {boxed.image.digest: hash_boxes(boxed) for boxed in self.tasks[0].train}
        scale = self.task_settings[0].scale or model.tasks[0].scale
        if [(t.seen, t.scale) for t in model.tasks] != [(seen, scale)]:
            raise UserError(
                f"{self.protocol.start} has not learned just the first task at its scale: "
                "pass the model of a run with only that task"
            )

    def describe_protocol(self) -> dict[str, Any]:
        fingerprint = hashlib.sha256()
        for part in (images for task in self.tasks for images in (task.train, task.test)):
            for boxed in part:
                fingerprint.update(boxed.image.digest + hash_boxes(boxed))
            fingerprint.update(b"|")
        for _, array in sorted(self._first.network.trained.items()) if self._first else ():
            fingerprint.update(array.tobytes())
        return {
            "protocol": self.protocol.model_dump(mode="json", exclude={"start"}),
            "data": fingerprint.hexdigest(),
            "schedule": self.steps,
        }

    def start(self) -> DetectorModel:
        for task in self.tasks:
            sizes = plural(len(task.classes), "class"), plural(len(task.train), "image")
            log.info("%s: %s in %s, scored on %s", task.name, *sizes, task.scored_on)
            trained = {boxed.image.digest for boxed in task.train}
            if shared := sum(boxed.image.digest in trained for boxed in task.test):
                log.warning("its training set also holds %s", plural(shared, "test image"))
        model = self._first or self.problem.create(self.method, self.settings)
        state = model.state if model.method == self.method else {}
        return replace(
            model, method=self.method, settings=self.settings, state=state, decoding=self.decoding
        )

    def prepare(self, model: DetectorModel, step: int) -> Step[DetectorModel]:
        data = [
            TaskData(task.name, settings, task.train, task.classes, labelled=task.classes)
            for task, settings in zip(self.tasks, self.task_settings, strict=True)
            if task.name in self.steps[step]
        ]
        if not (self._first and step == 0):
            return Step(model, data, {})
        # The first task is learned already, and needs only this experiment's exemplars.
        settings = data[0].settings.model_copy(update={"scale": model.tasks[0].scale})
        task = replace(model.tasks[0], name=data[0].task, settings=settings, exemplars=())
        images = [TrainingImage(boxed, data[0].labelled, step=1) for boxed in data[0].images]
        task = update_exemplars(task, images, make_rng(self.settings.seed, "exemplars", 1))
        return Step(replace(model, tasks=(task,), steps=1), None, {})

    def evaluate(self, model: DetectorModel) -> dict[str, float]:
        self._per_class, self._found = {}, {}
        for task, data in zip(model.tasks, self.tasks, strict=False):
            found = model.detect([boxed.image for boxed in data.test], task.name)
            scores = average_precisions(data.test, found, task.classes, self.settings.ap)
            self._per_class[task.name], self._found[task.name] = scores, found
        return {name: fmean(aps.values()) for name, aps in self._per_class.items()}

    def illustrate(self, model: DetectorModel) -> list[Illustration]:
        """Draw detections after each step, attention for a new task, and exemplars at the end."""
        pictures = []
        for task, data in zip(model.tasks, self.tasks, strict=False):
            rows = illustrations.choose_samples(task, data.test)
            images, found = [data.test[r] for r in rows], [self._found[task.name][r] for r in rows]
            pictures.append(illustrations.draw_detections(task, images, found))
            if task.name in self.steps[model.steps - 1] and not model.is_frozen:
                pictures += illustrations.draw_attention(model.network, task, images)
            if task.exemplars and model.steps == len(self.steps):
                pictures.append(illustrations.draw_exemplars(task))
        return pictures

    def describe_step(self, model: DetectorModel) -> dict[str, Any]:
        return {"per_class": self._per_class}

    def describe(self, model: DetectorModel, results: Mapping[str, Any]) -> dict[str, Any]:
        each = [list(scores.values()) for scores in self._per_class.values()]
        return {
            "ap_kind": self.settings.ap,
            "tasks": dict(zip(self.columns, results["matrix"][-1], strict=True)),
            "old": mean(ap for scores in each[:-1] for ap in scores),
            "new": mean(each[-1]),
            "overall": mean(ap for scores in each for ap in scores),
            "forgetting_matrix": forgetting_matrix(results["matrix"]),
            "scored_on": {task.name: task.scored_on for task in self.tasks},
        }
