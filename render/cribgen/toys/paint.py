"""Palettes and patterns. A toy's texture is a column of cells, one for each `Paint`."""

from enum import IntEnum
from itertools import permutations

import numpy as np

from cribgen.seeds import generator

_COLOURS = np.array(
    [
        (246, 208, 44),  # yellow
        (214, 48, 44),  # red
        (44, 96, 208),  # blue
        (68, 168, 70),  # green
        (242, 136, 32),  # orange
        (36, 178, 184),  # turquoise
        (232, 222, 196),  # cream
        (134, 76, 188),  # purple
        (240, 132, 176),  # pink
        (150, 96, 54),  # brown
    ],
    np.uint8,
)
_CELL = 96


class Paint(IntEnum):
    MAIN = 0
    TRIM = 1
    ACCENT = 2
    PATTERN = 3  # TRIM on MAIN
    WHITE = 4
    DARK = 5


def palette(seed: int, number: int) -> np.ndarray:
    """The main, trim and accent colours. The main ones take turns; the first 720 all differ."""
    turn, main = divmod(number + seed, len(_COLOURS))
    others = list(permutations(set(range(len(_COLOURS))) - {main}, 2))
    pairs = generator("palettes", seed, main).permutation(sorted(others))
    return _COLOURS[[main, *pairs[turn % len(pairs)]]]


def _pattern(rng: np.random.Generator) -> np.ndarray:
    """Where the trim colour goes. Each covers a third, so that colour alone does not name it."""
    along, around = np.mgrid[0 : 1 : _CELL * 1j, 0 : 1 : 2 * _CELL * 1j]
    bands = int(rng.integers(3, 6))
    row, column = along * bands, around * 2 * bands
    patterns = [
        row % 1 < 1 / 3,  # hoops
        column % 1 < 1 / 3,  # stripes
        np.hypot(row % 1 - 0.5, (column + np.floor(row) / 2) % 1 - 0.5) < 0.326,  # spots
        (row + abs(column % 1 - 0.5)) % 1 < 1 / 3,  # zigzags
        (row % 1 < 0.18) | (column % 1 < 0.18),  # checks
        (row + column / 2) % 1 < 1 / 3,  # a spiral
    ]
    return patterns[rng.integers(len(patterns))]


def texture(colours: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    cells = np.empty((len(Paint), _CELL, 2 * _CELL, 3), np.uint8)
    cells[:] = np.array([*colours, colours[0], (240, 240, 240), (32, 30, 34)])[:, None, None]
    cells[Paint.PATTERN, _pattern(rng)] = colours[1]
    return np.concatenate(list(cells))


def cell_uv(paint: Paint, along: np.ndarray, around: np.ndarray) -> np.ndarray:
    """Texture coordinates that stay clear of the neighbouring cells."""
    return np.stack([around, 1 - (paint + 0.02 + 0.96 * along) / len(Paint)], -1)
