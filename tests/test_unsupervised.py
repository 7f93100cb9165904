import itertools
import json
from pathlib import Path

import numpy as np
import pytest
import toy
from marks import slow

import jaxinc
from jaxinc.classify import network, novelty
from jaxinc.classify.ridge import expand
from jaxinc.classify.scenario import ClassStream
from jaxinc.data.loading import decode
from jaxinc.metrics.accuracy import per_class_accuracy
from jaxinc.metrics.matching import match_labels

NEAR = 0.8  # the tiny backbone puts a colour's clips well within this, and other colours beyond


@pytest.mark.parametrize("seed", range(20))
def test_matching_is_the_best_of_all_assignments(seed):
    rng = np.random.default_rng(seed)
    truth = rng.choice(list("abcd")[: rng.integers(1, 5)], 30).tolist()
    predicted = rng.choice(list("vwxyz")[: rng.integers(1, 6)], 30).tolist()

    def hits(matching):
        return sum(matching.get(p) == t for t, p in zip(truth, predicted, strict=True))

    best = max(hits(dict(zip("vwxyz", p, strict=True))) for p in itertools.permutations("abcd-"))
    matching = match_labels(truth, predicted)
    assert hits(matching) == best and len(set(matching.values())) == len(matching)


def test_an_unmatched_object_scores_nothing():
    truth, predicted = list("aaabb"), list("xxxxx")
    matching = match_labels(truth, predicted)
    assert per_class_accuracy(truth, list(map(matching.get, predicted))) == {"a": 1, "b": 0}


def test_calibration_takes_the_best_f1():
    distances, new = [0.1, 0.2, 0.3, 0.4, 0.5, 0.7], [False, False, True, False, True, True]
    assert novelty.calibrate(distances, new) == pytest.approx((0.25, 6 / 7))
    assert novelty.calibrate(distances, [True] * 6) is None


def test_the_distance_is_between_whitened_mean_unit_features():
    model = toy.taught("ncm", toy.examples(["red", "blue"]))

    def unit(rows):
        return rows / np.linalg.norm(rows, axis=1, keepdims=True)

    def features(name):
        images = [example.image for example in toy.examples([name])]
        return unit(np.concatenate(list(model.feature_batches(images))).astype(float))

    clip, means = features("green"), unit(np.array([features(n).mean(0) for n in model.classes]))
    moment = means.T @ means + clip.T @ clip / len(clip)
    white = np.linalg.inv(np.linalg.cholesky(moment + 0.05 * np.eye(len(moment)))).T
    want = np.linalg.norm(unit(means @ white) - unit(clip.mean(0, keepdims=True) @ white), axis=1)
    name, distance = novelty.nearest_class(model, features("green"))
    assert name == model.classes[want.argmin()] and distance == pytest.approx(want.min(), abs=1e-4)


def test_ridge_whitens_by_every_image_that_it_has_learned():
    model = toy.taught("ridge", toy.examples(["red", "blue"]))
    clips = [
        model.features([e.image for e in toy.examples([n])]) for n in (*model.classes, "green")
    ]
    rows = [expand(clip, model.classifier.projection) for clip in clips]
    means, every = np.array([clip.mean(0) for clip in rows]), np.concatenate(rows)
    inner = means @ np.linalg.inv(every.T @ every + 0.02 * len(rows[2]) * np.eye(64)) @ means.T
    cosines = inner[2, :2] / np.sqrt(inner[2, 2] * np.diag(inner)[:2])
    found = novelty.ridge_distances(clips[2], model.classifier)
    np.testing.assert_allclose(found, np.sqrt(2 - 2 * cosines), atol=1e-4)


def test_a_frozen_backbone_sees_a_clip_once_and_learns_as_with_a_label(tmp_path, monkeypatch):
    clip, decoded = toy.folder(tmp_path / "data", ["red"]) / "red", []
    monkeypatch.setattr(
        network, "decode", lambda images, size: decoded.extend(images) or decode(images, size)
    )
    jaxinc.learn_unsupervised(tmp_path / "without", clip, settings=toy.settings())
    assert len(decoded) == len(list(clip.iterdir()))
    jaxinc.learn(tmp_path / "with", clip.parent, settings=toy.settings())
    weights = (jaxinc.load(tmp_path / name).classifier.weights for name in ("without", "with"))
    np.testing.assert_allclose(*weights, atol=1e-5)


@pytest.mark.parametrize("seed", range(5))
def test_unrelated_classes_do_not_move_a_distance(seed):
    rng = np.random.default_rng(seed)
    frames, means = np.zeros((9, 40)), np.zeros((12, 40))
    frames[:, :20], means[:2, :20], means[2:, 20:] = (rng.random((n, 20)) for n in (9, 2, 10))
    frames /= np.linalg.norm(frames, axis=1, keepdims=True)
    few, many = novelty.distances(frames, means[:2]), novelty.distances(frames, means)
    np.testing.assert_allclose(many, [*few, *[2**0.5] * 10])


def unsupervised(preset, root, out, order, method="icarl-nd", **settings):
    stream = {"steps": [[name] for name in order], "unsupervised": True}
    slowly = {} if method in ("ncm", "ridge") else {"lr": 0.001}
    settings = {"stream": stream, "threshold": NEAR} | slowly | settings
    return jaxinc.run(preset, root, out, method=method, settings=settings)


