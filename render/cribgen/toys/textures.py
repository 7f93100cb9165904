"""Palettes and patterns. A toy's texture is an atlas: a column with a cell for each `Swatch`."""

from enum import IntEnum
from itertools import permutations

import numpy as np

from cribgen.seeds import derive_rng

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
_WHITE = (240, 240, 240)
_DARK = (32, 30, 34)
_CELL_HEIGHT = 96  # pixels; a cell is twice as wide


class Swatch(IntEnum):
    """The colour or pattern of a toy's part. The value is the index of its cell in the atlas."""

    MAIN = 0
    TRIM = 1
    ACCENT = 2
    PATTERN = 3  # TRIM on MAIN
    WHITE = 4
    DARK = 5


def make_palette(seed: int, index: int) -> np.ndarray:
    """Pick a toy's three colours.

    Args:
        seed: The catalogue's seed.
        index: The palette's index. Successive palettes cycle through the ten main colours, and
            the first 720 all differ.

    Returns:
        uint8 [3, 3], the main, trim and accent colours as rows of sRGB.
    """
    cycle, main = divmod(index + seed, len(_COLOURS))
    other_pairs = list(permutations(set(range(len(_COLOURS))) - {main}, 2))
    pairs = derive_rng("palettes", seed, main).permutation(sorted(other_pairs))
    return _COLOURS[[main, *pairs[cycle % len(pairs)]]]


def _sample_pattern(rng: np.random.Generator) -> np.ndarray:
    """Return a mask of where the trim colour goes in the patterned cell.

    Every pattern covers about a third, so that a colour histogram does not identify it.
    """
    # An imaginary step is a number of points, with both ends included.
    along, around = np.mgrid[0 : 1 : _CELL_HEIGHT * 1j, 0 : 1 : 2 * _CELL_HEIGHT * 1j]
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


def make_texture(palette: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    """Draw a toy's texture atlas.

    Args:
        palette: uint8 [3, 3], from `make_palette`.
        rng: Decides the pattern.

    Returns:
        uint8 [576, 192, 3], the cells from top to bottom in the order of `Swatch`.
    """
    cells = np.empty((len(Swatch), _CELL_HEIGHT, 2 * _CELL_HEIGHT, 3), np.uint8)
    main, trim, accent = palette
    cells[:] = np.array([main, trim, accent, main, _WHITE, _DARK])[:, None, None]
    cells[Swatch.PATTERN, _sample_pattern(rng)] = trim
    return np.concatenate(list(cells))


def compute_uv(swatch: Swatch, along: np.ndarray, around: np.ndarray) -> np.ndarray:
    """Map positions on a part to its cell of the atlas, with a margin against bleeding.

    Args:
        swatch: The cell.
        along: [...], the position along the part, from 0 to 1.
        around: [...], the position around the part, from 0 to 1.

    Returns:
        [..., 2], texture coordinates (u, v).
    """
    return np.stack([around, 1 - (swatch + 0.02 + 0.96 * along) / len(Swatch)], -1)
