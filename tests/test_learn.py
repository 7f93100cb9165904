"""A model's life, through the Python API."""

import shutil

import numpy as np
import pytest
import toy

import jaxinc
from jaxinc import UserError
from jaxinc.classify.methods import METHODS


@pytest.fixture
def model(tmp_path):
    return tmp_path / "my model (é) 100%"


def learn(model, data, method=None, **settings):
    settings = toy.settings(method or "ridge", **settings)
    return jaxinc.learn(model, data, method=method, settings=settings)


def learn_well(model, data, method):
    return learn(model, data, method, **({} if METHODS[method].frozen else {"epochs": 20}))


def labels(model, names, seed=5):
    return [row.label for row in jaxinc.predict(model, toy.arrays(names, 1, seed)[0])]


def weights(model):
    loaded = jaxinc.load(model)
    return loaded.classifier.weights[np.argsort(loaded.classes)]


GROUPS = [["red", "green"], ["yellow"], ["blue"]]


def three_calls(model, tmp_path, method):
    for names in GROUPS:
        learn(model, toy.folder(tmp_path / "lesson", names), method)
        shutil.rmtree(tmp_path / "lesson")


def test_three_calls_on_deleted_folders_equal_one_on_everything(model, tmp_path):
    three_calls(model, tmp_path, None)
    learn(tmp_path / "once", toy.folder(tmp_path / "all", toy.COLOURS))
    np.testing.assert_allclose(weights(model), weights(tmp_path / "once"), atol=1e-5)
    moved = shutil.move(model, tmp_path / "elsewhere")
    assert labels(moved, toy.COLOURS) == list(toy.COLOURS)


@pytest.mark.parametrize("method", ["icarl-nd", "e2eil-d"])
def test_three_calls_equal_one_run_of_the_same_steps(model, tmp_path, preset, method):
    three_calls(model, tmp_path, method)
    toy.folder(tmp_path / "data/train", toy.COLOURS)
    toy.folder(tmp_path / "data/test", toy.COLOURS, seed=1)
    settings = {"stream.steps": GROUPS}
    jaxinc.run(preset, tmp_path / "data", tmp_path / "run", method=method, settings=settings)
    toy.assert_same(jaxinc.load(model), jaxinc.load(tmp_path / "run/model"))


def test_a_transformer_is_stored_and_taught_again(model, tmp_path):
    first = toy.folder(tmp_path / "first", ["red", "green"])
    with pytest.raises(UserError, match="a multiple of 4"):
        learn(model, first, backbone="tiny-vit", image_size=10)
    learn(model, first, backbone="tiny-vit")
    jaxinc.learn(model, toy.folder(tmp_path / "second", ["blue"]))
    assert labels(model, ["red", "green", "blue"]) == ["red", "green", "blue"]


def test_a_grown_folder_teaches_only_what_is_new(model, tmp_path):
    data = toy.folder(tmp_path / "data", ["red", "blue"])
    assert learn(model, data) == jaxinc.Learned(True, (), ("blue", "red"), 12, 0, 0)
    before = toy.contents(model)
    (data / "red/0-000.png").rename(data / "red/renamed.png")
    assert learn(model, data).images == 0 and toy.contents(model) == before
    done = learn(model, toy.folder(data, ["red", "green"], 2, seed=1))
    assert (done.classes, done.images, done.known) == (("blue", "red", "green"), 4, 12)
    result = jaxinc.evaluate(model, toy.folder(data, ["red", "yellow"], 3, seed=2))
    assert (result.images, result.trained_on, result.unknown_classes) == (19, 16, {"yellow": 3})


@pytest.mark.parametrize("method", ["ridge", "ncm", "icarl-nd"])
def test_a_moved_image_moves(model, tmp_path, method):
    data = toy.folder(tmp_path / "data", ["red", "blue"], 4)
    (data / "red/0-000.png").rename(data / "blue/mistake.png")
    learn(model, data, method)
    (data / "blue/mistake.png").rename(data / "red/0-000.png")
    assert jaxinc.learn(model, data).moved == 1
    learn(tmp_path / "clean", data, method)
    fixed, clean = jaxinc.load(model), jaxinc.load(tmp_path / "clean")
    assert fixed.seen == clean.seen
    if method == "icarl-nd":
        assert {(n, i.digest) for n, kept in fixed.memory.items() for i in kept} == {
            (name, digest) for digest, name in clean.seen.items()
        }
    else:
        for key, array in vars(clean.classifier).items():
            np.testing.assert_allclose(getattr(fixed.classifier, key), array, atol=1e-5)


