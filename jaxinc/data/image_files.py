"""Open image files with Pillow: the header first, and then the pixels in bounded memory."""

import io
import re
import struct
import threading
from collections.abc import Iterator
from contextlib import closing, contextmanager
from functools import cache
from typing import IO, Any

import numpy as np
import PIL.ExifTags
import PIL.Image
import PIL.ImageFile

from jaxinc.data.decoding import Source
from jaxinc.errors import UserError

MAX_FILE_BYTES = 2 * 10**9  # above the largest image that is allowed, at 48 bits and uncompressed
PIXELS_AT_ONCE = 100_000_000  # over all threads. A larger image is decoded alone

_STREAMED_FORMATS = "PNG", "TIFF", "BMP", "PPM"
# Pillow reads through some of these to find their header, and no real one is larger than this.
_OTHER_FORMATS, _OTHER_BYTES = ("JPEG", "WEBP", "GIF", "AVIF", "JPEG2000"), 500 * 10**6
_HEIF_START = re.compile(rb"(?s).{4}ftyp(he[iv][cxms]|m[is]f1)")
_PNG_ORIENTATION = re.compile(rb"eXIf|..Xt(Raw profile type exif|XML:com.adobe.xmp)")
_DEEP_COLOUR = re.compile(r"(RGB[AX]?|LA);16[BLN]")
_TRANSPOSES = {
    2: PIL.Image.Transpose.FLIP_LEFT_RIGHT,
    3: PIL.Image.Transpose.ROTATE_180,
    4: PIL.Image.Transpose.FLIP_TOP_BOTTOM,
    5: PIL.Image.Transpose.TRANSPOSE,
    6: PIL.Image.Transpose.ROTATE_270,
    7: PIL.Image.Transpose.TRANSVERSE,
    8: PIL.Image.Transpose.ROTATE_90,
}


class _Budget:
    """Makes a thread wait until its pixels fit beside those that the others are decoding."""

    def __init__(self) -> None:
        self._taken, self._changed = 0, threading.Condition()

    @contextmanager
    def reserve(self, pixels: int) -> Iterator[None]:
        with self._changed:
            self._changed.wait_for(
                lambda: not self._taken or self._taken + pixels <= PIXELS_AT_ONCE
            )
            self._taken += pixels
        try:
            yield
        finally:
            with self._changed:
                self._taken -= pixels
                self._changed.notify_all()


_BUDGET = _Budget()


@cache
def _register_heif() -> None:
    import pi_heif

    pi_heif.register_heif_opener(thumbnails=False, depth_images=False, aux_images=False)


def _list_formats(file: IO[bytes]) -> tuple[str, ...]:
    if file.seek(0, io.SEEK_END) > _OTHER_BYTES:
        return _STREAMED_FORMATS
    file.seek(0)
    if _HEIF_START.match(file.read(12)):
        _register_heif()
        return "AVIF", "HEIF"  # which share some brands
    return *_STREAMED_FORMATS, *_OTHER_FORMATS


@contextmanager
def name_errors(name: str) -> Iterator[None]:
    """Turn a failure to decode within the block into a `UserError` about the image `name`."""
    try:
        yield
    except UserError:
        raise
    except PIL.UnidentifiedImageError as error:
        raise UserError(
            f"{name} is damaged or in a format that cannot be read: "
            "save it as JPEG or PNG, or remove it"
        ) from error
    except PIL.Image.DecompressionBombError as error:
        megapixels = 2 * (PIL.Image.MAX_IMAGE_PIXELS or 0) // 10**6
        raise UserError(f"{name} is over {megapixels} megapixels: cut it into tiles") from error
    except Exception as error:  # each decoder has errors of its own
        reason = " ".join(str(error).split()) or "it is damaged or too large"
        raise UserError(f"cannot read {name} ({reason}): replace or remove it") from error


