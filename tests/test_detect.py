"""Whole detectors on a tiny backbone. Each new shape of model compiles, so the tests share them."""

import json
import shutil
from dataclasses import replace

import deployed
import jax
import numpy as np
import PIL.Image
import pytest
import shapes
import toy
import yaml
from pycocotools.coco import COCO
from pycocotools.cocoeval import COCOeval
from toy import Killed, kill_at

import jaxinc
from jaxinc.configs import load_preset
from jaxinc.data.sources import open_dataset, open_images
from jaxinc.detect import canvas, network, protocol
from jaxinc.detect.api import _once_each
from jaxinc.detect.matching import Targets
from jaxinc.detect.methods import METHODS
from jaxinc.detect.objective import strength
from jaxinc.detect.settings import StepSettings
from jaxinc.detect.teaching import settings_for
from jaxinc.detect.views import Pair, Part, View
from jaxinc.engine import snapshots
from jaxinc.engine.training import Schedule
from jaxinc.metrics.precision import overlaps

WARM, COOL = ["red", "yellow"], ["blue", "green"]
same = np.testing.assert_array_equal


@pytest.fixture(scope="module")
def home(tmp_path_factory):
    """`one` has learned the task warm. `two` has learned cool too, once warm was gone."""
    home = tmp_path_factory.mktemp("detect")
    jaxinc.learn(home / "one", shapes.folder(home / "warm", WARM), settings=shapes.SETTINGS)
    shutil.rmtree(home / "warm")
    shutil.copytree(home / "one", home / "two")
    jaxinc.learn(home / "two", shapes.folder(home / "cool", COOL, seed=1))
    shapes.folder(home / "warm", WARM)
    preset = shapes.SETTINGS | {"epochs": 2, "memory": 0, "balance": True}
    (home / "tiny.yaml").write_text(yaml.safe_dump(preset))
    return home


@pytest.fixture
def model(home, tmp_path):
    return shutil.copytree(home / "two", tmp_path / "model")


def test_both_tasks_are_learned_and_kept(home, cli):
    for name, classes in ("warm", WARM), ("cool", COOL):
        result = json.loads(cli("eval", home / "two", home / name, "--json"))
        assert result["map"] > 0.6 and list(result["per_class"]) == classes
        assert (result["task"], result["ap_kind"], result["trained_on"]) == (name, "all-point", 0)
    assert "24 were trained on" in cli("eval", home / "two", home / "warm", "--split", "train")
    stored = jaxinc.inspect(home / "two")
    assert stored["tasks"]["warm"]["exemplars"] == 20 and stored["settings"]["balance"]


def test_predict_gives_and_draws_boxes_in_the_images_own_pixels(home, cli, tmp_path):
    (image, *others), (target, *_) = shapes.scenes(["red", "blue"], 3, seed=5)
    assert set(target["labels"]) == {"red", "blue"}
    photo = np.asarray(PIL.Image.fromarray(image).resize((288, 288)))
    shapes.write(tmp_path / "photos/a.jpg", photo)
    before = (tmp_path / "photos/a.jpg").read_bytes()
    row = json.loads(cli("predict", home / "two", "photos", "--json", "--draw", "photos"))
    for name, box in zip(target["labels"], 3 * np.array(target["boxes"]), strict=True):
        best = next(one for one in row["detections"] if one["label"] == name)
        assert overlaps(np.array([best["box"]]), box[None])[0] > 0.5
        assert best["task"] == ("warm" if name == "red" else "cool")
    drawn = np.asarray(PIL.Image.open(tmp_path / "photos/a-2.jpg"), int)
    x1, y1, x2, y2 = map(int, best["box"])
    assert abs(drawn - photo)[y2 - 2 : y2 + 1, x1:x2].max((0, 2)).min() > 40 and y1 < y2
    assert (tmp_path / "photos/a.jpg").read_bytes() == before

    (alone,), (*_, last) = (
        jaxinc.predict(home / "two", given) for given in (image, [*others, image])
    )
    assert alone.detections == last.detections != []
    (warm,) = jaxinc.predict(home / "two", image, task="warm")
    assert [one.label for one in warm.detections] == [
        one.label for one in alone.detections if one.task == "warm"
    ]


