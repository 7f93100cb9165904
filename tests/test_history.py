"""`history`, `undo` and `redo`, and what a model's folder keeps for them."""

import json
import shutil
from datetime import UTC, datetime
from itertools import pairwise
from pathlib import Path

import numpy as np
import pytest
import toy

import jaxinc
from jaxinc import UserError
from jaxinc.nn.resnet import RESNETS, ResNetConfig
from jaxinc.store import checkpoints
from jaxinc.store.generations import Store
from jaxinc.train import TrainStep

NAMES = "red", "blue", "green"
SUMMARIES = [f"learned 6 images of {name}" for name in NAMES]


@pytest.fixture(scope="module")
def taught(tmp_path_factory):
    model = tmp_path_factory.mktemp("history") / "model"
    for name in NAMES:
        jaxinc.learn(model, toy.arrays([name]), method="icarl-d", settings=toy.settings("icarl-d"))
    return model


@pytest.fixture
def model(taught, tmp_path):
    return shutil.copytree(taught, tmp_path / "model")


def numbers(changes):
    return [change.change for change in changes]


def checkpoints_of(model, generation):
    generations = Path(model, "jaxinc-generations")
    manifest = json.loads((generations / f"{generation}/manifest.json").read_bytes())
    return {generations / "arrays" / name for name in manifest["checkpoints"]}


def interrupt_learning(model, monkeypatch):
    with monkeypatch.context() as patch, pytest.raises(toy.Killed):
        patch.setattr("jaxinc.train.snapshots.INTERVAL_SECONDS", 0)
        toy.kill_at(patch, TrainStep, "__call__", 2)
        jaxinc.learn(model, toy.arrays(["yellow"]))


def test_undo_and_redo_return_what_moved_and_update_a_loaded_model(model, taught):
    changes, loaded = jaxinc.history(model), jaxinc.load(model)
    assert [change.summary for change in changes] == SUMMARIES
    assert [change.current for change in changes] == [False, False, True]
    assert all(datetime.fromisoformat(change.time) <= datetime.now(UTC) for change in changes)

    stale = jaxinc.load(model)
    assert [change.summary for change in jaxinc.undo(loaded, steps=2)] == SUMMARIES[:0:-1]
    assert loaded.classes == jaxinc.load(model).classes == ("red",)
    assert [change.current for change in jaxinc.history(model)] == [True, False, False]
    with pytest.raises(UserError, match="load it again"):
        jaxinc.undo(stale)
    assert numbers(jaxinc.redo(loaded, steps=2)) == [2, 3]
    for restored in loaded, jaxinc.load(model):
        toy.assert_same(restored, jaxinc.load(taught))
    assert jaxinc.history(model) == changes


def test_the_commands_say_what_went_and_what_came_back(model, cli, caplog):
    assert cli("undo", "model", "--steps", 2).splitlines()[:2] == [
        f"model: took back change 3, {SUMMARIES[2]}",
        f"model: took back change 2, {SUMMARIES[1]}",
    ]
    assert cli("redo", "model") == f"model: brought back change 2, {SUMMARIES[1]}\n"
    rows = json.loads(cli("history", "model", "--json"))
    assert [list(row) for row in rows] == [["change", "time", "summary", "current"]] * 3
    assert [row["current"] for row in rows] == [False, True, False]
    lines = cli("history", "model").splitlines()
    for line, row, state in zip(lines, rows, ["", "current", "undone"], strict=True):
        assert line.split() == f"{row['change']} {row['time']} {state} {row['summary']}".split()

    cli("rename", "model", "red", "rouge")
    assert caplog.messages == [f"change 3 was undone, and is now gone: {SUMMARIES[2]}"]
    assert numbers(jaxinc.history(model)) == [1, 2, 4]


