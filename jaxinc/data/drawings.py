"""Recognise the pictures that `--draw` writes, so that they are never learned."""

import io
import re
from collections.abc import Sequence
from functools import cache
from pathlib import Path

import numpy as np
import PIL.Image

from jaxinc.data.account import IMAGE, Account
from jaxinc.data.folders import is_image
from jaxinc.data.images import FileImage
from jaxinc.errors import UserError

COMMENT = b"drawn by jaxinc"  # the JPEG comment that marks a drawing
QUALITY = 92
_MAX_ORIGINALS = 16  # of one name, to compare an unmarked file with


def leave_out_drawings(paths: Sequence[Path], account: Account) -> list[Path]:
    """Return `paths` without the images that jaxinc drew on, which `account` takes.

    A drawing is known by its JPEG comment. One without it is known if it is encoded as drawings
    are, and shows another of the images, which it is named after, with a label drawn on.

    Raises:
        UserError: If all of the images are drawings.
    """
    images = list(filter(is_image, paths))
    if (drawings := _find_drawings(images)) and len(drawings) == len(images):
        raise UserError(f"{images[0]} and all other images are from --draw: pass the originals")
    account.leave_out(IMAGE, "that jaxinc drew on", (path for path in images if path in drawings))
    return [path for path in paths if path not in drawings]


def _find_drawings(images: Sequence[Path]) -> set[Path]:
    drawings: set[Path] = set()
    suspects: dict[Path, None] = {}
    for path in images:
        head = _read_head(path) if path.suffix == ".jpg" else b""
        if COMMENT in head:
            drawings.add(path)
        elif head.startswith(_unmarked_head()):
            suspects[path] = None
    if not suspects:
        return drawings

    beside = {(path.parent, path.stem): path for path in images}
    anywhere: dict[str, list[Path]] = {}
    for path in images:
        if path not in suspects and path not in drawings:
            anywhere.setdefault(path.stem, []).append(path)
    for path in suspects:
        stems = dict.fromkeys([path.stem, re.sub(r"-\d+$", "", path.stem)])
        originals = [beside.get((path.parent, stem), path) for stem in stems]
        originals += [one for stem in stems for one in anywhere.get(stem, [])[:_MAX_ORIGINALS]]
        if any(_is_drawn_on(path, original) for original in originals if original != path):
            drawings.add(path)
    return drawings


def _read_head(path: Path) -> bytes:
    try:
        with path.open("rb", buffering=0) as file:
            return file.read(256)
    except OSError:  # decoding names it later
        return b""


@cache
def _unmarked_head() -> bytes:
    """Return the start of every unmarked drawing: the JFIF header and the quantisation tables."""
    buffer = io.BytesIO()
    PIL.Image.new("RGB", (1, 1)).save(buffer, "JPEG", quality=QUALITY)
    return buffer.getvalue().partition(b"\xff\xc0")[0]


def _is_drawn_on(path: Path, original: Path) -> bool:
    """Return whether `path` shows `original`, except for marks in the colours of labels."""
    images = FileImage(path), FileImage(original)
    try:
        if images[0].size != images[1].size:
            return False
        drawn, plain = (image.resized(*image.size).astype(np.int16) for image in images)
    except UserError:
        return False
    difference = abs(drawn - plain).max(axis=2)
    changed = drawn[difference > 48]
    # Labels have any hue at full saturation and 65% lightness: their channels span 77 to 255.
    coloured = (changed.max(axis=1) > 200) & (abs(changed.min(axis=1) - 85) < 45)
    return bool(np.median(difference) < 16 and coloured.sum() > max(8, len(changed) / 8))
