"""Images with their boxes, labels or attention drawn on, for `predict` and for a run's report."""

import zlib
from collections.abc import Sequence
from itertools import count
from pathlib import Path
from typing import Literal, NamedTuple

import numpy as np
import PIL.Image
import PIL.ImageDraw

from jaxinc.data.drawings import COMMENT, QUALITY
from jaxinc.data.images import Picture
from jaxinc.utils.text import printable

Mark = tuple[str, float | None, Sequence[float]]  # a label, its score if it has one, and its box


class Illustration(NamedTuple):
    """A row of pictures that a run keeps for its report.

    Attributes:
        shows: What kind of pictures they are. `bottom-up` and `top-down` are attention maps.
        of: The class or task that they belong to.
        pictures: uint8 [height, width, 3] each, of any sizes.
    """

    shows: Literal["exemplars", "detections", "bottom-up", "top-down"]
    of: str
    pictures: Sequence[np.ndarray]

    def save(self, path: Path) -> None:
        """Write the pictures side by side as one JPEG, with white gaps."""
        height = max(map(len, self.pictures))
        padded = [
            np.pad(picture, ((0, height - len(picture)), (0, 3), (0, 0)), constant_values=255)
            for picture in self.pictures
        ]
        PIL.Image.fromarray(np.hstack(padded)).save(path, "JPEG", quality=88)


def illustration_file(run: Path, step: int, index: int) -> Path:
    """Return the path of illustration `index` (from 0) of `step` (from 1) in the folder `run`.

    It is in a hidden folder, so it is not read as data if the run lies within a data set.
    """
    return run / ".pictures" / f"{step}-{index}.jpg"


def draw_boxes(image: Picture, marks: Sequence[Mark], height: int | None = None) -> np.ndarray:
    """Draw labelled boxes on an image, in a colour for each label.

    Args:
        image: The image.
        marks: (label, score or None, [x1, y1, x2, y2] in the image's pixels) for each box.
            Earlier ones are drawn on top.
        height: If given, scale the image to fit this height and four times this width.

    Returns:
        uint8 [height, width, 3].
    """
    from jaxinc.reporting.fonts import font_for  # Matplotlib is slow to import

    factor = height / max(image.size[1], image.size[0] / 4) if height else 1
    width, height = (max(round(side * factor), 1) for side in image.size)
    picture = PIL.Image.fromarray(image.resized(width, height))
    draw, line_width = PIL.ImageDraw.Draw(picture), max(round(max(width, height) / 350), 1)
    for label, score, corners in reversed(marks):
        box = [factor * float(x) for x in corners]
        colour = f"hsl({zlib.crc32(label.encode(errors='replace')) % 360}, 100%, 65%)"
        text = printable(label) + ("" if score is None else f" {score:.2f}")
        font = font_for(printable(label), 6 + 4 * line_width)
        # Above a box that it would hide, if there is room.
        text_height = font.getbbox(text)[3] + line_width
        is_above = box[3] - box[1] < 3 * text_height and box[1] >= text_height
        left = max(min(box[0] + line_width, picture.width - font.getlength(text)), 0)
        corner = left, box[1] - text_height if is_above else box[1]
        draw.rectangle(box, outline=colour, width=line_width)
        draw.rectangle(draw.textbbox(corner, text, font, stroke_width=line_width), fill=colour)
        draw.text(corner, text, "black", font)
    return np.asarray(picture)


def overlay_attention(pixels: np.ndarray, attention: np.ndarray) -> np.ndarray:
    """Blend an attention map over a dimmed grey copy of an image.

    Args:
        pixels: uint8 [height, width, 3].
        attention: Non-negative [h, w], of any resolution. From 0 to its maximum, it is coloured
            from black through red and yellow to white.

    Returns:
        uint8 [height, width, 3].
    """
    normalised = PIL.Image.fromarray((attention / max(attention.max(), 1e-12)).astype(np.float32))
    heat = np.asarray(normalised.resize(pixels.shape[1::-1], PIL.Image.Resampling.BILINEAR))
    colours = (3 * heat[..., None] - np.arange(3)).clip(0, 1)
    return (0.4 * pixels.mean(2, keepdims=True) + 0.6 * 255 * colours).astype(np.uint8)


def save_drawing(image: Picture, marks: Sequence[Mark], folder: Path) -> Path:
    """Save `draw_boxes(image, marks)` as a JPEG in `folder`, and return its path.

    The file is named after the image, with a number if that name is taken: nothing is overwritten.
    A JPEG comment marks it as a drawing, so that it is never read as data.
    """
    picture, stem = PIL.Image.fromarray(draw_boxes(image, marks)), Path(image.name).stem
    names = (f"{stem}-{number}" if number > 1 else stem for number in count(1))
    paths = (folder / f"{name}.jpg" for name in names)
    path = next(path for path in paths if not path.exists())
    with path.open("xb") as file:
        picture.save(file, "JPEG", quality=QUALITY, comment=COMMENT)
    return path
