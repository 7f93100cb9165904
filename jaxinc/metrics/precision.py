"""Average precision: Pascal VOC's two kinds, and COCO's through pycocotools."""

import contextlib
import io
from collections.abc import Sequence
from typing import Any, Literal, NamedTuple, Protocol

import numpy as np

APKind = Literal["all-point", "11-point", "coco"]
IOU = 0.5  # that a true positive needs


class Truth(Protocol):
    """An image's ground truth, with the fields of `BoxedImage`."""

    @property
    def boxes(self) -> np.ndarray: ...
    @property
    def labels(self) -> Sequence[str]: ...
    @property
    def difficult(self) -> np.ndarray: ...
    @property
    def crowd(self) -> np.ndarray: ...
    @property
    def areas(self) -> np.ndarray: ...


class ScoredBoxes(NamedTuple):
    """An image's detections: a box, a class name and a score for each."""

    boxes: np.ndarray  # [n, 4], as [x1, y1, x2, y2] in the image's pixels
    labels: Sequence[str]  # [n]
    scores: np.ndarray  # [n]

    def above(self, score: float) -> "ScoredBoxes":
        """Return only the detections from `score` up."""
        rows = np.flatnonzero(self.scores >= score).tolist()
        return ScoredBoxes(self.boxes[rows], [self.labels[row] for row in rows], self.scores[rows])


class Matches(NamedTuple):
    """How an image's n detections meet its m true boxes. What is ignored is in no field."""

    hits: np.ndarray  # bool [n], the true positives
    false_alarms: np.ndarray  # bool [n], the false positives
    misses: np.ndarray  # bool [m], the false negatives


