"""`predict`, `embed`, `evaluate`, `inspect` and `export`: the commands that change no model."""

import os
from collections.abc import Sequence
from functools import partial
from itertools import chain
from numbers import Real
from pathlib import Path
from typing import Any, cast

import numpy as np

from jaxinc.api.arguments import require_paths, require_text
from jaxinc.api.models import AnyModel, ModelLike, find_problem, find_store, load
from jaxinc.classify.model import ClassifierModel, refuse_box_options
from jaxinc.classify.results import Evaluation, Prediction
from jaxinc.core.model import Model
from jaxinc.data.crib import crop_to_boxes
from jaxinc.data.decoding import describe_decoding
from jaxinc.data.images import ArrayImage, Picture
from jaxinc.data.records import BoxedImage
from jaxinc.data.screening import inspect_images, predict_readable
from jaxinc.data.sources import Data, PathLike, Pictures, open_dataset
from jaxinc.data.unreadable import Unreadable, UnreadableImagesError, describe_failures
from jaxinc.detect.coco_results import CocoResults
from jaxinc.detect.inference import MIN_SCORE
from jaxinc.detect.results import Detected, TaskEvaluation
from jaxinc.errors import UserError
from jaxinc.nn.factory import Factory
from jaxinc.reporting.drawing import save_drawing
from jaxinc.reporting.evaluation import require_writable
from jaxinc.store.disk import require_ours, write_bytes
from jaxinc.store.generations import Store
from jaxinc.utils.progress import track
from jaxinc.utils.text import plural

_PATCH_SIDE = 224


def _check_score(min_score: float | None, default: float) -> float:
    if min_score is None:
        return default
    if not (isinstance(min_score, Real) and 0 <= float(min_score) <= 1):
        raise UserError(f"--min-score {min_score} is not a fraction: give a value from 0 to 1")
    return float(min_score)


def predict(
    model: ModelLike,
    images: Pictures,
    *,
    min_score: float | None = None,
    draw: PathLike | None = None,
    task: str | None = None,
    coco: PathLike | None = None,
    coco_ids: PathLike | None = None,
    backbone: str | Factory | None = None,
) -> list[Prediction] | list[Detected]:
    """Label images, or find the objects in them.

    Args:
        model: Its folder, or a loaded model.
        images: A file, a folder, a PIL image, an array [h, w, 3] or [n, h, w, 3], or a list of any.
        min_score: Give nothing under this score. By default it is 0, or 0.3 for boxes.
        draw: A folder for copies of the images with the results drawn on.
        task: Use only this task of a detector.
        coco: Also write the boxes to this file as COCO results. AP needs the weak boxes too, so
            only a `min_score` that you give holds for it.
        coco_ids: The annotation file whose ids those results take.
        backbone: As for `load`.

    Returns:
        A `Prediction` for each image, or for boxes a `Detected`.

    Raises:
        UnreadableImagesError: If some images cannot be read. This `UserError` comes after the
            others have been drawn and written, and holds their `results`.
    """
    if coco_ids is not None and coco is None:
        raise UserError("--coco-ids numbers a file of results: name that with --coco")
    require_paths(draw=draw, coco=coco, coco_ids=coco_ids)
    least, shown = _check_score(min_score, 0), _check_score(min_score, MIN_SCORE)
    loaded = load(model, backbone=backbone)
    pictures, file = loaded.open_images(images), None
    if isinstance(loaded, ClassifierModel):
        refuse_box_options(task=task, coco=coco)
        label = partial(_label, loaded, least)
        rows: list[Any] = predict_readable(label, crop_to_boxes(pictures), loaded.decoding)
    else:
        loaded, ids = loaded.only(task), None if coco_ids is None else Path(coco_ids)
        if coco is not None:
            file = CocoResults(Path(coco), ids, [one.name for one in pictures], loaded.classes)
        detect = partial(loaded.predict, min_score=least if file else shown)
        rows = predict_readable(detect, pictures, loaded.decoding)
    failures = [row for row in rows if isinstance(row, Unreadable)]
    if not failures or len(failures) < len(rows):
        if file:
            file.write(rows)
            rows = [row.above(shown) if isinstance(row, Detected) else row for row in rows]
        if draw is not None:
            Path(draw).mkdir(parents=True, exist_ok=True)
            for picture, row in zip(pictures, rows, strict=True):
                if not isinstance(row, Unreadable):
                    _draw(picture, row, Path(draw))
    if failures:
        count = f"{len(failures)} of {plural(len(rows), 'image')}"
        raise UnreadableImagesError(f"{count} cannot be read: {describe_failures(failures)}", rows)
    return rows


def _label(model: ClassifierModel, least: float, images: Sequence[Picture]) -> list[Prediction]:
    return [
        Prediction(image.name, label if score >= least else None, score)
        for image, (label, score) in zip(images, model.predict(images), strict=True)
    ]


def _draw(picture: Picture, result: Prediction | Detected, folder: Path) -> None:
    if isinstance(result, Detected):
        marks = [(one.label, one.score, one.box) for one in result.detections]
    else:
        marks = [(result.label or "-", result.score, (0, 0, *picture.size))]
    save_drawing(picture, marks, folder)


