"""`der++`, `bic` and `ewc`, against their papers' formulas in NumPy."""

import shutil

import jax
import numpy as np
import pytest
import toy
from flax import nnx
from scipy.special import log_softmax, softmax

import jaxinc
from jaxinc.classify import Exposure
from jaxinc.classify.losses import Outputs
from jaxinc.classify.methods import bic, der, ewc
from jaxinc.classify.problem import CLASSIFICATION
from jaxinc.core.driver import learn_step
from jaxinc.nn.state import get_arrays, with_arrays
from jaxinc.train import TrainStep, snapshots

N, C, CAPACITY = 6, 5, 8
FIRST, SECOND = ["blue", "green", "red"], ["yellow"]


def teach(model, examples):
    return learn_step(CLASSIFICATION, model, Exposure.from_examples(examples))


def outputs(old=0, **more):
    rng, columns = np.random.default_rng(0), np.arange(CAPACITY)[None]
    logits, teacher = rng.normal(0, 2, (2, N, CAPACITY)).astype(np.float32)
    targets = np.eye(CAPACITY, dtype=np.float32)[rng.integers(C, size=N)]
    return Outputs(logits, targets, columns < C, columns < old, teacher, **more)


def cross_entropy(o):
    return -log_softmax(o.logits[:, :C], axis=1)[np.arange(N), o.targets.argmax(1)]


def test_der_is_equation_6():
    stored, widths = np.random.default_rng(1).normal(size=(N, CAPACITY)), [0, 0, 0, 2, 4, 4]
    extras = {"logits": stored, "recorded": np.arange(CAPACITY) < np.array(widths)[:, None]}
    o = outputs(extras=extras, replayed=np.arange(N) >= 3)
    errors = [np.square(o.logits - stored)[row, : widths[row]].mean() for row in (3, 4, 5)]
    want = {
        "classification": cross_entropy(o)[:3].mean(),
        "replayed_logits": 0.3 * np.mean(errors),
        "replayed_labels": 0.7 * cross_entropy(o)[3:].mean(),
    }
    terms = der.der_terms(o, alpha=0.3, beta=0.7)
    got = {name: values[rows].mean().item() for name, (values, rows) in terms.items()}
    assert got == pytest.approx(want, rel=1e-5)


def test_der_replays_the_logits_that_each_exemplar_entered_with():
    first = toy.taught("der++", toy.examples(FIRST))
    second, losses = teach(first, toy.examples(SECOND))
    assert losses.keys() == {"classification", "replayed_logits", "replayed_labels"}
    assert len(second.extras) == 12
    for name, images in second.memory.items():
        entered = first if name in FIRST else second
        kept = [second.extras[image.digest]["logits"].values for image in images]
        want = entered.features(images) @ entered.classifier.weights.T
        np.testing.assert_allclose(kept, want, atol=1e-5)


def test_bic_is_equation_3_with_a_corrected_teacher():
    scale, shift = np.random.default_rng(1).uniform(0.5, 1.5, (2, CAPACITY)).astype(np.float32)
    o = outputs(old=3, context=(scale, shift))
    teacher = softmax((o.teacher * scale + shift)[:, :3] / 2, axis=1)
    distillation = -(teacher * log_softmax(o.logits[:, :3] / 2, axis=1)).sum(1)
    terms = bic.bic_terms(o, temperature=2)
    np.testing.assert_allclose(terms["classification"], 2 / 5 * cross_entropy(o), rtol=1e-5)
    np.testing.assert_allclose(terms["distillation"], 3 / 5 * distillation, rtol=1e-5)


def test_bics_correction_recovers_a_known_bias():
    rng, shown = np.random.default_rng(0), np.array([False, False, True, True])
    fair = rng.normal(0, 2, (20_000, 4))
    slots = (fair + rng.gumbel(size=fair.shape)).argmax(1)  # drawn from their softmax
    biased = np.where(shown, (fair + 0.5) / 0.6, fair)
    assert bic.fit_correction(biased, slots, shown) == pytest.approx([0.6, -0.5], abs=0.06)


def test_bic_minimises_equation_5_on_images_that_it_did_not_train_on(monkeypatch):
    first, shown = toy.taught("bic", toy.examples(FIRST)), toy.examples(SECOND)
    assert not first.classifier.bias.any()
    trained, fit = set(), jaxinc.classify.Learner.fit

    def spy(learner, examples, *arguments, **named):
        trained.update(example.image.digest for example in examples)
        fit(learner, examples, *arguments, **named)

    monkeypatch.setattr(jaxinc.classify.Learner, "fit", spy)
    second, _ = teach(first, shown)
    offered = [*first.memory.values(), [example.image for example in shown]]
    held_out = [[image for image in own if image.digest not in trained] for own in offered]
    assert list(map(len, held_out)) == [1] * 4

    features = second.features([image for (image,) in held_out])
    raw = features.astype(float) @ second.network.head[:4].T
    alpha, beta = second.state["scale"].values[3], second.state["shift"].values[3]
    corrected = np.c_[raw[:, :3], alpha * raw[:, 3] + beta]
    np.testing.assert_allclose(second.classifier.logits(features), corrected, atol=1e-5)
    slope = (softmax(corrected, axis=1) - np.eye(4))[:, 3] / 4
    gradient = slope @ raw[:, 3] + 0.01 * (alpha - 1), slope.sum() + 0.01 * beta
    assert alpha > 0 and abs(beta) > 1e-2 and gradient == pytest.approx((0, 0), abs=1e-3)


