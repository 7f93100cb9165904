"""What `learn` keeps track of for a detector: classes, names, exemplars and settings.

Nothing is trained here. The tests look at the batches that training would get, and at the model.
"""

import logging
import shutil

import detectors
import numpy as np
import pytest
import shapes
import toy
from detectors import COOL, WARM, valid_rows

import jaxinc
from jaxinc import UserError
from jaxinc.metrics.precision import ScoredBoxes

FALSE_ALARM = [40, 90, 46, 96]  # it covers little of any object


@pytest.fixture(autouse=True)
def stages(monkeypatch):
    def detect(network, images, tasks):
        """Take one empty spot of every image for each of the task's classes."""
        (task,) = tasks
        boxes, scores = np.array([FALSE_ALARM] * len(task.classes)), np.full(len(task.classes), 0.9)
        return {task.name: [ScoredBoxes(boxes, list(task.classes), scores) for _ in images]}

    monkeypatch.setattr("jaxinc.detect.learner.detect", detect)
    return detectors.skip_training(monkeypatch)


@pytest.fixture(scope="module")
def first(tmp_path_factory):
    home = tmp_path_factory.mktemp("first")
    with pytest.MonkeyPatch.context() as monkeypatch:
        detectors.skip_training(monkeypatch)
        warm = shapes.folder(home / "warm", WARM, 6)
        jaxinc.learn(home / "model", warm, settings=shapes.settings(memory=4))
    return home


@pytest.fixture
def model(first, tmp_path):
    """It knows the task warm, from the folder beside it."""
    return shutil.copytree(first, tmp_path, dirs_exist_ok=True) / "model"


def relabel(model, count, names=None, shift=0):
    """The first `count` images of warm in another folder, with their boxes renamed or moved."""
    root = model.with_name("relabelled")
    for row, (image, target) in enumerate(zip(*shapes.scenes(WARM, count), strict=True)):
        labels = [(names or {}).get(name, name) for name in target["labels"]]
        boxes = np.add(target["boxes"], shift)
        shapes.write(root / f"{row}.png", image)
        shapes.write(root / f"{row}.xml", shapes.voc_xml({"boxes": boxes, "labels": labels}))
    return root


def targets(stage, exemplars=False):
    """Each image's slots, and which slots it leaves unlabelled, in the order of training."""
    parts = [
        rows for update in stage for role, rows in update.items() if role.exemplars == exemplars
    ]
    return [
        (slots[slots != 0].tolist(), unlabelled.tolist())
        for batch in map(valid_rows, parts)
        for slots, unlabelled in zip(batch.targets.slots, batch.targets.unlabelled, strict=True)
    ]


def write_red(root, kind):
    """Two images with two red objects each. COCO and YOLO also declare yellow, and VOC cannot."""
    images, found = shapes.scenes(["red"], 2, seed=3)
    coco = {"images": [], "annotations": []}
    coco["categories"] = [{"id": number, "name": name} for number, name in enumerate(WARM)]
    for row, (image, target) in enumerate(zip(images, found, strict=True)):
        shapes.write(root / f"{row}.png", image)
        boxes = [(x, y, x2 - x, y2 - y) for x, y, x2, y2 in target["boxes"]]
        coco["images"].append({"id": row, "file_name": f"{row}.png"})
        coco["annotations"] += [{"image_id": row, "category_id": 0, "bbox": b} for b in boxes]
        lines = [
            f"0 {(x + w / 2) / 96} {(y + h / 2) / 96} {w / 96} {h / 96}" for x, y, w, h in boxes
        ]
        if kind == "yolo":
            shapes.write(root / f"{row}.txt", "\n".join(lines))
        if kind == "voc":
            shapes.write(root / f"{row}.xml", shapes.voc_xml(target))
    if kind == "coco":
        shapes.write(root / "truth.json", coco)
    if kind == "yolo":
        shapes.write(root / "data.yaml", "names: [red, yellow]")
    return root


@pytest.mark.parametrize("kind", ["coco", "yolo"])
def test_a_class_that_is_declared_and_absent_gets_no_supplied_boxes(model, stages, cli, kind):
    cli("learn", model, write_red(model.with_name("more"), kind), "--task", "warm")
    assert targets(stages[-1]) == [([1, 1], [True, False, False])] * 2


def test_the_model_supplies_a_class_that_is_not_labelled_and_says_so(model, stages, caplog):
    more = write_red(model.with_name("more"), "voc")
    jaxinc.learn(model, more, task="warm", settings={"memory": 8})
    assert targets(stages[-1]) == [([1, 1, 2], [True, False, False])] * 2
    (note,) = caplog.messages
    assert "does not label yellow" in note and "2 boxes" in note and "--classes" in note
    # The exemplars keep no guess, and say nothing of yellow.
    new = [one for one in jaxinc.load(model).tasks[0].exemplars if one.step == 2]
    assert [(one.boxed.labels, one.classes) for one in new] == [(("red", "red"), ("red",))] * 2


