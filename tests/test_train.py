"""The trainer, on two devices, against formulas in NumPy."""

import signal
from itertools import product

import jax
import jax.numpy as jnp
import numpy as np
import optax
import pytest
import toy
from flax import nnx

import jaxinc
from jaxinc import UserError
from jaxinc.classify.problem import CLASSIFICATION
from jaxinc.train import (
    OptimizerConfig,
    TrainStep,
    fit,
    make_optimizer,
    make_schedule,
    make_train_step,
    replicate,
    shard,
    snapshots,
)

_rng = np.random.default_rng(0)
X, Y = _rng.standard_normal((11, 3), np.float32), _rng.standard_normal((11, 2), np.float32)
BATCHES = [(X[i : i + 5], Y[i : i + 5]) for i in (0, 5, 10)]  # one device gets only padding
SGD = optax.sgd(0.1)


class Chain(nnx.Module):
    def __init__(self):
        rngs, normal = nnx.Rngs(0), nnx.initializers.normal(0.5)
        self.backbone = nnx.Linear(3, 4, bias_init=normal, rngs=rngs)
        self.head = nnx.Linear(4, 2, use_bias=False, rngs=rngs)

    def __call__(self, x):
        return self.head(self.backbone(x))


class Noisy(nnx.Module):
    """Flax's own layers with state, and an array of no elements."""

    def __init__(self):
        rngs = nnx.Rngs(0)
        self.norm = nnx.BatchNorm(3, momentum=0.5, rngs=rngs)
        self.dropout, self.head = nnx.Dropout(0.5, rngs=rngs), nnx.Linear(3, 2, rngs=rngs)
        self.empty = nnx.Param(jnp.zeros((0, 2)))

    def __call__(self, x):
        return self.head(self.dropout(self.norm(x))) + self.empty[...].sum()


def squared_error(module, batch):
    return {"error": (module(batch[0]) - batch[1]) ** 2}


def values(module):
    """Copies of its arrays, by dotted path."""
    state = nnx.to_flat_state(nnx.state(module, nnx.Not(nnx.RngKey)))
    return {".".join(path): np.array(variable[...]) for path, variable in state}


def gradients(w, x, y):
    """Of `squared_error` for a `Chain`."""
    hidden = x @ w["backbone.kernel"] + w["backbone.bias"]
    outer = 2 * (hidden @ w["head.kernel"] - y) / y.size
    inner = outer @ w["head.kernel"].T
    return {
        "backbone.bias": inner.sum(0),
        "backbone.kernel": x.T @ inner,
        "head.kernel": hidden.T @ outer,
    }


def assert_close(got, want):
    jax.tree.map(lambda a, b: np.testing.assert_allclose(a, b, rtol=1e-4, atol=1e-6), got, want)


WARM = np.array([0.25, 0.5, 0.75, 1, 1, 1])
DROP = np.array([1, 1, 1, 0.2, 0.2, 0.2])
COSINE = (1 + np.cos(np.pi * np.arange(6) / 6)) / 2


@pytest.mark.numerics
@pytest.mark.parametrize(
    ("options", "rates"),
    [
        ({}, DROP),
        ({"warmup": 4, "clip": 1.0, "decay_biases": False}, WARM * DROP),
        ({"lr_every": 1, "lr_marks": (), "backbone_lr_scale": 0.1}, DROP),
        ({"optimizer": "adamw", "momentum": 0.8}, DROP),
        (
            {"optimizer": "adamw", "schedule": "cosine", "warmup": 4, "clip": 1.0}
            | {"backbone_lr_scale": 0.1},
            WARM * COSINE,
        ),
    ],
)
def test_sgd_and_adamw_are_pytorchs_on_the_valid_rows(options, rates):
    config = OptimizerConfig(**{"weight_decay": 0.3, "lr_decay": 5, "lr_marks": (0.5,)} | options)
    module, batches = Chain(), [shard(batch, 5) for batch in BATCHES]
    want, clipped = values(module), 0
    fit(module, squared_error, make_optimizer(config, 0.1, 2, 3), batches, epochs=2)

    first, second, beta = dict.fromkeys(want, 0), dict.fromkeys(want, 0), config.momentum
    for count, (rate, batch) in enumerate(zip(0.1 * rates, BATCHES * 2, strict=True), 1):
        grads = gradients(want, *batch)
        norm = np.sqrt(sum((grad**2).sum() for grad in grads.values()))
        clipped += norm > 1
        for name, grad in grads.items():
            grad = grad * min((config.clip or np.inf) / norm, 1)
            exempt = "bias" in name and (config.optimizer == "adamw" or not config.decay_biases)
            decay = 0 if exempt else 0.3 * want[name]
            if config.optimizer == "sgd":
                change = first[name] = beta * first[name] + grad + decay
            else:
                first[name] = beta * first[name] + (1 - beta) * grad
                second[name] = 0.999 * second[name] + 0.001 * grad**2
                deviation = np.sqrt(second[name] / (1 - 0.999**count))
                change = first[name] / (1 - beta**count) / (deviation + 1e-8) + decay
            scale = config.backbone_lr_scale if "backbone" in name else 1
            want[name] = want[name] - rate * scale * change
    assert clipped
    assert_close(values(module), want)


