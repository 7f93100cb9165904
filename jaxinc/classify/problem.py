"""Classification, as the driver sees it."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from itertools import chain
from pathlib import Path
from typing import Any

from jaxinc.classify import memory, novelty
from jaxinc.classify.learner import Exposure, Learner
from jaxinc.classify.method import Method
from jaxinc.classify.methods import METHODS
from jaxinc.classify.model import ClassifierModel, refuse_box_options
from jaxinc.classify.network import Network
from jaxinc.classify.results import Evaluation, Learned
from jaxinc.classify.settings import Settings
from jaxinc.core.names import match_names, note_renames
from jaxinc.core.problem import Problem, Request, Update
from jaxinc.data.loading import deduplicate, digests
from jaxinc.data.patches import Patch
from jaxinc.data.records import Dataset, Example, Splits, by_class, by_clip
from jaxinc.data.screening import score_readable
from jaxinc.data.unreadable import find_digest
from jaxinc.errors import UserError
from jaxinc.metrics.accuracy import mean, per_class_accuracy
from jaxinc.utils.text import list_names, plural


class Classification(Problem[ClassifierModel, Exposure]):
    """Images with labels, and the classifiers that learn them."""

    name = "labels"
    model_type = ClassifierModel
    method_type = Method
    methods = METHODS
    default_method = "ridge"

    def create(self, method: str, settings: Settings) -> ClassifierModel:
        return ClassifierModel(method=method, settings=settings, network=Network.create(settings))

    def plan(
        self, model: ClassifierModel, method: type[Method], settings: Settings, request: Request
    ) -> Update[ClassifierModel, Exposure]:
        refuse_box_options(task=request.task, classes=request.classes)
        start, decision, features = replace(model, settings=settings), None, None
        examples = deduplicate(_use_present_names(model, request.records, request.dataset))
        if request.dataset is None:
            novelty.require_means(model.method, method)
            if new := [e for e in examples if model.seen.get(e.image.digest) is None]:
                # Frames that it has learned keep their class, but help to recognise the clip.
                decision, features = novelty.decide(start, method, [e.image for e in examples])
                new = [replace(example, label=decision.label) for example in new]
        else:
            new = [e for e in examples if model.seen.get(e.image.digest) != e.label]

        def describe(after: ClassifierModel, created: bool, changed: dict[str, Any]) -> Learned:
            moved = sum(model.seen.get(example.image.digest) is not None for example in new)
            counts = len(new), moved, len(examples) - len(new)
            return Learned(created, model.classes, after.classes, *counts, decision, changed)

        if not new:
            changed = {
                key for key, value in settings if value != getattr(model.settings, key, None)
            }
            return Update(method.reconfigure(start, changed), None, "", None, describe)
        shown = new if method.incremental else examples
        start = start if method.incremental else self._reinitialize(start, examples)
        labels = {example.image.digest: example.label for example in shown}
        start = _remove_moved(start, labels)
        moved = {digest: start.seen[digest] for digest in labels if digest in start.seen}
        exposure = Exposure.from_examples(shown, moved=moved, features=features)
        summary = f"learned {plural(len(new), 'image')} of {list_names(list(by_class(new)))}"
        fingerprint = [(e.label, e.image.digest, e.negative and e.negative.digest) for e in shown]
        return Update(start, exposure, summary, fingerprint, describe)

    def _reinitialize(self, model: ClassifierModel, examples: Sequence[Example]) -> ClassifierModel:
        """Where a method that is not incremental starts from, to learn `examples` alone."""
        if not model.steps:
            return model
        present = {example.image.digest for example in examples}
        if any(name is not None and digest not in present for digest, name in model.seen.items()):
            raise UserError(
                f"{model.method} learns from all data at once: "
                "pass data that also holds the images that the model has learned"
            )
        new = self.create(model.method, model.settings)
        return replace(
            new, steps=model.steps, decoding=model.decoding, former_names=model.former_names
        )

    def begin_step(
        self, model: ClassifierModel, method: type[Method], data: Exposure, scratch: Path | None
    ) -> Learner:
        if method.frozen:  # it is shown each image once
            unique = dict(
                zip(digests([e.image for e in data.examples]), data.examples, strict=True)
            )
            unseen = [e for key, e in unique.items() if key in data.moved or key not in model.seen]
            data = Exposure.from_examples(unseen, moved=data.moved, features=data.features)
        else:  # features from before the step hold only while the network stays as it is
            data = replace(data, features=None)
        learner = Learner(model, data, scratch)
        if method.rehearses:
            memory.quota(model.settings.memory, len(learner.classes))
        return learner

    def evaluate(
        self,
        model: ClassifierModel,
        dataset: Dataset,
        split: str | None,
        task: str | None,
        ap: str | None,
        min_score: float | None,
        report: Path | None,
    ) -> Evaluation:
        refuse_box_options(task=task, ap=ap, min_score=min_score, report=report)
        examples = dataset.select(split, "test", "validation")
        groups = by_class(_use_present_names(model, examples, dataset))
        known = [name for name in groups if name in model.classes]
        if not known:
            raise UserError(
                f"the model knows no class of {dataset.name}, such as {min(groups)}: "
                "learn them first, or compare the names with `jaxinc inspect`"
            )
        scored = [example for name in known for example in groups[name]]
        scored, rows = score_readable(model.predict, scored, model.decoding)
        images, truth = [e.image for e in scored], [str(e.label) for e in scored]
        predicted = [label for label, _ in rows]
        per_class = per_class_accuracy(truth, predicted)
        return Evaluation(
            accuracy=sum(t == p for t, p in zip(truth, predicted, strict=True)) / len(truth),
            per_class=per_class,
            class_mean=mean(per_class.values()),
            images=len(images),
            trained_on=sum(digest in model.seen for digest in digests(images)),
            unknown_classes={name: len(rows) for name, rows in groups.items() if name not in known},
        )

    def describe_data(self, dataset: Dataset) -> dict[str, Any]:
        examples = [example for split in dataset.splits.values() for example in split]
        clips = {name: len(by_clip(split)) for name, split in dataset.splits.items()}
        clips = {name: count for name, count in clips.items() if count}
        return {
            "format": dataset.format,
            "images": len(examples),
            "boxes": sum(isinstance(example.image, Patch) for example in examples),
            "ignored": 0,
            **({"clips": clips} if clips else {}),
            "splits": {name: len(split) for name, split in dataset.splits.items()},
            "classes": {name: len(rows) for name, rows in by_class(examples).items()},
        }


CLASSIFICATION = Classification()


def _use_present_names(
    model: ClassifierModel, examples: Sequence[Example], dataset: Splits[Example] | None
) -> Sequence[Example]:
    """Relabel `examples`. Where names were swapped, any split of their `dataset` can show that."""

    def count_known(names: Mapping[Any, str]) -> int:
        every = chain(*dataset.splits.values()) if dataset else examples
        keys = ((find_digest(e.image) or b"", names.get(e.label, e.label)) for e in every)
        return sum(model.seen.get(digest) == label for digest, label in keys)

    matched = match_names(by_class(examples), model.former_names, model.classes, count_known)
    names: Mapping[Any, str] = note_renames(matched)
    return [replace(e, label=names[e.label]) if e.label in names else e for e in examples]


def _remove_moved(model: ClassifierModel, labels: Mapping[bytes, str | None]) -> ClassifierModel:
    """Drop the exemplars that `labels` move to another class, and the classes that lose all."""
    staying = {name for digest, name in model.seen.items() if labels.get(digest, name) == name}
    for name in sorted(set(model.classes) & set(model.seen.values()) - staying):
        model = model.remove_class(name)
    kept = {
        name: [image for image in images if labels.get(image.digest, name) == name]
        for name, images in model.memory.items()
    }
    for name, images in kept.items():
        if not images and name not in labels.values():
            raise UserError(
                f"every exemplar of {name} has moved to another class: "
                f"`jaxinc forget` {name}, then learn it again"
            )
    return model.with_memory(kept)
