import json
import shutil
import struct

import filelock
import numpy as np
import pytest
import toy
from tensorboardX.proto.event_pb2 import Event
from toy import Killed, kill_at

import jaxinc
from jaxinc import UserError
from jaxinc.classify.methods import METHODS
from jaxinc.classify.scenario import ClassStream
from jaxinc.train import TrainStep, snapshots

STEPS = [["red", "green"], ["blue"], ["red"]]


@pytest.fixture
def run(tmp_path, preset):
    def run(out="run", method="icarl-nd", data=None, **settings):
        settings = {"stream.steps": STEPS} | settings
        return jaxinc.run(
            preset, data or toy.split(), tmp_path / out, method=method, settings=settings
        )

    return run


def scalars(run):
    """TensorBoard's records: a length and its checksum, an event and its checksum."""
    found = {}
    for path in (run / "tensorboard").iterdir():
        data = path.read_bytes()
        while data:
            (length,) = struct.unpack("<Q", data[:8])
            event, data = Event.FromString(data[12 : 12 + length]), data[16 + length :]
            for value in event.summary.value:
                found.setdefault(value.tag, []).append((event.step, value.simple_value))
    return found


def without_times(results):
    return results | {"steps": [step | {"seconds": None} for step in results["steps"]]}


@pytest.mark.parametrize("method", METHODS)
def test_an_interrupted_run_ends_as_an_unbroken_one(run, tmp_path, monkeypatch, method):
    settings = {"stream.images": 7}
    unbroken = run("unbroken", method, **settings)
    for name, call in ("evaluate", 1), ("prepare", 2):  # saved but not scored; scored but not saved
        with monkeypatch.context() as patch:
            kill_at(patch, ClassStream, name, call)
            if (method, name) != ("joint", "prepare"):  # it has only one step
                with pytest.raises(Killed):
                    run("broken", method, **settings)
    assert without_times(run("broken", method, **settings)) == without_times(unbroken)
    toy.assert_same(*(jaxinc.load(tmp_path / name / "model") for name in ("broken", "unbroken")))
    assert scalars(tmp_path / "broken") == scalars(tmp_path / "unbroken")


def test_a_long_step_resumes_within_its_second_stage(run, tmp_path, monkeypatch):
    settings = {"stream.steps": STEPS[:1], "balance_epochs": 3}  # 2 + 3 epochs of 2 updates
    run("unbroken", "e2eil-d", **settings)
    monkeypatch.setattr(snapshots, "INTERVAL_SECONDS", 0)
    updates = kill_at(monkeypatch, TrainStep, "__call__", 8)
    with pytest.raises(Killed):
        run("broken", "e2eil-d", **settings)
    run("broken", "e2eil-d", **settings)
    assert len(updates) == 8 + 3
    toy.assert_same(*(jaxinc.load(tmp_path / name / "model") for name in ("broken", "unbroken")))
    assert not (tmp_path / "broken/.unfinished").exists()


@pytest.mark.parametrize("method", ["finetune", "ncm"])
def test_the_figures_come_from_the_matrix_and_the_model(run, tmp_path, method):
    names = ["a b", "a_b", "é", "untested"]
    data = {"train": toy.arrays(names), "test": toy.arrays(names[:3], 5, seed=1)}
    steps = [["é", "a b"], ["untested"], ["a_b"]]
    results = run(method=method, data=data, **{"stream.steps": steps})
    assert results == json.loads((tmp_path / "run/results.json").read_text())
    matrix = np.array(results["matrix"], float)
    assert np.isnan(matrix).tolist() == [[0, 0, 1, 1], [0, 0, 1, 1], [0, 0, 1, 0]]
    means = np.nanmean(matrix, 1)
    forgetting = (matrix[:2, :2].max(0) - matrix[2, :2]).mean()
    transfer = (matrix[2, :2] - matrix[0, :2]).mean()
    got = [results[key] for key in ("last", "average", "forgetting", "backward_transfer")]
    assert got == pytest.approx([means[-1], means.mean(), forgetting, transfer])
    per_class = jaxinc.evaluate(tmp_path / "run/model", data).per_class
    assert [per_class.get(name) for name in results["classes"]] == results["matrix"][-1]
    assert results["classifier"] == {"finetune": "softmax", "ncm": "nearest-mean"}[method]
    board = scalars(tmp_path / "run")
    np.testing.assert_allclose(board["accuracy/last"], list(enumerate(means, 1)), rtol=1e-6)
    assert [len(board[f"classes/{name}"]) for name in names[:3]] == [3, 1, 3]


def test_every_method_sees_the_same_stream(run, tmp_path):
    stream = {"stream.steps": None, "stream.repeats": 2, "stream.images": 2, "seed": 3}
    for method in "lwf", "joint", "ncm":
        run(method, method, **stream)
    lwf, joint, ncm = (jaxinc.load(tmp_path / m / "model") for m in ("lwf", "joint", "ncm"))
    assert lwf.seen == joint.seen == ncm.seen and len(lwf.seen) <= 16
    assert (lwf.steps, joint.steps, ncm.steps) == (8, 1, 8)