@pytest.mark.numerics
@pytest.mark.parametrize(("marks", "every"), [((0.7, 0.9), None), ((1 / 3, 5 / 6), None), ((), 7)])
def test_each_drop_lands_on_the_first_update_past_its_mark(marks, every):
    config = OptimizerConfig(lr_marks=marks, lr_every=every, lr_decay=2)
    counts = np.arange(70 * 500)

    @jax.jit  # with the lengths in float32, as the optimiser's state holds them
    def rates(epochs, updates):
        return jax.vmap(make_schedule(config, 1.0, epochs, updates))(counts)

    for epochs, updates in product([1, 3, 6, 10, 20, 30, 49, 70], [1, 3, 7, 10, 41, 49, 500]):
        drops = range(every, epochs, every) if every else [mark * epochs for mark in marks]
        done = counts[: epochs * updates] / updates
        want = 0.5 ** sum((done >= drop - 1e-9 for drop in drops), np.zeros(len(done)))
        got = rates(np.float32(epochs), np.float32(updates))
        np.testing.assert_allclose(np.asarray(got)[: len(done)], want, rtol=1e-5)


@pytest.mark.parametrize(
    ("method", "epochs", "want"),
    [
        ("icarl-d", 70, [0.01] * 49 + [0.002] * 14 + [0.0004] * 7),
        ("lwf", 20, [0.01] * 14 + [0.002] * 4 + [0.0004] * 2),
        ("e2eil-d", 25, [0.01] * 10 + [0.001] * 10 + [0.0001] * 5),
        ("joint", 50, [0.01] * 30 + [0.001] * 20),
    ],
)
def test_rates_follow_section_c(method, epochs, want):
    config = CLASSIFICATION.find_method(method).make_settings().optimizer_config()
    schedule = make_schedule(config, 0.01, epochs, 1)
    assert [float(schedule(epoch)) for epoch in range(epochs)] == pytest.approx(want)
    assert config.weight_decay == (1e-5 if method in ("icarl-d", "lwf") else 1e-4)


def test_each_term_is_a_mean_over_the_rows_that_count_and_the_terms_add_up():
    def loss_fn(module, batch, weight):
        x, y = batch
        return squared_error(module, batch) | {
            "masked": (weight * module.head.kernel[0, 0] * x[:, 0], y[:, 0] <= 0),
            "none": (module.head.kernel[0, 0] * x[:, 0], y[:, 0] > 99),
            "infinite on zeros": module.head.kernel[0, 1] * jnp.log(abs(x[:, 0])),
        }

    module, (x, y) = Chain(), (X[:5], np.concatenate([Y[:4], -abs(Y[4:5])]))
    w, chosen, logs = values(module), x[y[:, 0] <= 0, 0].mean(), np.log(abs(x[:, 0])).mean()
    history = fit(module, loss_fn, SGD, [(x, y)], context=np.float32(3))
    hidden, (a, b) = x @ w["backbone.kernel"] + w["backbone.bias"], w["head.kernel"][0]
    means = {"error": ((hidden @ w["head.kernel"] - y) ** 2).mean(), "masked": 3 * a * chosen}
    means |= {"none": 0, "infinite on zeros": b * logs}
    assert_close(history, {name: [mean] for name, mean in means.items()})
    grads = gradients(w, x, y)
    grads["head.kernel"][0] += 3 * chosen, logs
    assert_close(values(module), {name: w[name] - 0.1 * grads[name] for name in w})