def test_a_move_that_cannot_be_made_changes_nothing(model, cli):
    before = toy.contents(".")
    for command, message in [
        ("undo model --steps 3", "has 2 changes to undo"),
        ("undo model --steps 0", "give 1 or more"),
        ("redo model", "has 0 changes to redo"),
        *((f"{verb} absent", "is not a model") for verb in ("undo", "redo", "history")),
    ]:
        assert message in cli(*command.split(), code=2)
    assert toy.contents(".") == before and not Path("absent").exists()


def test_the_last_ten_changes_can_be_undone(model):
    names = ["red", *(f"red {number}" for number in range(9))]
    for old, new in pairwise(names):
        jaxinc.rename(model, old, new)
    assert numbers(jaxinc.history(model)) == list(range(2, 13))
    with pytest.raises(UserError, match="has 10 changes to undo"):
        jaxinc.undo(model, steps=11)
    jaxinc.undo(model, steps=10)
    assert jaxinc.load(model).classes == ("red", "blue")
    jaxinc.redo(model, steps=10)
    assert jaxinc.load(model).classes == ("red 8", "blue", "green")


def test_undo_after_a_learn_that_found_nothing_new_loses_nothing(model, taught):
    assert jaxinc.learn(model, toy.arrays(["green"])).images == 0
    assert [change.summary for change in jaxinc.undo(model)] == SUMMARIES[2:]
    assert jaxinc.learn(model, toy.arrays(["red"])).images == 0
    jaxinc.redo(model)
    toy.assert_same(jaxinc.load(model), jaxinc.load(taught))


def test_undo_after_an_interrupted_learn_loses_nothing(model, taught, monkeypatch, caplog):
    interrupt_learning(model, monkeypatch)
    assert [change.summary for change in jaxinc.undo(model)] == SUMMARIES[2:]
    assert "the interrupted `learn` changed nothing" in caplog.text
    interrupt_learning(model, monkeypatch)
    jaxinc.redo(model)
    toy.assert_same(jaxinc.load(model), jaxinc.load(taught))
    updates = toy.kill_at(monkeypatch, TrainStep, "__call__", None)
    jaxinc.learn(model, toy.arrays(["yellow"]))
    assert len(updates) == 2 * 3 - 1  # two epochs of 6 images and 12 exemplars, after the first


def damage(model, generation, part):
    (folder,) = checkpoints_of(model, generation)
    if part == "arrays":
        largest = max(toy.contents(folder), key=lambda path: path.stat().st_size)
        largest.write_bytes(largest.read_bytes()[:-1])
    else:
        (model / f"jaxinc-generations/{generation}/manifest.json").write_text(part)


@pytest.mark.parametrize("part", ["arrays", "{", "[1]", '{"format": 2}'])
def test_a_damaged_generation_is_refused_and_can_be_stepped_over(model, part):
    damage(model, 2, part)
    for move, stays in (jaxinc.undo, NAMES), (jaxinc.redo, NAMES[:1]):
        before = toy.contents(model)
        with pytest.raises(UserError, match=r"stays as it is.* after change 2 is damaged"):
            move(model)
        assert toy.contents(model) == before and jaxinc.load(model).classes == stays
        move(model, steps=2)
    jaxinc.rename(model, "red", "rouge")
    jaxinc.undo(model, steps=3)
    assert jaxinc.load(model).classes == ("red",)


@pytest.mark.parametrize("part", ["arrays", "{"])
def test_undo_leaves_a_damaged_generation_and_learning_again_repairs_it(model, taught, part):
    damage(model, 3, part)
    with pytest.raises(UserError, match="run `jaxinc undo`"):
        jaxinc.load(model)
    jaxinc.undo(model)
    jaxinc.learn(model, toy.arrays(["green"]))  # to the same arrays, and so the same checkpoint
    toy.assert_same(jaxinc.load(model), jaxinc.load(taught))


def stored_arrays(model):
    """Every array in every checkpoint below `model`, whether or not anything names it."""
    folders = [path.parent for path in Path(model).rglob("_METADATA")]
    return [array for folder in folders for array in checkpoints.load(folder).values()]


