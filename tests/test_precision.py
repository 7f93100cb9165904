import json

import numpy as np
import pytest

from jaxinc.data.records import BoxedImage
from jaxinc.metrics.accuracy import forgetting_matrix
from jaxinc.metrics.precision import ScoredBoxes, average_precisions, coco_evaluation

KINDS = ["all-point", "11-point", "coco"]


def corners(rows, extra=0):
    boxes = np.array(rows, float).reshape(-1, 4)
    return np.hstack([boxes[:, :2], boxes[:, :2] + boxes[:, 2:] + extra])


def truth(boxes, labels, difficult=None, crowd=None, areas=None):
    flags = (np.array(given or [0] * len(labels), bool) for given in (difficult, crowd))
    return BoxedImage(None, boxes, tuple(labels), *flags, np.array(areas or [100] * len(labels)))


def test_padillas_published_example(real_data):
    def rows(kind):
        files = sorted((real_data / "eval_padilla" / kind).glob("*.txt"))
        return [np.loadtxt(path, str, ndmin=2)[:, 1:].astype(float) for path in files]

    # Its boxes count pixels inclusively.
    truths = [truth(corners(a, 1), ["person"] * len(a)) for a in rows("groundtruths")]
    found = [
        ScoredBoxes(corners(a[:, 1:], 1), ["person"] * len(a), a[:, 0]) for a in rows("detections")
    ]
    for kind, want in ("all-point", 0.2457), ("11-point", 0.2684):
        got = average_precisions(truths, found, ["person"], kind, iou=0.3)
        assert got == {"person": pytest.approx(want, abs=5e-5)}


def test_cocos_published_example(real_data):
    folder = real_data / "eval_cocoapi"
    coco = json.loads((folder / "instances_val2014_100.json").read_text())
    results = json.loads(next(folder.glob("results/*.json")).read_text())

    def columns(rows, image, *keys):
        own = [row for row in rows if row["image_id"] == image]
        labels = [str(row["category_id"]) for row in own]
        return corners([r["bbox"] for r in own]), labels, *([r[key] for r in own] for key in keys)

    truths, found = [], []
    for image in sorted(image["id"] for image in coco["images"]):
        boxes, labels, crowd, areas = columns(coco["annotations"], image, "iscrowd", "area")
        truths.append(truth(boxes, labels, crowd=crowd, areas=areas))
        found.append(ScoredBoxes(*columns(results, image, "score")))
    classes = [str(category["id"]) for category in coco["categories"]]
    want = [0.504581, 0.696973, 0.572982, 0.585626, 0.519400, 0.501398]
    want += [0.386813, 0.593680, 0.595353, 0.639811, 0.566421, 0.564291]
    np.testing.assert_allclose(coco_evaluation(truths, found, classes).stats, want, atol=1e-6)
    per_class = average_precisions(truths, found, classes, "coco")
    assert np.mean(list(per_class.values())) == pytest.approx(want[0], abs=1e-6)


@pytest.mark.parametrize("kind", KINDS)
def test_ignored_boxes_are_neither_hit_nor_miss_nor_false_alarm(kind):
    boxes = corners([[0, 0, 9, 9], [20, 0, 9, 9], [40, 0, 9, 9], [0, 20, 50, 20], [0, 50, 50, 20]])
    truths = [truth(boxes, ["a", "a", "b", "a", ""], [0, 1, 1, 0, 0], [0, 0, 0, 1, 1])]
    inside = corners([[5, 25, 5, 5], [15, 25, 5, 5], [5, 55, 5, 5]])
    found = ScoredBoxes(
        np.vstack([boxes[:2], inside]), ["a"] * 5, np.array([0.1, 0.9, 0.8, 0.7, 0.6])
    )
    assert average_precisions(truths, [found], ["a", "b"], kind) == {"a": pytest.approx(1)}


@pytest.mark.parametrize("kind", KINDS)
def test_a_detection_in_an_empty_image_is_false_and_none_at_all_scores_0(kind):
    box = corners([[0, 0, 9, 9]])
    truths = [truth(box, ["a"]), truth(box[:0], [])]
    found = [ScoredBoxes(box, ["a"], np.array([score])) for score in (0.5, 0.9)]
    assert average_precisions(truths, found, ["a"], kind) == {"a": pytest.approx(0.5)}
    nothing = [ScoredBoxes(box[:0], [], np.zeros(0))] * 2
    assert average_precisions(truths, nothing, ["a"], kind) == {"a": 0}


def test_a_second_detection_of_an_object_is_false():
    boxes = corners([[0, 0, 9, 9], [20, 0, 9, 9]])
    found = [ScoredBoxes(boxes[[0, 0, 1]], ["a"] * 3, np.array([0.9, 0.8, 0.7]))]
    for kind, want in ("all-point", (1 + 2 / 3) / 2), ("11-point", (6 + 5 * 2 / 3) / 11):
        got = average_precisions([truth(boxes, "aa")], found, ["a"], kind)
        assert got == {"a": pytest.approx(want)}


def test_the_forgetting_matrix_is_each_steps_loss():
    matrix = [[0.75, None], [0.5, 0.5], [0.25, 1.0]]
    assert forgetting_matrix(matrix) == [[None, None], [0.25, None], [0.25, -0.5]]
