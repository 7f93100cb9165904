"""Copies of images with their boxes and labels drawn on."""

import zlib
from collections.abc import Sequence
from itertools import count
from pathlib import Path

import PIL.Image
import PIL.ImageDraw
import PIL.ImageFont

from jaxinc.data.images import Picture
from jaxinc.text import printable

Mark = tuple[str, float, Sequence[float]]  # a label, its score and its box


def save_drawing(image: Picture, marks: Sequence[Mark], folder: Path) -> Path:
    """Named after the image, with a number where that name is taken: nothing is overwritten."""
    picture = PIL.Image.fromarray(image.resized(*image.size))
    pen, stroke = PIL.ImageDraw.Draw(picture), max(round(max(image.size) / 350), 1)
    font = PIL.ImageFont.load_default(6 + 4 * stroke)
    for label, score, box in reversed(marks):  # the best on top
        colour = f"hsl({zlib.crc32(label.encode(errors='replace')) % 360}, 100%, 65%)"
        text = f"{printable(label)} {score:.2f}"
        corner = max(min(box[0] + stroke, picture.width - font.getlength(text)), 0), box[1]
        pen.rectangle(box, outline=colour, width=stroke)
        pen.rectangle(pen.textbbox(corner, text, font, stroke_width=stroke), fill=colour)
        pen.text(corner, text, "black", font)
    stem = Path(image.name).stem
    names = (f"{stem}-{number}" if number > 1 else stem for number in count(1))
    paths = (folder / f"{name}.jpg" for name in names)
    path = next(path for path in paths if not path.exists())
    with path.open("xb") as file:
        picture.save(file, "JPEG", quality=92)
    return path
