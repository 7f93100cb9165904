"""The programs that a GPU or TPU gets, run on the CPU."""

import re

import jax
import numpy as np
import pytest
import shapes
import toy

from jaxinc.data.sources import open_dataset
from jaxinc.detect import teaching
from jaxinc.detect.methods import AFD
from jaxinc.detect.model import Detector
from jaxinc.detect.network import initial_backbone
from jaxinc.engine import training

HOST = re.compile(r"callback|infeed|outfeed|stablehlo\.(send|recv)")


@pytest.fixture
def programs(monkeypatch):
    """The text of each training step, as it is first called."""
    texts, compiled = [], training.compiled_step.__wrapped__

    def watched(objective):
        step = compiled(objective)

        def first(*arguments):
            texts.append(step.lower(*arguments).as_text())
            return step(*arguments)

        return first

    monkeypatch.setattr(training, "compiled_step", watched)
    return texts


def convolution_types(text):
    return set(re.findall(r"stablehlo\.convolution.*-> tensor<[\dx]+(\w+)>", text))


def assert_same_direction(start, first, second):
    assert {leaf.dtype.name for leaf in jax.tree.leaves(second)} == {"float32"}
    a, b = (np.concatenate([(w[k] - start[k]).ravel() for k in start]) for w in (first, second))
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
    start = toy.initial_network(exact.settings).params
    for model in asked, default:
        assert_same_direction(start, exact.network.params, model.network.params)


def test_a_detector_steps_in_bfloat16_with_float32_boxes(programs, monkeypatch):
    monkeypatch.setattr(jax, "default_backend", lambda: "gpu")
    settings = teaching.settings_for(AFD, shapes.SETTINGS, {"epochs": 1, "memory": 0})
    model = Detector("afd", settings, *initial_backbone(settings))
    images = open_dataset(shapes.scenes(["red"], 4)).select(None)
    material = teaching.Material("b", 80, images, ("red",))
    first = teaching._prepared(model, material._replace(task="a"), 0)
    model = Detector("afd", settings, model.fixed, model.body, (first,), steps=1)
    after = teaching.teach(model, AFD, [material])
    (text,) = programs
    assert convolution_types(text) == {"bf16"} and not HOST.search(text)
    # The map is 5 cells wide, so only boxes, anchors and deltas have a last axis of 4.
    assert "x4xf32>" in text and "x4xbf16>" not in text
    for name, array in after.body.items():
        assert array.dtype == np.float32 and (array != model.body[name]).any()
