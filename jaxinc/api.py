"""What the commands do, as functions. On a mistake each raises `UserError` and changes nothing."""

from collections import Counter
from collections.abc import Mapping
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

from jaxinc.classify import storage
from jaxinc.classify.lesson import Lesson
from jaxinc.classify.methods import DEFAULT, METHODS, find_method
from jaxinc.classify.model import Model
from jaxinc.classify.novelty import Decision, decide, require_means
from jaxinc.classify.teaching import afresh, settings_for, teach, unlearned
from jaxinc.classify.trial import ClassificationTrial
from jaxinc.config import merge, suggest
from jaxinc.configs import load_preset
from jaxinc.data.loading import digests, distinct, verify
from jaxinc.data.patches import Patch
from jaxinc.data.records import Example, by_class, by_clip
from jaxinc.data.sources import Data, PathLike, Pictures, open_clip, open_dataset, open_images
from jaxinc.data.streams import Stream
from jaxinc.engine.store import Store
from jaxinc.errors import UserError
from jaxinc.experiment import Results, run_experiment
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


def load(model: PathLike) -> Model:
    """Read a model once, to pass to many calls of `predict` or `evaluate`."""
    return storage.load(Store(model)).model


def _loaded(model: Model | PathLike) -> Model:
    return model if isinstance(model, Model) else load(model)


def learn(
    model: PathLike,
    data: Data,
    *,
    method: str | None = None,
    split: str | None = None,
    settings: Mapping[str, Any] | None = None,
) -> Learned:
    """Create the folder `model`, or teach it what `data` holds that it has not learned yet."""
    lesson = Lesson(model, method, settings or {})
    examples = distinct(open_dataset(data).select(split, "train"))
    before, recipe = lesson.model(), lesson.method

    after, new = before, unlearned(before, examples)
    if new:
        start, shown = (before, new) if recipe.incremental else (afresh(before, examples), examples)
        if not recipe.frozen:  # a frozen method reads each image just once, and fails as early
            verify(shown)
        after = teach(start, recipe, shown)
        lesson.save(after)
    return _learned(lesson, before, after, examples, new)


def learn_unsupervised(
    model: PathLike,
    frames: Pictures,
    *,
    method: str | None = None,
    settings: Mapping[str, Any] | None = None,
) -> Learned:
    """Teach `model` one clip of one object, which it takes for a known one or names itself."""
    lesson = Lesson(model, method, settings or {})
    require_means(lesson.name, lesson.method)
    examples = distinct(open_clip(frames))
    before = lesson.model()
    new = [example for example in examples if before.seen.get(example.image.digest) is None]
    if not new:
        return _learned(lesson, before, before, examples, new)
    verify(new)
    # Frames that it has learned keep their class, but help to recognise the clip.
    decision = decide(before, lesson.method, [example.image for example in examples])
    after = teach(before, lesson.method, [replace(e, label=decision.label) for e in new])
    lesson.save(after)
    return replace(_learned(lesson, before, after, examples, new), decision=decision)


def _learned(
    lesson: Lesson, before: Model, after: Model, offered: list[Example], new: list[Example]
) -> Learned:
    moved = sum(before.seen.get(example.image.digest) is not None for example in new)
    known = len(offered) - len(new)
    return Learned(lesson.creates, before.classes, after.classes, len(new), moved, known)


def predict(model: Model | PathLike, images: Pictures, *, min_score: float = 0) -> list[Prediction]:
    """Label a file, a folder, an array or a PIL image, or a sequence of them."""
    if not 0 <= min_score <= 1:
        raise UserError(f"--min-score {min_score} is not a fraction: give a value from 0 to 1")
    loaded, pictures = _loaded(model), open_images(images)
    return [
        Prediction(image.name, label if score >= min_score else None, score)
        for image, (label, score) in zip(pictures, loaded.predict(pictures), strict=True)
    ]


def evaluate(model: Model | PathLike, data: Data, *, split: str | None = None) -> Evaluation:
    """Score the model on the classes of `data` that it knows."""
    loaded, dataset = _loaded(model), open_dataset(data)
    groups = by_class(dataset.select(split, "test", "validation"))
    known = [name for name in groups if name in loaded.classes]
    if not known:
        raise UserError(
            f"the model knows no class of {dataset.name}, such as {min(groups)}: "
            "learn them first, or compare the names with `jaxinc inspect`"
        )
    images = [example.image for name in known for example in groups[name]]
    truth = [name for name in known for _ in groups[name]]
    predicted = [label for label, _ in loaded.predict(images)]
    per_class = per_class_accuracy(truth, predicted)
    return Evaluation(
        accuracy=sum(t == p for t, p in zip(truth, predicted, strict=True)) / len(truth),
        per_class=per_class,
        class_mean=mean(per_class.values()),
        images=len(images),
        trained_on=sum(digest in loaded.seen for digest in digests(images)),
        unknown_classes={name: len(rows) for name, rows in groups.items() if name not in per_class},
    )


def inspect(target: Data) -> dict[str, Any]:
    """What is stored in a model, or what was understood of a data set, whose images are checked."""
    if not isinstance(target, tuple | list | Mapping) and (store := Store(target)).exists():
        model = load(target)
        assert model.classifier is not None
        counts = Counter(model.seen.values())
        return {
            "format": "model",
            "method": model.method,
            "classifier": model.classifier.kind,
            "steps": model.steps,
            "images": sum(counts[name] for name in model.classes),
            "exemplars": sum(map(len, model.memory.values())),
            "can_undo": store.can_undo(),
            "classes": {name: counts[name] for name in model.classes},
            "settings": model.settings.model_dump(mode="json"),
        }
    dataset = open_dataset(target)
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


def undo(model: PathLike) -> None:
    """Take back the last `learn`, `rename` or `forget`."""
    Store(model).undo()


def rename(model: PathLike, old: str, new: str) -> None:
    """Give a class another name."""
    store = Store(model)
    loaded, generation, *_ = storage.load(store)
    storage.save(store, loaded.renamed(old, new), generation)


def forget(model: PathLike, name: str) -> None:
    """Drop a class and its exemplars. Its images count as new if they are taught again."""
    store = Store(model)
    loaded, generation, *_ = storage.load(store)
    smaller = loaded.without(name)
    if not smaller.classes:
        raise UserError(f"{name} is the only class of {model}: delete the folder instead")
    storage.save(store, smaller, generation)


def run(
    preset: PathLike,
    data: Data,
    out: PathLike,
    *,
    method: str | None = None,
    split: str | None = None,
    settings: Mapping[str, Any] | None = None,
) -> Results:
    """Run or resume the experiment of a preset or a YAML file; return what results.json holds."""
    chosen = load_preset(preset)
    for key in chosen.methods:
        if key not in METHODS and ":" not in key:
            raise UserError(f"{preset}: methods.{key} is not a method: {suggest(key, METHODS)}")
    name = method or chosen.method or DEFAULT
    recipe = find_method(name)
    values = merge(chosen.settings, chosen.methods.get(name, {}), settings or {})
    stream = Stream.parse(values.pop("stream", {}), prefix="stream.")
    trial = ClassificationTrial(
        name, recipe, settings_for(recipe, values), stream, open_dataset(data), split
    )
    return run_experiment(trial, Path(out))
