"""What each method trains on, and what comes of it."""

from dataclasses import replace

import jax
import numpy as np
import pytest
import toy

from jaxinc.classify import Exposure, Learner, batches
from jaxinc.classify.losses import sigmoid_loss
from jaxinc.classify.methods import METHODS
from jaxinc.classify.problem import CLASSIFICATION
from jaxinc.core import learner
from jaxinc.core.driver import learn_step
from jaxinc.data import loading
from jaxinc.data.images import ArrayImage
from jaxinc.data.sources import open_dataset
from jaxinc.nn.state import get_arrays


def teach(model, method, examples):
    exposure = Exposure.from_examples(examples)
    return learn_step(CLASSIFICATION, replace(model, method=method), exposure)[0]


@pytest.fixture
def stages(monkeypatch):
    """For each stage of training: its rows' slots, the distilled slots, its teacher and start."""
    seen, fit = [], learner.fit

    def spy(module, loss, optimizer, epoch, *, context, **named):
        loaded = (load() for load in epoch(0))
        slots = sorted(np.concatenate([rows.slots[valid] for rows, valid in loaded]).tolist())
        distilled = np.flatnonzero(context.distilled).tolist()
        seen.append((slots, distilled, context.teacher, get_arrays(module)))
        return fit(module, loss, optimizer, epoch, context=context, **named)

    monkeypatch.setattr(learner, "fit", spy)
    return seen


def with_negatives(name, seed=0):
    images, labels = toy.arrays([name], 3, seed)
    return open_dataset((images, labels, toy.pictures("floor", 3, seed))).select(None)


N = [-1] * 3
RED, BLUE = [0] * 3, [1] * 3
STAGES = {  # (slots, distilled) of each stage, for red, blue and red again, with 4 exemplars
    "finetune": [(RED, []), (BLUE, []), (RED, [])],
    "lwf": [(N + RED, []), (N + BLUE, [0]), (N + RED, [1])],
    "icarl-d": [(N + RED, []), (N + RED + BLUE, [0]), (N + RED + [0, 0, 1, 1], [1])],
    "e2eil-d": [
        *[(N + RED, []), (RED, [0])],
        *[(RED + BLUE, [0]), ([0, 0, 1, 1], [0, 1])],
        *[([*RED, 0, 0, 1, 1], [0, 1]), ([0, 0, 1, 1], [0, 1])],
    ],
}
STAGES |= {f"{m}-nd": [(slots, []) for slots, _ in STAGES[f"{m}-d"]] for m in ("icarl", "e2eil")}


@pytest.mark.parametrize("method", STAGES)
def test_rows_and_teachers_follow_the_supplement(method, stages):
    steps = with_negatives("red"), with_negatives("blue"), with_negatives("red", 1)
    model = toy.taught(method, *steps, memory=4)
    assert [stage[:2] for stage in stages] == STAGES[method]
    assert model.classes == ("red", "blue") and len(model.seen) == 9
    assert all(image.digest in model.seen for kept in model.memory.values() for image in kept)


def test_each_teacher_is_the_right_network_with_its_own_mean_image(stages):
    first = toy.taught("e2eil-d", toy.examples(["red"], 4), normalize="mean-image")
    second = teach(first, "e2eil-d", toy.examples(["blue"], 6))
    (*_, first_teacher, _), (*_, second_teacher, after_training) = stages[2:]
    jax.tree.map(np.testing.assert_array_equal, first_teacher, first.network.arrays(256))
    jax.tree.map(np.testing.assert_array_equal, second_teacher, after_training)
    red, blue = toy.pictures("red", 4), toy.pictures("blue", 6)
    np.testing.assert_allclose(first_teacher["mean_image"], red.mean(0), rtol=1e-6)
    mean = np.vstack([red, blue]).mean(0)
    np.testing.assert_allclose(second_teacher["mean_image"], mean, rtol=1e-6)
    np.testing.assert_allclose(second.module.normalize(red), (red - mean) / 255, atol=1e-6)


