"""An image's size at a task's scale, and the few padded sizes that a program is compiled for."""

from collections import Counter
from collections.abc import Sequence
from itertools import combinations
from math import ceil, prod

import numpy as np

from jaxinc.data.images import Picture, threads

Size = tuple[int, int]  # width and height

_ASPECTS = 1, 1.35, 1.55, 1.8, 2.5, 3.5  # a longer image is shrunk to fit the last


def max_side(scale: int) -> int:
    """Return the longest side that an image can have at `scale`."""
    return int(scale * _ASPECTS[-1])


def scale_size(size: Size, scale: int) -> Size:
    """Return `size` with a short side of `scale`, or less if the long side would be too long."""
    factor = min(scale / min(size), max_side(scale) / max(size))
    return max(round(size[0] * factor), 1), max(round(size[1] * factor), 1)


def canvas_sides(scale: int, stride: int) -> list[int]:
    """Return the sides that a canvas can have, which are whole cells of `stride` pixels."""
    return [stride * ceil(scale * aspect / stride) for aspect in _ASPECTS]


def choose_canvas(size: Size, scale: int, stride: int) -> Size:
    """Return the canvas for an image of `size`. No other image affects it, or so its results."""
    sides = canvas_sides(scale, stride)
    width, height = (next(s for s in sides if s >= pixels) for pixels in scale_size(size, scale))
    return width, height


def share_canvases(canvases: Sequence[Size], count: int) -> list[Size]:
    """Enlarge `canvases`, with the least waste at each merge, until at most `count` differ."""
    shared = list(canvases)
    while len(counts := Counter(shared)) > count:

        def waste(pair: tuple[Size, Size]) -> int:
            return sum(counts[one] * (prod(map(max, *pair)) - prod(one)) for one in pair)

        a, b = min(combinations(sorted(counts), 2), key=waste)
        shared = [(max(a[0], b[0]), max(a[1], b[1])) if c in (a, b) else c for c in shared]
    return shared


def group_by_canvas(canvases: Sequence[Size]) -> dict[Size, list[int]]:
    """Return the indices of each of the distinct `canvases`, which are sorted."""
    groups: dict[Size, list[int]] = {canvas: [] for canvas in sorted(set(canvases))}
    for row, canvas in enumerate(canvases):
        groups[canvas].append(row)
    return groups


def resize_and_pad(
    images: Sequence[Picture],
    scale: int,
    canvas: Size,
    flips: Sequence[bool] | None = None,
    draft: bool = True,
) -> tuple[np.ndarray, np.ndarray]:
    """Put each image at the top left of a canvas.

    Args:
        images: n images.
        scale: Their short side after resizing.
        canvas: The padded width and height.
        flips: Which to mirror.
        draft: Whether a large JPEG may be decoded at a reduced size.

    Returns:
        uint8 [n, height, width, 3], and the resized images' sizes [n, 2].
    """
    sizes = [scale_size(image.size, scale) for image in images]
    pixels = np.zeros((len(images), canvas[1], canvas[0], 3), np.uint8)
    for row, array in enumerate(threads().map(lambda i, s: i.resized(*s, draft), images, sizes)):
        height, width, _ = array.shape
        pixels[row, :height, :width] = array[:, ::-1] if flips and flips[row] else array
    return pixels, np.array(sizes, np.float32).reshape(-1, 2)
