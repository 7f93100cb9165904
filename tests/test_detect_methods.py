"""A user's own methods for boxes."""

import sys

import detectors
import jax
import jax.numpy as jnp
import numpy as np
import pytest
import shapes
import toy
from detectors import COOL, WARM, valid_rows
from toy import Killed, kill_at

import jaxinc
from jaxinc import UserError
from jaxinc.detect import Method
from jaxinc.nn.state import get_arrays
from jaxinc.train import TrainStep, snapshots

# It uses all that version 0.1's manual lists.
RELEASED = """
import jax.numpy as jnp

from jaxinc.detect.methods import Method


def centred(view, rois):
    logits, _ = view.outputs(rois)
    return logits - logits.mean(-1, keepdims=True)


class Hints(Method):
    defaults = {"distil": 2, "memory": 2}
    every_head = True

    def distil(self, pair):
        weights = pair.student.cells * (1 + pair.teacher.top_down(pair.part.targets))
        maps = jnp.square(pair.student.map - pair.teacher.map).sum(-1)
        proposals = pair.teacher.proposals
        logits = centred(pair.rehearsed, proposals.boxes) - centred(pair.teacher, proposals.boxes)
        outputs = jnp.square(logits).sum(-1) * proposals.real
        return (weights * maps).mean((1, 2)) + outputs.mean(1)
"""


class Anchored(Method):
    """Holds the backbone near its past, and each exemplar's pooled map near what it first was."""

    class Settings(Method.Settings):
        pull: float = 1.0

    defaults = {"memory": 2, "distil": 1}

    def __init__(self):
        self.visits = np.zeros((), np.float32)

    def learn(self, learner):
        self.visits = np.array(self.visits + 1)
        super().learn(learner)
        new = [one for one in learner.exemplars if not one.extras]
        pooled = learner.model.features([one.boxed.image for one in new])
        learner.attach(new, pooled=pooled, weight=np.ones(len(new), np.float32))

    def distil(self, pair):
        extras, before = pair.part.extras, pair.teacher_params
        pooled = jnp.square(pair.student.map.mean((1, 2)) - extras["pooled"]).sum(1)
        drift = sum(jnp.square(array - before[name]).sum() for name, array in pair.params.items())
        return {
            "pooled": extras["weight"] * pooled,
            "drift": self.settings.pull * drift,
            "probe": self.settings.pull * self.visits * extras["weight"],
        }


def test_a_method_written_for_the_first_release_learns_on(cli, tmp_path, monkeypatch):
    """Only its objective is run, forward, with two old heads of which one is padded."""
    (tmp_path / "hints.py").write_text(RELEASED)
    monkeypatch.delitem(sys.modules, "hints", raising=False)
    calls = []
    monkeypatch.setattr(
        "jaxinc.core.learner.fit",
        lambda *given, context, **_: calls.append((*given, context)) or {},
    )
    arguments = shapes.arguments("finetune")
    for seed, names in enumerate([["red"], [*COOL, *WARM], WARM]):
        data = shapes.folder(f"task{seed}", names, 4, seed)
        cli("learn", "model", data, "--method", "hints:Hints", *arguments)
    assert jaxinc.inspect("model")["exemplars"] == 6

    module, objective, _, batches, teacher = calls[-1]
    rows = jax.tree.map(np.concatenate, next(iter(batches(0)))().rows)

    @jax.jit
    def distil(shift):
        """With the teacher's logit for the background raised by `shift`."""
        bias = jnp.asarray(teacher.heads["scores.bias"]).at[:, 0].add(shift)
        context = teacher._replace(heads=teacher.heads | {"scores.bias": bias})
        losses, valid = objective(module, rows, jax.tree.map(jnp.asarray, context))["distillation"]
        return losses.mean(where=valid)

    assert get_arrays(module.heads[1])["scores.bias"].shape == (2, 5)
    assert distil(0.0) == pytest.approx(0, abs=1e-6)
    assert distil(1.0) == pytest.approx(2 * 4 / 5, rel=0.01)  # λ × |[1, 0, 0, 0, 0] − 1/5|²


@pytest.mark.slow
def test_a_method_with_settings_state_and_extras_learns_and_resumes(tmp_path, monkeypatch):
    data = [shapes.folder(tmp_path / "warm", WARM, 4), shapes.folder(tmp_path / "cool", COOL, 8, 1)]
    shapes.write(preset := tmp_path / "tiny.yaml", shapes.settings(epochs=3, balance=True))

    def run(name):
        results = jaxinc.run(preset, data, tmp_path / name, method=Anchored, settings={"pull": 0.5})
        return results["steps"][1]["epoch_losses"], jaxinc.load(tmp_path / name / "model")

    losses, model = run("unbroken")
    assert model.state == {"visits": 2} and model.task("cool").settings.pull == 0.5
    # One of five rows is an exemplar, and the second step counts two visits.
    assert losses["distillation/probe"] == pytest.approx([0.5 * 2 / 5] * 3)
    assert 0 < losses["distillation/drift"][0] < losses["distillation/drift"][-1]
    assert losses["distillation/pooled"][0] < losses["distillation/pooled"][-1]
    last = model.task("cool").exemplars
    pooled = jaxinc.embed(model, [one.boxed.image for one in last])
    np.testing.assert_array_equal([one.extras["pooled"] for one in last], pooled)

    monkeypatch.setattr(snapshots, "INTERVAL_SECONDS", 0)
    updates = kill_at(monkeypatch, TrainStep, "__call__", 3 + 4)
    with pytest.raises(Killed):
        run("broken")
    resumed_losses, resumed = run("broken")
    toy.assert_same(resumed, model)
    assert resumed_losses == losses and len(updates) == 3 + 6 + 1


def test_extras_follow_their_exemplars_through_learn(tmp_path, monkeypatch):
    class Tagged(Method):
        defaults = {"memory": 4}

        def learn(self, learner):
            super().learn(learner)
            new = [one for one in learner.exemplars if not one.extras]
            width = 3 if learner.step < 3 else 2
            colours = [one.boxed.image.resized(64, 64).mean((0, 1))[:width] for one in new]
            learner.attach(new, colour=colours)

    stages = detectors.skip_training(monkeypatch)
    for seed in 0, 1:
        data, settings = shapes.scenes(WARM, 8, seed), shapes.settings("finetune")
        jaxinc.learn(tmp_path, data, task="warm", method=Tagged, settings=settings)
    for role, rows in (part for update in stages[1] for part in update.items()):
        batch = valid_rows(rows)
        want = batch.pixels.mean((1, 2)) * role.exemplars
        np.testing.assert_allclose(batch.extras["colour"], want, rtol=1e-6)
    assert all(len(update) == 2 for update in stages[1])
    with pytest.raises(UserError, match=r"colour has the shapes \(2,\) and \(3,\)"):
        jaxinc.learn(tmp_path, shapes.scenes(COOL, 2), task="cool", method=Tagged)
