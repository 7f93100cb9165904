"""Images with their boxes, labels or attention drawn on, for `predict` and for a run's report."""

import zlib
from collections.abc import Sequence
from itertools import count
from pathlib import Path
from typing import Literal, NamedTuple

import numpy as np
import PIL.Image
import PIL.ImageDraw

from jaxinc.data.images import Picture
from jaxinc.text import printable

Mark = tuple[str, float | None, Sequence[float]]  # a label, its score if it has one, and its box


class Illustration(NamedTuple):
    """A row of pictures that a run keeps for its report."""

    shows: Literal["exemplars", "detections", "bottom-up", "top-down"]
    of: str  # a class or a task
    pictures: Sequence[np.ndarray]  # uint8

    def save(self, path: Path) -> None:
        height = max(map(len, self.pictures))
        apart = [
            np.pad(one, ((0, height - len(one)), (0, 3), (0, 0)), constant_values=255)
            for one in self.pictures
        ]
        PIL.Image.fromarray(np.hstack(apart)).save(path, "JPEG", quality=88)


def illustration_file(run: Path, step: int, index: int) -> Path:
    """In a hidden folder, which is not taken for data if the run lies among some."""
    return run / ".pictures" / f"{step}-{index}.jpg"


def draw_boxes(image: Picture, marks: Sequence[Mark], height: int | None = None) -> np.ndarray:
    """At the image's own size, or scaled to fit `height` and four times that across."""
    from jaxinc.fonts import font_for  # Matplotlib is slow to import

    factor = height / max(image.size[1], image.size[0] / 4) if height else 1
    width, height = (max(round(side * factor), 1) for side in image.size)
    picture = PIL.Image.fromarray(image.resized(width, height))
    pen, stroke = PIL.ImageDraw.Draw(picture), max(round(max(width, height) / 350), 1)
    for label, score, corners in reversed(marks):  # the best on top
        box = [factor * float(x) for x in corners]
        colour = f"hsl({zlib.crc32(label.encode(errors='replace')) % 360}, 100%, 65%)"
        text = printable(label) + ("" if score is None else f" {score:.2f}")
        font = font_for(printable(label), 6 + 4 * stroke)
        corner = max(min(box[0] + stroke, picture.width - font.getlength(text)), 0), box[1]
        pen.rectangle(box, outline=colour, width=stroke)
        pen.rectangle(pen.textbbox(corner, text, font, stroke_width=stroke), fill=colour)
        pen.text(corner, text, "black", font)
    return np.asarray(picture)


def overlay_attention(pixels: np.ndarray, attention: np.ndarray) -> np.ndarray:
    """Dimmed to grey, under a map that runs from black through red and yellow to white."""
    shares = PIL.Image.fromarray((attention / max(attention.max(), 1e-12)).astype(np.float32))
    heat = np.asarray(shares.resize(pixels.shape[1::-1], PIL.Image.Resampling.BILINEAR))
    colours = (3 * heat[..., None] - np.arange(3)).clip(0, 1)
    return (0.4 * pixels.mean(2, keepdims=True) + 0.6 * 255 * colours).astype(np.uint8)


def save_drawing(image: Picture, marks: Sequence[Mark], folder: Path) -> Path:
    """Named after the image, with a number where that name is taken: nothing is overwritten."""
    picture, stem = PIL.Image.fromarray(draw_boxes(image, marks)), Path(image.name).stem
    names = (f"{stem}-{number}" if number > 1 else stem for number in count(1))
    paths = (folder / f"{name}.jpg" for name in names)
    path = next(path for path in paths if not path.exists())
    with path.open("xb") as file:
        picture.save(file, "JPEG", quality=92)
    return path
