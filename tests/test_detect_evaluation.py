"""Precision and recall at a score, and the page of mistakes, on detections worked by hand."""

import base64
import html
import io
import json
import re
from dataclasses import asdict
from pathlib import Path

import detectors
import numpy as np
import PIL.Image
import pytest
import shapes
import toy

import jaxinc
from jaxinc.cli.output import print_task_evaluation
from jaxinc.core.storage import save_model
from jaxinc.data.images import ArrayImage
from jaxinc.data.records import BoxedImage
from jaxinc.detect.evaluation import score_detections, write_report
from jaxinc.detect.settings import Settings
from jaxinc.metrics.precision import ScoredBoxes
from jaxinc.store.generations import Store

GREY = np.full((100, 400, 3), 128, np.uint8)
CLASSES = "cat", "<b>dog", "fox", "owl", "yak"


def cell(column, shift=0):
    return [40 * column + shift, 10, 40 * column + 30 + shift, 40]


def truth(*rows, pixels=GREY, name="photos/<b>.png"):
    """Each row is a label, a box, and perhaps `difficult` or `crowd`."""
    boxes = np.array([row[1] for row in rows], float).reshape(-1, 4)
    flags = [np.array([key in row[2:] for row in rows], bool) for key in ("difficult", "crowd")]
    areas = (boxes[:, 2:] - boxes[:, :2]).prod(1)
    return BoxedImage(ArrayImage(pixels, name), boxes, tuple(row[0] for row in rows), *flags, areas)


def found(*rows):
    labels, boxes, scores = zip(*rows, strict=True) if rows else ([], [], [])
    return ScoredBoxes(np.array(boxes, float).reshape(-1, 4), labels, np.float32(scores))


TRUTHS = [
    truth(
        ("cat", cell(0)),
        ("cat", cell(1)),
        ("cat", cell(2)),
        ("<b>dog", cell(3)),
        ("<b>dog", cell(4)),
        ("cat", cell(5), "difficult"),
        ("cat", [240, 0, 320, 100], "crowd"),
        ("", [320, 0, 400, 100], "crowd"),
    ),
    truth(("owl", cell(0)), ("emu", cell(1)), ("owl", cell(2), "difficult"), name="photos/b.png"),
    truth(name="photos/c.png"),
]
FOUND = [
    found(
        ("cat", cell(0, 1), 0.6),  # a duplicate of the next
        ("cat", cell(0), 0.9),
        ("cat", cell(1), 0.2),  # a hit only under the default score
        ("cat", cell(2, 15), 0.5),  # an IoU of 1/3
        ("cat", cell(3), 0.8),  # on a dog
        ("<b>dog", cell(4), 0.3),  # a hit at exactly the default score
        ("cat", cell(5), 0.95),  # these three are ignored
        ("cat", cell(6), 0.95),
        ("<b>dog", cell(8), 0.95),
    ),
    found(),
    found(("fox", cell(0), 0.7)),  # of a class that has no true box
]


def score(truths=TRUTHS, detections=FOUND, min_score=0.3, ap_kind="all-point"):
    options = {"ap_kind": ap_kind, "min_score": min_score, "trained_on": 1}
    return score_detections("<i>pets", CLASSES, truths, detections, **options)


def captions(page):
    """The title, note and file name of each card, for the misses and for the false alarms."""
    card = r"<b>([^<]*)</b> <span>([^<]*)</span> <small[^>]*>([^<]*)</small>"
    galleries = page.read_text("utf-8").split('<section id="gallery')[1:]
    return [[tuple(map(html.unescape, row)) for row in re.findall(card, one)] for one in galleries]


def pictures(page):
    encoded = re.findall(r'"data:image/jpeg;base64,([^"]*)"', page.read_text("utf-8"))
    return [np.asarray(PIL.Image.open(io.BytesIO(base64.b64decode(one))), int) for one in encoded]


@pytest.mark.parametrize("kind", ["all-point", "11-point", "coco"])
def test_precision_and_recall_are_those_counted_by_hand(kind):
    result = score(ap_kind=kind)
    assert (result.precision, result.recall, result.min_score) == (2 / 6, 2 / 6, 0.3)
    assert result.per_class_precision == dict(zip(CLASSES, [1 / 4, 1, 0, None, None], strict=True))
    assert result.per_class_recall == dict(zip(CLASSES, [1 / 3, 1 / 2, None, 0, None], strict=True))
    assert (result.images, result.trained_on, result.unknown_classes) == (3, 1, {"emu": 1})


