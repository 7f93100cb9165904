"""Close-ups of an image, with true boxes and detections drawn on."""

from collections.abc import Sequence
from itertools import pairwise
from typing import Literal, NamedTuple

import numpy as np
import PIL.Image
import PIL.ImageDraw

from jaxinc.data.images import Picture

Style = Literal["truth", "detection", "other", "ignored"]
LEGEND = (
    "The true box is solid green, and the detection dashed orange. "
    "Other true boxes are thin and green, and ignored ones thin and grey."
)

_SIDE = 256  # of a crop as it is drawn, in pixels
_CONTEXT, _MIN_WINDOW = 2, 64  # a window's side: as a multiple of its subject's, and in pixels
_DASH = 9
_PENS: dict[Style, tuple[str, int]] = {
    "truth": ("#2bff6a", 3),
    "detection": ("#ff8a00", 3),
    "other": ("#00c853", 1),
    "ignored": ("#909090", 1),
}


class Crop(NamedTuple):
    """A close-up. Boxes are [x1, y1, x2, y2] in the image's pixels.

    Attributes:
        subject: The box that must be in view. Its surroundings are shown too.
        outlines: The boxes to draw. Later ones are drawn on top.
    """

    subject: Sequence[float]
    outlines: Sequence[tuple[Style, Sequence[float]]] = ()


def draw_crops(image: Picture, crops: Sequence[Crop]) -> list[PIL.Image.Image]:
    """Draw close-ups of one image, which is decoded once and no larger than they need.

    Args:
        image: The image.
        crops: At least one.

    Returns:
        A picture for each of `crops`, whose long side has 256 pixels.
    """
    size = np.array(image.size)
    windows = [_choose_window(np.array(crop.subject), size) for crop in crops]
    zooms = [_SIDE / (window[2:] - window[:2]).max() for window in windows]
    decoded = _round_size(size * min(max(zooms), 1))
    whole, pictures = PIL.Image.fromarray(image.resized(*decoded)), []
    for crop, window, zoom in zip(crops, windows, zooms, strict=True):
        left, top, right, bottom = window / np.tile(size, 2) * np.tile(decoded, 2)
        shown = _round_size((window[2:] - window[:2]) * zoom)
        picture = whole.resize(shown, PIL.Image.Resampling.BILINEAR, (left, top, right, bottom))
        draw = PIL.ImageDraw.Draw(picture)
        for style, box in crop.outlines:
            _draw_outline(draw, (np.array(box) - np.tile(window[:2], 2)) * zoom, style)
        pictures.append(picture)
    return pictures


def _round_size(size: np.ndarray) -> tuple[int, int]:
    return max(round(size[0]), 1), max(round(size[1]), 1)


def _choose_window(box: np.ndarray, size: np.ndarray) -> np.ndarray:
    """A square around `box`, moved and then cut to lie within an image of `size`."""
    sides = np.minimum(max(_CONTEXT * (box[2:] - box[:2]).max(), _MIN_WINDOW), size)
    start = ((box[:2] + box[2:] - sides) / 2).clip(0, size - sides)
    return np.concatenate([start, np.minimum(start + sides, size)])


def _draw_outline(draw: PIL.ImageDraw.ImageDraw, box: np.ndarray, style: Style) -> None:
    (colour, width), (left, top, right, bottom) = _PENS[style], box.tolist()
    corners = [(left, top), (right, top), (right, bottom), (left, bottom), (left, top)]
    lines = [corners]
    if style == "detection":
        lines = []
        for start, end in pairwise(np.array(corners)):
            dashes = int(np.abs(end - start).max() / (2 * _DASH)) + 1
            ends = np.linspace(start, end, 2 * dashes).reshape(-1, 2, 2)
            lines += [[tuple(point) for point in dash] for dash in ends.tolist()]
    if width > 1:  # a dark edge keeps it visible on its own colour
        for line in lines:
            draw.line(line, "black", width + 2)
    for line in lines:
        draw.line(line, colour, width)