@contextmanager
def open_picture(
    file: IO[bytes], name: str, draft: tuple[int, int] | None = None
) -> Iterator[PIL.ImageFile.ImageFile]:
    """Read an image's header, and hold room for its pixels while the block runs.

    Args:
        file: The image's bytes, in a file that can seek.
        name: What to call it in an error.
        draft: A large JPEG is decoded at a reduced size, no smaller than this.

    Raises:
        UserError: If the header, or anything that the block decodes, cannot be read.
    """
    with name_errors(name), PIL.Image.open(file, formats=_list_formats(file)) as picture:
        if draft:
            picture.draft(None, draft)
        # Closing frees the pixels before another thread takes their room.
        with _BUDGET.reserve(picture.width * picture.height), closing(picture):
            yield picture


def _read_orientation(picture: PIL.Image.Image) -> int:
    """The EXIF orientation that has been read so far, or 1 if it is missing or makes no sense."""
    try:  # the base class's method, since that of a PNG decodes all its pixels
        value = PIL.Image.Image.getexif(picture).get(PIL.ExifTags.Base.Orientation, 1)
    except (SyntaxError, ValueError, TypeError, struct.error):
        return 1
    return int(value) if value in range(1, 9) else 1


def _may_state_orientation(png: IO[bytes]) -> bool:
    """Whether a PNG has a chunk for it, which some programs write after the pixels."""
    position = 8
    while png.seek(position) and (start := png.read(32))[4:8].isalpha():
        if _PNG_ORIENTATION.match(start, 4):
            return True
        position += 12 + int.from_bytes(start[:4])
    return False


def read_header(picture: PIL.ImageFile.ImageFile, file: IO[bytes]) -> tuple[tuple[int, int], int]:
    """Return the upright size and the EXIF orientation of a `picture` that is open on `file`."""
    if picture.format == "HEIF":  # its decoder turns it, and resets the tag
        return picture.size, picture.info.get("original_orientation") or 1
    if picture.format == "PNG" and "exif" not in picture.info and _may_state_orientation(file):
        picture.load()
    orientation = _read_orientation(picture)
    # Pillow gives a TIFF's upright size, and any other format's stored size.
    sideways = orientation in (5, 6, 7, 8) and picture.format != "TIFF"
    return picture.size[::-1] if sideways else picture.size, orientation


def load_upright(picture: PIL.Image.Image) -> Source:
    """Decode `picture` and undo its EXIF orientation. Deep grey pixels come as an array [h, w]."""
    picture.load()
    # Not `exif_transpose`, which writes the tags back, and fails on one of the wrong type.
    if (orientation := _read_orientation(picture)) > 1:
        picture = picture.transpose(_TRANSPOSES[orientation])
    return np.asarray(picture) if picture.mode.startswith(("I", "F")) else picture


def _get_raw_mode(tile: Any) -> str:
    return str(tile.args[0] if isinstance(tile.args, tuple) else tile.args)


def has_deep_colour(picture: PIL.ImageFile.ImageFile) -> bool:
    """Return whether an unloaded `picture` has 16-bit channels, which Pillow cuts to 8 bits."""
    if picture.format not in ("PNG", "TIFF") or not picture.tile:
        return False
    return bool(_DEEP_COLOUR.fullmatch(_get_raw_mode(picture.tile[0])))


def load_deep_colour(picture: PIL.ImageFile.ImageFile, file: IO[bytes]) -> np.ndarray:
    """Decode a `picture` on `file` that `has_deep_colour` to upright uint16 [h, w, 3 or 4].

    Pillow keeps each value's high byte. Told the opposite byte order, it keeps the low one.
    """

    def load(one: PIL.ImageFile.ImageFile, mode: str) -> np.ndarray:
        one.tile = [
            tile._replace(args=(mode, *tile.args[1:]) if isinstance(tile.args, tuple) else mode)
            for tile in one.tile
        ]
        return np.asarray(load_upright(one))

    mode = _get_raw_mode(picture.tile[0])
    if mode.startswith("LA"):  # the four bytes of grey and alpha fit in one pass
        return load(picture, "RGBA").view(">u2")[..., [0, 0, 0, 1]]
    values = load(picture, mode).astype(np.uint16)
    values <<= 8
    with PIL.Image.open(file, formats=("PNG", "TIFF")) as again:
        values |= load(again, mode[:-1] + ("L" if mode.endswith("B") else "B"))
    return values