def test_the_score_moves_precision_and_recall_and_leaves_ap():
    low, high, none = (score(min_score=least) for least in (0, 0.85, 1))
    assert (low.precision, low.recall) == (3 / 7, 3 / 6)
    assert (high.precision, high.recall) == (1, 1 / 6)
    assert (none.precision, none.recall) == (None, 0)
    by_hand = {"cat": (1 + 2 / 5) / 3, "<b>dog": 1 / 2, "owl": 0}
    assert low.per_class == none.per_class == pytest.approx(by_hand)


def test_images_without_objects_have_no_map_or_recall():
    result = score(TRUTHS[2:], FOUND[2:])
    assert (result.map, result.precision, result.recall) == (None, 0, None)


def test_the_printed_table(capsys):
    print_task_evaluation(score())
    assert capsys.readouterr().out.splitlines() == [
        "  class        AP         precision  recall",
        "  cat          46.7%      25.0%      33.3%",
        "  <b>dog       50.0%      100.0%     50.0%",
        "  fox          undefined  0.0%       undefined",
        "  owl          0.0%       undefined  0.0%",
        "  all classes  32.2%      33.3%      33.3%",
        "precision 33.3% and recall 33.3% at a score of 0.3 or more, and an IoU of 0.5",
        "<i>pets: all-point mAP 32.2% on 3 images, of which 1 were trained on",
        "not scored: 1 object of 1 class that this task does not know, such as emu",
    ]


def test_the_page_explains_each_mistake_and_keeps_names_as_text(tmp_path, browser):
    write_report(page := tmp_path / "new/page.html", score(), TRUTHS, FOUND)
    misses, false_alarms = captions(page)
    assert misses == [
        ("cat", "low score: 0.20", "<b>.png"),
        ("<b>dog", "wrong class: taken for cat 0.80", "<b>.png"),
        ("owl", "not detected", "b.png"),
        ("cat", "badly placed: IoU 0.33", "<b>.png"),
    ]
    assert false_alarms == [
        ("cat 0.80", "wrong class: it is <b>dog", "<b>.png"),
        ("fox 0.70", "matches no labelled object", "c.png"),
        ("cat 0.60", "duplicate: another detection has this object", "<b>.png"),
        ("cat 0.50", "badly placed: IoU 0.33", "<b>.png"),
    ]
    shown = browser(page)
    assert shown.inner_text("h1") == "Evaluation of <i>pets"
    assert shown.locator("tr").nth(2).inner_text().split() == ["<b>dog", "50.0%", "100.0%", "50.0%"]
    assert shown.locator("img").count() == 8 and "are not" not in shown.inner_text("body")
    shown.set_viewport_size({"width": 375, "height": 700})
    assert shown.evaluate("document.documentElement.scrollWidth") <= 375
    assert list(page.parent.iterdir()) == [page]


@pytest.mark.parametrize(("left", "top", "middle"), [(3000, 500, 128), (3960, 960, 192)])
def test_a_small_object_in_a_large_photo_fills_its_picture(tmp_path, left, top, middle):
    photo = np.full((1000, 4000, 3), 128, np.uint8)
    photo[top : top + 40, left : left + 40] = 0, 0, 255
    box = [left, top, left + 40, top + 40]
    truths, detections = [truth(("cat", box), pixels=photo)], [found(("fox", cell(1), 0.9))]
    write_report(page := tmp_path / "page.html", score(truths, detections), truths, detections)

    def has(picture, colour):
        return (abs(picture - np.array([[colour]])) < 50).all(2)

    miss, false_alarm = pictures(page)
    blue, green, orange = (0, 0, 255), (43, 255, 106), (255, 138, 0)
    assert has(miss, blue).mean() == pytest.approx(1 / 4, abs=0.04)
    assert np.argwhere(has(miss, blue)).mean(0) == pytest.approx([middle, middle], abs=2)
    assert has(miss, green)[middle, middle - 64] and not has(miss, orange).any()
    assert has(false_alarm, orange).any() and not has(false_alarm, green).any()


