import numpy as np
import pytest
import toy

from jaxinc import UserError
from jaxinc.classify import memory
from jaxinc.data.images import ArrayImage


def normalised(x):
    return x / np.linalg.norm(x, axis=-1, keepdims=True)


def brute_force(features, target, count):
    chosen = []
    while len(chosen) < min(count, len(features)):
        distances = {
            i: np.linalg.norm(target - normalised(features[[*chosen, i]].mean(0)))
            for i in range(len(features))
            if i not in chosen
        }
        chosen.append(min(distances, key=distances.get))
    return chosen


@pytest.mark.parametrize("seed", range(10))
def test_herding_equals_brute_force(seed):
    rng = np.random.default_rng(seed)
    features = normalised(rng.random((rng.integers(2, 40), rng.integers(3, 20))) - 0.2)
    target, count = normalised(features.mean(0)), rng.integers(1, 30)
    assert memory.herd(features, target, count) == brute_force(features, target, count)


def flat(images, mirror=False):
    return np.stack([i.array[:, :: -1 if mirror else 1].ravel() for i in images]).astype(float)


def test_a_repeat_herds_towards_section_fs_weighted_mean():
    new = [ArrayImage(p, "") for p in toy.pictures("red", 30)]
    old = [ArrayImage(p, "") for p in toy.pictures("blue", 5)]
    features = normalised(flat(new + old))
    target = normalised(np.average(features, 0, weights=[5] * 30 + [30] * 5))
    want = brute_force(features, target, 8)
    assert memory.select(new, old, 8, flat) == [(new + old)[i] for i in want]
    assert want != brute_force(features, normalised(features.mean(0)), 8)


def test_mean_of_exemplars_includes_mirror_images():
    sets = {
        n: [ArrayImage(p, "") for p in toy.pictures(n, k)] for n, k in [("red", 3), ("blue", 1)]
    }
    classifier = memory.mean_of_exemplars(sets, ["blue", "red"], flat)
    for slot, name in enumerate(["blue", "red"]):
        both = normalised(np.concatenate([flat(sets[name]), flat(sets[name], True)]))
        np.testing.assert_allclose(normalised(classifier.sums[slot]), normalised(both.mean(0)))


def digests(model, name):
    return [image.digest for image in model.memory[name]]


def test_three_images_under_a_quota_of_twenty_are_kept_once_each():
    three = toy.examples(["red"], 3)
    model = toy.taught("icarl-nd", three * 4, three, memory=20)
    assert sorted(digests(model, "red")) == sorted(e.image.digest for e in three)


def test_the_budget_is_shared_by_cutting_each_set_to_its_first():
    steps = [toy.examples([name], 15) for name in toy.COLOURS]
    first, last = toy.taught("icarl-nd", steps[0]), toy.taught("icarl-nd", *steps)
    assert len(first.memory["red"]) == 12
    assert [len(kept) for kept in last.memory.values()] == [3] * 4
    assert digests(last, "red") == digests(first, "red")[:3]


def test_more_classes_than_budget_is_refused_before_training(monkeypatch):
    monkeypatch.setattr("jaxinc.core.learner.fit", None)
    with pytest.raises(UserError, match="memory=4 or more"):
        toy.taught("icarl-nd", toy.examples(toy.COLOURS), memory=3)
