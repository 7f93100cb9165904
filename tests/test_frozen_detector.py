"""The default detector, through `learn`, `predict` and `export`, on a tiny frozen transformer."""

import json
import shutil
from dataclasses import replace

import deployed
import numpy as np
import onnx
import onnxruntime
import pytest
import shapes
import toy
from detectors import COOL, WARM

import jaxinc
from jaxinc.detect import FasterRCNN
from jaxinc.detect.frozen import features
from jaxinc.nn.vit import VITS, ViTConfig

VITS["tiny-detector"] = ViTConfig(3, 12, 2, patch=8, grid=4)
SETTINGS = {
    "backbone": "tiny-detector",
    "pretrained": False,
    "scale": 64,
    "epochs": 10,
    "warmup": 5,
    "lr": 0.01,
}
ARGUMENTS = [f"{key}={value}" for key, value in SETTINGS.items()]


@pytest.fixture(scope="module")
def home(tmp_path_factory):
    """`one` has learned the task warm, `other` cool, and `two` both in turn."""
    home = tmp_path_factory.mktemp("frozen")
    warm, cool = shapes.folder(home / "warm", WARM), shapes.folder(home / "cool", COOL, seed=1)
    jaxinc.learn(home / "one", warm, settings=SETTINGS)
    jaxinc.learn(home / "other", cool, settings=SETTINGS)
    jaxinc.learn(shutil.copytree(home / "one", home / "two"), cool)
    return home


@pytest.fixture
def model(home, tmp_path):
    return shutil.copytree(home / "one", tmp_path / "model")


def find(model, images, labels=None, **options):
    """Each image's detections as tuples, with only `labels` if they are given."""
    return [
        [(d.label, d.score, d.box) for d in row.detections if not labels or d.label in labels]
        for row in jaxinc.predict(model, images, **options)
    ]


def pictures(names, count=8):
    return shapes.scenes(names, count, seed=7)[0]


def without(data, name):
    """The same images with no box of the class `name`."""
    images, targets = data
    rows = [[k for k, label in enumerate(one["labels"]) if label != name] for one in targets]
    pairs = zip(targets, rows, strict=True)
    return images, [{key: [one[key][k] for k in kept] for key in one} for one, kept in pairs]


def test_it_is_the_default_and_keeps_no_pixels(home):
    model = jaxinc.load(home / "two")
    assert (model.method, model.describe()["exemplars"]) == ("frozen-vit", 0)
    assert isinstance(model.module, FasterRCNN)
    _, groups = model.pack()
    for name, array in (item for group in groups.values() for item in group.items()):
        assert array.dtype != np.uint8 or name == "digests"
    assert min(jaxinc.evaluate(model, home / data).map for data in ("warm", "cool")) > 0.9


def test_a_new_task_changes_nothing_of_an_old_one(home):
    before, after = (jaxinc.load(home / name) for name in ("one", "two"))
    toy.assert_same(replace(before, steps=2), after.only("warm"))
    assert find(before, pictures(WARM)) == find(after, pictures(WARM))


def open_gates(model):
    """Wide open, but still there, so that no other program is compiled."""

    def widen(task):
        (group,) = task.groups
        statistics = group.statistics._replace(radii=group.statistics.radii + 1e9)
        return replace(task, groups=(replace(group, statistics=statistics),))

    return replace(model, tasks=tuple(map(widen, model.tasks)))