def test_the_backbone_is_stored_once(tmp_path, monkeypatch):
    monkeypatch.setitem(RESNETS, "wide", ResNetConfig((1,), width=128))  # 1.2 MB
    for name in NAMES:
        jaxinc.learn(tmp_path, toy.arrays([name]), settings=toy.settings(backbone="wide"))
    jaxinc.rename(tmp_path, "red", "rouge")
    assert checkpoints_of(tmp_path, 4) == checkpoints_of(tmp_path, 3)
    backbone = sum(array.nbytes for array in jaxinc.load(tmp_path).network.backbone.values())
    assert 0.8 * backbone < sum(map(len, toy.contents(tmp_path).values())) < 1.3 * backbone
    jaxinc.undo(tmp_path, steps=3)
    assert jaxinc.predict(tmp_path, toy.pictures("red", 1))[0].label == "red"


@pytest.mark.parametrize("detour", [False, True])
def test_the_change_after_a_forget_removes_every_copy_of_its_exemplars(model, monkeypatch, detour):
    def holds(name):
        stored = b"".join(array.tobytes() for array in stored_arrays(model))
        return any(picture.tobytes() in stored for picture in toy.pictures(name, 6))

    interrupt_learning(model, monkeypatch)
    assert list(model.rglob(".unfinished/*"))
    jaxinc.forget(model, "red")
    assert holds("red") and not list(model.rglob(".unfinished"))
    if detour:
        jaxinc.undo(model)
        assert jaxinc.load(model).classes == NAMES
        interrupt_learning(model, monkeypatch)
        jaxinc.redo(model)
    jaxinc.rename(model, "blue", "bleu")
    assert holds("blue") and not holds("red") and not list(model.rglob(".unfinished"))
    assert [change.summary for change in jaxinc.history(model)] == [
        "forgot red",
        "renamed blue to bleu",
    ]


def test_a_forget_that_was_undone_removes_nothing(model):
    jaxinc.forget(model, "red")
    jaxinc.undo(model)
    jaxinc.rename(model, "blue", "bleu")
    assert numbers(jaxinc.history(model)) == [1, 2, 3, 5]


@pytest.mark.parametrize("seed", [0, *(pytest.param(n, marks=pytest.mark.slow) for n in (1, 2, 3))])
def test_a_store_behaves_as_two_stacks_and_holds_nothing_else(tmp_path, seed):
    store, rng = Store(tmp_path), np.random.default_rng(seed)
    done, undone, count = [], [], 0  # each change as its number, its value and whether it forgets
    for action in rng.choice(["change", "forget", "undo", "redo"], 40, p=[0.45, 0.1, 0.3, 0.15]):
        if action in ("change", "forget"):
            value, parent = int(rng.integers(6)), done[-1][0] if done else None
            arrays, forgets = {"group": {"x": np.array([value])}}, action == "forget"
            store.write({}, arrays, parent, forgets=forgets, keep=3)
            done = done[-1:] if done and done[-1][2] else done[-3:]
            done, undone = [*done, (count := count + 1, value, forgets)], []
        elif action == "undo" and len(done) > 1:
            undone.insert(0, done.pop())
            store.switch_to(done[-1][0])
        elif action == "redo" and undone:
            done.append(undone.pop(0))
            store.switch_to(done[-1][0])
        else:
            continue
        kept, generations = done + undone, tmp_path / "jaxinc-generations"
        assert store.history().numbers == [number for number, *_ in kept]
        assert [entry.change for entry in store.history().undone] == [n for n, *_ in undone]
        assert store.read().arrays["group"]["x"] == done[-1][1]
        assert {int(path.name) for path in generations.glob("[0-9]*")} == {n for n, *_ in kept}
        assert len(list(generations.glob("arrays/*"))) == len({value for _, value, _ in kept})