def assert_export_agrees(model, images, folder, **options):
    session, facts = deployed.exported(model, folder, **options)
    rows = jaxinc.predict(model, images, **options)
    for image, row in zip(images, rows, strict=True):
        boxes, scores, labels, tasks = session.run(None, {"image": image})
        names = [
            (facts["tasks"][t], facts["classes"][c]) for t, c in zip(tasks, labels, strict=True)
        ]
        assert sorted(names) == sorted((one.task, one.label) for one in row.detections)
        assert (np.diff(scores) <= 0).all()
        for one in row.detections:  # scores that all but tie may swap places
            close = (abs(boxes - one.box).max(1) < 0.5) & (abs(scores - one.score) < 0.005)
            assert (one.task, one.label) in [names[index] for index in np.flatnonzero(close)]
    return sum(len(row.detections) for row in rows)


def test_an_export_finds_the_same_boxes(home, tmp_path, cli):
    images, _ = shapes.scenes([*WARM, *COOL], 6, seed=5)
    images += [images[0][:71], np.full((5, 5, 3), 125, np.uint8), np.tile(images[1], (5, 1, 1))]
    model = jaxinc.load(home / "two")
    assert assert_export_agrees(model, images, tmp_path) > 10
    assert assert_export_agrees(model, images[:6], tmp_path, min_score=0) > 50
    assert assert_export_agrees(model, images[:6], tmp_path, min_score=1) == 0
    assert assert_export_agrees(model, images[:2], tmp_path, task="warm") > 0
    twins = replace(model, tasks=(model.tasks[0], replace(model.tasks[0], name="big", scale=72)))
    assert assert_export_agrees(twins, images[:6], tmp_path) > 4

    cli("export", home / "two", "--out", "two.onnx")
    PIL.Image.fromarray(images[1]).resize((1500, 1100)).save("large.jpg")
    for photo in home / "cool/test/1-0.png", "large.jpg":
        lines = cli("predict", home / "two", photo).splitlines()
        assert deployed.example("deploy", "two.onnx", photo) == lines != []


def test_an_export_finds_the_same_boxes_in_photos(home, tmp_path, real_data):
    photos = open_images(real_data / "voc100/images")
    images = [photo.resized(*photo.size) for photo in photos if photo.size == (500, 375)][:8]
    assert assert_export_agrees(jaxinc.load(home / "two"), images, tmp_path, min_score=0.1) > 8


def test_pycocotools_scores_the_results_file_as_eval_does(home, cli, tmp_path):
    ids, coco = {"green": 3, "blue": 17}, {"info": {}, "images": [], "annotations": []}
    coco["categories"] = [{"id": number, "name": name} for name, number in ids.items()]
    for row, (image, target) in enumerate(zip(*shapes.scenes(COOL, 6, seed=3), strict=True)):
        shapes.write(f"data/{row}.png", image)
        coco["images"].append({"id": 50 - row, "file_name": f"{row}.png"})
        for (x1, y1, x2, y2), name in zip(target["boxes"], target["labels"], strict=True):
            box = {"bbox": [x1, y1, x2 - x1, y2 - y1], "area": (x2 - x1) * (y2 - y1), "iscrowd": 0}
            own = {
                "id": len(coco["annotations"]) + 1,
                "image_id": 50 - row,
                "category_id": ids[name],
            }
            coco["annotations"].append(box | own)
    shapes.write("data/truth.json", coco)
    command = "predict", home / "two", "data"
    assert cli(*command, "--coco", "found.json") == cli(*command)
    rows = json.loads((tmp_path / "found.json").read_text())
    assert {row["category_id"] for row in rows} >= {*COOL} and rows[0]["image_id"] == "data/0.png"
    assert min(row["score"] for row in rows) < 0.1

    numbered = "--coco", "found.json", "--coco-ids", "data/truth.json"
    cli(*command, *numbered)
    scorer = COCOeval(truth := COCO("data/truth.json"), truth.loadRes("found.json"), "bbox")
    scorer.evaluate(), scorer.accumulate(), scorer.summarize()
    expected = jaxinc.evaluate(home / "two", "data", ap="coco").map
    assert scorer.stats[0] == pytest.approx(expected) and expected > 0.1
    cli(*command)  # takes what pycocotools printed

    before = toy.contents(tmp_path)
    assert "exists" in cli(*command, "--coco", "data/truth.json", code=2)
    assert "does not list" in cli(*command, home / "cool", *numbered, code=2)
    assert "one id" in cli(*command, "data/0.png", *numbered, code=2)
    assert "none of the model's" in cli(*command, "--task", "warm", *numbered, code=2)
    assert toy.contents(tmp_path) == before


