"""The programs that a GPU or TPU gets, run on the CPU."""

import re

import jax
import numpy as np
import pytest
import shapes
import toy

from jaxinc.classify.network import Network
from jaxinc.core.driver import learn_step
from jaxinc.data.sources import open_dataset
from jaxinc.detect.learner import Learner, TaskData
from jaxinc.detect.problem import DETECTION
from jaxinc.train import TrainStep, step

HOST = re.compile(r"callback|infeed|outfeed|stablehlo\.(send|recv)")


@pytest.fixture
def programs(monkeypatch):
    """The text of each training step that is called. None is shared with another training."""
    texts, update = [], TrainStep.__call__

    def watched(self, *arguments):
        texts.append(self.compiled.lower(*arguments).as_text())
        return update(self, *arguments)

    monkeypatch.setattr(step, "_compile", step._compile.__wrapped__)
    monkeypatch.setattr(TrainStep, "__call__", watched)
    return texts


def convolution_types(text):
    return set(re.findall(r"stablehlo\.convolution.*-> tensor<[\dx]+(\w+)>", text))


def assert_same_direction(start, first, second):
    assert {leaf.dtype.name for leaf in jax.tree.leaves(second)} == {"float32"}
    names = [name for name in start if "running" not in name]
    a, b = (np.concatenate([(w[k] - start[k]).ravel() for k in names]) for w in (first, second))
    assert 0 < np.linalg.norm(a - b) < 0.2 * np.linalg.norm(a)


def test_the_check_for_the_host_sees_a_callback():
    assert HOST.search(jax.jit(lambda x: jax.debug.print("{}", x)).lower(0).as_text())


def test_a_classifier_steps_in_bfloat16_as_in_float32(programs, monkeypatch):
    def update(**settings):
        return toy.taught("finetune", toy.examples(["red", "blue"], 4), epochs=1, **settings)

    exact, asked = update(), update(precision="bfloat16")
    monkeypatch.setattr(jax, "default_backend", lambda: "gpu")
    default = update()
    assert "bf16" not in programs[0] and convolution_types(programs[2]) == {"bf16"}
    assert not any(map(HOST.search, programs))
    start = Network.create(exact.settings).backbone
    for model in asked, default:
        assert_same_direction(start, exact.network.backbone, model.network.backbone)


@pytest.mark.slow
def test_a_detector_steps_in_bfloat16_with_float32_boxes(programs, monkeypatch):
    monkeypatch.setattr(jax, "default_backend", lambda: "gpu")
    given = shapes.settings(epochs=1, memory=0, scale=80)
    settings = DETECTION.find_method("afd").make_settings(given)
    images = open_dataset(shapes.scenes(["red"], 4)).select(None)
    first, second = (TaskData(name, settings, images, ("red",), ("red",)) for name in "ab")
    model = Learner(DETECTION.create("afd", settings), [first]).model  # with an untrained head
    after, _ = learn_step(DETECTION, model, [second])
    (text,) = programs
    assert convolution_types(text) == {"bf16"} and not HOST.search(text)
    # The map is 5 cells wide, so only boxes, anchors and deltas have a last axis of 4.
    assert "x4xf32>" in text and "x4xbf16>" not in text
    for name, array in after.network.trained.items():
        assert array.dtype == np.float32 and (array != model.network.trained[name]).any()
