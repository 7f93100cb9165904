"""Experiments on boxes, and what the methods keep."""

import json

import detectors
import jax
import numpy as np
import PIL.Image
import pytest
import shapes
import toy
from detectors import COOL, WARM
from flax import nnx
from toy import Killed, kill_at

import jaxinc
from jaxinc import open_dataset
from jaxinc.detect import make_batch, protocol
from jaxinc.detect.methods import METHODS
from jaxinc.experiment.presets import load_preset
from jaxinc.train import TrainStep, snapshots
from jaxinc.train.optimizers import make_schedule

same = np.testing.assert_array_equal


@pytest.fixture
def home(tmp_path_factory):
    return detectors.trained(tmp_path_factory.getbasetemp())


@pytest.mark.reports
@pytest.mark.slow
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


@pytest.mark.slow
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
        return jaxinc.load(tmp_path / name / "model")

    unbroken = run("unbroken")
    monkeypatch.setattr(snapshots, "INTERVAL_SECONDS", 0)
    updates = kill_at(monkeypatch, TrainStep, "__call__", 9)  # in the second epoch of 6 updates
    with pytest.raises(Killed):
        run("broken")
    toy.assert_same(run("broken"), unbroken)
    assert len(updates) == 9 + 4


@pytest.mark.slow
def test_frozen_changes_nothing_old_and_joint_learns_all_at_once(home, tmp_path):
    def run(method, **settings):
        data = [home / "warm", home / "cool"]
        return jaxinc.run(
            home / "tiny.yaml", data, tmp_path / method, method=method, settings=settings
        )

    assert run("frozen", start=home / "one")["forgetting"] == 0
    frozen, first = map(jaxinc.load, (tmp_path / "frozen/model", home / "one"))
    jax.tree.map(same, *((m.network.trained, m.tasks[0].head) for m in (frozen, first)))
    joint = run("joint", epochs=40)
    assert len(joint["matrix"]) == 1 and min(joint["tasks"].values()) > 0.6


def learn_cool(home, out, method, **settings):
    """A run from the model that knows warm, with no exemplars."""
    data, settings = [home / "warm", home / "cool"], {"start": home / "one", **settings}
    return jaxinc.run(home / "tiny.yaml", data, out / method, method=method, settings=settings)


@pytest.mark.slow
def test_afd_forgets_less_than_finetune_without_exemplars(home, tmp_path):
    afd, finetune = (learn_cool(home, tmp_path, m, epochs=25) for m in ("afd", "finetune"))
    assert jaxinc.inspect(tmp_path / "afd/model")["exemplars"] == 0
    assert finetune["forgetting"] > 0.08 and afd["forgetting"] < finetune["forgetting"] / 3
    assert afd["tasks"]["cool"] > 0.6
    assert afd["steps"][1]["losses"].keys() == {*detectors.TERMS, "distillation"}


@pytest.mark.slow
def test_lwf_holds_an_old_heads_answers_on_the_new_tasks_images(home, tmp_path):
    batch = make_batch(open_dataset(shapes.scenes(COOL, 8, seed=5)).select(None), COOL, 64)

    @nnx.jit
    def compare(*modules):
        """On the regions that the old RPN proposes, which are those that `lwf` draws from."""
        before, after = (module.outputs(batch.pixels, task="warm") for module in modules)
        rois = before.propose(2000, 8).boxes
        return (after.outputs(rois)[0] - before.outputs(rois)[0]).var(-1).mean()

    def drift(method, **more):
        learn_cool(home, tmp_path, method, epochs=25, **more)
        models = map(jaxinc.load, (home / "one", tmp_path / method / "model"))
        return compare(*(model.only("warm").module for model in models))

    assert drift("lwf", lwf_rois=[8, 8, 8], distil=0.3) < drift("finetune") / 5


def test_a_split_by_classes_drops_the_other_boxes_from_training_only():
    names = [*COOL, *WARM]
    dataset = open_dataset({"train": shapes.scenes(names), "test": shapes.scenes(names, seed=1)})
    plan = protocol.TaskPlan(data=(1,), span=(3, 4), rename={"blue": "zinc"})
    task = protocol.read_task(plan, [dataset], protocol.Protocol(), 0)
    holding = [target for target in shapes.scenes(names)[1] if "blue" in target["labels"]]
    assert task.classes == ("zinc",) and (len(task.train), len(task.test)) == (len(holding), 24)
    assert {label for image in task.train for label in image.labels} == {"zinc"}
    more = open_dataset(shapes.scenes(names, 5, seed=2))
    joined = protocol.read_task(
        protocol.TaskPlan(data=(1, 2)), [dataset, more], protocol.Protocol(), 0
    )
    assert (len(joined.train), len(joined.test)) == (29, 24)


def test_the_papers_presets_hold_its_settings():
    for name in (name for name in jaxinc.presets() if name.startswith("detect/")):
        preset = load_preset(name)
        plans = protocol.Protocol.parse({"tasks": preset.settings.pop("tasks", [{}])}).tasks
        for plan in plans:
            chosen = METHODS["afd"].make_settings(
                preset.settings, preset.methods["afd"], plan.settings
            )
            assert (chosen.backbone, chosen.distil, chosen.ap) == ("seresnet50", 1e-4, "11-point")
            assert not chosen.balance and preset.methods["lwf"] == {"distil": "1"}
            rate = make_schedule(chosen.optimizer_config(), chosen.lr, chosen.epochs, 100)
            assert [rate(n) for n in (0, 1999, 2000)] == pytest.approx([0.01, 0.01, 0.001])
