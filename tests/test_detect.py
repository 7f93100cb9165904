"""Trained detectors on a tiny backbone: what they find, and the commands that use them."""

import json
import shutil
from dataclasses import replace

import deployed
import detectors
import numpy as np
import PIL.Image
import pytest
import shapes
import toy
from detectors import COOL, WARM
from flax import nnx
from pycocotools.coco import COCO
from pycocotools.cocoeval import COCOeval

import jaxinc
from jaxinc.data.sources import open_dataset, open_images
from jaxinc.detect import make_batch
from jaxinc.metrics.precision import overlaps

same = np.testing.assert_array_equal


@pytest.fixture
def home(tmp_path_factory):
    return detectors.trained(tmp_path_factory.getbasetemp())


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


@pytest.mark.slow
def test_an_export_finds_the_same_boxes(home, tmp_path, cli):
    images, _ = shapes.scenes([*WARM, *COOL], 6, seed=5)
    images += [images[0][:71], np.full((5, 5, 3), 125, np.uint8), np.tile(images[1], (5, 1, 1))]
    model = jaxinc.load(home / "two")
    assert deployed.assert_same_boxes(model, images, tmp_path) > 10
    assert deployed.assert_same_boxes(model, images[:6], tmp_path, min_score=0) > 50
    assert deployed.assert_same_boxes(model, images[:6], tmp_path, min_score=1) == 0
    assert deployed.assert_same_boxes(model, images[:2], tmp_path, task="warm") > 0
    warm = model.task("warm")
    # At the images' own size, so that no pixel is rounded otherwise and tips a tie between them.
    big = replace(warm, name="big", settings=warm.settings.model_copy(update={"scale": 96}))
    twins = replace(model, tasks=(warm, big))
    winners = {one.task for row in jaxinc.predict(twins, images[:6]) for one in row.detections}
    assert winners == {"warm", "big"}
    assert deployed.assert_same_boxes(twins, images[:6], tmp_path) > 4

    cli("export", home / "two", "--out", "two.onnx")
    PIL.Image.fromarray(images[1]).resize((1500, 1100)).save("large.jpg")
    for photo in home / "cool/test/1-0.png", "large.jpg":
        lines = cli("predict", home / "two", photo).splitlines()
        assert deployed.example("deploy", "two.onnx", photo) == lines != []


@pytest.mark.slow
def test_an_export_finds_the_same_boxes_in_photos(home, tmp_path, real_data):
    photos = open_images(real_data / "voc100/images")
    images = [photo.resized(*photo.size) for photo in photos if photo.size == (500, 375)][:8]
    model = jaxinc.load(home / "two")
    # Resizing may round a pixel the other way, so the cut goes where no score is close to it.
    rows = jaxinc.predict(model, images, min_score=0.08)
    scores = np.sort([one.score for row in rows for one in row.detections if one.score < 0.12])
    scores = np.r_[0.08, scores, 0.12]
    cut = scores[np.diff(scores).argmax() :][:2].mean().item()
    assert deployed.assert_same_boxes(model, images, tmp_path, min_score=cut) > 8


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


def test_two_tasks_give_one_box_for_an_object(home):
    model, images = jaxinc.load(home / "two"), shapes.scenes(WARM, 3, seed=5)[0]
    warm = model.task("warm")
    twin = replace(warm, name="twin", classes=("red", "amber"))
    alone, both = model.only("warm"), replace(model, tasks=(warm, twin))

    def boxes(detector, label):
        rows = detector.predict(images)
        return [one.box for row in rows for one in row.detections if one.label == label]

    assert boxes(both, "red") == boxes(alone, "red") != []
    assert boxes(both, "amber") == boxes(both, "yellow") == boxes(alone, "yellow") != []


@pytest.mark.slow
def test_the_module_of_a_model_answers_as_predict_and_embed_do(home):
    model, data = jaxinc.load(home / "two"), shapes.scenes(WARM, 2, seed=5)
    batch = make_batch(open_dataset(data).select(None), WARM, 64)

    @nnx.jit
    def run(module, pixels):
        return module(pixels, task="warm"), module.feature_map(pixels)

    found, maps = run(model.module, batch.pixels)
    rows = jaxinc.predict(model, data[0], task="warm", min_score=0.05)
    assert model.module.tasks == {"warm": tuple(WARM), "cool": tuple(COOL)}
    for row, *arrays in zip(rows, *found, strict=True):
        boxes, slots, scores = (np.asarray(array)[arrays[2] >= 0.05] for array in arrays)
        assert [one.label for one in row.detections] == [WARM[slot - 1] for slot in slots] != []
        np.testing.assert_allclose([one.score for one in row.detections], scores, atol=1e-4)
        np.testing.assert_allclose([one.box for one in row.detections], boxes * 1.5, atol=0.01)
    np.testing.assert_allclose(jaxinc.embed(model, data[0]), np.mean(maps, (1, 2)), atol=1e-4)


def test_eval_takes_data_and_tasks_under_their_former_names(home, model):
    before = jaxinc.evaluate(model, home / "warm").per_class
    jaxinc.rename(model, "warm", "hot")
    jaxinc.rename(model, "red", "rouge")
    for task in None, "warm", "hot":
        result = jaxinc.evaluate(model, home / "warm", task=task)
        assert result.per_class == {"rouge": before["red"], "yellow": before["yellow"]}
        assert (result.task, result.unknown_classes) == ("hot", {})
    jaxinc.rename(model, "yellow", "red")
    jaxinc.rename(model, "rouge", "yellow")
    swapped = jaxinc.evaluate(model, home / "warm").per_class
    assert swapped == {"yellow": before["red"], "red": before["yellow"]}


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
    assert "delete its folder" in cli("forget", model, "green", code=2)
    cli("undo", model)
    assert list(jaxinc.inspect(model)["tasks"]) == ["warm", "blue"]


@pytest.mark.slow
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
