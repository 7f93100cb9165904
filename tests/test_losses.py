"""The supplement's section E, worked in NumPy on just the known classes."""

import jax
import numpy as np
import pytest

from jaxinc.classify.losses import Outputs, sigmoid_loss, sigmoid_terms, softmax_loss
from jaxinc.classify.methods.e2eil import e2eil_terms

N, C, CAPACITY = 7, 5, 8


def e2eil_loss(outputs, temperature):
    return sum(e2eil_terms(outputs, temperature).values())


def sigmoid(x):
    return 1 / (1 + np.exp(-x))


def softmax(x):
    return np.exp(x) / np.exp(x).sum(1, keepdims=True)


def bce(p, q):
    return -(p * np.log(q) + (1 - p) * np.log(1 - q)).sum() / N


def outputs(seed, distilled, known=C):
    rng = np.random.default_rng(seed)
    logits, teacher = rng.normal(0, 2, (2, N, CAPACITY)).astype(np.float32)
    targets = np.eye(CAPACITY, dtype=np.float32)[rng.integers(known, size=N)]
    columns = np.arange(CAPACITY)[None]
    return Outputs(logits, targets, columns < known, np.isin(columns, distilled), teacher)


@pytest.mark.parametrize("seed", range(3))
@pytest.mark.parametrize("current", [C - 1, 1], ids=["new", "returning"])
def test_e1(seed, current):
    others = [j for j in range(C) if j != current]
    o = outputs(seed, others)
    o.targets[0] = 0  # a negative sample
    q = sigmoid(o.logits)
    terms = {
        "classification": bce(o.targets[:, current], q[:, current]),
        "distillation": bce(sigmoid(o.teacher[:, others]), q[:, others]),
    }
    means = {name: term.mean() for name, term in sigmoid_terms(o, "sum").items()}
    assert means == pytest.approx(terms, rel=1e-5)
    want = sum(terms.values())
    assert sigmoid_loss(o, "sum").mean() == pytest.approx(want, rel=1e-5)
    assert sigmoid_loss(o, "mean").mean() == pytest.approx(want / C, rel=1e-5)


def test_e1_without_distillation():
    o = outputs(0, [])
    want = bce(o.targets[:, :C], sigmoid(o.logits[:, :C]))
    assert sigmoid_loss(o, "sum").mean() == pytest.approx(want, rel=1e-5)


@pytest.mark.parametrize("seed", range(3))
@pytest.mark.parametrize("old", [0, C - 1, C], ids=["none", "first stage", "balanced stage"])
def test_e2(seed, old):
    o = outputs(seed, range(old))
    classification = -(o.targets[:, :C] * np.log(softmax(o.logits[:, :C]))).sum() / N

    def softened(logits):  # Castro et al.: raise to 1 / T, and normalise again
        powers = softmax(logits[:, :C])[:, :old] ** (1 / 2)
        return powers / powers.sum(1, keepdims=True)

    distillation = -(softened(o.teacher) * np.log(softened(o.logits))).sum() / N
    assert softmax_loss(o).mean() == pytest.approx(classification, rel=1e-5)
    assert e2eil_loss(o, 2).mean() == pytest.approx(classification + 4 * distillation, rel=1e-5)


def test_e2_with_one_class_is_a_sigmoid_of_the_labels():
    o = outputs(0, [0], known=1)
    o.targets[:3] = 0
    want = bce(o.targets[:, :1], sigmoid(o.logits[:, :1]))
    assert e2eil_loss(o, 2).mean() == pytest.approx(want, rel=1e-5)


def gradient(loss, o):
    return np.asarray(jax.grad(lambda logits: loss(o._replace(logits=logits)).sum())(o.logits))


def test_sigmoid_distillation_changes_the_gradient_by_its_formula():
    o, plain = outputs(0, range(C - 1)), outputs(0, [])
    change = gradient(sigmoid_loss, o) - gradient(sigmoid_loss, plain)
    np.testing.assert_allclose(
        change, o.distilled * (o.targets - sigmoid(o.teacher)) / C, atol=1e-6
    )


@pytest.mark.parametrize("old", [C - 1, C])
def test_softmax_distillation_changes_the_gradient_by_its_formula(old):
    o, plain = outputs(0, range(old)), outputs(0, [])
    with_it, without = (gradient(lambda o: e2eil_loss(o, 2), each) for each in (o, plain))
    want = np.zeros((N, CAPACITY))
    want[:, :old] = 2 * (softmax(o.logits[:, :old] / 2) - softmax(o.teacher[:, :old] / 2))
    np.testing.assert_allclose(with_it - without, want, atol=1e-5)
    assert not with_it[:, C:].any()


@pytest.mark.parametrize("loss", [sigmoid_loss, softmax_loss, lambda o: e2eil_loss(o, 2)])
def test_huge_logits_stay_finite(loss):
    o = outputs(0, [0, 1])
    o = o._replace(logits=o.logits * 1e4, teacher=o.teacher * 1e4)
    assert np.isfinite(loss(o)).all() and np.isfinite(gradient(loss, o)).all()


def test_a_network_of_ones_own_distils_its_first_columns():
    o = outputs(0, range(3))
    own = Outputs.from_labels(o.logits[:, :C], o.targets.argmax(1), o.teacher[:, :3])
    for loss in sigmoid_loss, lambda o: e2eil_loss(o, 2):
        np.testing.assert_allclose(loss(own), loss(o), rtol=1e-5)