def test_the_page_is_bounded_and_decodes_each_image_once(tmp_path, monkeypatch):
    truths = [truth(*[("cat", cell(k)) for k in range(9)], name=f"{n}.png") for n in range(15)]
    truths.append(truth(("owl", cell(0)), name="rare.png"))
    scores = np.random.default_rng(0).permutation(np.arange(400, 512) / 1000).reshape(16, 7)
    detections = [found(*[("fox", [0, 60, 30, 90], one) for one in row]) for row in scores]
    decoded, resized = [], ArrayImage.resized
    monkeypatch.setattr(
        ArrayImage, "resized", lambda self, *size: decoded.append(self) or resized(self, *size)
    )
    write_report(page := tmp_path / "page.html", score(truths, detections), truths, detections)
    misses, false_alarms = captions(page)
    assert len(misses) == 100 and ("owl", "not detected", "rare.png") in misses
    best = np.sort(np.float32(scores), None)[::-1][:100]
    assert [title for title, *_ in false_alarms] == [f"fox {one:.2f}" for one in best]
    assert re.findall(r"100 are shown, and (\d+) are not", page.read_text()) == ["36", "12"]
    assert len(decoded) == len(set(decoded)) == 16


def test_a_page_without_mistakes(tmp_path):
    truths, detections = [truth(("cat", cell(0)))], [found(("cat", cell(0), 0.9))]
    write_report(page := tmp_path / "page.html", score(truths, detections), truths, detections)
    assert captions(page) == [[], []] and "False alarms: 0" in page.read_text()


def test_eval_counts_the_boxes_that_predict_gives(cli):
    data = detectors.task_data("warm", detectors.WARM, Settings(**shapes.settings()), [(64, 64)])
    save_model(Store("m"), detectors.untrained(data), None, "")
    shapes.folder("data", detectors.WARM, 1)
    given = sum(len(row.detections) for row in jaxinc.predict("m", "data/test", min_score=0.1))
    result = json.loads(cli("eval", "m", "data", "--json", "--min-score", 0.1))
    assert result["recall"] * 16 == pytest.approx(result["precision"] * given) and given
    assert result == asdict(jaxinc.evaluate("m", "data", min_score=0.1, report="page.html"))
    false_alarms = round(given * (1 - result["precision"]))
    assert f"False alarms: {false_alarms}<" in Path("page.html").read_text()

    printed = cli("eval", "m", "data", "--report", "page.html")  # which replaces its own page
    assert "at a score of 0.3 or more" in printed and printed.endswith("report: page.html\n")
    assert "at a score of 0.3 or more" in Path("page.html").read_text()


@pytest.mark.parametrize(
    ("option", "value", "named"),
    [
        ("--report", "mine.html", "not jaxinc's evaluation report"),
        ("--report", "run.html", "not jaxinc's evaluation report"),
        ("--report", "folder.html", "not jaxinc's evaluation report"),
        ("--report", "link.html", "is a link"),
        ("--report", "mine.html/deep/page.html", "not a folder"),
        ("--report", "", "end it with .html"),
        ("--min-score", "30", "from 0 to 1"),
        ("--min-score", "nan", "from 0 to 1"),
    ],
)
def test_a_bad_option_is_refused_before_the_model_is_read(cli, option, value, named):
    Path("mine.html").write_text("mine")
    Path("run.html").write_text('<meta name="generator" content="jaxinc">')
    Path("folder.html").mkdir()
    before = toy.contents(".")
    Path("link.html").symlink_to("absent.html")
    error = cli("eval", "absent", "absent", option, value, code=2)
    assert named in error and error.count("\n") == 1
    Path("link.html").unlink()
    assert toy.contents(".") == before


def test_a_classifier_refuses_both_options(cli):
    toy.folder("data", ["red", "blue"], 2)
    cli("learn", "m", "data", *toy.arguments())
    for option, value in ("--min-score", 0.5), ("--report", "page.html"):
        assert f"{option} is for detection" in cli("eval", "m", "data", option, value, code=2)
    assert not Path("page.html").exists()