def test_the_gate_stops_a_task_on_pictures_unlike_its_own(home):
    model, images = jaxinc.load(home / "one"), [image // [1, 2, 8] for image in pictures(WARM)]
    assert any(find(open_gates(model), images))
    assert not any(find(model, images))


@pytest.mark.slow
def test_the_module_detects_as_predict_does(home):
    model, (image,) = jaxinc.load(home / "one"), pictures(WARM, 1)
    pixels = jaxinc.open_dataset(([image], ["x"])).select(None)[0].image.pixels(64)
    boxes, slots, scores = (array[0] for array in model.module(pixels[None]))
    (expected,) = find(model, [image])
    labels, expected_scores, expected_boxes = zip(*expected, strict=True)
    assert [model.classes[slot - 1] for slot in slots[scores >= 0.3]] == list(labels)
    np.testing.assert_allclose(scores[: len(labels)], expected_scores, atol=1e-4)
    np.testing.assert_allclose(boxes[: len(labels)] * 1.5, expected_boxes, atol=0.01)


def test_new_classes_in_a_known_task_leave_the_old_boxes_alone(model):
    images = pictures(["red", "yellow", "blue"])
    before = find(model, images, min_score=0)
    # The data declares the old classes, and shows red objects without a box.
    lesson = without(shapes.scenes(["red", "blue"], seed=3), "red")
    done = jaxinc.learn(model, lesson, task="warm", classes=[*WARM, "blue"])
    assert done.classes == (*WARM, "blue")
    assert find(model, images, WARM, min_score=0) == before
    scores = jaxinc.evaluate(model, shapes.scenes([*WARM, "blue"], 8, seed=7)).per_class
    assert min(scores.values()) > 0.9


def test_an_old_object_is_found_unlabelled_in_a_new_tasks_photos(model, tmp_path):
    lesson = shapes.scenes(["red", "blue"], seed=3)
    jaxinc.learn(model, without(lesson, "red"), task="blues")
    found = find(model, lesson[0])
    assert [sorted(label for label, *_ in row) for row in found] == [
        sorted(target["labels"]) for target in lesson[1]
    ]


def test_two_tasks_that_know_a_class_give_one_box(model):
    jaxinc.learn(model, shapes.scenes(["red", "blue"], seed=3), task="again")
    assert [[label for label, *_ in row] for row in find(model, pictures(["red"]))] == [
        ["red", "red"]
    ] * 8


@pytest.mark.parametrize("memory", [0, pytest.param(4, marks=pytest.mark.slow)])
def test_a_few_more_images_do_no_harm(home, model, memory):
    before = jaxinc.evaluate(model, home / "warm").map
    for seed in 4, 5:
        lesson = shapes.scenes(["red"], 2, seed)
        jaxinc.learn(model, lesson, task="warm", classes=WARM, settings={"memory": memory})
    assert jaxinc.evaluate(model, home / "warm").map >= before - 0.01
    assert jaxinc.inspect(model)["exemplars"] == memory


def test_background_photos_correct_a_false_alarm(home, tmp_path):
    """Pink passes for red, until two photos of it say otherwise."""

    def pink(seed, count):
        images, targets = shapes.scenes(["red"], count, seed)
        for image in images:
            image[image[..., 0] > 200, 2] = 110
        return images, [{"boxes": [], "labels": []} for _ in targets]

    model = shutil.copytree(home / "one", tmp_path / "model")
    assert all(find(open_gates(jaxinc.load(model)), pink(8, 4)[0]))
    jaxinc.learn(model, pink(9, 2), task="warm", settings={"epochs": 40})
    assert not any(find(open_gates(jaxinc.load(model)), pink(8, 4)[0]))
    assert jaxinc.evaluate(model, home / "warm").map > 0.9


@pytest.mark.slow
def test_data_whose_boxes_were_all_corrected_gives_the_model_taught_rightly(home, tmp_path):
    images, targets = shapes.scenes(WARM)
    halved = [
        {**one, "boxes": [[x, y, x + 12, y + 12] for x, y, *_ in one["boxes"]]} for one in targets
    ]
    for lesson in halved, targets:
        jaxinc.learn(tmp_path / "model", (images, lesson), task="warm", settings=SETTINGS)
    jaxinc.learn(tmp_path / "right", (images, targets), task="warm", settings=SETTINGS)
    assert find(tmp_path / "model", pictures(WARM)) == find(tmp_path / "right", pictures(WARM))


def test_merge_forget_and_rename_are_exact(home, tmp_path):
    images, merged = pictures(WARM + COOL), tmp_path / "merged"
    jaxinc.merge([home / "one", home / "other"], merged)
    toy.assert_same(jaxinc.load(merged), jaxinc.load(home / "two"))
    jaxinc.forget(merged, "cool")
    assert find(merged, images, min_score=0) == find(home / "one", images, min_score=0)

    jaxinc.forget(merged, "red")
    jaxinc.rename(merged, "yellow", "gold")
    yellow = find(home / "one", images, ["yellow"], min_score=0.05)
    assert any(yellow)
    renamed = [[("gold", *rest) for _, *rest in row] for row in yellow]
    assert find(merged, images, min_score=0.05) == renamed
    # The class comes back in a head of its own, and the old folder feeds the renamed one.
    assert jaxinc.learn(merged, home / "warm", task="warm").classes == ("gold", "red")
    assert find(merged, images, ["gold"], min_score=0.05) == renamed


def test_features_on_disk_give_the_same_model(home, tmp_path, monkeypatch):
    monkeypatch.setattr(features, "RESIDENT_BYTES", 20_000)
    jaxinc.learn(tmp_path / "model", home / "warm", settings=SETTINGS)
    toy.assert_same(jaxinc.load(tmp_path / "model"), jaxinc.load(home / "one"))

    full = shutil.disk_usage(tmp_path)._replace(free=1000)
    monkeypatch.setattr(shutil, "disk_usage", lambda _: full)
    with pytest.raises(jaxinc.UserError, match=r"features need 0\.0 GB"):
        jaxinc.learn(tmp_path / "second", home / "warm", settings=SETTINGS)
    assert not (tmp_path / "second").exists()


@pytest.mark.slow
def test_an_interrupted_lesson_resumes_to_the_same_model(home, tmp_path, monkeypatch):
    from jaxinc.train import snapshots

    with monkeypatch.context() as patch:
        patch.setattr(snapshots, "INTERVAL_SECONDS", 0)
        toy.kill_at(patch, snapshots.Snapshots, "save", 4)
        with pytest.raises(toy.Killed):
            jaxinc.learn(tmp_path / "model", home / "warm", settings=SETTINGS)
    jaxinc.learn(tmp_path / "model", home / "warm", settings=SETTINGS)
    toy.assert_same(jaxinc.load(tmp_path / "model"), jaxinc.load(home / "one"))


def test_learn_scores_a_held_out_share_and_then_learns_it(cli):
    data = shapes.folder("many", WARM, count=40)
    lines = cli("learn", "model", data, *ARGUMENTS).splitlines()
    assert lines[1] == "At scale=64, on held-out images, which it has learned since:"
    assert lines[2].split() == ["class", "AP", "precision", "recall"]
    assert lines[-1].endswith("on 4 images, of which 0 were trained on")
    (group,) = jaxinc.load("model").tasks[0].groups
    assert len(group.seen) == 40


@pytest.mark.slow
def test_learn_scores_the_validation_split_as_eval_does(tmp_path):
    data = shapes.folder(tmp_path / "warm", WARM)
    (data / "test").rename(data / "val")
    done = jaxinc.learn(tmp_path / "model", data, settings=SETTINGS)
    assert done.scored_on == "the validation split"
    assert done.evaluation == jaxinc.evaluate(tmp_path / "model", data)


def test_a_task_that_finds_nothing_does_not_end_like_a_success(home, tmp_path, capsys):
    from jaxinc.cli import invoke

    arguments = "learn", tmp_path / "model", home / "warm", *ARGUMENTS, "epochs=1", "lr=1e-9"
    assert invoke(list(map(str, arguments))) == 1
    assert "finds next to nothing" in capsys.readouterr().err


def test_learn_says_beforehand_that_objects_are_too_small(tmp_path, caplog, monkeypatch):
    images, targets = shapes.scenes(WARM, 2)
    targets[0] = {"boxes": [[10, 10, 13, 13]], "labels": ["speck"]}
    toy.kill_at(monkeypatch, features.FeatureCache, "add", 1)
    with pytest.raises(toy.Killed):
        jaxinc.learn(tmp_path / "model", (images, targets), task="a", settings=SETTINGS)
    assert "speck cannot be learned at scale=64" in caplog.text


@pytest.mark.slow
def test_small_objects_in_large_photos_are_learned_in_tiles_and_exported(tmp_path):
    def scenes(count, seed):
        rng, images, targets = np.random.default_rng(seed), [], []
        for _ in range(count):
            images.append(rng.integers(100, 150, (600, 800, 3), np.uint8))
            corners = rng.integers(0, [380, 580], (2, 2)) + np.array([[0, 0], [400, 0]])
            for x, y in corners:
                images[-1][y : y + 16, x : x + 16] = toy.COLOURS["red"]
            targets.append({"boxes": np.hstack([corners, corners + 16]), "labels": ["red"] * 2})
        return images, targets

    model, settings = tmp_path / "model", SETTINGS | {"scale": None, "epochs": 8}
    done = jaxinc.learn(model, scenes(8, 0), task="specks", settings=settings)
    assert done.scale == 48 * 8  # at which 16 of 600 pixels are 1.3 cells, in 2 × 2 tiles
    assert jaxinc.evaluate(model, scenes(4, 1)).map > 0.8
    assert deployed.assert_same_boxes(model, scenes(1, 1)[0], tmp_path) > 0


def test_the_export_gives_the_same_boxes_with_both_checks(home, tmp_path):
    """A second task has the first one's head and other means, so only arbitration parts them."""
    model, other = jaxinc.load(home / "one"), jaxinc.load(home / "other").tasks[0]
    (task,), images = model.tasks, pictures(WARM, 2)
    statistics = open_gates(jaxinc.load(home / "other")).tasks[0].groups[0].statistics
    twin = replace(other, groups=(replace(task.groups[0], statistics=statistics),))
    model = replace(model, tasks=(task, twin))
    assert sum(map(len, find(model, images, task="cool"))) == 4
    assert not any(find(model, images, COOL))
    images += [images[0] // np.uint8([1, 2, 8]), images[1][:, :70], np.zeros((50, 50, 3), np.uint8)]
    assert deployed.assert_same_boxes(model, images, tmp_path) >= 4


@pytest.mark.parametrize("design", ["c4", "frozen"])
def test_only_positive_scores_decide_the_exports_nms(design, home, tmp_path):
    """OpenCV drops a box whose score is not positive, and most proposals' logits are not."""
    import detectors

    model = home / "one"
    if design == "c4":
        settings = jaxinc.detect.methods.AFD.make_settings(shapes.settings())
        model = detectors.untrained(detectors.task_data("a", WARM, settings, [(96, 96)]))
    jaxinc.export(model, path := tmp_path / "model.onnx")
    file = onnx.load(path)
    names = [node.input[1] for node in file.graph.node if node.op_type == "NonMaxSuppression"]
    file.graph.output.extend(onnx.ValueInfoProto(name=name) for name in names)
    session = onnxruntime.InferenceSession(file.SerializeToString())
    proposals, detections = session.run(names, {"image": pictures(WARM)[0]})
    assert proposals.min() > 0 <= detections.min()


@pytest.mark.slow
def test_a_run_has_it_too(home, cli):
    (home / "frozen.yaml").write_text(json.dumps(SETTINGS | {"method": "frozen-vit"}))
    cli(
        "run",
        home / "frozen.yaml",
        "--data",
        home / "warm",
        "--data",
        home / "cool",
        "--out",
        "run",
    )
    assert find("run/model", pictures(COOL)) == find(home / "two", pictures(COOL))


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["anchors=[8]"], "anchors has no effect under frozen-vit"),
        (["--method", "frozen-vit", "backbone=resnet18"], "choose a vision transformer"),
        (["--method", "afd", "scale=null"], "scale=null needs --method frozen-vit"),
    ],
)
def test_a_setting_of_the_other_detector_is_refused(home, cli, arguments, message):
    assert message in cli("learn", "model", home / "warm", *arguments, code=2)
