"""deploy.py and own_backbone.py run in test_export.py, and replay.py in test_cli.py."""

import re
from pathlib import Path

import pytest
import shapes
import toy
from deployed import example
from flax import nnx

import jaxinc


class Small(nnx.Module):
    def __init__(self, *, rngs):
        self.conv = nnx.Conv(3, 32, (16, 16), strides=16, rngs=rngs)

    def __call__(self, images):
        return nnx.relu(self.conv(images))


def test_teach(tmp_path):
    model, test = tmp_path / "model", toy.folder(tmp_path / "test", toy.COLOURS, seed=1)
    jaxinc.learn(model, toy.arrays(["red"]), settings=toy.settings())
    lessons = [toy.folder(tmp_path / name, [name]) for name in ("blue", "green")]
    _, last = example("teach", model, test, *lessons)
    assert last == f"after {lessons[1]}: blue 100%, green 100%, red 100%"


def test_compare(tmp_path, preset):
    lines = example("compare", preset, toy.folder(tmp_path / "d", ["red", "blue"]), tmp_path / "o")
    assert lines == [f"icarl-nd, memory={memory}: 100.0% ± 0.0%" for memory in (20, 200)]


def test_prototypes(tmp_path, preset):
    data = toy.folder(tmp_path / "d", ["red", "green", "blue"])
    (line,) = example("prototypes", preset, data, tmp_path / "o")
    assert line == "last accuracy 100.0%; losses: classification, drift, prototypes"
    model = jaxinc.load(tmp_path / "o/model")
    assert model.state["means"].values.shape == (3, 16) and not model.memory
    source = Path(__file__).parents[1] / "examples/prototypes.py"
    assert len(source.read_text().splitlines()) < 60


def test_train_classifier(tmp_path):
    lines = example("train_classifier", toy.crib(tmp_path, exposures=4), "test_examples:Small")
    losses = [float(re.search(r"loss (\S+),", line)[1]) for line in lines]
    assert losses == sorted(losses, reverse=True)
    assert lines[-1].startswith("epoch 4") and lines[-1].endswith("accuracy 100.0%")


def test_train_detector(tmp_path, monkeypatch):
    with monkeypatch.context() as patch:  # the example needs a model, and not a good one
        patch.setattr("jaxinc.detect.Learner.fit", lambda *_: None)
        old, settings = shapes.scenes(["red"], 2), shapes.settings(backbone=Small)
        jaxinc.learn(tmp_path / "m", old, task="old", method="afd", settings=settings)
    data = shapes.folder(tmp_path / "d", ["green", "blue"], 8)
    lines = example("train_detector", tmp_path / "m", data, 20)
    first, last = (
        {k: float(v) for k, v in re.findall(r"(\w+) ([\d.e-]+)(?:,|$)", x)} for x in lines
    )
    assert set(first) == {"afd", "head_box", "head_class", "rpn_box", "rpn_class"}
    assert first["afd"] == pytest.approx(0, abs=1e-6) and last["afd"] > 1e-6
    assert last["head_class"] < first["head_class"] / 1.5
