"""Average precision: Pascal VOC's two kinds, and COCO's through pycocotools."""

import contextlib
import io
from collections.abc import Sequence
from typing import Any, Literal, NamedTuple, Protocol

import numpy as np

APKind = Literal["all-point", "11-point", "coco"]


class Truth(Protocol):
    """An image's true boxes, as `BoxedImage` describes them."""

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
    """An image's detections."""

    boxes: np.ndarray  # [n, 4]
    labels: Sequence[str]
    scores: np.ndarray


def overlaps(first: np.ndarray, second: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """For each pair [n, m]: the IoU, and the share of the first box that the second covers."""
    a, b = first[:, None], second[None]
    sides = np.minimum(a[..., 2:], b[..., 2:]) - np.maximum(a[..., :2], b[..., :2])
    shared = sides.clip(0).prod(-1)
    own, other = ((box[..., 2:] - box[..., :2]).prod(-1) for box in (a, b))
    return shared / (own + other - shared).clip(1e-12), shared / own.clip(1e-12)


def average_precisions(
    truths: Sequence[Truth],
    found: Sequence[ScoredBoxes],
    classes: Sequence[str],
    kind: APKind,
    iou: float = 0.5,
) -> dict[str, float]:
    """The AP of each of `classes` that has a box to find. COCO's is over its own ten IoUs."""
    if kind == "coco":
        precision = coco_evaluation(truths, found, classes).eval["precision"][..., 0, -1]
        means = zip(classes, precision.mean((0, 1)), strict=True)
        return {name: float(value) for name, value in means if value >= 0}
    outcomes: dict[str, list[tuple[float, bool]]] = {name: [] for name in classes}
    wanted = dict.fromkeys(classes, 0)
    for truth, detections in zip(truths, found, strict=True):
        for name, score, hit in _judge(truth, detections, iou):
            outcomes.get(name, []).append((score, hit))
        for name, ignored in zip(truth.labels, truth.difficult | truth.crowd, strict=True):
            if name in wanted and not ignored:
                wanted[name] += 1
    return {name: _area(outcomes[name], wanted[name], kind) for name in classes if wanted[name]}


def _judge(truth: Truth, found: ScoredBoxes, threshold: float) -> list[tuple[str, float, bool]]:
    """Each detection that is not ignored, and whether it is the best to find its object."""
    ious, covered = overlaps(found.boxes, truth.boxes)
    labels = np.array(truth.labels, str)
    taken: set[int] = set()
    judged = []
    for row in np.argsort(-found.scores, kind="stable"):
        same = labels == found.labels[row]
        fits = ious[row] * (same & ~truth.crowd)
        best = int(fits.argmax()) if fits.max(initial=0) >= threshold else None
        if best is not None and truth.difficult[best]:
            continue
        hit = best is not None and best not in taken
        if best is not None:
            taken.add(best)
        if hit or not (covered[row] >= threshold)[truth.crowd & (same | (labels == ""))].any():
            judged.append((found.labels[row], float(found.scores[row]), hit))
    return judged


def _area(outcomes: list[tuple[float, bool]], wanted: int, kind: APKind) -> float:
    hits = np.array([hit for _, hit in sorted(outcomes, key=lambda pair: -pair[0])], bool)
    found = hits.cumsum()
    # The best precision at this recall or a higher one.
    precision = np.maximum.accumulate((found / np.arange(1, len(hits) + 1))[::-1])[::-1]
    if kind == "all-point":
        return float(precision[hits].sum() / wanted)
    return float(np.mean([precision[10 * found >= t * wanted].max(initial=0) for t in range(11)]))


def coco_evaluation(
    truths: Sequence[Truth], found: Sequence[ScoredBoxes], classes: Sequence[str]
) -> Any:
    """pycocotools' finished evaluator, whose `stats` are COCO's twelve numbers."""
    from pycocotools.coco import COCO
    from pycocotools.cocoeval import COCOeval

    numbers = {name: [number] for number, name in enumerate(classes)}
    numbers[""] = list(range(len(classes)))

    def index(images: Sequence[Truth | ScoredBoxes], extras: Sequence[Any]) -> Any:
        rows = [
            {"image_id": image, "category_id": number, "bbox": [x1, y1, x2 - x1, y2 - y1]} | extra
            for image, (boxed, more) in enumerate(zip(images, extras, strict=True))
            for (x1, y1, x2, y2), name, extra in zip(boxed.boxes, boxed.labels, more, strict=True)
            for number in numbers.get(name, [])
        ]
        coco = COCO()
        coco.dataset = {
            "images": [{"id": image} for image in range(len(images))],
            "categories": [{"id": number} for number in numbers[""]],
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
        evaluator = COCOeval(index(truths, flags), index(found, scores), "bbox")
        evaluator.evaluate()
        evaluator.accumulate()
        evaluator.summarize()
    return evaluator
