"""Loaded models, plain arrays, and the classifier as a Flax module."""

import shutil

import jax
import numpy as np
import optax
import pytest
import toy
from flax import nnx

import jaxinc
from jaxinc import UserError
from jaxinc.classify import ImageClassifier
from jaxinc.classify.losses import Outputs, softmax_loss
from jaxinc.nn.state import get_arrays

IMAGES, LABELS = toy.arrays(["blue", "green", "red"], 2, seed=1)


@pytest.fixture(scope="module")
def learned(tmp_path_factory):
    folder = tmp_path_factory.mktemp("model")
    jaxinc.learn(folder, toy.arrays(["blue", "red"]), settings=toy.settings())
    return folder


@pytest.fixture
def folder(learned, tmp_path):
    return shutil.copytree(learned, tmp_path / "m")


def test_a_loaded_model_follows_its_changes_and_a_stale_one_is_refused(folder):
    model, stale = jaxinc.load(folder), jaxinc.load(folder)
    assert model.module.classes == ("blue", "red") and jaxinc.load(model) is model
    assert jaxinc.learn(model, toy.arrays(["green"])).classes == ("blue", "red", "green")
    assert [label for label, _ in model.predict(IMAGES)] == LABELS
    jaxinc.rename(model, "red", "ruby")
    assert model.module.classes == model.classes == ("blue", "ruby", "green")
    toy.assert_same(model, jaxinc.load(folder))
    assert jaxinc.inspect(model) == jaxinc.inspect(folder)

    before = toy.contents(folder)
    for other, message in (stale, "load it again"), (model.forget("green"), "has no folder"):
        with pytest.raises(UserError, match=message):
            jaxinc.learn(other, toy.arrays(["yellow"]))
        with pytest.raises(UserError, match=message):
            jaxinc.rename(other, "blue", "navy")
        facts = jaxinc.inspect(other)
        assert len(facts["classes"]) == 2 and not facts["can_undo"]
    assert toy.contents(folder) == before


def test_a_models_own_methods_take_plain_arrays(learned):
    model = jaxinc.load(learned)
    features = jaxinc.embed(learned, IMAGES)
    assert (features.shape, features.dtype) == ((6, 16), np.float32)
    np.testing.assert_allclose(
        features, nnx.jit(ImageClassifier.features)(model.module, IMAGES), atol=1e-5
    )
    for images in list(IMAGES), jax.numpy.asarray(IMAGES):
        np.testing.assert_array_equal(model.features(images), features)
    np.testing.assert_array_equal(model.features(IMAGES, True), model.features(IMAGES[:, :, ::-1]))
    rows = [(row.label, row.score) for row in jaxinc.predict(learned, IMAGES)]
    assert model.predict(IMAGES) == rows
    labels, scores = zip(*model.classify(features.tolist()), strict=True)
    assert list(labels) == [label for label, _ in rows]
    # BLAS rounds the last bit differently for batches of other sizes.
    np.testing.assert_allclose(scores, [score for _, score in rows], rtol=1e-14)
    assert jaxinc.embed(model, []).shape == (0, 16) and model.predict([]) == []


JUNK = object(), 2.5, [[1], [2, 3]], {"a": 1}, np.zeros((2, 2, 2, 2, 2)), len
CALLS = {
    "learn model": lambda _, junk: jaxinc.learn(junk, (IMAGES, LABELS)),
    "learn data": lambda model, junk: jaxinc.learn(model, junk),
    "learn method": lambda model, junk: jaxinc.learn(model, (IMAGES, LABELS), method=junk),
    "learn split": lambda model, junk: jaxinc.learn(model, (IMAGES, LABELS), split=junk),
    "learn settings": lambda model, junk: jaxinc.learn(model, (IMAGES, LABELS), settings=junk),
    "learn backbone": lambda model, junk: jaxinc.learn(
        model, (IMAGES, LABELS), settings={"backbone": junk}
    ),
    "learn optimizer": lambda model, junk: jaxinc.learn(
        model, (IMAGES, LABELS), settings={"optimizer": junk}
    ),
    "learn_unsupervised": lambda model, junk: jaxinc.learn_unsupervised(model, junk),
    "inspect": lambda _, junk: jaxinc.inspect(junk),
    "load": lambda _, junk: jaxinc.load(junk),
    "load backbone": lambda model, junk: jaxinc.load(model, backbone=junk),
    "rename old": lambda model, junk: jaxinc.rename(model, junk, "ruby"),
    "rename new": lambda model, junk: jaxinc.rename(model, "red", junk),
    "forget": lambda model, junk: jaxinc.forget(model, junk),
    "embed": lambda model, junk: jaxinc.embed(model, junk),
    "evaluate": lambda model, junk: jaxinc.evaluate(model, junk),
    "evaluate split": lambda model, junk: jaxinc.evaluate(model, (IMAGES, LABELS), split=junk),
    "predict min_score": lambda model, junk: jaxinc.predict(model, IMAGES, min_score=junk),
    "predict draw": lambda model, junk: jaxinc.predict(model, IMAGES, draw=junk),
    "model.predict": lambda model, junk: model.predict(junk),
    "model.classify": lambda model, junk: model.classify(junk),
    "run preset": lambda _, junk: jaxinc.run(junk, toy.split(), "out"),
    "run out": lambda _, junk: jaxinc.run("small/cifar20", toy.split(), junk),
    "run method": lambda _, junk: jaxinc.run("small/cifar20", toy.split(), "out", method=junk),
    "run settings": lambda _, junk: jaxinc.run("small/cifar20", toy.split(), "out", settings=junk),
    "settings": lambda _, junk: jaxinc.settings(junk),
}


