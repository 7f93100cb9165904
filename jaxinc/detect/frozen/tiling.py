"""The size at which the backbone sees an image, and the tiles into which a large one is cut.

An image is stretched to the nearest of a few shapes. Padding would take part in the attention.
"""

from collections.abc import Sequence

import numpy as np
from jax import Array

from jaxinc.data.records import BoxedImage
from jaxinc.detect.canvas import Size
from jaxinc.utils.arithmetic import ceil_div

ASPECTS = (4 / 3) ** np.arange(6)  # of the long side to the short one
ASPECT_BOUNDS = np.sqrt(ASPECTS[1:] * ASPECTS[:-1])

_SHORT_SIDES = 24, 36, 48, 72, 96, 144  # in cells: the scales that a task chooses from
_AMPLE_SIDE, _LEAST_SIDE = 1.1, 0.5  # of an object, in cells
_UNCUT, _TILE = 44, 32  # the most cells on a side that stays whole, and on a tile's otherwise


def choose_shape(size: Size) -> tuple[int, bool]:
    """Return the index into `ASPECTS` for an image of `size`, and whether it is tall."""
    index = int((max(size) / min(size) > ASPECT_BOUNDS).sum())
    return index, index > 0 and size[1] > size[0]


def count_tiles(cells: int) -> int:
    """Return the number of tiles along a side of so many `cells`."""
    return 1 if cells <= _UNCUT else ceil_div(cells, _TILE)


def count_cells(aspect: float, scale: int, stride: int) -> int:
    """Return the cells along a side that is `aspect` times the short one, in equal tiles."""
    cells = max(round(aspect * scale / stride), 1)
    return count_tiles(cells) * ceil_div(cells, count_tiles(cells))


def choose_grid(size: Size, scale: int, stride: int) -> Size:
    """Return the columns and rows of the map of an image of `size`."""
    index, tall = choose_shape(size)
    short, long = (count_cells(aspect, scale, stride) for aspect in (1, ASPECTS[index]))
    return (short, long) if tall else (long, short)


def split_tiles(x: Array, down: int, across: int) -> Array:
    """Cut [n, down × h, across × w, c] into tiles, [n × down × across, h, w, c]."""
    n, height, width, channels = x.shape
    tile = height // down, width // across
    x = x.reshape(n, down, tile[0], across, tile[1], channels).swapaxes(2, 3)
    return x.reshape(n * down * across, *tile, channels)


def join_tiles(x: Array, down: int, across: int) -> Array:
    """Lay tiles side by side again: the inverse of `split_tiles`."""
    count, height, width, channels = x.shape
    x = x.reshape(count // (down * across), down, across, height, width, channels).swapaxes(2, 3)
    return x.reshape(x.shape[0], down * height, across * width, channels)


def _measure_objects(images: Sequence[BoxedImage]) -> dict[str, list[float]]:
    """The root of each object's area as a share of its image's short side, by class."""
    sides: dict[str, list[float]] = {}
    for boxed in images:
        boxes = boxed.boxes[~boxed.ignored]
        shares = np.sqrt((boxes[:, 2:] - boxes[:, :2]).prod(1)) / min(boxed.image.size)
        for label, share in zip(boxed.objects, shares, strict=True):
            sides.setdefault(label, []).append(share)
    return sides


def choose_scale(images: Sequence[BoxedImage], stride: int) -> int:
    """Return the least short side at which the objects in `images` are larger than a cell.

    That is to hold for nine in ten of all objects, and for half of each class that has five or
    more. No image is enlarged to over twice its size for it.
    """
    sides = _measure_objects(images)
    medians = [np.median(own) for own in sides.values() if len(own) >= 5]
    small = min([np.quantile(np.concatenate(list(sides.values())), 0.1), *medians])
    limit = 2 * np.median([min(boxed.image.size) for boxed in images]) / stride
    choices = [cells for cells in _SHORT_SIDES if cells <= limit] or _SHORT_SIDES[:1]
    return stride * next((cells for cells in choices if cells * small >= _AMPLE_SIDE), choices[-1])


def find_tiny_classes(images: Sequence[BoxedImage], scale: int, stride: int) -> list[str]:
    """Return the classes of which most objects are too small to be learned at `scale`."""
    sides = _measure_objects(images)
    return sorted(name for name in sides if np.median(sides[name]) * scale < _LEAST_SIDE * stride)