def test_bic_corrects_nothing_if_no_old_exemplar_can_be_spared():
    model = toy.taught("bic", toy.examples(FIRST), toy.examples(SECOND), memory=4)
    np.testing.assert_array_equal(model.classifier.weights, model.network.head[:4])
    assert not model.classifier.bias.any()


def test_ewc_is_equation_3():
    rng = np.random.default_rng(1)
    params, anchor, fisher = ({"a": rng.random(3), "b": rng.random((2, 4))} for _ in range(3))
    o = outputs(params=params, context=(fisher, anchor))
    terms = ewc.ewc_terms(o, weight=7)
    want = sum(7 / 2 * (fisher[k] * (params[k] - anchor[k]) ** 2).sum() for k in "ab")
    assert terms["penalty"] == pytest.approx(want, rel=1e-5)
    np.testing.assert_allclose(terms["classification"], cross_entropy(o), rtol=1e-5)


def fisher_information(model, names, count):
    """The mean square of the gradient of each image's log-likelihood, one image at a time."""
    module = model.module

    @jax.jit
    @jax.grad
    def gradient(params, pixels, slot):
        return jax.nn.log_softmax(with_arrays(module, params)(pixels[None])[0])[slot]

    pairs = zip(*toy.arrays(names, count), strict=True)
    params = get_arrays(module, nnx.Param)
    grads = [gradient(params, pixels, model.classes.index(name)) for pixels, name in pairs]
    return {key: np.mean([np.square(one[key]) for one in grads], 0) for key in params}


def test_ewc_adds_up_each_steps_fisher_information():
    first = toy.taught("ewc", toy.examples(FIRST, 3), ewc_decay=0.5)  # 9 images on 2 devices
    second, losses = teach(first, toy.examples(["red"], 5))
    old, new = fisher_information(first, FIRST, 3), fisher_information(second, ["red"], 5)
    for model, want in (first, old), (second, {key: 0.5 * old[key] + new[key] for key in old}):
        got = dict(model.state["fisher"])
        got["head.weights"] = got["head.weights"].values
        assert got.keys() == want.keys()
        for key, array in want.items():
            assert array.max() > 0
            np.testing.assert_allclose(got[key], array, atol=1e-4 * array.max())
    assert losses["penalty"][0] == 0 < losses["penalty"][1]  # an epoch is one update


@pytest.fixture(scope="module", params=["der++", "bic", "ewc"])
def start(request, tmp_path_factory):
    """A model after its first step, and that model loaded after an unbroken second one."""
    root, method = tmp_path_factory.mktemp("start"), request.param
    jaxinc.learn(root / "first", toy.arrays(FIRST), method=method, settings=toy.settings(method))
    jaxinc.learn(shutil.copytree(root / "first", root / "second"), toy.arrays(SECOND, 12))
    return root / "first", jaxinc.load(root / "second")


def test_a_step_resumes_from_within_with_the_same_bits(start, tmp_path, monkeypatch):
    model, unbroken = shutil.copytree(start[0], tmp_path / "m"), start[1]
    updates = toy.kill_at(monkeypatch, TrainStep, "__call__", 2)
    with monkeypatch.context() as patch, pytest.raises(toy.Killed):
        patch.setattr(snapshots, "INTERVAL_SECONDS", 0)
        jaxinc.learn(model, toy.arrays(SECOND, 12))
    jaxinc.learn(model, toy.arrays(SECOND, 12))
    assert len(updates) == 1 + (6 if unbroken.method == "bic" else 4)  # none but the killed twice
    toy.assert_same(jaxinc.load(model), unbroken)


def test_renaming_a_class_changes_nothing_that_is_learned_later(start):
    renamed, _ = teach(jaxinc.load(start[0]).rename("red", "ruby"), toy.examples(SECOND, 12))
    plain, _ = teach(jaxinc.load(start[0]), toy.examples(SECOND, 12))
    toy.assert_same(renamed, plain.rename("red", "ruby"))


def by_class(model):
    """Every array that the method keeps with a row for each class."""
    kept = {d: model.extras[d] for d in model.extras if model.seen[d] != "green"}
    tree = dict(model.state), kept
    leaves = jax.tree.leaves(tree, is_leaf=lambda node: isinstance(node, jaxinc.classify.ByClass))
    return [leaf.values for leaf in leaves if isinstance(leaf, jaxinc.classify.ByClass)]


def test_forgetting_a_class_drops_its_row_of_the_state_and_learning_goes_on(start):
    model = start[1]
    smaller = model.forget("green")
    assert by_class(model) and "green" not in {model.seen[digest] for digest in smaller.extras}
    for before, after in zip(by_class(model), by_class(smaller), strict=True):
        np.testing.assert_array_equal(after, np.delete(before, 1, 0))
    again, _ = teach(smaller, toy.examples(["green"]))
    assert again.classes == ("blue", "red", "yellow", "green")
    assert max(map(len, by_class(again))) == 4
