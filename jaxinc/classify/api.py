"""What the commands do for labels. `jaxinc.api` passes its calls on to these."""

from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

from jaxinc.classify.lesson import Lesson
from jaxinc.classify.model import Model
from jaxinc.classify.novelty import Decision, decide, require_means
from jaxinc.classify.teaching import afresh, unlearned
from jaxinc.data.crib import crop_to_boxes
from jaxinc.data.images import Picture
from jaxinc.data.loading import deduplicate, digests, verify
from jaxinc.data.patches import Patch
from jaxinc.data.records import Dataset, Example, by_class, by_clip
from jaxinc.data.sources import Pictures, open_clip
from jaxinc.engine.store import Store
from jaxinc.errors import UserError
from jaxinc.metrics.accuracy import mean, per_class_accuracy


@dataclass(frozen=True)
class Learned:
    """What `learn` did. If `images` is 0, nothing has changed."""

    created: bool
    classes_before: tuple[str, ...]
    classes: tuple[str, ...]
    images: int  # learned in this call, the moved ones among them
    moved: int  # learned before under another class
    known: int  # learned before, and passed over
    decision: Decision | None = None  # of `learn_unsupervised`


@dataclass(frozen=True)
class Prediction:
    image: str
    label: str | None  # None if the score is under `min_score`
    score: float


@dataclass(frozen=True)
class Evaluation:
    accuracy: float  # the share of `images` that it labels rightly
    per_class: dict[str, float]
    class_mean: float | None  # the mean of `per_class`, which is what `run` reports
    images: int  # those of the classes that the model knows
    trained_on: int  # how many of them it has learned
    unknown_classes: dict[str, int]  # the data's other classes and their images, not scored


def learn(
    store: Store,
    dataset: Dataset,
    split: str | None,
    method: str | None,
    settings: Mapping[str, Any],
) -> Learned:
    lesson = Lesson(store, method, settings)
    examples = deduplicate(dataset.select(split, "train"))
    before, recipe = lesson.model(), lesson.method

    after, new = before, unlearned(before, examples)
    if new:
        start, shown = (before, new) if recipe.incremental else (afresh(before, examples), examples)
        if not recipe.frozen:  # a frozen method reads each image just once, and fails as early
            verify(shown)
        after = lesson.teach(start, shown)
    return _learned(lesson, before, after, examples, new)


def learn_unsupervised(
    store: Store, frames: Pictures, method: str | None, settings: Mapping[str, Any]
) -> Learned:
    lesson = Lesson(store, method, settings)
    require_means(lesson.name, lesson.method)
    examples = deduplicate(open_clip(frames))
    before = lesson.model()
    new = [example for example in examples if before.seen.get(example.image.digest) is None]
    if not new:
        return _learned(lesson, before, before, examples, new)
    verify(new)
    # Frames that it has learned keep their class, but help to recognise the clip.
    decision, features = decide(before, lesson.method, [example.image for example in examples])
    after = lesson.teach(before, [replace(e, label=decision.label) for e in new], features)
    return replace(_learned(lesson, before, after, examples, new), decision=decision)


def _learned(
    lesson: Lesson, before: Model, after: Model, offered: list[Example], new: list[Example]
) -> Learned:
    moved = sum(before.seen.get(example.image.digest) is not None for example in new)
    known = len(offered) - len(new)
    return Learned(lesson.creates, before.classes, after.classes, len(new), moved, known)


def predict(model: Model, images: Sequence[Picture], min_score: float) -> list[Prediction]:
    return [
        Prediction(image.name, label if score >= min_score else None, score)
        for image, (label, score) in zip(images, model.predict(crop_to_boxes(images)), strict=True)
    ]


def evaluate(model: Model, dataset: Dataset, split: str | None) -> Evaluation:
    groups = by_class(dataset.select(split, "test", "validation"))
    known = [name for name in groups if name in model.classes]
    if not known:
        raise UserError(
            f"the model knows no class of {dataset.name}, such as {min(groups)}: "
            "learn them first, or compare the names with `jaxinc inspect`"
        )
    images = [example.image for name in known for example in groups[name]]
    truth = [name for name in known for _ in groups[name]]
    predicted = [label for label, _ in model.predict(images)]
    per_class = per_class_accuracy(truth, predicted)
    return Evaluation(
        accuracy=sum(t == p for t, p in zip(truth, predicted, strict=True)) / len(truth),
        per_class=per_class,
        class_mean=mean(per_class.values()),
        images=len(images),
        trained_on=sum(digest in model.seen for digest in digests(images)),
        unknown_classes={name: len(rows) for name, rows in groups.items() if name not in per_class},
    )


def describe_model(model: Model) -> dict[str, Any]:
    assert model.classifier is not None
    counts = Counter(model.seen.values())
    return {
        "method": model.method,
        "classifier": model.classifier.kind,
        "steps": model.steps,
        "images": sum(counts[name] for name in model.classes),
        "exemplars": sum(map(len, model.memory.values())),
        "classes": {name: counts[name] for name in model.classes},
        "settings": model.settings.model_dump(mode="json"),
    }


def describe_data(dataset: Dataset) -> dict[str, Any]:
    examples = [example for split in dataset.splits.values() for example in split]
    verify(examples)
    clips = {name: len(rows) for name, split in dataset.splits.items() if (rows := by_clip(split))}
    return {
        "format": dataset.format,
        "images": len(examples),
        "boxes": sum(isinstance(example.image, Patch) for example in examples),
        "ignored": 0,
        **({"clips": clips} if clips else {}),
        "splits": {name: len(split) for name, split in dataset.splits.items()},
        "classes": {name: len(rows) for name, rows in by_class(examples).items()},
    }
