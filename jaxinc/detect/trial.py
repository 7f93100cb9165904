"""A detection experiment's tasks and model, as the experiment loop drives them."""

import hashlib
from collections.abc import Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from statistics import fmean
from typing import Any

from jaxinc.config import merge
from jaxinc.data.loading import describe_source, digests, verify
from jaxinc.data.records import BoxedDataset
from jaxinc.detect import illustrations, storage
from jaxinc.detect.inference import detect
from jaxinc.detect.methods import find_method
from jaxinc.detect.model import Detector
from jaxinc.detect.network import initial_backbone
from jaxinc.detect.protocol import Protocol, plans, task_data
from jaxinc.detect.settings import FIXED
from jaxinc.detect.teaching import Material, boxes_digest, remembering, settings_for, teach
from jaxinc.drawing import Illustration
from jaxinc.engine.lesson import code_of, keep_settings
from jaxinc.engine.store import Store
from jaxinc.errors import UserError
from jaxinc.metrics.accuracy import forgetting_matrix, mean
from jaxinc.metrics.precision import average_precisions
from jaxinc.progress import log
from jaxinc.text import plural


class DetectionTrial:
    metric = "map"

    def __init__(
        self,
        name: str,
        preset: Mapping[str, Any],
        overrides: Mapping[str, Any],
        datasets: Sequence[BoxedDataset],
        split: str | None = None,
    ) -> None:
        """A task's own settings lie between the preset's and the user's."""
        self.name, self.method = name, find_method(name)
        below, above = merge(preset), merge(overrides)
        own = [{k: d.pop(k) for k in Protocol.model_fields if k in d} for d in (below, above)]
        self.protocol = Protocol.parse(merge(*own))
        if split and self.protocol.validation:
            raise UserError("--split and validation both say what to score on: drop one")
        self.settings = settings_for(self.method, below, above)
        chosen = plans(self.protocol, len(datasets))
        self.each = [settings_for(self.method, below, plan.settings, above) for plan in chosen]
        for key in (*FIXED, "ap"):
            if any(getattr(one, key) != getattr(self.settings, key) for one in self.each):
                raise UserError(f"all tasks share {key}: set it outside `tasks`")
        scored = [plan.model_copy(update={"test": split or plan.test}) for plan in chosen]
        self.tasks = [task_data(p, datasets, self.protocol, self.settings.seed) for p in scored]
        self.columns = [task.name for task in self.tasks]
        if len(set(self.columns)) < len(self.columns):
            raise UserError(
                f"two tasks have one name among {', '.join(self.columns)}: "
                'name them, as in "tasks=[{name: a}, {name: b}]"'
            )
        self.steps = [[c] for c in self.columns] if self.method.incremental else [self.columns]
        self._data_names = [dataset.title for dataset in datasets]
        self._first = self._first_model(Store(path)) if (path := self.protocol.start) else None

    def _first_model(self, store: Store) -> Detector:
        if not self.method.incremental:
            raise UserError(f"{self.name} learns all tasks at once: drop start=")
        model = storage.load(store).model if store.kind() == storage.KIND else None
        seen = {boxed.image.digest: boxes_digest(boxed) for boxed in self.tasks[0].train}
        if not model or [(t.seen, t.scale) for t in model.tasks] != [(seen, self.each[0].scale)]:
            raise UserError(
                f"{store.folder} has not learned just the first task at its scale: "
                "pass the model of a run with only that task"
            )
        keep_settings(store, model.settings, self.settings, FIXED)
        return model

    def identity(self) -> dict[str, Any]:
        fingerprint = hashlib.sha256()
        for part in (images for task in self.tasks for images in (task.train, task.test)):
            for digest, boxed in zip(digests([one.image for one in part]), part, strict=True):
                fingerprint.update(digest + boxes_digest(boxed))
            fingerprint.update(b"|")
        for _, array in sorted(self._first.body.items()) if self._first else ():
            fingerprint.update(array.tobytes())
        return {
            "method": self.name,
            **code_of(self.name),
            "settings": self.settings.model_dump(mode="json"),
            "protocol": self.protocol.model_dump(mode="json", exclude={"start"}),
            "data": fingerprint.hexdigest(),
            "schedule": self.steps,
        }

    @property
    def source(self) -> dict[str, str]:
        every = [boxed for task in self.tasks for boxed in (*task.train, *task.test)]
        return describe_source(self._data_names, (boxed.image.digest for boxed in every))

    def start(self) -> None:
        for task in self.tasks:
            verify(boxed.image for boxed in (*task.train, *task.test))
            sizes = plural(len(task.classes), "class"), plural(len(task.train), "image")
            log.info("%s: %s in %s, scored on %s", task.name, *sizes, task.scored_on)
            trained = {boxed.image.digest for boxed in task.train}
            if shared := sum(boxed.image.digest in trained for boxed in task.test):
                log.warning("its training set also holds %s", plural(shared, "test image"))
        self.model = self._first or Detector(
            self.name, self.settings, *initial_backbone(self.settings)
        )
        self._generation: int | None = None

    def resume(self, store: Store) -> tuple[int, str | None]:
        self.model, self._generation, run = storage.load(store)
        return self.model.steps, run

    def learn(self, step: int, store: Store, scratch: Path, run: str) -> None:
        settings = self.each[step] if self.method.incremental else self.settings
        model = replace(self.model, method=self.name, settings=settings)
        materials = [
            Material(task.name, own.scale, task.train, task.classes)
            for task, own in zip(self.tasks, self.each, strict=True)
            if task.name in self.steps[step]
        ]
        if self._first and step == 0:
            first = replace(model.tasks[0], name=self.columns[0], exemplars=())
            first = remembering(first, materials[0], settings, 1)
            self.model = replace(model, tasks=(first,), steps=1)
        else:
            self.model = teach(model, self.method, materials, scratch)
        self._generation = storage.save(store, self.model, self._generation, run)

    def evaluate(self) -> dict[str, float]:
        self._per_class, self._found = {}, {}
        for task, data in zip(self.model.tasks, self.tasks, strict=False):
            found = detect(self.model, [boxed.image for boxed in data.test], [task])[task.name]
            scores = average_precisions(data.test, found, task.classes, self.settings.ap)
            self._per_class[task.name], self._found[task.name] = scores, found
        return {name: fmean(aps.values()) for name, aps in self._per_class.items()}

    def illustrate(self) -> list[Illustration]:
        """Detections after each step, attention when a task is new, and exemplars at the end."""
        pictures, model = [], self.model
        for task, data in zip(model.tasks, self.tasks, strict=False):
            rows = illustrations.samples(task, data.test)
            images, found = [data.test[r] for r in rows], [self._found[task.name][r] for r in rows]
            pictures.append(illustrations.detections(task, images, found))
            if task.name in self.steps[model.steps - 1]:
                pictures += illustrations.attention(model, task, images)
            if task.exemplars and model.steps == len(self.steps):
                pictures.append(illustrations.exemplars(task))
        return pictures

    def describe_step(self) -> dict[str, Any]:
        return {"per_class": self._per_class}

    def describe(self, steps: Sequence[Mapping[str, Any]]) -> dict[str, Any]:
        matrix = [
            [mean(step["per_class"].get(name, {}).values()) for name in self.columns]
            for step in steps
        ]
        each = [list(scores.values()) for scores in steps[-1]["per_class"].values()]
        return {
            "ap_kind": self.settings.ap,
            "tasks": dict(zip(self.columns, matrix[-1], strict=True)),
            "old": mean(ap for scores in each[:-1] for ap in scores),
            "new": mean(each[-1]),
            "overall": mean(ap for scores in each for ap in scores),
            "forgetting_matrix": forgetting_matrix(matrix),
            "scored_on": {task.name: task.scored_on for task in self.tasks},
        }
