"""Real processes that are killed, stopped or starved of space. `make stress` kills 50 times."""

import json
import os
import shutil
import signal
import threading
from pathlib import Path

import launch
import numpy as np
import pytest
import renders
import toy
from toy import Killed, kill_at

import jaxinc
from jaxinc import UserError
from jaxinc.classify import learner
from jaxinc.store import disk
from jaxinc.store.generations import Store
from jaxinc.train import TrainStep, stopping

TINY = [*toy.arguments("icarl-d"), "--method", "icarl-d"]
COMMANDS = {
    "run": ["run", "../toy.yaml", "--data", "../all", "--out", "out", *TINY],
    "learn": ["learn", "out/model", "../all/train"],
    "render": ["render", "toys", "--out", "out", "--objects=1", "--frames=2", "--test-frames=1"],
}
COMMANDS["render"] += ["--exposures=2", "--size=32", "--workers=1", "clutter=1", "backgrounds=1"]
KILLS = int(os.environ.get("JAXINC_TEST_KILLS", 3))


@pytest.fixture(scope="module")
def home(tmp_path_factory):
    home = tmp_path_factory.mktemp("crashes")
    (home / "toy.yaml").write_text("stream: {per_step: 2}")
    toy.folder(home / "all/train", toy.COLOURS, 5)
    toy.folder(home / "all/test", toy.COLOURS, 2, seed=1)
    first = toy.folder(home / "first", ["red", "blue"], 5)
    jaxinc.learn(home / "before", first, method="icarl-d", settings=toy.settings("icarl-d"))
    return home


def attempt(home, place, kind, **faults):
    if kind == "learn":
        shutil.copytree(home / "before", home / place / "out/model")
    (outcome,) = launch.finish(launch.start(*COMMANDS[kind], cwd=home / place, **faults))
    return outcome


@pytest.fixture(scope="module")
def unbroken(home):
    """Does a command once, and gives the number of changes that it made to files."""
    counts = {}

    def unbroken(kind):
        if kind not in counts:
            code, output = attempt(home, kind, kind, every=0, change=[0.5, 0])
            assert code == 0, output
            counts[kind] = int(output.split()[-1])
        return counts[kind]

    return unbroken


def assert_ends_unbroken(home, place, kind, cli):
    os.chdir(home / place)
    cli(*COMMANDS[kind])
    ours, theirs = Path("out"), home / kind / "out"
    if kind == "render":
        assert renders.files(ours) == renders.files(theirs)
        return
    toy.assert_same(jaxinc.load(ours / "model"), jaxinc.load(theirs / "model"))
    assert not list(ours.rglob(".unfinished"))
    if kind == "run":
        one, other = (json.loads((out / "results.json").read_bytes()) for out in (ours, theirs))
        for step in (*one["steps"], *other["steps"]):
            del step["seconds"]
        assert one == other


