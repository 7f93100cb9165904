"""The experiments on labels: a stream of classes from one data set, or a step for each data set."""

import hashlib
from abc import abstractmethod
from collections import Counter
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import replace
from functools import cached_property
from itertools import chain, pairwise
from typing import Any

import numpy as np

from jaxinc.classify import novelty
from jaxinc.classify.learner import Exposure
from jaxinc.classify.memory import quota
from jaxinc.classify.model import ClassifierModel
from jaxinc.classify.problem import CLASSIFICATION
from jaxinc.classify.settings import Settings
from jaxinc.core.scenario import Scenario, Step
from jaxinc.data.holdout import hold_out_by_class, split_for_scoring
from jaxinc.data.images import Image
from jaxinc.data.loading import cache_pixels, deduplicate, describe_source, digests
from jaxinc.data.records import Dataset, Example, by_class
from jaxinc.data.screening import screen, select_test
from jaxinc.data.streams import Stream
from jaxinc.errors import UserError
from jaxinc.metrics.accuracy import confusions, forgetting_matrix, mean, per_class_accuracy
from jaxinc.metrics.matching import match_labels
from jaxinc.reporting.drawing import Illustration
from jaxinc.utils.progress import log
from jaxinc.utils.text import plural

DOMAIN_KEYS = "images", "validation", "holdout"  # those of a stream that several data sets use


class _LabelScenario(Scenario[ClassifierModel]):
    """What both experiments share. A subclass sets the attributes below, and the base class's."""

    problem = CLASSIFICATION
    metric = "accuracy"
    settings: Settings
    schedule: list[list[str]]
    exposures: list[list[Example]]
    train: list[Example]
    test: list[Example]  # in the order in which they are first scored

    def __init__(self, method: str, settings: Settings, stream: Stream, split: str | None) -> None:
        if split and stream.validation:
            raise UserError("--split and stream.validation both say what to score on: drop one")
        self.method, self.settings, self.stream, self._split = method, settings, stream, split
        self.recipe = self.problem.find_method(method)
        self._offered: list[bytes] = []
        self._features: list[np.ndarray] = []  # of the test images, while the backbone is frozen

    def _screen(self, datasets: Sequence[Dataset]) -> list[Dataset]:
        """Check the splits that it uses, and return the data sets as its model is to see them."""
        train = [example for dataset in datasets for example in dataset.select(None, "train")]
        scored = [] if self.stream.validation else datasets
        test = [example for dataset in scored for example in select_test(dataset, self._split)]
        screening = screen(train, self.settings.decoding(), test=test)
        self.decoding = screening.decoding
        return list(map(screening.apply_to_splits, datasets))

    def _read(self, dataset: Dataset) -> tuple[list[Example], Sequence[Example], str]:
        """A data set's training images, those to score on, and a description of the latter."""
        offered = deduplicate(dataset.select(None, "train"))
        self._offered += [example.image.digest for example in offered]
        return split_for_scoring(
            dataset,
            offered,
            self._split,
            hold_out_by_class,
            holdout=self.stream.holdout,
            validation=self.stream.validation,
            seed=self.settings.seed,
        )

    def _set_schedule(self, schedule: list[list[str]]) -> None:
        self.schedule = schedule
        self.columns = list(dict.fromkeys(chain(*schedule)))
        self.steps = schedule if self.recipe.incremental else [self.columns]

    @cached_property
    def _trained_on(self) -> int:
        trained = {example.image.digest for example in self.train}
        return sum(example.image.digest in trained for example in self.test)

    def _hash_data(self, parts: Iterable[Sequence[Example]]) -> dict[str, Any]:
        fingerprint = hashlib.sha256()
        for part in parts:
            for digest, example in zip(digests([e.image for e in part]), part, strict=True):
                negative = example.negative and example.negative.digest
                fingerprint.update(ascii((example.label, digest, negative)).encode())
            fingerprint.update(b"|")
        stream = self.stream.model_dump(mode="json")
        return {"stream": stream, "data": fingerprint.hexdigest(), "schedule": self.schedule}

    def start(self) -> ClassifierModel:
        model = replace(self.problem.create(self.method, self.settings), decoding=self.decoding)
        self._announce()
        if self._trained_on:
            log.warning("the training set also holds %s", plural(self._trained_on, "test image"))
        return model

    @abstractmethod
    def _announce(self) -> None:
        """Say what the experiment teaches and scores on."""

    def _examples(self, step: int) -> list[Example]:
        return self.exposures[step] if self.recipe.incremental else [*chain(*self.exposures)]

    def _taught(self, model: ClassifierModel) -> list[str]:
        """The columns so far, in the order in which they first came."""
        return list(dict.fromkeys(chain(*self.steps[: model.steps])))

    @cached_property
    def _test_images(self) -> Sequence[Image]:
        images = [example.image for example in self.test]
        return images if self.recipe.frozen else cache_pixels(images, self.settings.image_size)

    def _predict(self, model: ClassifierModel, count: int) -> list[str]:
        """The labels of the first `count` test images. A frozen backbone's features are kept."""
        batches = model.feature_batches(self._test_images[sum(map(len, self._features)) : count])
        if self.recipe.frozen:
            self._features.extend(batches)
            batches = iter(self._features)
        return [label for batch in batches for label, _ in model.classify(batch)]

    def illustrate(self, model: ClassifierModel) -> list[Illustration]:
        """At the end, draw each class's first exemplars."""
        kept = model.memory if model.steps == len(self.steps) else {}
        return [
            Illustration("exemplars", name, [image.pixels(48) for image in images[:10]])
            for name, images in kept.items()
        ]

    def _describe_model(self, model: ClassifierModel) -> dict[str, Any]:
        assert model.classifier is not None
        return {"classifier": model.classifier.kind, "trained_on": self._trained_on}