@pytest.mark.parametrize("method", ["icarl-nd", *slow("e2eil-nd"), "ncm", "ridge"])
def test_it_finds_the_objects(tmp_path, preset, method):
    order = ["red", "blue", "red", "green", "blue"]
    results = unsupervised(preset, toy.crib(tmp_path / "crib"), tmp_path / "run", order, method)
    assert [step["label"] for step in results["steps"]] == [f"object-{n}" for n in "12132"]
    assert [step["learner_count"] for step in results["steps"]] == [1, 2, 2, 3, 3]
    if method != "e2eil-nd":  # whose head learns nothing at this rate
        assert results["matching"] == {"object-1": "red", "object-2": "blue", "object-3": "green"}
        assert results["last"] == 1


def test_the_counts_part_when_it_merges_objects(tmp_path, preset):
    root = toy.crib(tmp_path / "crib")
    results = unsupervised(preset, root, tmp_path / "run", ["red", "blue"], "ncm", threshold=2)
    last = results["steps"][-1]
    assert (last["unique_seen"], last["learner_count"], results["last"]) == (2, 1, 0.5)


@pytest.mark.parametrize("method", ["icarl-nd", "ridge"])
def test_repeated_images_keep_their_class_though_taken_for_a_new_object(tmp_path, preset, method):
    def run(out, order):
        settings = {"threshold": 1e-30}  # so that every exposure is new
        results = unsupervised(preset, toy.split(), tmp_path / out, order, method, **settings)
        return results, jaxinc.load(tmp_path / out / "model")

    _, once = run("once", ["red", "blue"])
    results, twice = run("twice", ["red", "blue", "red", "blue"])
    assert [step["label"] for step in results["steps"][:3]] == [f"object-{n}" for n in "123"]
    assert len(results["matrix"]) == 4
    assert twice.seen == once.seen and twice.classes[:2] == once.classes
    if method == "ridge":
        np.testing.assert_array_equal(twice.classifier.sums, once.classifier.sums)
    else:
        assert all(twice.memory[name] for name in twice.classes)


@pytest.mark.slow
def test_permuting_the_true_labels_changes_nothing_that_the_learner_does(tmp_path, preset):
    """The same five clips in the same order, filed rightly, renamed, and shuffled among classes."""
    colours, runs = ["red", "blue", "red", "green", "blue"], []
    for index, labels in enumerate([colours, list("zyzxy"), list("aabba")]):
        root = tmp_path / f"crib{index}"
        for step, (colour, label) in enumerate(zip(colours, labels, strict=True)):
            toy.clip(root / "train_data" / label / str(step), colour, step)
        for label, colour in dict(zip(labels, colours, strict=True)).items():
            toy.clip(root / "test_data" / label, colour, 9)
        results = unsupervised(preset, root, root / "run", labels)
        decisions = [(step["label"], step["distance"]) for step in results["steps"]]
        runs.append((decisions, jaxinc.load(root / "run/model"), results["last"]))
    for decisions, model, _ in runs[1:]:
        assert decisions == runs[0][0]
        toy.assert_same(model, runs[0][1])
    assert 1 < len(runs[0][1].classes) < 5  # it took some clips for new, and some for known


@pytest.mark.slow
def test_a_threshold_from_other_objects_serves_and_survives_a_crash(tmp_path, preset, monkeypatch):
    other = toy.crib(tmp_path / "other", ["red", "green", "blue"], 3)

    def calibrate(out):
        settings = {"stream.repeats": 3, "stream.calibrate": True}
        return jaxinc.run(preset, other, tmp_path / out, method="ncm", settings=settings)

    best = calibrate("whole")["calibration"]
    assert best["f1"] == 1
    with monkeypatch.context() as patch, pytest.raises(toy.Killed):
        toy.kill_at(patch, ClassStream, "evaluate", 3)  # that step is saved, but never recorded
        calibrate("broken")
    assert calibrate("broken")["calibration"] == best

    root, order = toy.crib(tmp_path / "crib", ["yellow", "blue"]), ["yellow", "blue"] * 2
    results = unsupervised(preset, root, tmp_path / "r", order, "ncm", threshold=best["threshold"])
    assert results["steps"][-1]["learner_count"] == 2


def test_a_users_clips(cli):
    toy.folder(".", ["red", "blue"])
    toy.folder("later", ["red"], seed=1)
    boxed = toy.clip("boxed", "blue", 3)
    learn = "learn", "m", "--unsupervised"
    assert "a new object: object-1" in cli(*learn, "red", *toy.arguments(), f"threshold={NEAR}")
    cli("rename", "m", "object-1", "ball")
    assert "a new object: object-2" in cli(*learn, "blue")
    assert "a known object: ball" in cli(*learn, "later/red")
    assert "a known object: object-2" in cli(*learn, boxed)
    assert "unchanged" in cli(*learn, "blue")
    assert json.loads(cli("inspect", "m", "--json"))["classes"] == {"ball": 12, "object-2": 10}
    assert jaxinc.predict("m", Path("later/red"))[0].label == "ball"