@pytest.mark.parametrize("seed", range(KILLS))
def test_a_killed_command_leaves_a_whole_model_and_ends_as_if_unbroken(
    home, unbroken, cli, request, seed
):
    kind, rng = list(COMMANDS)[seed % 3], np.random.default_rng(seed)
    if kind == "render":
        request.getfixturevalue("bpy_works")
    # Every other kill falls among the last changes, which save the finished model.
    last = unbroken(kind)
    moment = [int(rng.integers(last - last // 4 if seed % 2 else 1, last)), rng.choice([0, 0.02])]
    code, output = attempt(home, f"kill-{seed}", kind, every=0, change=moment)
    assert code == -signal.SIGKILL, output

    model = home / f"kill-{seed}/out/model"
    if kind == "learn":
        left = jaxinc.load(model)
        toy.assert_same(left, jaxinc.load(home / ("before", "learn/out/model")[left.steps - 1]))
    elif kind == "run" and Store(model).exists():
        left = jaxinc.load(model)
        assert len(left.classes) == 2 * left.steps
    assert_ends_unbroken(home, f"kill-{seed}", kind, cli)


def test_a_learn_that_is_killed_once_it_has_saved_is_tidied_by_the_next(
    home, unbroken, cli, monkeypatch
):
    unbroken("learn")
    shutil.copytree(home / "before", home / "late/out/model")
    os.chdir(home / "late")
    with monkeypatch.context() as patch, pytest.raises(toy.Killed):
        patch.setattr("jaxinc.train.snapshots.INTERVAL_SECONDS", 0)
        remove_unused = Store._remove_unused

        def die_in_the_model(store, history):
            if store.folder.name == "model":
                raise toy.Killed
            remove_unused(store, history)

        patch.setattr(Store, "_remove_unused", die_in_the_model)
        cli(*COMMANDS["learn"])
    assert jaxinc.load("out/model").steps == 2 and list(Path("out").rglob(".unfinished"))
    assert_ends_unbroken(home, "late", "learn", cli)


@pytest.mark.parametrize(("kind", "number"), [("run", signal.SIGTERM), ("learn", signal.SIGINT)])
def test_a_signal_saves_the_update_that_it_came_in(home, unbroken, cli, monkeypatch, kind, number):
    unbroken(kind)
    code, output = attempt(home, f"stop-{kind}", kind, update=[3, number])
    assert code == 128 + number and "the same command resumes" in output
    updates = kill_at(monkeypatch, TrainStep, "__call__", None)
    assert_ends_unbroken(home, f"stop-{kind}", kind, cli)
    # Two epochs of 10 images, and two of 10 and the 10 exemplars, in batches of 8.
    assert len(updates) == {"run": 4 + 6, "learn": 6}[kind] - 3


def test_a_second_ctrl_c_does_not_wait_and_a_programs_handler_stays():
    before = signal.signal(signal.SIGINT, signal.default_int_handler)
    term = signal.signal(signal.SIGTERM, signal.SIG_IGN)
    try:
        reached = []
        with pytest.raises(KeyboardInterrupt), stopping.defer_signals():
            assert signal.getsignal(signal.SIGTERM) == signal.SIG_IGN
            for count in 1, 2:
                signal.raise_signal(signal.SIGINT)
                reached.append(count)
        assert reached == [1] and not stopping.pending_signal()
        assert signal.getsignal(signal.SIGINT) == signal.default_int_handler
    finally:
        signal.signal(signal.SIGINT, before)
        signal.signal(signal.SIGTERM, term)


def test_a_frozen_method_keeps_the_features_of_a_long_step(tmp_path, monkeypatch):
    def learn(name):
        jaxinc.learn(tmp_path / name, toy.arrays(toy.COLOURS), settings=toy.settings())
        return jaxinc.load(tmp_path / name)

    monkeypatch.setattr(learner, "_BLOCK", 6)
    unbroken, blocks = learn("unbroken"), kill_at(monkeypatch, learner.Learner, "features", 3)
    with pytest.raises(Killed):
        learn("broken")
    toy.assert_same(learn("broken"), unbroken)
    assert len(blocks) == 3 + 2


def test_other_data_does_not_pick_up_an_interrupted_learn(home, tmp_path, monkeypatch):
    models = [shutil.copytree(home / "before", tmp_path / name) for name in "ab"]
    monkeypatch.setattr("jaxinc.train.snapshots.INTERVAL_SECONDS", 0)
    kill_at(monkeypatch, TrainStep, "__call__", 3)
    with pytest.raises(Killed):
        jaxinc.learn(models[0], toy.arrays(["green"]))
    for model in models:
        jaxinc.learn(model, toy.arrays(["green"], seed=1))
    toy.assert_same(*map(jaxinc.load, models))


def test_a_full_disk_leaves_the_old_model_whole(home, tmp_path, cli, monkeypatch):
    model, before = shutil.copytree(home / "before", tmp_path / "m"), renders.files(home / "before")
    nearly_full = shutil.disk_usage(tmp_path)._replace(free=2000)
    monkeypatch.setattr(shutil, "disk_usage", lambda _: nearly_full)
    assert "0 MB are free" in cli("learn", model, home / "all", code=2)
    assert renders.files(model) == before


def test_a_disk_that_fills_during_the_save_leaves_the_old_model_whole(home, unbroken, cli):
    unbroken("learn")
    code, output = attempt(home, "full", "learn", bytes=2000)
    assert code and "stays as it was" in output
    assert renders.files(home / "before").items() <= renders.files(home / "full/out/model").items()
    assert_ends_unbroken(home, "full", "learn", cli)


@pytest.mark.parametrize("existing", [False, True])
@pytest.mark.parametrize("doomed", ["checksums.json", "manifest.json", "jaxinc-model.json"])
def test_a_crash_while_saving_leaves_the_old_model(tmp_path, monkeypatch, existing, doomed):
    def learn(name):
        return jaxinc.learn(tmp_path / "model", toy.arrays([name]), settings=toy.settings())

    def write_json(path, value, write=disk.write_json):
        if path.name == doomed:
            raise Killed
        write(path, value)

    if existing:
        learn("red")
    with monkeypatch.context() as patch, pytest.raises(Killed):
        patch.setattr(disk, "write_json", write_json)
        learn("blue")
    assert learn("green").classes == ("red",) * existing + ("green",)
    assert len(list(tmp_path.glob("model/jaxinc-generations/arrays/*"))) == 1 + existing


def test_during_a_learn_writers_are_refused_and_readers_are_served(home, tmp_path, monkeypatch):
    model, update = shutil.copytree(home / "before", tmp_path / "model"), TrainStep.__call__
    training_now, go_on = threading.Event(), threading.Event()
    monkeypatch.setattr(
        TrainStep, "__call__", lambda *a: training_now.set() or (go_on.wait() and update(*a))
    )
    (writer := threading.Thread(target=jaxinc.learn, args=(model, home / "all"))).start()
    try:
        assert training_now.wait(120)
        for change in (
            lambda: jaxinc.learn(model, toy.arrays(["other"])),
            lambda: jaxinc.rename(model, "red", "rouge"),
            lambda: jaxinc.undo(model),
            lambda: jaxinc.redo(model),
        ):
            with pytest.raises(UserError, match="another process"):
                change()
    finally:
        go_on.set()
    counts = set()
    while writer.is_alive():
        counts.add(len(jaxinc.load(model).classes))
        assert jaxinc.predict(model, toy.pictures("red", 1))[0].label == "red"
    assert counts <= {2, 4} and len(jaxinc.load(model).classes) == 4


def test_a_stale_writer_is_refused_and_only_the_generations_asked_for_are_kept(tmp_path):
    folder, arrays = Store(tmp_path), {"group": {"x": np.ones(2)}}
    for parent in None, 1, 2:
        folder.write({"parent": parent}, arrays, parent, keep=1)
    with pytest.raises(UserError, match="another process"):
        folder.write({}, arrays, 2)
    assert sorted(p.name for p in tmp_path.glob("jaxinc-generations/[0-9]*")) == ["2", "3"]
