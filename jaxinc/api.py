"""The commands on models, as functions. On a mistake each raises `UserError`, changing nothing."""

from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from jaxinc.classify import api as labels
from jaxinc.classify import storage as classifiers
from jaxinc.classify.model import Model
from jaxinc.data.records import BoxedDataset, Dataset
from jaxinc.data.sources import Data, PathLike, Pictures, open_dataset, open_images
from jaxinc.detect import api as boxes
from jaxinc.detect import storage as detectors
from jaxinc.detect.coco_results import CocoResults
from jaxinc.detect.inference import MIN_SCORE
from jaxinc.detect.model import Detector
from jaxinc.drawing import save_drawing
from jaxinc.engine.disk import require_ours, write_bytes
from jaxinc.engine.store import Store
from jaxinc.errors import UserError
from jaxinc.experiment.folder import require_own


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


def _only_for_boxes(**options: object) -> None:
    for name, value in options.items():
        if value is not None:
            raise UserError(f"--{name.replace('_', '-')} is for detection: drop it")


def _least_score(min_score: float | None, default: float) -> float:
    if not 0 <= (min_score or 0) <= 1:
        raise UserError(f"--min-score {min_score} is not a fraction: give a value from 0 to 1")
    return default if min_score is None else float(min_score)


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
    coco: PathLike | None = None,
    coco_ids: PathLike | None = None,
) -> list[labels.Prediction] | list[boxes.Detected]:
    """Labels or boxes for a file, a folder, an array or a PIL image, or a sequence of them.

    `coco` also gets the boxes as COCO results, under the ids of the annotation file `coco_ids`.
    AP needs the weak boxes too, so only a `min_score` that you give holds for that file.
    """
    if coco_ids is not None and coco is None:
        raise UserError("--coco-ids numbers a file of results: name that with --coco")
    least, loaded, pictures = _least_score(min_score, 0), _loaded(model), open_images(images)
    results: list[labels.Prediction] | list[boxes.Detected]
    if isinstance(loaded, Model):
        _only_for_boxes(task=task, coco=coco)
        results = labels.predict(loaded, pictures, least)
    elif coco is None:
        results = boxes.predict(loaded.only(task), pictures, _least_score(min_score, MIN_SCORE))
    else:
        loaded, ids = loaded.only(task), None if coco_ids is None else Path(coco_ids)
        file = CocoResults(Path(coco), ids, [one.name for one in pictures], loaded.classes)
        file.write(found := boxes.predict(loaded, pictures, least))
        results = [row.above(_least_score(min_score, MIN_SCORE)) for row in found]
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


def export(
    model: Model | Detector | PathLike,
    out: PathLike,
    *,
    min_score: float | None = None,
    task: str | None = None,
) -> None:
    """Write an ONNX file that takes pixels and answers as `predict` does. It holds no exemplar."""
    from jaxinc.exporting.classifier import classifier_file  # ONNX is slow to import
    from jaxinc.exporting.detector import detector_file

    least = _least_score(min_score, MIN_SCORE)
    require_ours(Path(out), rb"(?s)\A\x08.\x12\x06jaxinc", "export")  # its producer's name
    if isinstance(loaded := _loaded(model), Detector):
        content = detector_file(loaded.only(task), least)
    else:
        _only_for_boxes(task=task, min_score=min_score)
        content = classifier_file(loaded)
    write_bytes(Path(out), content)