def embed(
    model: ModelLike, images: Pictures, *, backbone: str | Factory | None = None
) -> np.ndarray:
    """Compute the features of images under a model's backbone.

    Args:
        model: Its folder, or a loaded model.
        images: As for `predict`.
        backbone: As for `load`.

    Returns:
        float32 [n, d]: what a classifier's head reads, or the mean of the map that a detector's do.
    """
    return load(model, backbone=backbone).features(images)


def evaluate(
    model: ModelLike,
    data: Data,
    *,
    split: str | None = None,
    task: str | None = None,
    ap: str | None = None,
    min_score: float | None = None,
    report: PathLike | None = None,
    backbone: str | Factory | None = None,
) -> Evaluation | TaskEvaluation:
    """Score a model, or one of its tasks, on the classes of `data` that it knows.

    Args:
        model: Its folder, or a loaded model.
        data: As for `open_dataset`.
        split: By default the test split, or else the validation split.
        task: A detector's task. By default, the one that has the data's classes.
        ap: `all-point`, `11-point` or `coco`. By default, the task's setting.
        min_score: For boxes, the score from which a detection counts for precision and recall. By
            default it is 0.3, as for `predict`.
        report: For boxes, an HTML file to write, with pictures of the misses and the false alarms.
            An existing one is replaced only if it is an earlier such report.
        backbone: As for `load`.

    Returns:
        An `Evaluation` for labels, or a `TaskEvaluation` for boxes.
    """
    require_text(split=split, task=task, ap=ap)
    require_paths(report=report)
    least = None if min_score is None else _check_score(min_score, MIN_SCORE)
    if (page := None if report is None else Path(report)) is not None:
        require_writable(page)
    loaded, dataset = load(model, backbone=backbone), open_dataset(data)
    return find_problem(dataset, loaded).evaluate(loaded, dataset, split, task, ap, least, page)


def inspect(target: ModelLike | Data, *, draw: PathLike | None = None) -> dict[str, Any]:
    """Describe what a model stores, or what was understood of a data set.

    Args:
        target: A model's folder or a loaded model. Or data as for `open_dataset`, whose images are
            then all checked.
        draw: For data, a folder for copies of its images with their boxes or labels drawn on.

    Returns:
        What `jaxinc inspect --json` prints.
    """
    require_paths(draw=draw)
    is_folder = isinstance(target, str | os.PathLike) and Store(target).exists()
    if isinstance(target, Model) or is_folder:
        if draw is not None:
            raise UserError("--draw is for a data set: for a model, use `predict --draw`")
        model = load(cast(ModelLike, target))
        return {
            "format": "model",
            "kind": model.kind,
            "can_undo": _can_undo(model),
            **model.describe(),
            **describe_decoding(model.decoding),
        }
    dataset = open_dataset(target)
    screening, facts = inspect_images(list(chain(*dataset.splits.values())))
    dataset = screening.apply_to_splits(dataset)
    if draw is not None:
        Path(draw).mkdir(parents=True, exist_ok=True)
        records = {one.image.name: one for one in chain(*dataset.splits.values())}.values()
        for record in track(records, "drawing", len(records)):
            _draw_record(record, Path(draw))
    facts["account"] = dataset.account.to_json()
    return find_problem(dataset).describe_data(dataset) | facts


def _draw_record(record: Any, folder: Path) -> None:
    if isinstance(record, BoxedImage):
        rows = zip(record.labels, record.ignored, record.boxes.tolist(), strict=True)
        marks = [(f"{name} (ignored)" if off else name, None, box) for name, off, box in rows]
        save_drawing(record.image, marks, folder)
    else:
        image = record.image
        if not isinstance(image, Picture):  # a CRIB patch
            image = ArrayImage(image.pixels(_PATCH_SIDE), image.name)
        save_drawing(image, [(record.label, None, (0, 0, *image.size))], folder)


def _can_undo(model: AnyModel) -> bool:
    if not (model.origin and (store := find_store(model)).exists()):
        return False
    kept = store.history()
    return kept.current == model.origin.generation and kept.position > 0


def export(
    model: ModelLike,
    out: PathLike,
    *,
    min_score: float | None = None,
    task: str | None = None,
    backbone: str | Factory | None = None,
) -> None:
    """Write an ONNX file that takes pixels and answers as `predict` does. It holds no exemplar.

    Args:
        model: Its folder, or a loaded model.
        out: The file. An existing one is replaced only if it is an earlier export.
        min_score: A detector gives no box under this score, by default 0.3.
        task: Export only this task of a detector.
        backbone: As for `load`.
    """
    from jaxinc.exporting.classifier import export_classifier  # ONNX is slow to import
    from jaxinc.exporting.detector import export_detector

    require_paths(out=out)
    least = _check_score(min_score, MIN_SCORE)
    require_ours(Path(out), rb"(?s)\A\x08.\x12\x06jaxinc", "export")  # its producer's name
    if isinstance(loaded := load(model, backbone=backbone), ClassifierModel):
        refuse_box_options(task=task, min_score=min_score)
        content = export_classifier(loaded)
    else:
        content = export_detector(loaded.only(task), least)
    write_bytes(Path(out), content)
