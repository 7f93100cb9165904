"""Scoring a task's detections, and explaining its mistakes. Nothing here runs a network."""

from collections import Counter
from collections.abc import Collection, Sequence
from itertools import compress
from pathlib import Path
from statistics import fmean

import numpy as np

from jaxinc.data.records import BoxedImage
from jaxinc.detect.results import TaskEvaluation
from jaxinc.metrics.precision import (
    IOU,
    APKind,
    ScoredBoxes,
    average_precisions,
    match_detections,
    overlaps,
)
from jaxinc.reporting.crops import LEGEND, Crop, Style
from jaxinc.reporting.evaluation import MAX_CARDS, Card, Gallery, write_page
from jaxinc.reporting.tables import Table
from jaxinc.utils.text import list_names, percent, plural

_NEAR = 0.1  # the IoU from which a box of the right class is badly placed, and not on background


def score_detections(
    task: str,
    classes: Sequence[str],
    truths: Sequence[BoxedImage],
    found: Sequence[ScoredBoxes],
    *,
    ap_kind: APKind,
    min_score: float,
    trained_on: int,
) -> TaskEvaluation:
    """Compute a task's AP, and its precision and recall at one score.

    Args:
        task: Its name.
        classes: Its classes. A true box of any other class is counted in `unknown_classes` only.
        truths: The images and their true boxes, under the task's present class names.
        found: The task's detections in each image. AP needs the weak ones too.
        ap_kind: `all-point`, `11-point` or `coco`. Precision and recall always take an IoU of 0.5.
        min_score: The score from which a detection counts for precision and recall.
        trained_on: How many of the images the model has learned.

    Returns:
        The scores. `map` is None if the images have no box of any of `classes`.
    """
    objects = Counter(label for boxed in truths for label in boxed.objects)
    hits: Counter[str] = Counter()
    counted: Counter[str] = Counter()  # hits and false alarms
    for truth, detections in zip(truths, found, strict=True):
        kept = detections.above(min_score)
        matches = match_detections(truth, kept)
        hits.update(compress(kept.labels, matches.hits))
        counted.update(compress(kept.labels, matches.hits | matches.false_alarms))

    def share_of(counts: Counter[str], names: Collection[str]) -> float | None:
        total = sum(counts[name] for name in names)
        return sum(hits[name] for name in names) / total if total else None

    per_class = average_precisions(truths, found, classes, ap_kind)
    return TaskEvaluation(
        map=fmean(per_class.values()) if per_class else None,
        ap_kind=ap_kind,
        per_class=per_class,
        task=task,
        images=len(truths),
        trained_on=trained_on,
        unknown_classes={name: n for name, n in sorted(objects.items()) if name not in classes},
        min_score=min_score,
        precision=share_of(counted, classes),
        recall=share_of(objects, classes),
        per_class_precision={name: share_of(counted, [name]) for name in classes},
        per_class_recall={name: share_of(objects, [name]) for name in classes},
    )


def tabulate_scores(result: TaskEvaluation) -> Table:
    """Tabulate, as text, each class that has a true box or a detection, and then the totals."""
    columns = result.per_class, result.per_class_precision, result.per_class_recall
    rows = [(name, [column.get(name) for column in columns]) for name in result.per_class_recall]
    rows = [(name, scores) for name, scores in rows if any(one is not None for one in scores)]
    rows.append(("all classes", [result.map, result.precision, result.recall]))
    header = ["class", "AP", "precision", "recall"]
    return Table(header, [[name, *map(percent, scores)] for name, scores in rows])


def describe_totals(result: TaskEvaluation) -> str:
    """Return the precision and the recall in words, with the score that they hold for."""
    totals = f"precision {percent(result.precision)} and recall {percent(result.recall)}"
    return f"{totals} at a score of {result.min_score:g} or more, and an IoU of {IOU}"


