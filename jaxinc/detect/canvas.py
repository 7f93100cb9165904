"""An image's size at a task's scale, and the few padded sizes that a program is compiled for."""

from collections import Counter
from collections.abc import Sequence
from itertools import combinations
from math import ceil, prod

import numpy as np

from jaxinc.data.images import Picture, threads
from jaxinc.detect.boxes import STRIDE

Size = tuple[int, int]

_ASPECTS = 1, 1.35, 1.55, 1.8, 2.5, 3.5  # a longer image is shrunk to fit the last


def longest(scale: int) -> int:
    return int(scale * _ASPECTS[-1])


def scaled(size: Size, scale: int) -> Size:
    """With a short side of `scale`."""
    factor = min(scale / min(size), longest(scale) / max(size))
    return max(round(size[0] * factor), 1), max(round(size[1] * factor), 1)


def sides(scale: int) -> list[int]:
    """Those that a canvas can have, in whole cells."""
    return [STRIDE * ceil(scale * aspect / STRIDE) for aspect in _ASPECTS]


def canvas_for(size: Size, scale: int) -> Size:
    """For an image of the scaled `size`. It depends on no other image, so neither does a result."""
    width, height = (next(side for side in sides(scale) if side >= pixels) for pixels in size)
    return width, height


def shared_canvases(sizes: Sequence[Size], scale: int, most: int) -> dict[Size, list[int]]:
    """At most `most` canvases for training, each with the indices of its images."""
    chosen = [canvas_for(size, scale) for size in sizes]
    while len(counts := Counter(chosen)) > most:

        def waste(pair: tuple[Size, Size]) -> int:
            return sum(counts[one] * (prod(map(max, *pair)) - prod(one)) for one in pair)

        a, b = min(combinations(sorted(counts), 2), key=waste)
        chosen = [(max(a[0], b[0]), max(a[1], b[1])) if c in (a, b) else c for c in chosen]
    return {c: [row for row, own in enumerate(chosen) if own == c] for c in sorted(counts)}


def paint(
    images: Sequence[Picture],
    scale: int,
    canvas: Size,
    flips: Sequence[bool] | None = None,
    draft: bool = True,
) -> tuple[np.ndarray, np.ndarray]:
    """uint8 [n, height, width, 3] with each image at the top left, and their sizes [n, 2]."""
    sizes = [scaled(image.size, scale) for image in images]
    pixels = np.zeros((len(images), canvas[1], canvas[0], 3), np.uint8)
    for row, array in enumerate(threads().map(lambda i, s: i.resized(*s, draft), images, sizes)):
        height, width, _ = array.shape
        pixels[row, :height, :width] = array[:, ::-1] if flips and flips[row] else array
    return pixels, np.array(sizes, np.float32).reshape(-1, 2)