class ClassStream(_LabelScenario):
    """The classes of one data set, in the order and the exposures that `stream` gives them."""

    def __init__(
        self, method: str, settings: Settings, stream: Stream, dataset: Dataset, split: str | None
    ) -> None:
        super().__init__(method, settings, stream, split)
        train, test, self.scored_on = self._read(*self._screen([dataset]))
        self.source = describe_source([dataset.title], self._offered)
        self._classes = by_class(train)
        self._set_schedule(stream.schedule(list(self._classes), settings.seed))
        self._check_protocol()

        self.exposures = stream.exposures(self._classes, self.schedule, settings.seed)
        shown = {None} | {example.clip for exposure in self.exposures for example in exposure}
        self.train = [e for name in self.columns for e in self._classes[name] if e.clip in shown]
        self._tested = {name: rows for name, rows in by_class(test).items() if name in self.columns}
        self.test = [example for name in self.columns for example in self._tested.get(name, [])]
        if not self.test:
            raise UserError(f"{dataset.name} has no test images of the stream's classes: add some")

    def _check_protocol(self) -> None:
        if self.recipe.rehearses:
            quota(self.settings.memory, len(self.columns))
        if self.stream.unsupervised and self.stream.calibrate:
            raise UserError("stream.calibrate needs the labels: set stream.unsupervised=false")
        if self.stream.unsupervised or self.stream.calibrate:
            novelty.require_means(self.method, self.recipe)
            if any(len(step) > 1 for step in self.schedule):
                raise UserError("without labels a step shows one object: set stream.per_step=1")
        if self.stream.calibrate and not 1 < len(self.columns) < len(self.schedule):
            raise UserError(
                "stream.calibrate needs several objects that return: set stream.repeats=2 or more"
            )

    def describe_protocol(self) -> dict[str, Any]:
        return self._hash_data([self.train, [*chain(*self._tested.values())]])

    def _announce(self) -> None:
        steps, classes = plural(len(self.steps), "step"), plural(len(self._classes), "class")
        log.info("%s: %s teaching %d of %s", self.method, steps, len(self.columns), classes)
        log.info("scoring on %s", self.scored_on)
        if missing := [name for name in self.columns if name not in self._tested]:
            count = plural(len(missing), "class")
            log.warning("no test images for %s, such as %s", count, missing[0])

    def prepare(self, model: ClassifierModel, step: int) -> Step[ClassifierModel]:
        examples, features = self._examples(step), None
        notes: dict[str, Any] = {}
        if self.stream.unsupervised or self.stream.calibrate:
            decision, features = novelty.decide(model, self.recipe, [e.image for e in examples])
            notes["distance"] = decision.distance
            if self.stream.unsupervised:
                notes["label"] = decision.label
                examples = [replace(example, label=decision.label) for example in examples]
        return Step(model, Exposure.from_examples(examples, features=features), notes)

    def evaluate(self, model: ClassifierModel) -> dict[str, float]:
        truth = [name for name in self._taught(model) for _ in self._tested.get(name, [])]
        labels = self._predict(model, len(truth))
        if self.stream.unsupervised:
            self._matching = match_labels(truth, labels)
            labels = [self._matching.get(label, "") for label in labels]
        self._confusions = confusions(truth, labels)
        return per_class_accuracy(truth, labels)

    def describe_step(self, model: ClassifierModel) -> dict[str, Any]:
        return {"unique_seen": len(self._taught(model)), "learner_count": len(model.classes)}

    def describe(self, model: ClassifierModel, results: Mapping[str, Any]) -> dict[str, Any]:
        facts = self._describe_model(model)
        facts |= {"scored_on": self.scored_on, "confusions": self._confusions}
        if self.stream.unsupervised:
            facts["matching"] = self._matching
            facts["threshold"] = self.settings.threshold or self.recipe.threshold
        if self.stream.calibrate:
            steps = results["steps"]
            new = [b["unique_seen"] > a["unique_seen"] for a, b in pairwise(steps)]
            best = novelty.calibrate([step["distance"] for step in steps[1:]], new)
            facts["calibration"] = best and dict(zip(("threshold", "f1"), best, strict=True))
        return facts