def write_report(
    page: Path, result: TaskEvaluation, truths: Sequence[BoxedImage], found: Sequence[ScoredBoxes]
) -> None:
    """Write a page with the scores, and pictures of the misses and the false alarms.

    Args:
        page: The HTML file. An existing one is replaced only if it is an earlier such page.
        result: What `score_detections` returned.
        truths: The images that it was given.
        found: The detections that it was given.
    """
    # Each mistake is a key to sort by, its image, and its row among that image's boxes.
    misses: list[tuple[int, int, int]] = []
    false_alarms: list[tuple[float, int, int]] = []
    kept = [detections.above(result.min_score) for detections in found]
    turns: Counter[str] = Counter()
    for image, (truth, detections) in enumerate(zip(truths, kept, strict=True)):
        matches = match_detections(truth, detections)
        for row in np.flatnonzero(matches.misses).tolist():
            if (label := truth.labels[row]) not in result.unknown_classes:
                turns[label] += 1
                misses.append((turns[label], image, row))
        for row in np.flatnonzero(matches.false_alarms).tolist():
            false_alarms.append((-float(detections.scores[row]), image, row))

    missed = [
        _explain_miss(truths[image], row, found[image], result.min_score)
        for _, image, row in sorted(misses)[:MAX_CARDS]
    ]
    alarms = [
        _explain_false_alarm(truths[image], kept[image], row)
        for _, image, row in sorted(false_alarms)[:MAX_CARDS]
    ]
    miss_note = f"True boxes that no detection hit, taking the classes in turn. {LEGEND}"
    alarm_note = f"Detections that hit no true box, the highest score first. {LEGEND}"
    galleries = [
        Gallery("Misses", miss_note, missed, len(misses)),
        Gallery("False alarms", alarm_note, alarms, len(false_alarms)),
    ]
    images = plural(result.images, "image")
    notes = [
        f"Over all boxes: {describe_totals(result)}. AP is {result.ap_kind}, and takes every "
        "score. Difficult and crowd boxes are ignored.",
        f"Scored on {images}, of which {result.trained_on} were trained on.",
    ]
    if unknown := result.unknown_classes:
        count = plural(sum(unknown.values()), "object")
        notes.append(f"Not scored: {count} of {list_names(list(unknown))}, unknown to this task.")
    write_page(page, f"Evaluation of {result.task}", tabulate_scores(result), notes, galleries)


def _find_best(values: np.ndarray, allowed: np.ndarray) -> int | None:
    """The index of the largest of `values` among those that are `allowed`, if any is."""
    return int(np.where(allowed, values, -1).argmax()) if allowed.any() else None


def _explain_false_alarm(truth: BoxedImage, found: ScoredBoxes, row: int) -> Card:
    box, label = found.boxes[row], found.labels[row]
    ious = np.where(truth.crowd, 0, overlaps(box[None], truth.boxes)[0][0])
    same = np.array(truth.labels, str) == label
    if (other := _find_best(ious, same & (ious >= IOU))) is not None:
        note = "duplicate: another detection has this object"
    elif (other := _find_best(ious, ious >= IOU)) is not None:
        note = f"wrong class: it is {truth.labels[other]}"
    elif (other := _find_best(ious, same & (ious >= _NEAR))) is not None:
        note = _describe_placement(ious[other])
    else:
        note = "matches no labelled object"
    return Card(
        truth.image, _make_crop(truth, other, box), f"{label} {found.scores[row]:.2f}", note
    )


def _explain_miss(truth: BoxedImage, row: int, found: ScoredBoxes, min_score: float) -> Card:
    ious = overlaps(truth.boxes[row][None], found.boxes)[0][0]
    same, strong = np.array(found.labels, str) == truth.labels[row], found.scores >= min_score
    on_it, near = ious >= IOU, ious >= _NEAR
    unused = ~match_detections(truth, found).hits  # a neighbour's own detection explains nothing
    if (other := _find_best(found.scores, on_it & strong & ~same & unused)) is not None:
        note = f"wrong class: taken for {found.labels[other]} {found.scores[other]:.2f}"
    elif (other := _find_best(found.scores, on_it & same & ~strong)) is not None:
        note = f"low score: {_round_down(found.scores[other])}"
    elif (other := _find_best(ious, on_it & same)) is not None:
        note = "its detection counts for another true box"
    elif (other := _find_best(ious, near & same & strong & unused)) is not None:
        note = _describe_placement(ious[other])
    else:
        note = "not detected"
    crop = _make_crop(truth, row, None if other is None else found.boxes[other])
    return Card(truth.image, crop, truth.labels[row], note)


def _round_down(value: float) -> str:
    """Two decimals, such that a value under a threshold never reads as that threshold."""
    return f"{value:.6f}"[:4]


def _describe_placement(iou: float) -> str:
    return f"badly placed: IoU {_round_down(iou)}"


def _make_crop(truth: BoxedImage, row: int | None, detection: np.ndarray | None) -> Crop:
    """A close-up of the true box in `row` and of `detection`, among the other true boxes."""
    subjects: list[tuple[Style, Sequence[float]]] = []
    if row is not None:
        subjects.append(("truth", truth.boxes[row].tolist()))
    if detection is not None:
        subjects.append(("detection", detection.tolist()))
    others: list[tuple[Style, Sequence[float]]] = [
        ("ignored" if ignored else "other", box)
        for box, ignored in zip(truth.boxes.tolist(), truth.ignored, strict=True)
    ]
    corners = np.array([box for _, box in subjects])
    return Crop([*corners[:, :2].min(0), *corners[:, 2:].max(0)], others + subjects)