def test_classes_says_what_a_folder_labels(model, stages, cli):
    command = "learn", model, write_red(model.with_name("more"), "voc"), "--task", "warm"
    assert "leaves out red" in cli(*command, "--classes", "yellow", code=2)
    cli(*command, "--classes", "red,yellow")
    assert targets(stages[-1]) == [([1, 1], [True, False, False])] * 2
    cli("undo", model)
    jaxinc.learn(model, write_red(model.with_name("coco"), "coco"), task="warm", classes=["red"])
    assert [slots for slots, _ in targets(stages[-1])] == [[1, 1, 2]] * 2


def test_images_without_any_box_teach_background(model, stages, caplog):
    images, _ = shapes.scenes(COOL, 2)
    jaxinc.learn(model, (images, [{"boxes": [], "labels": []}] * 2), task="warm")
    assert targets(stages[-1]) == [([], [True, False, False])] * 2 and not caplog.messages


def test_several_of_the_first_exemplars_outlast_three_steps_of_300():
    settings = jaxinc.detect.Settings(**shapes.settings(memory=20, scale=32))
    steps = [
        detectors.task_data("task", ["a", "b"], settings, [(32, 32)] * count, seed)
        for seed, count in enumerate([20, 300, 300, 300])
    ]
    kept = np.bincount([one.step for one in detectors.untrained(*steps).tasks[0].exemplars])
    assert kept[1:].tolist() == [4, 3, 3, 10]


def test_corrected_boxes_replace_an_exemplar(model):
    assert jaxinc.learn(model, relabel(model, 6, shift=1), task="warm").images == 6
    assert [one.step for one in jaxinc.load(model).tasks[0].exemplars] == [2] * 4


def test_old_exemplars_do_not_teach_a_forgotten_class_as_background(model, stages):
    jaxinc.forget(model, "red")
    done = jaxinc.learn(model, shapes.scenes(WARM, 8, seed=4), task="warm")
    assert (done.classes_before, done.classes) == (("yellow",), ("yellow", "red"))
    assert {tuple(unlabelled) for _, unlabelled in targets(stages[-1])} == {(True, False, False)}
    rehearsed = targets(stages[-1], exemplars=True)
    assert rehearsed and all(set(slots) == {1} and off[2] for slots, off in rehearsed)


@pytest.mark.parametrize("returned", [False, True])
def test_a_forgotten_classs_images_are_new_again(model, returned):
    jaxinc.forget(model, "yellow")
    if returned:
        jaxinc.learn(model, shapes.scenes(WARM, 2, seed=4), task="warm")
    yellow = sum("yellow" in target["labels"] for target in shapes.scenes(WARM, 6)[1])
    done = jaxinc.learn(model, model.with_name("warm"), task="warm")
    assert (done.images, done.known) == (yellow, 6 - yellow) and 0 < yellow < 6
    assert jaxinc.learn(model, model.with_name("warm")).images == 0


@pytest.mark.parametrize(
    ("renames", "classes"),
    [
        ("red>rouge", ("rouge", "yellow")),
        ("red>rouge rouge>rot", ("rot", "yellow")),
        ("red>rouge rouge>red", ("red", "yellow")),
        ("red>rouge yellow>red", ("rouge", "red")),
        ("red>spare yellow>red spare>yellow", ("yellow", "red")),
    ],
)
def test_data_under_former_names_feeds_the_renamed_classes(model, stages, renames, classes):
    for rename in renames.split():
        jaxinc.rename(model, *rename.split(">"))
    before, names = toy.contents(model), dict(zip(WARM, classes, strict=True))
    for data in model.with_name("warm"), relabel(model, 6, names):
        done = jaxinc.learn(model, data, task="warm")
        assert (done.images, done.known, done.classes) == (0, 6, classes)
    assert toy.contents(model) == before

    done = jaxinc.learn(model, relabel(model, 7), task="warm")
    assert (done.images, done.known, done.classes) == (1, 6, classes)
    slots = [1 + WARM.index(name) for name in shapes.scenes(WARM, 7)[1][-1]["labels"]]
    assert targets(stages[-1]) == [(slots, [True, False, False])]
    assert jaxinc.learn(model, relabel(model, 7, names), task="warm").known == 7


def test_new_images_under_shifted_names_do_not_merge_two_classes(model, stages):
    jaxinc.rename(model, "red", "rouge")
    jaxinc.rename(model, "yellow", "red")
    images, (target,) = shapes.scenes(WARM, 1, seed=5)
    jaxinc.learn(model, (images, [target | {"labels": WARM}]), task="warm")
    assert targets(stages[-1]) == [([1, 2], [True, False, False])]


