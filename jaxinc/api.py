"""What the commands do, as functions. On a mistake each raises `UserError` and changes nothing."""

import os
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import replace
from pathlib import Path
from typing import Any

from jaxinc.classify import api as labels
from jaxinc.classify import methods as label_methods
from jaxinc.classify import storage as classifiers
from jaxinc.classify.model import Model
from jaxinc.classify.teaching import settings_for
from jaxinc.classify.trial import ClassificationTrial
from jaxinc.config import merge, suggest
from jaxinc.configs import load_preset
from jaxinc.data.records import BoxedDataset, Dataset
from jaxinc.data.sources import Data, PathLike, Pictures, open_dataset, open_images
from jaxinc.data.streams import Stream
from jaxinc.detect import api as boxes
from jaxinc.detect import methods as box_methods
from jaxinc.detect import storage as detectors
from jaxinc.detect.model import Detector
from jaxinc.detect.trial import DetectionTrial
from jaxinc.drawing import save_drawing
from jaxinc.engine.cluster import join
from jaxinc.engine.store import Store
from jaxinc.errors import UserError
from jaxinc.experiment.folder import Results, require_own
from jaxinc.experiment.loop import run_experiment


def _detects(store: Store) -> bool:
    return store.kind() == detectors.KIND


@contextmanager
def _changing(model: PathLike) -> Iterator[Store]:
    require_own(store := Store(model))
    with store.writer():
        yield store


def load(model: PathLike) -> Model | Detector:
    """Read a model once, to pass to many calls of `predict` or `evaluate`."""
    store = Store(model)
    return detectors.load(store).model if _detects(store) else classifiers.load(store).model


def _loaded(model: Model | Detector | PathLike) -> Model | Detector:
    return model if isinstance(model, Model | Detector) else load(model)


def _other_kind(dataset: Dataset | BoxedDataset) -> UserError:
    has, kind = (
        ("no boxes", "detector") if isinstance(dataset, Dataset) else ("boxes", "classifier")
    )
    return UserError(f"{dataset.name} has {has}, but the model is a {kind}: use another model")


def _only_for_boxes(**options: str | None) -> None:
    for name, value in options.items():
        if value is not None:
            raise UserError(f"--{name} is for detection: drop it")


def learn(
    model: PathLike,
    data: Data,
    *,
    method: str | None = None,
    split: str | None = None,
    task: str | None = None,
    settings: Mapping[str, Any] | None = None,
) -> labels.Learned | boxes.LearnedTask:
    """Create the folder `model`, or teach it what `data` holds that it has not learned yet."""
    with _changing(model) as store:
        dataset = open_dataset(data)
        if store.exists() and _detects(store) != isinstance(dataset, BoxedDataset):
            raise _other_kind(dataset)
        if isinstance(dataset, BoxedDataset):
            return boxes.learn(store, dataset, split, method, settings or {}, task)
        _only_for_boxes(task=task)
        return labels.learn(store, dataset, split, method, settings or {})


def learn_unsupervised(
    model: PathLike,
    frames: Pictures,
    *,
    method: str | None = None,
    settings: Mapping[str, Any] | None = None,
) -> labels.Learned:
    """Teach `model` one clip of one object, which it takes for a known one or names itself."""
    with _changing(model) as store:
        if store.exists() and _detects(store):
            raise UserError(f"{model} is a detector, which needs boxes: use another model")
        return labels.learn_unsupervised(store, frames, method, settings or {})


def predict(
    model: Model | Detector | PathLike,
    images: Pictures,
    *,
    min_score: float | None = None,
    draw: PathLike | None = None,
    task: str | None = None,
) -> list[labels.Prediction] | list[boxes.Detected]:
    """Labels or boxes for a file, a folder, an array or a PIL image, or a sequence of them."""
    if not 0 <= (min_score or 0) <= 1:
        raise UserError(f"--min-score {min_score} is not a fraction: give a value from 0 to 1")
    loaded, pictures = _loaded(model), open_images(images)
    if isinstance(loaded, Model):
        _only_for_boxes(task=task)
    elif task is not None:
        loaded = replace(loaded, tasks=(loaded.task(task),))
    results = (
        boxes.predict(loaded, pictures, boxes.MIN_SCORE if min_score is None else min_score)
        if isinstance(loaded, Detector)
        else labels.predict(loaded, pictures, min_score or 0)
    )
    if draw is not None:
        Path(draw).mkdir(parents=True, exist_ok=True)
        for picture, result in zip(pictures, results, strict=True):
            if isinstance(result, boxes.Detected):
                marks = [(one.label, one.score, one.box) for one in result.detections]
            else:
                assert isinstance(result, labels.Prediction)
                marks = [(result.label or "-", result.score, (0, 0, *picture.size))]
            save_drawing(picture, marks, Path(draw))
    return results


