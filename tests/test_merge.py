"""Merging detectors: every task stays what it was, and can go on learning."""

from dataclasses import replace
from functools import cache
from pathlib import Path

import detectors
import numpy as np
import pytest
import shapes
import toy
from detectors import COOL, WARM

import jaxinc
from jaxinc import UserError
from jaxinc.core.storage import save_model
from jaxinc.detect.settings import Settings
from jaxinc.store.generations import Store

SIZES = [(64, 64)] * 2


@cache
def pair():
    """Two detectors on one backbone. The second has two tasks, and another seed and scale."""
    first = Settings(**shapes.settings(memory=1))
    second = Settings(**shapes.settings(memory=2, seed=7, scale=96))
    a = detectors.untrained(detectors.task_data("warm", WARM, first, SIZES))
    b = detectors.untrained(
        detectors.task_data("cool", COOL, second, SIZES),
        detectors.task_data("mixed", ["red", "blue"], second, SIZES),
    )
    return a, replace(b, network=a.network)


def save(folder, model):
    return save_model(Store(folder), model, None, "made")


@pytest.fixture
def folders(cli):
    return [save(name, model) for name, model in zip("ab", pair(), strict=True)]


def test_every_task_is_kept_exactly(cli, folders):
    before = toy.contents("a"), toy.contents("b")
    Path("ab").mkdir()
    printed = cli("merge", "a", "b", "--out", "ab")
    assert printed == "created ab: the tasks warm, cool, mixed from 2 models\n"
    merged, (a, b) = jaxinc.load("ab"), pair()
    assert (merged.steps, merged.settings.model_dump()) == (3, a.settings.model_dump())
    for kept, task in zip(merged.tasks, a.tasks + b.tasks, strict=True):
        np.testing.assert_equal(kept.pack("task"), task.pack("task"))
    assert [change.summary for change in jaxinc.history("ab")] == ["merged a, b"]
    assert (toy.contents("a"), toy.contents("b")) == before

    images, _ = shapes.scenes(COOL, 2)
    expected = jaxinc.predict("b", images, task="cool", min_score=0)
    assert expected[0].detections
    assert jaxinc.predict("ab", images, task="cool", min_score=0) == expected


def test_every_task_learns_on_with_its_own_seed(folders, monkeypatch):
    detectors.skip_training(monkeypatch)
    merged = jaxinc.merge(folders, "ab")
    for task, classes in ("warm", WARM), ("cool", COOL), ("new", ["green"]):
        assert jaxinc.learn(merged, shapes.scenes(classes, 2), task=task).images == 2
    seeds = {task.name: task.settings.seed for task in jaxinc.load("ab").tasks}
    assert seeds == {"warm": 0, "cool": 7, "mixed": 7, "new": 0} and merged.steps == 6
    for task, kept in ("warm", 0), ("cool", 7), ("another", 0):
        with pytest.raises(UserError, match=f"made with seed={kept}"):
            jaxinc.learn("ab", shapes.scenes(COOL, 2), task=task, settings={"seed": 7 - kept})


def test_former_names_carry_over_and_capture_no_other_task():
    a, b = pair()
    a = a.rename("warm", "cool").rename("cool", "data").rename("data", "hot")
    b = b.rename("mixed", "data").rename("data", "both")
    for merged in a.merge([b]), b.merge([a]):
        assert merged.former_names == {"warm": "hot", "mixed": "both"}
        assert merged.task("cool").classes == tuple(COOL)

    swapped = pair()[1].rename("cool", "x").rename("mixed", "cool").rename("x", "mixed")
    kept = {"warm": "hot", "data": "hot", "cool": "mixed", "mixed": "cool", "x": "mixed"}
    assert a.merge([swapped]).former_names == kept


def nudge(model):
    """Change one number of the backbone by the least that is possible."""
    path, array = next(iter(model.network.trained.items()))
    array = array.copy()
    array.flat[0] = np.nextafter(array.flat[0], np.float32(9))
    trained = model.network.trained | {path: array}
    return replace(model, network=replace(model.network, trained=trained))


def recolour(model):
    config = replace(model.network.config, mean=(0.5, 0.5, 0.5))
    return replace(model, network=replace(model.network, config=config))


@pytest.mark.parametrize(
    ("change", "named"),
    [
        (nudge, "backbones of a and c differ"),
        (recolour, "backbones of a and c differ"),
        (
            lambda m: replace(m, settings=m.settings.model_copy(update={"anchors": (9.0,)})),
            "anchors=",
        ),
        (lambda m: replace(m, method="lwf"), "a uses afd and c uses lwf"),
        (lambda m: replace(m, state={"count": 1}), "c holds state"),
        (lambda m: m.rename("mixed", "warm"), "called warm: give one another name with `jaxinc re"),
    ],
)
def test_models_that_do_not_fit_are_refused(cli, folders, change, named):
    save("c", change(pair()[1]))
    error = cli("merge", "a", "c", "--out", "new/ac", code=2)
    assert named in error and error.count("\n") == 1 and not Path("new").exists()


def test_other_mistakes_change_nothing(cli, folders):
    toy.folder("data", ["red", "blue"], 2)
    cli("learn", "labels", "data", *toy.arguments())
    Path("file").write_text("mine")
    before = toy.contents(".")
    for arguments, named in {
        "a --out new": "at least two",
        "a a --out new": "both have a task called warm",
        "a b b --out new": "b and b both have a task called cool",
        "a data --out new": "not a model",
        "a labels --out new": "a is a detector and labels is a classifier",
        "labels a --out new": "labels is a classifier",
        "labels labels --out new": "cannot be merged",
        "a b --out data/../b": "one of the models",
        "a b --out data": "not empty",
        "a b --out labels": "not empty",
        "a b --out file": "not empty",
    }.items():
        error = cli("merge", *arguments.split(), code=2)
        assert named in error and error.count("\n") == 1
    for models, out in ("ab", "new"), (folders[0], "new"), (["a", 3], "new"), (folders, None):
        with pytest.raises(UserError):
            jaxinc.merge(models, out)
    assert toy.contents(".") == before and not Path("new").exists()