def overlaps(first: np.ndarray, second: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Compute the pairwise overlaps of two sets of boxes.

    Args:
        first: Boxes [n, 4], as [x1, y1, x2, y2].
        second: Boxes [m, 4], likewise.

    Returns:
        The IoU [n, m], and the intersection over the first box's area [n, m].
    """
    a, b = first[:, None], second[None]
    sides = np.minimum(a[..., 2:], b[..., 2:]) - np.maximum(a[..., :2], b[..., :2])
    intersection = sides.clip(0).prod(-1)
    first_area, second_area = ((box[..., 2:] - box[..., :2]).prod(-1) for box in (a, b))
    union = first_area + second_area - intersection
    return intersection / union.clip(1e-12), intersection / first_area.clip(1e-12)


def average_precisions(
    truths: Sequence[Truth],
    found: Sequence[ScoredBoxes],
    classes: Sequence[str],
    kind: APKind,
    iou: float = IOU,
) -> dict[str, float]:
    """Compute each class's average precision (AP).

    Args:
        truths: The ground truth of each image.
        found: The detections in each image, in the same order.
        classes: The classes to score.
        kind: `all-point` (VOC from 2010), `11-point` (VOC 2007), or `coco`, which averages over
            the IoU thresholds from 0.5 to 0.95.
        iou: The IoU that a true positive needs. `coco` does not use it.

    Returns:
        The AP, from 0 to 1, of each of `classes` that has a box that is not ignored.
    """
    if kind == "coco":
        precision = coco_evaluation(truths, found, classes).eval["precision"][..., 0, -1]
        means = zip(classes, precision.mean((0, 1)), strict=True)
        return {name: float(value) for name, value in means if value >= 0}
    outcomes: dict[str, list[tuple[float, bool]]] = {name: [] for name in classes}
    num_objects = dict.fromkeys(classes, 0)
    for truth, detections in zip(truths, found, strict=True):
        hits, false_alarms, _ = match_detections(truth, detections, iou)
        for row in np.flatnonzero(hits | false_alarms).tolist():
            outcome = float(detections.scores[row]), bool(hits[row])
            outcomes.get(detections.labels[row], []).append(outcome)
        for name, ignored in zip(truth.labels, truth.difficult | truth.crowd, strict=True):
            if name in num_objects and not ignored:
                num_objects[name] += 1
    return {
        name: _integrate_precision(outcomes[name], num_objects[name], kind)
        for name in classes
        if num_objects[name]
    }


def match_detections(truth: Truth, found: ScoredBoxes, iou: float = IOU) -> Matches:
    """Match an image's detections to the true boxes of their class, greedily by score.

    A detection of a difficult box, or one that lies in a crowd and hits nothing, is ignored.

    Args:
        truth: The image's m true boxes.
        found: Its n detections.
        iou: The IoU that a true positive needs.

    Returns:
        Which detections are hits and false alarms, and which true boxes are missed.
    """
    ious, covered = overlaps(found.boxes, truth.boxes)
    labels = np.array(truth.labels, str)
    hits, false_alarms = np.zeros((2, len(found.scores)), bool)
    misses = ~(truth.difficult | truth.crowd)
    for row in np.argsort(-found.scores, kind="stable"):
        same_class = labels == found.labels[row]
        candidate_ious = np.where(same_class & ~truth.crowd, ious[row], 0)
        best = int(candidate_ious.argmax()) if candidate_ious.max(initial=0) >= iou else None
        if best is not None and truth.difficult[best]:
            continue
        if best is not None and misses[best]:
            hits[row], misses[best] = True, False
        else:
            crowds = truth.crowd & (same_class | (labels == ""))
            false_alarms[row] = not (covered[row, crowds] >= iou).any()
    return Matches(hits, false_alarms, misses)


def _integrate_precision(
    outcomes: list[tuple[float, bool]], num_objects: int, kind: APKind
) -> float:
    true_positives = np.array(
        [true_positive for _, true_positive in sorted(outcomes, key=lambda pair: -pair[0])], bool
    )
    counts = true_positives.cumsum()
    # The best precision at this recall or a higher one.
    precision = np.maximum.accumulate((counts / np.arange(1, len(true_positives) + 1))[::-1])[::-1]
    if kind == "all-point":
        return float(precision[true_positives].sum() / num_objects)
    # Recall is compared with 0, 0.1, ..., 1 in integers, which is exact.
    samples = [
        precision[10 * counts >= tenths * num_objects].max(initial=0) for tenths in range(11)
    ]
    return float(np.mean(samples))


def coco_evaluation(
    truths: Sequence[Truth], found: Sequence[ScoredBoxes], classes: Sequence[str]
) -> Any:
    """Run pycocotools' box evaluation, with the first arguments of `average_precisions`.

    Returns:
        The finished `COCOeval`, whose `stats` are COCO's twelve summary numbers.
    """
    from pycocotools.coco import COCO
    from pycocotools.cocoeval import COCOeval

    category_ids = {name: [number] for number, name in enumerate(classes)}
    category_ids[""] = list(range(len(classes)))

    def build_coco(images: Sequence[Truth | ScoredBoxes], extras: Sequence[Any]) -> Any:
        rows = [
            {"image_id": image, "category_id": number, "bbox": [x1, y1, x2 - x1, y2 - y1]} | extra
            for image, (boxed, image_extras) in enumerate(zip(images, extras, strict=True))
            for (x1, y1, x2, y2), name, extra in zip(
                boxed.boxes, boxed.labels, image_extras, strict=True
            )
            for number in category_ids.get(name, [])
        ]
        coco = COCO()
        coco.dataset = {
            "images": [{"id": image} for image in range(len(images))],
            "categories": [{"id": number} for number in category_ids[""]],
            "annotations": [
                {"id": number, "iscrowd": 0, "area": row["bbox"][2] * row["bbox"][3]} | row
                for number, row in enumerate(rows, 1)
            ],
        }
        coco.createIndex()
        return coco

    # COCO has no difficult boxes, but it ignores one whose area is in no range.
    flags = [
        [
            {"iscrowd": int(crowd), "area": -1 if difficult else area}
            for crowd, difficult, area in zip(t.crowd, t.difficult, t.areas, strict=True)
        ]
        for t in truths
    ]
    scores = [[{"score": score} for score in detections.scores] for detections in found]
    with contextlib.redirect_stdout(io.StringIO()):
        evaluator = COCOeval(build_coco(truths, flags), build_coco(found, scores), "bbox")
        evaluator.evaluate()
        evaluator.accumulate()
        evaluator.summarize()
    return evaluator
