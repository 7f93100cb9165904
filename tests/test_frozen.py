"""`ridge` and `ncm`."""

import numpy as np
import pytest
import toy

from jaxinc import UserError
from jaxinc.classify import ridge


def problem(seed, counts, width=24):
    rng = np.random.default_rng(seed)
    labels = np.repeat(np.arange(len(counts)), counts)
    x = rng.normal(0, 0.1, (len(counts), width))[labels] + rng.normal(0, 0.2, (len(labels), width))
    return x, np.eye(len(counts))[labels]


@pytest.mark.parametrize("counts", [(3, 4), (40, 7, 20), (5,)])
def test_gcv_equals_its_definition_by_the_hat_matrix(counts):
    x, y = problem(0, counts)
    want = []
    for strength in ridge.STRENGTHS:
        rest = np.eye(len(x)) - x @ np.linalg.inv(x.T @ x + strength * np.eye(24)) @ x.T
        want.append(np.square(rest @ y).sum() / len(x) / (np.trace(rest) / len(x)) ** 2)
    sums = x.T @ x, y.T @ x, y.sum(0), len(x)
    np.testing.assert_allclose(ridge.gcv(*sums), want, rtol=1e-7)
    assert ridge.solve(*sums, None)[1] == ridge.STRENGTHS[np.argmin(want)]


def test_weights_are_least_squares_scaled_to_equal_power():
    x, y = problem(1, (40, 7, 20))
    stacked = np.vstack([x, 0.5**0.5 * np.eye(24)])
    want = np.linalg.lstsq(stacked, np.vstack([y, np.zeros((24, 3))]))[0]
    want *= np.sqrt(67 / 3) / np.linalg.norm(stacked @ want, axis=0)
    np.testing.assert_allclose(ridge.solve(x.T @ x, y.T @ x, y.sum(0), 67, 0.5)[0], want.T)


def rows(model):
    table = model.classifier.weights if model.method == "ridge" else model.classifier.sums
    return table[np.argsort(model.classes)]


@pytest.mark.parametrize("method", ["ridge", "ncm"])
@pytest.mark.parametrize("seed", range(3))
def test_order_grouping_and_repeats_change_nothing(method, seed):
    everything = toy.examples(toy.COLOURS, 12)
    rng = np.random.default_rng(seed)
    groups = np.split(rng.permutation(48), np.sort(rng.choice(range(1, 48), 4, replace=False)))
    steps = [[everything[i] for i in group] for group in groups]
    whole, pieces = toy.taught(method, everything), toy.taught(method, *steps, steps[0] * 2)
    np.testing.assert_allclose(rows(pieces), rows(whole), atol=1e-5)
    assert not pieces.memory


def test_ncm_holds_the_mean_unit_feature():
    examples = toy.examples(["blue", "red"])
    model = toy.taught("ncm", examples)
    features = np.concatenate(list(model.feature_batches([e.image for e in examples])))
    features /= np.linalg.norm(features, axis=1, keepdims=True)
    np.testing.assert_allclose(model.classifier.sums, features.reshape(2, 6, -1).sum(1), rtol=1e-5)


def test_a_class_of_5_is_found_beside_one_of_500():
    x, y = problem(0, (205, 700), width=200)
    x += 0.2  # like ReLU features, the classes have much in common
    train = np.r_[:5, 205:705]
    test = np.setdiff1d(np.arange(905), train)
    gram, sums = x[train].T @ x[train], y[train].T @ x[train]
    weights, strength = ridge.solve(gram, sums, y[train].sum(0), 505, None)

    def recall(weights):
        right = (x[test] @ weights.T).argmax(1) == y[test].argmax(1)
        return min(right[:200].mean(), right[200:].mean())

    unbalanced = np.linalg.solve(gram + strength * np.eye(200), sums.T).T
    assert recall(weights) > 0.8 and recall(unbalanced) < 0.2


def test_a_frozen_backbone_refuses_a_mean_image_that_would_drift():
    with pytest.raises(UserError, match="normalize=imagenet"):
        toy.taught("ridge", normalize="mean-image")