@pytest.mark.slow
def test_the_compiled_teacher_gives_the_old_models_own_logits():
    old = toy.taught("lwf", toy.examples(["red", "blue"]), normalize="mean-image", augment="none")
    shown, logits = toy.examples(["green"], 1), []

    def loss(outputs):
        jax.debug.callback(
            lambda t, y: y[0, 2] and logits.append(t[0, :2]), outputs.teacher, outputs.targets
        )
        return sigmoid_loss(outputs)

    Learner(old, Exposure.from_examples(shown)).fit(shown, loss, distil=old.classes)
    want = old.classifier.logits(next(old.feature_batches([shown[0].image])))[0]
    np.testing.assert_allclose(logits, [want, want], atol=1e-5)  # in both epochs


@pytest.mark.parametrize("family", ["icarl", "e2eil"])
def test_distillation_reaches_the_backbone(family):
    start = toy.taught(f"{family}-nd", toy.examples(["red", "blue"]), balance_epochs=0)
    models = [teach(start, f"{family}-{d}", toy.examples(["green"])) for d in ("d", "nd")]
    one, other = (model.network.backbone["conv1.weight"] for model in models)
    assert np.abs(one - other).max() > 1e-4


def accuracy(model, names):
    test = toy.examples(names, 5, seed=9)
    predicted = model.predict([e.image for e in test])
    return np.mean([label == e.label for (label, _), e in zip(predicted, test, strict=True)])


@pytest.mark.parametrize("method", [m for m, c in METHODS.items() if c.rehearses or c.frozen])
def test_old_classes_survive(method):
    steps = toy.examples(["red", "green"], 8), toy.examples(["blue", "yellow"], 8)
    assert accuracy(toy.taught(method, *steps, epochs=20), toy.COLOURS) >= 0.9


def test_finetune_forgets():
    steps = toy.examples(["red", "green"], 8), toy.examples(["blue", "yellow"], 8)
    assert accuracy(toy.taught("finetune", steps[0], epochs=20), ["red", "green"]) == 1
    model = toy.taught("finetune", *steps, epochs=20)
    assert accuracy(model, ["blue", "yellow"]) == 1
    assert accuracy(model, ["red", "green"]) <= 0.5


@pytest.mark.slow
def test_the_head_doubles_when_full_and_keeps_its_rows(monkeypatch):
    monkeypatch.setattr("jaxinc.classify.network._FIRST_CAPACITY", 64)
    before = toy.taught("lwf", toy.examples([f"c{i}" for i in range(64)], 1), epochs=1, lr=1e-9)
    after = teach(before, "lwf", toy.examples(["red"]))
    assert (len(before.network.head), len(after.network.head)) == (64, 128)
    np.testing.assert_allclose(after.network.head[:64], before.network.head, atol=1e-6)
    assert before.network.head.std() == pytest.approx(16**-0.5, rel=0.1)
    assert after.network.head[64].any() and not after.network.head[65:].any()


def test_data_beyond_memory_streams_in_batches_to_the_same_model(monkeypatch):
    examples = toy.examples(["red", "blue"], 20)
    resident = toy.taught("finetune", examples)
    monkeypatch.setattr(loading, "RESIDENT_BYTES", 0)
    monkeypatch.setattr(loading, "_Resident", None)
    sizes, decode = [], batches.decode
    monkeypatch.setattr(batches, "decode", lambda i, size: sizes.append(len(i)) or decode(i, size))
    toy.assert_same(toy.taught("finetune", examples), resident)
    assert sizes == [8] * 10


@pytest.mark.parametrize("method", ["lwf", "icarl-nd", "ridge"])
def test_an_image_gets_the_same_answer_alone_and_in_a_batch(method):
    model = toy.taught(method, toy.examples(toy.COLOURS))
    images = [ArrayImage(picture, "") for picture in toy.arrays(toy.COLOURS, 40, 1)[0]]
    together = model.predict(images)
    for index in 0, 77, 159:
        ((label, score),) = model.predict([images[index]])
        assert (label, pytest.approx(score, abs=1e-5)) == together[index]
