"""What a method keeps on `self`, and how that is stored."""

import json
import threading
from collections import Counter, defaultdict

import jax
import jax.numpy as jnp
import numpy as np
import optax
import pytest
import toy
from hypothesis import given, settings
from hypothesis import strategies as st
from hypothesis.extra import numpy as hnp

import jaxinc
from jaxinc import UserError
from jaxinc.classify import ByClass
from jaxinc.classify.classifiers import NearestMean
from jaxinc.classify.methods.ncm import NCM
from jaxinc.classify.scenario import ClassStream
from jaxinc.core.state import Codec

DTYPES = [bool, np.uint8, np.int32, np.int64, np.float16, np.float32, np.float64, "U3"]
KEYS = st.none() | st.booleans() | st.integers() | st.text() | st.binary()
ARRAYS = hnp.arrays(st.sampled_from(DTYPES), hnp.array_shapes(min_side=0, max_side=3))
SCALARS = hnp.arrays(st.sampled_from(DTYPES[:-1]), ()).map(lambda array: array[()])
VALUES = st.recursive(
    KEYS | st.floats() | ARRAYS | SCALARS | st.sets(KEYS) | st.frozensets(KEYS),
    lambda inner: (
        st.lists(inner)
        | st.lists(inner).map(tuple)
        | st.dictionaries(KEYS | st.tuples(KEYS, KEYS), inner)
        | st.lists(KEYS).map(Counter)
        | ARRAYS.map(ByClass)
    ),
    max_leaves=8,
)
CODEC = Codec((ByClass,), lambda image: image.pixels(8))


def stored(value):
    tree, arrays = CODEC.encode(value)
    return CODEC.decode(json.loads(json.dumps(tree, allow_nan=False)), arrays)


def exactly(value):
    """Equal only for equal types, orders and bits."""
    if isinstance(value, np.ndarray | np.generic):
        return type(value), value.dtype, value.shape, value.tobytes()
    if isinstance(value, dict | list | tuple):
        return type(value), list(map(exactly, value.items() if isinstance(value, dict) else value))
    return type(value), repr(value) if isinstance(value, float) else value


@settings(max_examples=100, derandomize=True, database=None, deadline=None)
@given(VALUES)
def test_any_nested_value_comes_back_exactly(value):
    assert exactly(stored(value)) == exactly(value)


def test_random_generators_and_jax_arrays_come_back():
    rng, key, half = np.random.default_rng(1), jax.random.key(2), jnp.ones(3, jnp.bfloat16) / 3
    rng.random(5)
    rng_copy, key_copy, half_copy = stored([rng, key, half])
    assert rng_copy.random() == rng.random() and key_copy == key
    assert isinstance(half_copy, jax.Array) and exactly(np.array(half_copy)) == exactly(
        np.array(half)
    )


class Keeper(NCM):
    """Its answers depend on all that it keeps."""

    shown = []
    steps_seen = ByClass(np.zeros(0))

    def __init__(self):
        self.total, self.drift = 0.0, np.zeros(16)
        self.visits = defaultdict(lambda: 0)
        self.kept = {}
        self.optimizer, self.lock = optax.sgd(0.1), threading.Lock()  # no state, as they stay

    def learn(self, learner, exposure):
        if learner.step == 1:
            self.counts, self.rng = Counter(), np.random.default_rng(0)
        self.learner = learner
        self.shown.append(tuple(exposure.classes))
        self.steps_seen.values[:] += 1
        self.total += 0.1
        self.drift += self.rng.normal(0, 0.01, 16)
        self.counts.update(example.label for example in exposure.examples)
        for name in exposure.classes:
            self.visits[name] += 1
            self.kept.setdefault(name, next(e for e in exposure.examples if e.label == name))
        features = learner.features([self.kept[name].image for name in learner.classes])
        weights = [self.counts[name] + self.visits[name] + self.total for name in learner.classes]
        weights = weights + self.steps_seen.values + len(self.shown)
        return NearestMean(weights[:, None] * features + self.drift)


def test_state_gives_the_same_bits_with_and_without_an_interruption(tmp_path, preset, monkeypatch):
    def run(out):
        stream = {"stream.steps": [["green", "red"], ["blue"], ["yellow"]]}
        jaxinc.run(preset, toy.split(), tmp_path / out, method=Keeper, settings=stream)
        return jaxinc.load(tmp_path / out / "model")

    unbroken = run("unbroken")
    for _ in range(2):
        with monkeypatch.context() as patch, pytest.raises(toy.Killed):
            toy.kill_at(patch, ClassStream, "prepare", 2)
            run("broken")
    toy.assert_same(broken := run("broken"), unbroken)

    state = broken.state
    assert set(state) == {
        "shown",
        "steps_seen",
        "total",
        "drift",
        "visits",
        "kept",
        "counts",
        "rng",
    }
    assert state["shown"] == [("green", "red"), ("blue",), ("yellow",)] and not Keeper.shown
    assert state["steps_seen"].values.tolist() == [3, 3, 2, 1] and state["total"] == 0.1 + 0.1 + 0.1
    assert exactly(state["counts"]) == exactly(Counter(green=6, red=6, blue=6, yellow=6))
    np.testing.assert_array_equal(state["kept"]["red"].image.pixels(8), toy.pictures("red", 1)[0])


def test_state_follows_rename_and_forget_and_outlives_its_files(tmp_path):
    model, data = tmp_path / "m", toy.folder(tmp_path / "data", ["blue", "green", "red"], 2)
    jaxinc.learn(model, data, method=Keeper, settings=toy.settings("ncm"))
    data.rename(tmp_path / "gone")
    jaxinc.rename(model, "red", "ruby")
    jaxinc.forget(model, "blue")
    jaxinc.learn(model, toy.arrays(["yellow"], 3))
    state = jaxinc.load(model).state
    assert state["counts"] == {"green": 2, "ruby": 2, "yellow": 3}
    assert state["visits"] == {"green": 1, "ruby": 1, "yellow": 1}
    assert {name: kept.label for name, kept in state["kept"].items()} == {
        name: name for name in ("green", "ruby", "yellow")
    }
    assert state["steps_seen"].values.tolist() == [2, 2, 1]


def local_object():
    class Tally:
        count = 0

    return Tally()


@pytest.mark.parametrize(
    ("change", "message"),
    [
        (lambda method: setattr(method, "new", [{"a": object()}]), "new holds a object"),
        (lambda method: setattr(method, "new", np.array([None])), "new holds a ndarray"),
        (lambda method: setattr(method, "new", defaultdict(list)), "new holds a defaultdict"),
        (lambda method: setattr(method, "rule", lambda: 2), "rule holds a function"),
        (lambda method: setattr(method.tally, "count", 1), "tally holds a Tally"),
    ],
)
def test_state_that_cannot_be_saved_is_one_line_and_never_lost(tmp_path, change, message):
    class Unsaved(NCM):
        def __init__(self):
            self.rule, self.tally = lambda: 1, local_object()

        def learn(self, learner, exposure):
            change(self)
            return super().learn(learner, exposure)

    with pytest.raises(UserError, match=f"^Unsaved.{message}, which cannot be saved.*$"):
        jaxinc.learn(
            tmp_path / "m", toy.arrays(["red"]), method=Unsaved, settings=toy.settings("ncm")
        )
    assert not list(tmp_path.iterdir())