def evaluate(
    model: Model | Detector | PathLike,
    data: Data,
    *,
    split: str | None = None,
    task: str | None = None,
    ap: str | None = None,
) -> labels.Evaluation | boxes.TaskEvaluation:
    """Score the model, or one of its tasks, on the classes of `data` that it knows."""
    loaded, dataset = _loaded(model), open_dataset(data)
    if isinstance(loaded, Detector) and isinstance(dataset, BoxedDataset):
        return boxes.evaluate(loaded, dataset, split, task, ap)
    if isinstance(loaded, Model) and isinstance(dataset, Dataset):
        _only_for_boxes(task=task, ap=ap)
        return labels.evaluate(loaded, dataset, split)
    raise _other_kind(dataset)


def inspect(target: Data) -> dict[str, Any]:
    """What is stored in a model, or what was understood of a data set, whose images are checked."""
    if not isinstance(target, tuple | list | Mapping) and (store := Store(target)).exists():
        model = load(target)
        facts = {"format": "model", "kind": store.kind(), "can_undo": store.can_undo()}
        if isinstance(model, Detector):
            return facts | boxes.describe_model(model)
        return facts | labels.describe_model(model)
    dataset = open_dataset(target)
    if isinstance(dataset, BoxedDataset):
        return boxes.describe_data(dataset)
    return labels.describe_data(dataset)


def undo(model: PathLike) -> None:
    """Take back the last `learn`, `rename` or `forget`."""
    Store(model).undo()


def rename(model: PathLike, old: str, new: str, *, task: str | None = None) -> None:
    """Give a class or a task another name. With `task`, `old` is a class of that one."""
    with _changing(model) as store:
        if _detects(store):
            detector, generation, _ = detectors.load(store)
            detectors.save(store, detector.renamed(old, new, task), generation)
            return
        _only_for_boxes(task=task)
        loaded, generation, *_ = classifiers.load(store)
        classifiers.save(store, loaded.renamed(old, new), generation)


def forget(model: PathLike, name: str, *, task: str | None = None) -> None:
    """Drop a class or a task, and its exemplars. Its images count as new if taught again."""
    with _changing(model) as store:
        if _detects(store):
            detector, generation, _ = detectors.load(store)
            if not (detector := detector.without(name, task)).tasks:
                raise UserError(f"{name} is all that {model} knows: delete the folder instead")
            detectors.save(store, detector, generation)
            return
        _only_for_boxes(task=task)
        loaded, generation, *_ = classifiers.load(store)
        if not (smaller := loaded.without(name)).classes:
            raise UserError(f"{name} is the only class of {model}: delete the folder instead")
        classifiers.save(store, smaller, generation)


def run(
    preset: PathLike,
    data: Data | Sequence[Data],
    out: PathLike,
    *,
    method: str | None = None,
    split: str | None = None,
    settings: Mapping[str, Any] | None = None,
    restart: bool = False,
    coordinator: str | None = None,
    processes: int | None = None,
    process_id: int | None = None,
) -> Results:
    """Run or resume the experiment of a preset or a YAML file; return what results.json holds.

    For detection, `data` may be a list with a data set for each task. With `coordinator`,
    `processes` and `process_id`, or under Slurm or on a TPU pod, all processes make the same call.
    """
    join(coordinator, processes, process_id)
    chosen = load_preset(preset)
    known = label_methods.METHODS | box_methods.METHODS
    for key in chosen.methods:
        if key not in known and ":" not in key:
            raise UserError(f"{preset}: methods.{key} is not a method: {suggest(key, known)}")
    whole = str, os.PathLike, tuple, Mapping
    several = isinstance(data, list) and data and all(isinstance(one, whole) for one in data)
    sources: Any = data if several else [data]
    first, *_ = datasets = list(map(open_dataset, sources))
    default = label_methods.DEFAULT if isinstance(first, Dataset) else box_methods.DEFAULT
    name = method or chosen.method or default
    values = merge(chosen.settings, chosen.methods.get(name, {}))

    boxed = [dataset for dataset in datasets if isinstance(dataset, BoxedDataset)]
    if len(boxed) == len(datasets):
        tasks = DetectionTrial(name, values, settings or {}, boxed, split)
        return run_experiment(tasks, Path(out), restart)
    if len(datasets) > 1 or not isinstance(first, Dataset):
        raise UserError("only detection has several data sets: pass --data once, or all with boxes")
    recipe, values = label_methods.find_method(name), merge(values, settings or {})
    stream = Stream.parse(values.pop("stream", {}), prefix="stream.")
    trial = ClassificationTrial(name, recipe, settings_for(recipe, values), stream, first, split)
    return run_experiment(trial, Path(out), restart)