@pytest.mark.reports
def test_a_report_shows_detections_attention_and_exemplars(home, tmp_path, browser):
    data, settings = [home / "warm", home / "cool"], {"start": home / "one", "memory": 20}
    results = jaxinc.run(home / "tiny.yaml", data, tmp_path, method="afd", settings=settings)
    page = browser(tmp_path / "report.html")
    for task, count in ("warm", 2), ("cool", 1):
        assert page.get_by_alt_text(f"{task}: detections").count() == count
        for shows in "bottom-up", "top-down", "exemplars":
            assert page.get_by_alt_text(f"{task}: {shows}").is_visible()
    assert f"{100 * results['tasks']['cool']:.1f}" in page.inner_text("#summary")
    assert (tmp_path / "report-files/1-forgetting.png").exists()

    first = open_dataset(home / "warm").select("test")[0]
    index = results["steps"][0]["pictures"].index({"shows": "top-down", "of": "warm"})
    red = np.asarray(PIL.Image.open(tmp_path / f".pictures/1-{index}.jpg"))[:, :240, 0]
    inside = np.zeros(red.shape, bool)
    for x1, y1, x2, y2 in (first.boxes * 240 / 96).astype(int):
        inside[y1:y2, x1:x2] = True
    assert red[inside].mean() > red[~inside].mean() + 50


def test_two_tasks_give_one_box_for_an_object():
    rows = [("a", "cat", 0.5), ("b", "cat", 0.9), ("a", "pet", 0.4)]
    found = [jaxinc.Detection(*row, (0, 0, 9, 9)) for row in rows]
    assert _once_each(found, 0.5) == found[1:]


def test_mistakes_and_repeats_change_nothing(home, model, cli):
    before = toy.contents(model)
    assert "unchanged" in cli("learn", model, home / "warm")
    other, classes = shapes.folder("elsewhere/warm", WARM, 2, seed=5), toy.folder("classes", WARM)
    for arguments, message in [
        (("learn", model, other), "pass --task"),
        (("learn", model, other, "--task", "warm", "scale=96"), "keeps scale=64"),
        (("learn", model, other, "--method", "lwf"), "uses afd"),
        (("learn", model, other, "anchors=[8]"), "was made with anchors"),
        (("learn", model, classes), "the model is a detector"),
        (("learn", "new", other, "--method", "ridge"), "choose finetune, lwf, feature"),
        (("learn", "new", classes, "--task", "a"), "--task is for detection"),
        (("eval", model, other, "--task", "wram"), "did you mean warm"),
        (("eval", model, other, "--task", "cool"), "knows no class"),
        (("eval", model, other, "--ap", "best"), "11-point"),
        (("run", "small/detect", "--data", other, "--data", other, "--out", "run"), "one name"),
    ]:
        assert message in cli(*arguments, code=2)
    assert toy.contents(model) == before


def test_rename_forget_and_undo(home, model, cli):
    cli("rename", model, "red", "<b>rouge")
    cli("rename", model, "cool", "blue")
    assert "both a task and a class" in cli("forget", model, "blue", code=2)
    cli("forget", model, "blue", "--task", "blue")
    (warm, cool), old = jaxinc.load(model).tasks, jaxinc.load(home / "two").tasks[1].head
    assert (warm.classes, cool.name, cool.classes) == (("<b>rouge", "yellow"), "blue", ("green",))
    for task in warm, cool:
        assert {name for one in task.exemplars for name in one.boxed.labels} == set(task.classes)
    same(cool.head["scores.weight"], old["scores.weight"][:, [0, 2]])
    same(cool.head["deltas.bias"], np.delete(old["deltas.bias"], range(4, 8)))
    cli("forget", model, "warm")
    assert "delete the folder" in cli("forget", model, "green", code=2)
    cli("undo", model)
    assert list(jaxinc.inspect(model)["tasks"]) == ["warm", "blue"]