@pytest.mark.parametrize("call", CALLS)
def test_junk_is_a_users_error_and_changes_nothing(folder, monkeypatch, call):
    monkeypatch.chdir(folder.parent)
    model, before = jaxinc.load(folder), toy.contents(".")
    for junk in JUNK:
        with pytest.raises(UserError):
            CALLS[call](model, junk)
    assert toy.contents(".") == before


@pytest.mark.parametrize(
    ("method", "kind"),
    [
        ("finetune", "softmax"),
        ("bic", "biased-softmax"),
        ("lwf", "sigmoid"),
        ("ncm", "nearest-mean"),
        ("ridge", "ridge"),
    ],
)
def test_a_models_module_answers_as_predict_does(method, kind):
    model = toy.taught(method, toy.examples(["blue", "red"]), toy.examples(["green"]))
    logits = nnx.jit(ImageClassifier.__call__)(module := model.module, IMAGES)
    labels, scores = zip(*model.predict(IMAGES), strict=True)
    assert model.classifier.kind == kind and logits.shape == (6, 3)
    assert tuple(module.classes[slot] for slot in np.argmax(logits, 1)) == labels
    np.testing.assert_allclose(np.max(module.head.scores(logits), 1), scores, atol=1e-5)


def test_the_module_trains_in_a_loop_of_ones_own_and_leaves_its_model_alone():
    stored = toy.taught("finetune", toy.examples(["blue"]))
    before, module = stored.predict(IMAGES), stored.module
    module.add_classes(["green", "red"], rngs=nnx.Rngs(0))
    optimizer = nnx.Optimizer(module, optax.sgd(0.1), wrt=nnx.Param)
    slots = np.repeat(np.arange(3), 2)

    @nnx.jit
    def step(module, optimizer):
        def loss(module):
            return softmax_loss(Outputs.from_labels(module(IMAGES), slots)).mean()

        value, grads = nnx.value_and_grad(loss)(module)
        optimizer.update(module, grads)
        return value

    module.train()
    losses = [step(module, optimizer) for _ in range(20)]
    module.eval()
    assert losses[-1] < losses[0] / 4
    assert (nnx.jit(ImageClassifier.__call__)(module, IMAGES).argmax(1) == slots).all()
    assert stored.predict(IMAGES) == before


def test_the_module_honours_train_and_eval():
    module, call = (
        ImageClassifier("tiny", 3, pretrained=False, rngs=nnx.Rngs(0)),
        nnx.jit(ImageClassifier.__call__),
    )
    other = np.concatenate([IMAGES[:1], 255 - IMAGES[1:]])
    for mode, batch_matters in (module.eval, False), (module.train, True):
        mode()
        before = np.array(get_arrays(module)["backbone.bn1.running_mean"])
        one, two = call(module, IMAGES)[0], call(module, other)[0]
        assert np.allclose(one, two, atol=1e-5) != batch_matters
        assert (get_arrays(module)["backbone.bn1.running_mean"] != before).any() == batch_matters


def test_the_module_gains_loses_and_renames_classes():
    rngs, features = nnx.Rngs(0), np.random.default_rng(0).random((4, 16), np.float32)
    module = ImageClassifier("tiny", np.array(["a", "b"]), pretrained=False, rngs=rngs)
    first = module.head(features)
    module.add_classes(["c"], rngs=rngs)
    grown = module.head(features)
    np.testing.assert_allclose(grown[:, :2], first, atol=1e-6)
    module.remove_class("a")
    module.rename_class("c", "a")
    for message, mistake in {
        "'b' is taken": lambda: module.add_classes(["d", "b"], rngs=rngs),
        "one name": lambda: module.add_classes("dog", rngs=rngs),
        "list of text": lambda: module.add_classes([1], rngs=rngs),
        "'a' is taken": lambda: module.rename_class("b", "a"),
        "no class c": lambda: module.remove_class("c"),
        "not a name": lambda: module.remove_class(0),
    }.items():
        with pytest.raises(UserError, match=message):
            mistake()
    assert module.classes == ("b", "a")
    np.testing.assert_allclose(module.head(features), grown[:, 1:], atol=1e-6)
