from functools import partial

import jax
import numpy as np
import pytest
import toy

from jaxinc.classify.methods import find_method
from jaxinc.classify.teaching import settings_for
from jaxinc.engine import parallel, training


def squared_error(params, stats, context, batch, mask):
    return (batch[0] @ params - batch[1]) ** 2, stats


@pytest.mark.parametrize("extras", [{}, {"warmup": 4, "clip": 3.0, "bias_decay": 0.0}])
def test_the_loop_is_pytorchs_sgd_on_the_real_rows(extras):
    rng = np.random.default_rng(0)
    x, y = rng.standard_normal((11, 3), np.float32), rng.standard_normal(11, np.float32)
    batches = [(x[i : i + 5], y[i : i + 5]) for i in (0, 5, 10)]  # one device gets only padding
    sharded = [partial(parallel.shard, batch, 5) for batch in batches]
    schedule = training.Schedule(2, 0.1, 0.9, 0.01, drops=[1], decay=5, **extras)
    got, _ = training.train(squared_error, x[0], {}, {}, lambda _: iter(sharded), 3, schedule, "")

    want, velocity = x[0], 0
    rates = [0.025, 0.05, 0.075] if extras else [0.1] * 3
    for rate, (xs, ys) in zip(rates + [0.02] * 3, batches * 2, strict=True):
        grad = 2 * xs.T @ (xs @ want - ys) / len(xs)
        grad = grad * min(3 / np.linalg.norm(grad), 1) if extras else grad + 0.01 * want
        velocity = 0.9 * velocity + grad
        want = want - rate * velocity
    np.testing.assert_allclose(got, want, rtol=1e-4)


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
    schedule = settings_for(find_method(method)).schedule(epochs, 0.01)
    assert [schedule.rate(epoch) for epoch in range(epochs)] == pytest.approx(want)
    assert schedule.weight_decay == (1e-5 if method in ("icarl-d", "lwf") else 1e-4)


@pytest.mark.parametrize("method", ["icarl-d", "e2eil-d"])
def test_a_stream_of_40_classes_compiles_its_step_at_most_3_times(method, caplog):
    steps = [toy.examples([f"class {i}"], 2 + i % 5) for i in range(40)]
    training.compiled_step.cache_clear()
    with jax.log_compiles():
        toy.taught(method, *steps, memory=40, epochs=1)
    compiled = [message for message in caplog.messages if message.startswith("Compiling")]
    # Only the training step takes random keys.
    assert 1 <= sum("uint32[" in message for message in compiled) <= 3
    assert len(compiled) < 15  # and nothing else compiles for each class


def test_the_replicas_agree_even_where_one_gets_only_padding(monkeypatch):
    compiled, updates = training.compiled_step, []

    def watched(objective):
        def step(*arguments):
            state, loss = compiled(objective)(*arguments)
            for leaf in jax.tree.leaves(state):
                first, second = leaf.addressable_shards
                np.testing.assert_array_equal(first.data, second.data)
            updates.append(arguments[2][1].sum(1).tolist())
            return state, loss

        return step

    monkeypatch.setattr(training, "compiled_step", watched)
    steps = toy.examples(["red", "blue"], 3), toy.examples(["green"], 13)
    toy.taught("icarl-d", *steps, epochs=1, batch_size=9, augment="icarl")
    assert updates[1:] == [[5, 4], [5, 4], [1, 0]]