@pytest.mark.parametrize("method", ["ridge", "icarl-nd", "joint"])
def test_a_renamed_folder_leaves_no_empty_class(model, tmp_path, method):
    data = toy.folder(tmp_path / "data", ["red", "blue"])
    learn_well(model, data, method)
    (data / "blue").rename(data / "navy")
    assert sorted(jaxinc.learn(model, data).classes) == ["navy", "red"]
    assert labels(model, ["blue", "red"]) == ["navy", "red"]


def test_a_class_is_never_left_without_a_mean(model):
    learn(model, toy.arrays(["red", "blue"]), "icarl-nd", memory=2)
    only = jaxinc.load(model).memory["red"][0].array
    with pytest.raises(UserError, match="every exemplar of red"):
        jaxinc.learn(model, ([only], ["blue"]))


@pytest.mark.parametrize("method", ["ridge", "ncm", "icarl-nd", "finetune"])
def test_rename_forget_and_undo(model, method):
    learn_well(model, toy.arrays(toy.COLOURS), method)
    jaxinc.rename(model, "red", "007")
    renamed = jaxinc.load(model)
    jaxinc.forget(model, "green")
    assert jaxinc.inspect(model)["classes"] == {"blue": 6, "007": 6, "yellow": 6}
    assert labels(model, ["red", "yellow", "blue"]) == ["007", "yellow", "blue"]
    assert "green" not in jaxinc.load(model).memory
    jaxinc.undo(model)
    toy.assert_same(jaxinc.load(model), renamed)
    jaxinc.undo(model)
    assert labels(model, toy.COLOURS) == list(toy.COLOURS)
    with pytest.raises(UserError, match="0 changes to undo"):
        jaxinc.undo(model)


def test_learning_a_forgotten_class_again_counts_nothing_twice(model):
    learn(model, toy.arrays(toy.COLOURS))
    before = weights(model)
    jaxinc.forget(model, "green")
    assert learn(model, toy.arrays(toy.COLOURS)).images == 6
    np.testing.assert_allclose(weights(model), before, atol=1e-5)


def test_joint_starts_afresh_and_needs_all_the_data(model, tmp_path):
    learn(model, toy.arrays(["red", "blue"]), "joint", epochs=20)
    with pytest.raises(UserError, match="all data at once"):
        jaxinc.learn(model, toy.arrays(["green"]))
    jaxinc.learn(model, toy.arrays(toy.COLOURS))
    assert labels(model, toy.COLOURS) == list(toy.COLOURS)


def test_min_score_withholds_the_label(model):
    learn(model, toy.arrays(["red", "blue"]), "ncm")
    images = toy.arrays(["red", "green"], 1, 5)[0]
    known, strange = jaxinc.predict(model, images)
    assert 0 <= strange.score < known.score <= 1
    assert [p.label for p in jaxinc.predict(model, images, min_score=known.score)] == ["red", None]
    (alone,) = jaxinc.predict(jaxinc.load(model), images[0])
    assert (alone.label, alone.score) == ("red", pytest.approx(known.score))


def test_mistakes_change_nothing(model, tmp_path):
    learn(model, toy.arrays(["red", "blue"]), "icarl-nd")
    damaged = toy.folder(tmp_path / "damaged", ["green"]) / "green/0-003.png"
    damaged.write_bytes(damaged.read_bytes()[:99])
    before, new = toy.contents(tmp_path), toy.arrays(["green"])
    for message, mistake in {
        "0-003.png": lambda: learn(model, tmp_path / "damaged", "icarl-nd"),
        "0-003": lambda: learn(tmp_path / "new", tmp_path / "damaged"),
        "step 2: the loss is no longer finite": lambda: learn(model, new, "icarl-nd", lr=1e30),
        "uses icarl-nd": lambda: learn(model, new, "ridge"),
        "image_size=8": lambda: learn(model, new, "icarl-nd", image_size=16),
        "did you mean epochs": lambda: learn(model, new, "icarl-nd", epoch=1),
        "memory=3 or more": lambda: learn(model, new, "icarl-nd", memory=2),
        "is not a model": lambda: learn(tmp_path / "damaged", new),
        "taken": lambda: jaxinc.rename(model, "red", "blue"),
        "did you mean red": lambda: jaxinc.forget(model, "redd"),
        "knows no class": lambda: jaxinc.evaluate(model, new),
        "damaged is not a model": lambda: jaxinc.undo(tmp_path / "damaged"),
    }.items():
        with pytest.raises(UserError, match=message):
            mistake()
    assert toy.contents(tmp_path) == before and not (tmp_path / "new").exists()