def test_a_continued_head_does_not_take_its_unlabelled_classes_for_background(home, tmp_path):
    model = shutil.copytree(home / "one", tmp_path / "model")
    images, targets = shapes.scenes(["red", "green"], seed=7)
    only_green = [
        image.filter_classes(["green"]) for image in open_dataset((images, targets)).select(None)
    ]
    labels = [{"boxes": image.boxes, "labels": image.labels} for image in only_green]
    done = jaxinc.learn(model, (images, labels), task="warm", settings={"memory": 0})
    assert (done.classes_before, done.classes) == (tuple(WARM), (*WARM, "green"))
    scores = jaxinc.evaluate(model, shapes.scenes(["red", "green"], 8, seed=8)).per_class
    assert scores["red"] > 0.8 and scores["green"] > 0.25  # the tiny network is slow to see green


def test_a_run_of_three_tasks_starts_from_a_saved_first_and_resumes(home, tmp_path, cli):
    data = [home / "warm", home / "cool", shapes.folder(tmp_path / "mixed", ["blue", "red"], 8, 2)]
    command = ["run", home / "tiny.yaml", *(f"--data={path}" for path in data), "--out", "run"]
    command += ["--method", "finetune", f"start={home / 'one'}", "lr=0.05"]
    printed = cli(*command)
    results = json.loads((tmp_path / "run/results.json").read_text())
    (first, *_), (second, *_), last = results["matrix"]
    assert first == jaxinc.evaluate(home / "one", home / "warm").map > last[0]
    assert results["tasks"] == dict(zip(["warm", "cool", "mixed"], last, strict=True))
    assert [row[0] for row in results["forgetting_matrix"]] == [
        None,
        first - second,
        second - last[0],
    ]
    # Without exemplars, neither decay nor momentum reaches an old head.
    jax.tree.map(same, *(jaxinc.load(path).tasks[0].head for path in ("run/model", home / "one")))
    assert "belongs to a run" in cli("learn", "run/model", home / "warm", code=2)
    cli("undo", "run/model")
    assert cli(*command) == printed
    assert "just the first task" in cli(*command, f"start={home / 'two'}", code=2)


def test_a_run_killed_within_a_task_ends_as_an_unbroken_one(home, tmp_path, monkeypatch):
    def run(name):
        data, settings = [home / "warm", home / "cool"], {"start": home / "one", "memory": 20}
        jaxinc.run(home / "tiny.yaml", data, tmp_path / name, method="afd", settings=settings)
        model = jaxinc.load(tmp_path / name / "model")
        return model.body, [task.head for task in model.tasks]

    unbroken = run("unbroken")
    monkeypatch.setattr(snapshots, "INTERVAL_SECONDS", 0)
    updates = kill_at(monkeypatch, Schedule, "rate", 9)  # in the second epoch of 6 updates
    with pytest.raises(Killed):
        run("broken")
    jax.tree.map(same, run("broken"), unbroken)
    assert len(updates) == 9 + 4


def test_frozen_changes_nothing_old_and_joint_learns_all_at_once(home, tmp_path):
    def run(method, **settings):
        data = [home / "warm", home / "cool"]
        return jaxinc.run(
            home / "tiny.yaml", data, tmp_path / method, method=method, settings=settings
        )

    assert run("frozen", start=home / "one")["forgetting"] == 0
    jax.tree.map(
        same, *(jaxinc.load(path).body for path in (tmp_path / "frozen/model", home / "one"))
    )
    joint = run("joint", epochs=40)
    assert len(joint["matrix"]) == 1 and min(joint["tasks"].values()) > 0.6