def test_the_history_has_each_epochs_mean_and_a_scalar_term_needs_even_batches():
    def loss_fn(module, batch):
        return {"mean": batch.mean()}

    def batches(epoch):
        return [np.float32([1, 3]) + 10 * epoch, lambda: np.float32([5, 7])]

    assert fit(Chain(), loss_fn, SGD, batches, epochs=2) == {"mean": [4, 9]}
    with pytest.raises(ValueError, match=r"the loss term mean .* this batch is padded"):
        fit(Chain(), loss_fn, SGD, [np.float32([1, 2, 3])])


@pytest.mark.parametrize(
    ("loss_fn", "batches", "error", "message"),
    [
        (lambda module, batch: batch[0], BATCHES, TypeError, "named terms"),
        (lambda module, batch: {"a": batch}, BATCHES, ValueError, "a mask"),
        (squared_error, [(X, Y[:4])], ValueError, "with one n"),
        (squared_error, iter(BATCHES[:1]), UserError, "epoch 2 has no batches"),
        (squared_error, [(X[:5] * 1e30, Y[:5])], UserError, "no longer finite"),
    ],
)
def test_a_mistake_is_named_and_leaves_the_module_alone(loss_fn, batches, error, message):
    with pytest.raises(error, match=message):
        fit(module := Chain(), loss_fn, SGD, batches, epochs=2)
    np.testing.assert_equal(values(module), values(Chain()))


def test_only_what_wrt_selects_trains_even_under_decay():
    module, optimizer = Chain(), optax.chain(optax.add_decayed_weights(0.5), SGD)
    want = values(module)
    fit(module, squared_error, optimizer, BATCHES[:1], wrt=nnx.PathContains("head"))
    grad = gradients(want, *BATCHES[0])["head.kernel"] + 0.5 * want["head.kernel"]
    assert_close(values(module), want | {"head.kernel": want["head.kernel"] - 0.1 * grad})


@pytest.mark.parametrize(
    "optimizer",
    [
        optax.contrib.schedule_free_sgd(0.1),  # its state starts as the parameters themselves
        optax.polyak_sgd(),  # it reads the loss
        optax.MultiSteps(optax.lion(0.1), 2),
    ],
)
def test_any_optimiser_does_what_it_does_in_a_plain_loop(optimizer):
    module, (x, y) = Chain(), BATCHES[0]
    want = values(module)
    fit(module, squared_error, optimizer, [(x, y)], epochs=2)
    state, update = optimizer.init(want), jax.jit(optimizer.update)
    for _ in range(2):
        output = (x @ want["backbone.kernel"] + want["backbone.bias"]) @ want["head.kernel"]
        changes, state = update(
            gradients(want, x, y), state, want, value=np.mean((output - y) ** 2)
        )
        want = {name: want[name] + np.asarray(changes[name]) for name in want}
    assert_close(values(module), want)


def test_flaxs_batch_norm_sees_the_whole_batch_and_dropout_never_repeats():
    def loss_fn(module, batch):
        x, rows = batch
        kept = (module.dropout(jnp.ones((len(x), 20))) > 0) @ 2.0 ** jnp.arange(20)
        return {"first": (kept, rows == 0), "other device": (kept, rows == 3), "y": module(x)}

    module = Noisy()
    history = fit(module, loss_fn, SGD, [(X[:5], np.arange(5))], epochs=2)
    again = fit(module, loss_fn, SGD, [(X[:5], np.arange(5))])
    assert len({*history["first"], *history["other device"], *again["first"]}) == 5
    got = values(module)
    assert_close(got["norm.mean"], 7 / 8 * X[:5].mean(0))
    assert_close(got["norm.var"], 1 / 8 + 7 / 8 * X[:5].var(0))


def test_a_step_consumes_its_state_and_nothing_of_the_users():
    def loss_fn(module, batch, teacher):
        return {"error": (module(batch) - 2 * teacher(batch)) ** 2}

    module, batch = Chain(), jnp.asarray(X[:4])
    nnx.update(module, replicate(nnx.state(module)))  # laid out just as a state is
    held, step = jax.tree.leaves(module), make_train_step(module, loss_fn, SGD)
    first = step.init(module)
    second, _ = step(first, batch, module)
    assert all(leaf.is_deleted() for leaf in jax.tree.leaves(first))
    assert not any(array.is_deleted() for array in (*held, batch))
    np.testing.assert_equal(values(module), values(Chain()))

    step.update_module(module, second)
    midway = values(module)
    third, _ = step(second, batch, module)
    np.testing.assert_equal(values(module), midway)
    assert (third.params["head.kernel"] != midway["head.kernel"]).all()