def test_an_old_folder_reaches_its_renamed_task(model, caplog):
    warm, cool = model.with_name("warm"), shapes.folder(model.with_name("cool"), COOL, 2, seed=1)
    jaxinc.learn(model, cool)
    caplog.set_level(logging.INFO, "jaxinc")
    for old, new in ("warm", "hot"), ("hot", "hotter"):
        jaxinc.rename(model, old, new)
        done = jaxinc.learn(model, warm)
        assert (done.task, done.images) == (new, 0) and f"taking warm as {new}" in caplog.text
    jaxinc.rename(model, "cool", "warm")
    jaxinc.rename(model, "hotter", "cool")
    assert [jaxinc.learn(model, folder).task for folder in (warm, cool)] == ["cool", "warm"]

    shapes.folder(warm, WARM, 1, seed=7)
    with pytest.raises(UserError, match="has a task called cool: pass --task"):
        jaxinc.learn(model, warm)
    assert jaxinc.learn(model, warm, task="warm").images == 1
    tasks = jaxinc.inspect(model)["tasks"]
    assert {name: task["images"] for name, task in tasks.items()} == {"cool": 7, "warm": 2}


def test_a_forgotten_task_takes_its_former_names_along(model):
    jaxinc.learn(model, shapes.scenes(COOL, 2), task="cool")
    jaxinc.rename(model, "warm", "hot")
    jaxinc.forget(model, "hot")
    done = jaxinc.learn(model, model.with_name("warm"))
    assert (done.task, done.images) == ("warm", 6)


def own(model, key):
    return [task[key] for task in jaxinc.inspect(model)["tasks"].values()]


def test_a_tasks_settings_neither_stick_nor_reach_another_task(model, stages, cli):
    cool, third = (
        shapes.folder(name, COOL, 5, seed) for seed, name in enumerate(["cool", "third"])
    )
    printed = cli("learn", model, cool, "memory=0", "scale=48")
    assert "set scale=48 memory=0" in printed and "inherited" in printed
    assert len(targets(stages[-1], exemplars=True)) == len(stages[-1])

    lines = cli("learn", model, third).splitlines()
    assert "  dropped the last task's own scale=48 memory=0" in lines
    (inherited,) = (line for line in lines if "inherited" in line)
    assert {"scale=64", "memory=4"} <= set(inherited.split())
    assert (own(model, "exemplars"), own(model, "scale")) == ([4, 0, 4], [64, 48, 64])

    done = jaxinc.learn(model, shapes.scenes(COOL, 2, seed=9), task="cool")
    assert {"scale": 48, "memory": 0}.items() <= done.inherited_settings.items()
    done = jaxinc.learn(model, shapes.scenes(WARM, 2, seed=9), task="warm")
    assert own(model, "exemplars") == [4, 0, 4] and not done.dropped_exemplars
    assert own(model, "settings") == [{}, {"scale": 48, "memory": 0}, {}]


def test_settings_apply_to_their_task_without_a_new_image(model, stages, cli):
    jaxinc.learn(model, shapes.scenes(COOL, 5), task="cool")
    before = jaxinc.load(model)
    printed = cli("learn", model, "warm", "memory=1", "detections=7")
    assert "has new settings" in printed and "dropped 3 exemplars of warm" in printed
    after = jaxinc.load(model)
    assert own(model, "exemplars") == [1, 4] and (len(stages), after.steps) == (1, 2)
    assert [task.limits.detections for task in after.tasks] == [7, 100]
    assert [info.limits.detections for info in after.module.task_info] == [7, 100]
    assert "unchanged" in cli("learn", model, "warm", "memory=1")
    cli("undo", model)
    toy.assert_same(jaxinc.load(model), before)


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ("detections=2000000000", "GB of memory"),
        ("test_proposals=2000000000", "GB of memory"),
        ("proposals=2000000000", "GB of memory"),
        ("batch_size=1000000000", "GB of memory"),
        ("exemplar_batch=1000000000", "GB of memory"),
        ("lwf_rois=[2000000000,4,2] --method lwf", "GB of memory"),
        ("candidates=99999999999", "would overflow"),
        ("distil=1e39", "would overflow"),
        ("anchors=[1e20]", "anchors"),
        ("scale=100000", "4096"),
        ("scale=4096", "2048"),
        ("lwf_rois=[8,4,2]", "no effect under afd: drop it, or use lwf"),
        ("top_down=own --method feature", "or use afd-td, afd"),
        ("distil=1 --method finetune", "no effect under finetune"),
        ("memory=5 --method joint", "no effect under joint"),
        ("distil=1 distil_relative=2", "with distil=1"),
        ("eta=2 sampling=hard", "with sampling=hard"),
        ("sampling=hard memory=0", "with memory=0"),
        ("image_size=64", "image_size"),
    ],
)
def test_a_useless_setting_gets_one_line_before_any_work(cli, tmp_path, stages, arguments, message):
    warm = shapes.folder(tmp_path / "warm", WARM, 1)
    error = cli("learn", "model", warm, "backbone=tiny-c4", *arguments.split(), code=2)
    assert message in error and len(error.splitlines()) == 1
    assert not stages and not (tmp_path / "model").exists()
