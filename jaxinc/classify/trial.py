"""A classification experiment's data, stream and model, as the experiment loop drives them."""

import hashlib
from collections.abc import Mapping, Sequence
from dataclasses import replace
from functools import cached_property
from itertools import chain, pairwise
from pathlib import Path
from typing import Any

import numpy as np

from jaxinc.classify import novelty, storage
from jaxinc.classify.memory import quota
from jaxinc.classify.method import Method
from jaxinc.classify.model import Model
from jaxinc.classify.network import initial_network
from jaxinc.classify.settings import Settings
from jaxinc.classify.teaching import teach
from jaxinc.data.holdout import hold_out_by_class, split_for_scoring
from jaxinc.data.images import Image
from jaxinc.data.loading import cache_pixels, deduplicate, describe_source, digests, verify
from jaxinc.data.records import Dataset, Example, by_class
from jaxinc.data.streams import Stream
from jaxinc.drawing import Illustration
from jaxinc.engine.lesson import code_of
from jaxinc.engine.store import Store
from jaxinc.errors import UserError
from jaxinc.metrics.accuracy import confusions, per_class_accuracy
from jaxinc.metrics.matching import match_labels
from jaxinc.progress import log
from jaxinc.text import plural


class ClassificationTrial:
    metric = "accuracy"

    def __init__(
        self,
        name: str,
        method: Method,
        settings: Settings,
        stream: Stream,
        dataset: Dataset,
        split: str | None = None,
    ) -> None:
        self.name, self.method, self.settings, self.stream = name, method, settings, stream
        if split and stream.validation:
            raise UserError("--split and stream.validation both say what to score on: drop one")
        offered = deduplicate(dataset.select(None, "train"))
        self.source = describe_source(
            [dataset.title], (example.image.digest for example in offered)
        )
        train, test, self.scored_on = split_for_scoring(
            dataset,
            offered,
            split,
            hold_out_by_class,
            holdout=stream.holdout,
            validation=stream.validation,
            seed=settings.seed,
        )
        self.pool = by_class(train)
        self.schedule = stream.schedule(list(self.pool), settings.seed)
        self.columns = list(dict.fromkeys(name for step in self.schedule for name in step))
        self.steps = self.schedule if method.incremental else [self.columns]
        self._check_protocol()

        self.exposures = stream.exposures(self.pool, self.schedule, settings.seed)
        shown = {None} | {example.clip for exposure in self.exposures for example in exposure}
        self.train = [e for name in self.columns for e in self.pool[name] if e.clip in shown]
        self.test = {name: rows for name, rows in by_class(test).items() if name in self.columns}
        if not self.test:
            raise UserError(f"{dataset.name} has no test images of the stream's classes: add some")
        self._features: list[np.ndarray] = []  # of the test images, while the backbone is frozen

    def _check_protocol(self) -> None:
        if self.method.rehearses:
            quota(self.settings.memory, len(self.columns))
        if self.stream.unsupervised and self.stream.calibrate:
            raise UserError("stream.calibrate needs the labels: set stream.unsupervised=false")
        if self.stream.unsupervised or self.stream.calibrate:
            novelty.require_means(self.name, self.method)
            if any(len(step) > 1 for step in self.schedule):
                raise UserError("without labels a step shows one object: set stream.per_step=1")
        if self.stream.calibrate and not 1 < len(self.columns) < len(self.schedule):
            raise UserError(
                "stream.calibrate needs several objects that return: set stream.repeats=2 or more"
            )

    def _tested(self) -> list[Example]:
        return [example for examples in self.test.values() for example in examples]

    @cached_property
    def _trained_on(self) -> int:
        trained = {example.image.digest for example in self.train}
        return sum(example.image.digest in trained for example in self._tested())

    def identity(self) -> dict[str, Any]:
        fingerprint = hashlib.sha256()
        for part in self.train, self._tested():
            for digest, example in zip(digests([e.image for e in part]), part, strict=True):
                negative = example.negative and example.negative.digest
                fingerprint.update(ascii((example.label, digest, negative)).encode())
            fingerprint.update(b"|")
        return {
            "method": self.name,
            **code_of(self.name),
            "settings": self.settings.model_dump(mode="json"),
            "stream": self.stream.model_dump(mode="json"),
            "data": fingerprint.hexdigest(),
            "schedule": self.schedule,
        }

    def start(self) -> None:
        verify(self.train + self._tested())
        self.model = Model(self.name, self.settings, initial_network(self.settings))
        self._generation: int | None = None
        steps, classes = plural(len(self.steps), "step"), plural(len(self.pool), "class")
        log.info("%s: %s teaching %d of %s", self.name, steps, len(self.columns), classes)
        log.info("scoring on %s", self.scored_on)
        if missing := [name for name in self.columns if name not in self.test]:
            log.warning(
                "no test images for %s, such as %s", plural(len(missing), "class"), missing[0]
            )
        if self._trained_on:
            log.warning("the training set also holds %s", plural(self._trained_on, "test image"))

    def resume(self, store: Store) -> tuple[int, str | None]:
        self.model, self._generation, run, self._notes = storage.load(store)
        return self.model.steps, run

    def learn(self, step: int, store: Store, scratch: Path, run: str) -> None:
        examples = self.exposures[step] if self.method.incremental else [*chain(*self.exposures)]
        self._notes, features = {}, None
        if self.stream.unsupervised or self.stream.calibrate:
            images = [example.image for example in examples]
            decision, features = novelty.decide(self.model, self.method, images)
            self._notes["distance"] = decision.distance
            if self.stream.unsupervised:
                self._notes["label"] = decision.label
                examples = [replace(example, label=decision.label) for example in examples]
        self.model = teach(self.model, self.method, examples, scratch, features)
        self._generation = storage.save(store, self.model, self._generation, run, self._notes)

    def _seen(self) -> list[str]:
        """The true classes so far, in the order in which they first came."""
        return list(dict.fromkeys(chain(*self.steps[: self.model.steps])))

    @cached_property
    def _test_images(self) -> Sequence[Image]:
        """By class in the order of `columns`, so that those seen so far come first."""
        images = [e.image for name in self.columns for e in self.test.get(name, [])]
        return images if self.method.frozen else cache_pixels(images, self.settings.image_size)

    def evaluate(self) -> dict[str, float]:
        truth = [name for name in self._seen() for _ in self.test.get(name, [])]
        # A frozen backbone's earlier features still stand.
        images = self._test_images[sum(map(len, self._features)) : len(truth)]
        batches = self.model.feature_batches(images)
        if self.method.frozen:
            self._features.extend(batches)
            batches = iter(self._features)
        labels = [label for batch in batches for label, _ in self.model.classify(batch)]
        if self.stream.unsupervised:
            self._matching = match_labels(truth, labels)
            labels = [self._matching.get(label, "") for label in labels]
        self._confusions = confusions(truth, labels)
        return per_class_accuracy(truth, labels)

    def illustrate(self) -> list[Illustration]:
        """At the end, each class's first exemplars."""
        kept = self.model.memory if self.model.steps == len(self.steps) else {}
        return [
            Illustration("exemplars", name, [image.pixels(48) for image in images[:10]])
            for name, images in kept.items()
        ]

    def describe_step(self) -> dict[str, Any]:
        counts = {"unique_seen": len(self._seen()), "learner_count": len(self.model.classes)}
        return counts | self._notes

    def describe(self, steps: Sequence[Mapping[str, Any]]) -> dict[str, Any]:
        assert self.model.classifier is not None
        facts: dict[str, Any] = {
            "classifier": self.model.classifier.kind,
            "scored_on": self.scored_on,
            "trained_on": self._trained_on,
            "confusions": self._confusions,
        }
        if self.stream.unsupervised:
            facts["matching"] = self._matching
            facts["threshold"] = self.settings.threshold or self.method.threshold
        if self.stream.calibrate:
            new = [b["unique_seen"] > a["unique_seen"] for a, b in pairwise(steps)]
            best = novelty.calibrate([step["distance"] for step in steps[1:]], new)
            facts["calibration"] = best and dict(zip(("threshold", "f1"), best, strict=True))
        return facts
