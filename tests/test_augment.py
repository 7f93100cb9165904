import colorsys
import itertools
import re

import jax
import numpy as np
import pytest

from jaxinc.data.augment import RECIPES, shift_hsv


def draws(recipe, image, count=1500):
    keys = jax.random.split(jax.random.key(0), count)
    apply = jax.vmap(lambda key: RECIPES[recipe](key, image, lambda x: (x - 50) / 255))
    return np.asarray(jax.jit(apply)(keys))


@pytest.mark.parametrize("shift", [(0, 0, 0), (0.02, -0.05, 0.1), (-0.4, 0.3, -0.2)])
def test_hsv_shift_equals_colorsys(shift):
    pixels = np.random.default_rng(0).integers(256, size=(200, 3)).astype(np.float32)
    pixels[:4] = [(0, 0, 0), (255, 255, 255), (90, 90, 90), (255, 0, 255)]
    want = []
    for pixel in pixels:
        h, s, v = np.add(colorsys.rgb_to_hsv(*pixel / 255), shift)
        want.append(colorsys.hsv_to_rgb(h % 1, np.clip(s, 0, 1), np.clip(v, 0, 1)))
    np.testing.assert_allclose(shift_hsv(pixels[None], np.array(shift))[0] / 255, want, atol=1e-5)


def test_compiled_hsv_shift_handles_tied_channels_and_tests_no_float_for_equality():
    pixels = np.float32(list(itertools.product([0, 77, 77.00001, 200], repeat=3)))
    shift = np.float32([0.3, 0, 0])
    hsv = [colorsys.rgb_to_hsv(*(pixel * 1.1 / 255)) for pixel in pixels]
    want = [colorsys.hsv_to_rgb((h + 0.3) % 1, s, v) for h, s, v in hsv]
    brightened = jax.jit(lambda image: shift_hsv(image * 1.1, shift))
    np.testing.assert_allclose(brightened(pixels[None])[0] / 255, want, atol=1e-5)
    assert not re.search(r"compare +EQ.*xf32>", brightened.lower(pixels[None]).as_text())


def test_crops_pad_with_zeros_after_normalising_and_reach_every_offset():
    image = np.random.default_rng(0).integers(51, 256, (10, 10, 3)).astype(np.float32)
    padded = np.pad(image - 50, ((4, 4), (4, 4), (0, 0))).astype(int)
    windows = [padded[i : i + 10, j : j + 10] for i in range(9) for j in range(9)]
    want = {w[:, ::direction].tobytes() for w in windows for direction in (1, -1)}
    assert {np.rint(d * 255).astype(int).tobytes() for d in draws("crop-flip", image)} == want


def test_icarl_jitter_spans_the_supplements_ranges():
    colour = np.array([60, 150, 110], np.float32)
    centres = draws("icarl", np.tile(colour, (9, 9, 1)))[:, 4, 4] + 50 / 255
    shifts = np.subtract(
        [colorsys.rgb_to_hsv(*c) for c in centres], colorsys.rgb_to_hsv(*colour / 255)
    )
    np.testing.assert_allclose([-shifts.min(0), shifts.max(0)], [(0.02, 0.05, 0.1)] * 2, rtol=0.02)


def test_e2eil_draws_its_operations_with_the_supplements_odds():
    image = np.tile(np.float32([100, 150, 150]), (9, 9, 1))
    image[:, 0, 2] = 70  # shows a flip
    out = draws("e2eil", image) * 255
    red, green = out[:, 4, 4, 0], out[:, 4, 4, 1]
    same = np.isclose(red, 50) & np.isclose(green, 100)
    brightened, scaled = np.isclose(green - red, 50) & ~same, np.isclose(green, 2 * red) & ~same
    assert (same | brightened | scaled).all()
    np.testing.assert_allclose([same.mean(), brightened.mean(), scaled.mean()], 1 / 3, atol=0.04)
    np.testing.assert_allclose(np.ptp(red[brightened]), 126, atol=2)
    np.testing.assert_allclose(np.quantile(red[scaled], [0, 1]) / 50, [0.2, 1.8], atol=0.02)
    whole = out[(out[..., 1] != 0).all((1, 2))]
    assert len(whole) / len(out) == pytest.approx(0.5, abs=0.04)
    assert (whole[:, 0, 0, 2] < whole[:, 0, 8, 2]).mean() == pytest.approx(0.5, abs=0.05)


def test_handheld_turns_all_eight_ways_and_spans_its_exposures():
    image = np.full((13, 13, 3), 100, np.float32)
    ramp = image + 3 * np.arange(13)[:, None, None] + np.arange(13)[None, :, None]
    middle = draws("handheld", ramp / 2)[:, 5:7, 5:7].mean(-1)  # no crop reaches it
    down, across = middle[:, 1, 0] - middle[:, 0, 0], middle[:, 0, 1] - middle[:, 0, 0]
    _, counts = np.unique(
        [down > 0, across > 0, abs(down) > abs(across)], axis=1, return_counts=True
    )
    np.testing.assert_allclose(counts / len(middle), [1 / 8] * 8, atol=0.03)
    values = draws("handheld", image)[:, 6, 6].max(-1) + 50 / 255
    want = np.array([1 / 1.8, 1, 1.8]) * 100 / 255 + [-0.1, 0, 0.1]
    np.testing.assert_allclose(np.quantile(values, [0, 0.5, 1]), want, atol=0.025)