NOISY_ADAM = optax.chain(optax.add_noise(0.01, 0.5, jax.random.key(0)), optax.adam(0.1))


def train_noisily(folder=None, epochs=3):
    def batches(epoch):
        return [(X[k : k + 5], Y[k : k + 5]) for k in (epoch, epoch + 3)]

    module = Noisy()
    history = fit(module, squared_error, NOISY_ADAM, batches, epochs=epochs, checkpoint_dir=folder)
    return values(module), history


@pytest.fixture
def ctrl_c():
    before = signal.signal(signal.SIGINT, signal.default_int_handler)  # a background job ignores it
    yield lambda: signal.raise_signal(signal.SIGINT)
    signal.signal(signal.SIGINT, before)


def test_fit_resumes_bit_for_bit_after_ctrl_c_and_after_a_crash(tmp_path, monkeypatch, ctrl_c):
    unbroken, update, updates = train_noisily(), TrainStep.__call__, []

    def counted(*arguments):
        updates.append(None)
        if len(updates) == 2:  # at the end of an epoch
            ctrl_c()
        if len(updates) == 4:  # within one
            raise toy.Killed
        return update(*arguments)

    monkeypatch.setattr(TrainStep, "__call__", counted)
    with pytest.raises(KeyboardInterrupt):
        train_noisily(tmp_path)
    with monkeypatch.context() as patch, pytest.raises(toy.Killed):
        patch.setattr(snapshots, "INTERVAL_SECONDS", 0)
        train_noisily(tmp_path)
    for _ in range(2):  # the second call finds it finished
        np.testing.assert_equal(train_noisily(tmp_path), unbroken)
        assert len(updates) == 6 + 1

    with pytest.raises(UserError, match="holds other training"):
        train_noisily(tmp_path, epochs=2)
    with pytest.raises(UserError, match="holds other training"):
        fit(Chain(), squared_error, SGD, BATCHES, epochs=3, checkpoint_dir=tmp_path)
    next(tmp_path.rglob("_METADATA")).unlink()
    with pytest.raises(UserError, match="delete that folder"):
        train_noisily(tmp_path)


def test_fit_does_not_save_over_a_model(tmp_path):
    jaxinc.learn(tmp_path, toy.arrays(["red"]), settings=toy.settings())
    before = toy.contents(tmp_path)
    with pytest.raises(UserError, match="holds other training"):
        fit(Chain(), squared_error, SGD, BATCHES, checkpoint_dir=tmp_path)
    assert toy.contents(tmp_path) == before


def test_other_rates_and_lengths_share_one_program():
    traces = []

    def loss_fn(module, batch):
        traces.append(None)
        return squared_error(module, batch)

    for lr, epochs in (0.1, 1), (0.01, 3):
        optimizer = make_optimizer(OptimizerConfig(lr_marks=(0.5,)), lr, epochs, 2)
        fit(Chain(), loss_fn, optimizer, BATCHES[:2], epochs=epochs)
    assert len(traces) == 1


@pytest.mark.parametrize("method", ["icarl-d", "e2eil-d"])
@pytest.mark.slow
def test_a_stream_of_40_classes_compiles_its_step_twice(method, caplog):
    steps = [toy.examples([f"class {i}"], 2 + i % 5) for i in range(40)]
    jaxinc.train.step._compile.cache_clear()
    with jax.log_compiles():
        toy.taught(method, *steps, memory=40, epochs=1)
    compiled = [message for message in caplog.messages if message.startswith("Compiling")]
    # Only the training step takes random keys. It is compiled without a teacher, and with one.
    assert sum("uint32[" in message for message in compiled) == 2
    assert len(compiled) < 15  # and nothing else compiles for each class


@pytest.mark.slow
def test_the_replicas_agree_even_where_one_gets_only_padding(monkeypatch):
    update, updates = TrainStep.__call__, []

    def watched(step, state, batch, context):
        state, losses = update(step, state, batch, context)
        for leaf in jax.tree.leaves((state, losses)):
            first, second = leaf.addressable_shards
            np.testing.assert_array_equal(first.data, second.data)
        updates.append(batch.valid.sum(1).tolist())
        return state, losses

    monkeypatch.setattr(TrainStep, "__call__", watched)
    steps = toy.examples(["red", "blue"], 3), toy.examples(["green"], 13)
    toy.taught("icarl-d", *steps, epochs=1, batch_size=9, augment="icarl")
    assert updates[1:] == [[5, 4], [5, 4], [1, 0]]