@pytest.mark.parametrize("validate", [False, True])
def test_held_out_images_are_never_trained_on(run, tmp_path, validate):
    train = toy.arrays(toy.COLOURS, 10)
    twice = np.concatenate([train[0]] * 2), train[1] * 2  # copies must not fall on both sides
    data = {"train": twice, "test": toy.arrays(["other"])} if validate else twice
    results = run(method="ncm", data=data, **{"stream.validation": 0.3 * validate})
    assert ("30% of the training images" if validate else "20% of the images") in results[
        "scored_on"
    ]
    assert jaxinc.evaluate(tmp_path / "run/model", train).trained_on == (21 if validate else 24)


def test_test_images_in_the_training_set_are_counted(run):
    data = {"train": toy.arrays(toy.COLOURS, 6), "test": toy.arrays(toy.COLOURS, 8)}
    assert run(method="ncm", data=data)["trained_on"] == 18


def test_another_experiment_or_the_users_files_are_never_overwritten(run, tmp_path):
    run()
    (tmp_path / "mine").mkdir()
    (tmp_path / "mine/results.json").write_text("[1]")
    before = toy.contents(tmp_path)
    for message, mistake in {
        "method=icarl-nd": lambda: run(method="lwf"),
        "epochs=2": lambda: run(epochs=3),
        "other data": lambda: run(data=toy.split(count=7)),
        "mine exists and is not a run": lambda: run("mine"),
        "toy.yaml exists": lambda: run("toy.yaml"),
        "memory=3 or more": lambda: run("new", memory=2),
    }.items():
        with pytest.raises(UserError, match=message):
            mistake()
    assert toy.contents(tmp_path) == before and not (tmp_path / "new").exists()
    with filelock.FileLock(tmp_path / "run/.jaxinc.lock"), pytest.raises(UserError, match="in use"):
        run()


def test_the_runs_model_is_an_ordinary_one(run, tmp_path):
    results = run()
    jaxinc.undo(tmp_path / "run/model")
    assert run()["matrix"] == results["matrix"]
    model, before = tmp_path / "run/model", toy.contents(tmp_path)
    (link := tmp_path / "link").symlink_to(model)
    for change in (
        lambda: jaxinc.learn(model, toy.split()),
        lambda: jaxinc.learn_unsupervised(link, toy.pictures("red", 2, seed=9)),
        lambda: jaxinc.rename(model, "red", "rouge"),
        lambda: jaxinc.forget(model, "red"),
    ):
        with pytest.raises(UserError, match="belongs to a run: copy"):
            change()
    assert toy.contents(tmp_path) == before
    copy = shutil.copytree(model, tmp_path / "copy")
    assert jaxinc.learn(copy, toy.split()).images == 6
    shutil.copytree(copy, model, dirs_exist_ok=True)
    with pytest.raises(UserError, match="has changed since the run"):
        run()


def test_restart_discards_the_run_and_nothing_else(run, tmp_path, preset):
    def restart(out, **settings):
        settings = {"stream.steps": STEPS} | settings
        where = tmp_path / out
        return jaxinc.run(preset, toy.split(), where, method="ncm", settings=settings, restart=True)

    run()
    (tmp_path / "run/notes.txt").write_text("mine")
    toy.folder(tmp_path / "photos/model", ["red"])
    before = toy.contents(tmp_path)
    with pytest.raises(UserError, match="not a run"):
        restart("photos")
    with pytest.raises(UserError, match="is not a file"):
        restart("run", pretrained=True, weights="absent.safetensors")
    assert toy.contents(tmp_path) == before
    assert restart("run")["matrix"] == run("fresh", "ncm")["matrix"]
    toy.assert_same(*(jaxinc.load(tmp_path / name / "model") for name in ("run", "fresh")))
    assert (tmp_path / "run/notes.txt").read_text() == "mine"


def test_a_users_method_whose_code_has_changed_does_not_resume(run, tmp_path, monkeypatch):
    monkeypatch.syspath_prepend(tmp_path)
    source = "from own_helper import RATE\nfrom jaxinc.classify.methods.ncm import NCM\n"
    source += "class Own(NCM): ...\n"
    (tmp_path / "own_method.py").write_text(source)
    (tmp_path / "own_helper.py").write_text("RATE = 1\n")
    results = run(method="own_method:Own")
    (tmp_path / "own_method.py").write_text(source, newline="\r\n")
    assert run(method="own_method:Own") == results
    (tmp_path / "own_helper.py").write_text("RATE = 2\n")
    with pytest.raises(UserError, match="other code of your own"):
        run(method="own_method:Own")


def test_results_outlive_their_deleted_model(run, tmp_path):
    run()
    shutil.rmtree(tmp_path / "run/model")
    before = toy.contents(tmp_path)
    with pytest.raises(UserError, match="model is missing"):
        run()
    assert toy.contents(tmp_path) == before


def test_nan_names_the_step_and_keeps_the_last_good_state(run, tmp_path, monkeypatch):
    update, model = TrainStep.__call__, tmp_path / "run/model"

    def diverge(*arguments):
        state, losses = update(*arguments)
        return state, dict.fromkeys(losses, np.nan) if model.exists() else losses

    monkeypatch.setattr(TrainStep, "__call__", diverge)
    with pytest.raises(UserError, match="step 2: the loss is no longer finite"):
        run()
    assert jaxinc.load(model).classes == ("green", "red")
    assert len(json.loads((tmp_path / "run/results.json").read_text())["matrix"]) == 1


def test_a_run_that_failed_at_once_takes_new_settings(run):
    with pytest.raises(UserError, match="lower lr"):
        run(lr=1e30)
    assert len(run()["matrix"]) == 3