def test_lwf_holds_an_old_heads_answers_on_the_new_tasks_images(home, tmp_path):
    images, targets = shapes.scenes(COOL, 8, seed=5)
    batch = canvas.paint(open_images(images), 64, (64, 64))
    rois = np.float32([target["boxes"] for target in targets]) * 64 / 96

    @jax.jit
    def logits(arrays, head):
        frozen = network.frozen_features(StepSettings(backbone="tiny-c4"), arrays, *batch)
        features = network.shared_features("tiny-c4", arrays, frozen)
        return network.roi_outputs("tiny-c4", arrays, head, features, rois)[0]

    def drift(method):
        data, settings = [home / "warm", home / "cool"], {"start": home / "one", "epochs": 10}
        jaxinc.run(home / "tiny.yaml", data, tmp_path / method, method=method, settings=settings)
        models = map(jaxinc.load, (home / "one", tmp_path / method / "model"))
        before, after = (logits(model.fixed | model.body, model.tasks[0].head) for model in models)
        return np.var(after - before, -1).mean()

    assert drift("lwf") < drift("finetune") / 5


@pytest.mark.parametrize("name", ["lwf", "feature", "attention", "afd"])
def test_a_method_distils_nothing_from_the_same_network(home, name):
    model, rng = jaxinc.load(home / "one"), np.random.default_rng(0)
    maps, sizes = rng.random((2, 1, 4, 4, 32), np.float32), np.float32([[64, 40]])
    targets = Targets(np.float32([[[8, 8, 36, 36]]]), np.ones((1, 1), int), None)
    part = Part(None, sizes, targets, np.zeros((1, 2), np.uint32))
    top_down = {"top_down": "own"}

    @jax.jit
    def losses(ours, theirs):
        view = View(
            model.settings.model_copy(update=top_down),
            model.fixed | model.body,
            model.tasks[0].head,
            ours,
            sizes,
        )
        teacher = replace(view, features=theirs)
        loss = METHODS[name]().distil(Pair(view, view, teacher, part))
        return loss, strength(teacher) * loss

    assert losses(maps[0], maps[0])[0] == pytest.approx(0, abs=1e-9) and losses(*maps)[0] > 1e-6
    if name == "feature":  # the default λ makes the size of a backbone's features irrelevant
        np.testing.assert_allclose(losses(*maps)[1], losses(*(30 * maps))[1], rtol=1e-4)


def test_a_split_by_classes_drops_the_other_boxes_from_training_only():
    names = [*COOL, *WARM]
    dataset = open_dataset({"train": shapes.scenes(names), "test": shapes.scenes(names, seed=1)})
    plan = protocol.TaskPlan(data=(1,), span=(3, 4), rename={"blue": "zinc"})
    task = protocol.task_data(plan, [dataset], protocol.Protocol(), 0)
    holding = [target for target in shapes.scenes(names)[1] if "blue" in target["labels"]]
    assert task.classes == ("zinc",) and (len(task.train), len(task.test)) == (len(holding), 24)
    assert {label for image in task.train for label in image.labels} == {"zinc"}
    more = open_dataset(shapes.scenes(names, 5, seed=2))
    joined = protocol.task_data(
        protocol.TaskPlan(data=(1, 2)), [dataset, more], protocol.Protocol(), 0
    )
    assert (len(joined.train), len(joined.test)) == (29, 24)


def test_the_papers_presets_hold_its_settings():
    for name in (name for name in jaxinc.presets() if name.startswith("detect/")):
        preset = load_preset(name)
        plans = protocol.Protocol.parse({"tasks": preset.settings.pop("tasks", [{}])}).tasks
        for plan in plans:
            chosen = settings_for(
                METHODS["afd"], preset.settings, preset.methods["afd"], plan.settings
            )
            assert (chosen.backbone, chosen.distil, chosen.ap) == ("seresnet50", 1e-4, "11-point")
            assert not chosen.balance and preset.methods["lwf"] == {"distil": "1"}
            schedule = chosen.schedule(100)
            assert [schedule.rate(e) for e in (0, 19, 20)] == pytest.approx([0.01, 0.01, 0.001])
