from functools import partial

import jax
import numpy as np
import pytest

from jaxinc.detect import distillation, losses
from jaxinc.detect.matching import IGNORED, Targets
from jaxinc.detect.rpn import Proposals
from jaxinc.metrics.precision import overlaps

RNG = np.random.default_rng(0)
STUDENT, TEACHER = RNG.random((2, 5, 6, 8), np.float32)
OURS, THEIRS = RNG.random((2, 5, 6), np.float32)
CELLS = np.pad(np.ones((3, 4), bool), ((0, 2), (0, 2)))
close = partial(np.testing.assert_allclose, rtol=1e-4, atol=1e-7)


def unit(attention):
    return attention / np.linalg.norm(attention)


def equation_3(s, t, ours, theirs):
    return np.linalg.norm(unit(ours)[:, None] * s - unit(theirs)[:, None] * t) ** 2 / 2


def squares(features):
    return (features**2).sum(1)


LOSSES = {  # ours on padded maps, and the equation on the valid cells alone
    "bottom-up": (distillation.bottom_up, lambda s, t: equation_3(s, t, squares(s), squares(t))),
    "top-down": (
        lambda s, t, cells: distillation.attended(s, t, OURS, OURS, cells),
        lambda s, t: equation_3(s, t, OURS[CELLS], OURS[CELLS]),
    ),
    "feature": (distillation.uniform, lambda s, t: squares(s - t).mean() / 2),
    "attention": (
        distillation.attention_transfer,
        lambda s, t: ((unit(squares(s)) - unit(squares(t))) ** 2).mean(),
    ),
}


@pytest.mark.parametrize("name", LOSSES)
def test_a_loss_is_its_equation_on_the_valid_cells(name):
    loss, equation = LOSSES[name]
    run = jax.jit(jax.value_and_grad(loss))
    value, gradient = jax.device_get(run(STUDENT, TEACHER, CELLS))
    close(value, equation(STUDENT[CELLS], TEACHER[CELLS]))
    assert gradient[CELLS].all() and not gradient[~CELLS].any()
    close(run(STUDENT, STUDENT, CELLS)[0], 0)
    assert not any(part.any() for part in run(STUDENT, TEACHER, np.zeros_like(CELLS)))


def test_each_network_may_have_its_own_top_down_map():
    want = equation_3(STUDENT[CELLS], TEACHER[CELLS], OURS[CELLS], THEIRS[CELLS])
    close(jax.jit(distillation.attended)(STUDENT, TEACHER, OURS, THEIRS, CELLS), want)


def test_the_top_down_map_is_the_mean_of_the_filled_proposals():
    starts = RNG.integers(0, 40, (44, 2))
    boxes = np.hstack([starts, starts + RNG.integers(8, 40, (44, 2))])
    proposals, true, want = boxes[:40], boxes[40:], np.zeros((80, 96))
    for ious in overlaps(true[:2], proposals[:30])[0]:
        chosen = proposals[:30][ious > ious.max() / 2]
        for x1, y1, x2, y2 in chosen:
            want[y1:y2, x1:x2] += 1 / len(chosen)
    draw = partial(jax.jit(distillation.top_down_map, static_argnums=(2, 3)), rows=5, columns=6)
    offered = Proposals(proposals.astype(float), np.arange(40) < 30)
    got = draw(offered, Targets(true.astype(float), np.array([1, 2, IGNORED, 0]), None))
    close(got, want.reshape(5, 16, 6, 16).mean((1, 3)), atol=1e-6)
    assert not draw(offered, Targets(true.astype(float), np.zeros(4, int), None)).any()


def test_lwf_is_shmelkovs_loss():
    (logits, taught), (deltas, old) = RNG.normal(size=(2, 6, 3)), RNG.normal(size=(2, 6, 3, 4))
    centred = [x[:4] - x[:4].mean(1, keepdims=True) for x in (logits, taught)]
    errors = abs(deltas - old)[:4, 1:]
    want = np.square(centred[0] - centred[1]).mean()
    want += np.where(errors < 1, errors**2 / 2, errors - 0.5).sum(2).mean()
    run = partial(jax.jit(distillation.outputs), valid=np.arange(6) < 4)
    close(run((logits, deltas), (taught, old)), want)
    close(run((logits, deltas), (logits, deltas)), 0)

    def widen(array):
        return np.concatenate([array, RNG.normal(size=array.shape)], 1)

    wide = jax.tree.map(widen, ((logits, deltas), (taught, old)))
    close(run(*wide, slots=np.arange(6) < 3), want)


def test_afd_adds_both_terms_and_its_weight_cancels_the_size_of_the_features():
    s, t = STUDENT[CELLS], TEACHER[CELLS]
    bottom_up = equation_3(s, t, squares(s), squares(t))
    batch = STUDENT[None], TEACHER[None], OURS[None], CELLS[None]
    close(jax.jit(losses.afd_loss)(*batch), bottom_up + equation_3(s, t, OURS[CELLS], OURS[CELLS]))
    own = jax.jit(losses.afd_loss)(*batch, THEIRS[None])
    close(own, bottom_up + equation_3(s, t, OURS[CELLS], THEIRS[CELLS]))
    weights = jax.jit(losses.distillation_weight)(np.stack([TEACHER, 30 * TEACHER]), CELLS[None])
    close(weights, 1.5 / squares(t).mean() / np.array([1, 900]))