class DomainStream(_LabelScenario):
    """A step for each data set, and a score for each: its mean accuracy over its classes."""

    def __init__(
        self,
        method: str,
        settings: Settings,
        stream: Stream,
        datasets: Sequence[Dataset],
        split: str | None,
    ) -> None:
        if stream.unsupervised or stream.calibrate:
            raise UserError("without labels a step shows one object: pass --data once")
        stream = Stream(**stream.model_dump(include=set(DOMAIN_KEYS)))
        super().__init__(method, settings, stream, split)
        titles = [dataset.title for dataset in datasets]
        counts = Counter(titles)
        names = [f"{t} ({k})" if counts[t] > 1 else t for k, t in enumerate(titles, 1)]
        self._set_schedule([[name] for name in names])
        self.exposures, self._trained, self._tested, self.scored_on = [], {}, {}, {}
        for name, dataset in zip(names, self._screen(datasets), strict=True):
            self._trained[name], test, self.scored_on[name] = self._read(dataset)
            classes = by_class(replace(example, clip=None) for example in self._trained[name])
            self.exposures += stream.exposures(classes, [list(classes)], settings.seed)
            self._tested[name] = [example for example in test if example.label in classes]
            if not self._tested[name]:
                raise UserError(f"{dataset.name} has no test images of its classes: add some")
        self.train, self.test = [*chain(*self._trained.values())], [*chain(*self._tested.values())]
        self.source = describe_source(titles, self._offered)
        if self.recipe.rehearses:
            quota(settings.memory, len(by_class(self.train)))

    def describe_protocol(self) -> dict[str, Any]:
        return self._hash_data([*self._trained.values(), *self._tested.values()])

    def _announce(self) -> None:
        for name, train in self._trained.items():
            sizes = plural(len(by_class(train)), "class"), plural(len(train), "image")
            log.info("%s: %s in %s, scored on %s", name, *sizes, self.scored_on[name])

    def prepare(self, model: ClassifierModel, step: int) -> Step[ClassifierModel]:
        return Step(model, Exposure.from_examples(self._examples(step)), {})

    def evaluate(self, model: ClassifierModel) -> dict[str, float]:
        truths = {name: [str(e.label) for e in self._tested[name]] for name in self._taught(model)}
        labels = self._predict(model, sum(map(len, truths.values())))
        self._confusions = confusions([*chain(*truths.values())], labels)
        self._per_class = {}
        for name, truth in truths.items():
            self._per_class[name] = per_class_accuracy(truth, labels[: len(truth)])
            labels = labels[len(truth) :]
        return {name: mean(scores.values()) or 0.0 for name, scores in self._per_class.items()}

    def describe_step(self, model: ClassifierModel) -> dict[str, Any]:
        return {"per_class": self._per_class}

    def describe(self, model: ClassifierModel, results: Mapping[str, Any]) -> dict[str, Any]:
        return self._describe_model(model) | {
            "tasks": dict(zip(self.columns, results["matrix"][-1], strict=True)),
            "forgetting_matrix": forgetting_matrix(results["matrix"]),
            "scored_on": self.scored_on,
            "confusions": self._confusions,
        }
