"""Lazily decoded images, which come out as upright RGB however they were saved."""

import hashlib
import io
from abc import ABC, abstractmethod
from collections.abc import Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from functools import cache, cached_property
from pathlib import Path
from typing import Self

import numpy as np
import PIL.ExifTags
import PIL.Image
import PIL.ImageOps

from jaxinc.errors import UserError

DIGEST_BYTES = 16
_FORMATS = ("JPEG", "PNG", "WEBP", "TIFF", "BMP", "GIF", "PPM", "AVIF", "JPEG2000")


def _hash(content: bytes) -> bytes:
    return hashlib.sha256(content).digest()[:DIGEST_BYTES]


@cache
def threads() -> ThreadPoolExecutor:
    """Return the process's shared thread pool for decoding."""
    return ThreadPoolExecutor(thread_name_prefix="jaxinc-decode")


def draft_size(width: int, height: int) -> tuple[int, int]:
    """Return the size to pass to Pillow's `draft` before resizing to `width` × `height`.

    A large JPEG decodes faster at a fraction of its size, which Pillow keeps above this one.
    """
    return (2 * max(width, height),) * 2


class Image(ABC):
    """An image that is decoded when its pixels are asked for.

    A subclass implements `pixels`, and `_content`, which returns the bytes that `digest` hashes.

    Attributes:
        name: Its path or another description, for messages and predictions.
    """

    name: str

    @cached_property
    def digest(self) -> bytes:
        """A hash of the image's content. Saved models hold these, so it must never change."""
        return _hash(self._content())

    @abstractmethod
    def _content(self) -> bytes: ...

    @abstractmethod
    def pixels(self, size: int) -> np.ndarray:
        """Return the whole image stretched to uint8 [size, size, 3]."""

    @classmethod
    def many(cls, images: Sequence[Self], size: int) -> Iterator[np.ndarray]:
        """Yield each image as uint8 [size, size, 3], decoding in parallel in bounded memory."""
        for start in range(0, len(images), 256):
            yield from threads().map(lambda image: image.pixels(size), images[start : start + 256])


class Picture(Image):
    """A whole image with a size of its own, unlike a patch. Boxes can refer to its pixels."""

    @property
    def orientation(self) -> int:
        """The EXIF orientation of the stored pixels, from 1 (upright) to 8."""
        return 1

    @property
    @abstractmethod
    def size(self) -> tuple[int, int]:
        """The width and height when upright."""

    @abstractmethod
    def resized(self, width: int, height: int, draft: bool = True) -> np.ndarray:
        """Return the upright image resized bilinearly to uint8 [height, width, 3].

        With `draft`, a large JPEG is decoded at a reduced size first, which is faster.
        """

    def pixels(self, size: int) -> np.ndarray:
        return self.resized(size, size)


class EncodedImage(Picture):
    """An image whose content is the bytes of an image file."""

    @cached_property
    def _header(self) -> tuple[tuple[int, int], int]:
        with self._open() as picture:
            orientation = picture.getexif().get(PIL.ExifTags.Base.Orientation, 1)
            # Pillow gives a TIFF's upright size, and any other format's stored size.
            sideways = orientation in (5, 6, 7, 8) and picture.format != "TIFF"
            return picture.size[::-1] if sideways else picture.size, orientation

    @property
    def size(self) -> tuple[int, int]:
        return self._header[0]

    @property
    def orientation(self) -> int:
        return self._header[1]

    def resized(self, width: int, height: int, draft: bool = True) -> np.ndarray:
        with self._open() as picture:
            if draft:
                picture.draft(None, draft_size(width, height))
            return _resize(_to_upright_rgb(picture, self.name), width, height)

    @contextmanager
    def _open(self) -> Iterator[PIL.Image.Image]:
        content = io.BytesIO(self._content())
        try:
            with PIL.Image.open(content, formats=_FORMATS) as picture:
                yield picture
        except PIL.UnidentifiedImageError as error:
            raise UserError(
                f"{self.name} is damaged or in a format that cannot be read: "
                "save it as JPEG or PNG, or remove it"
            ) from error
        except PIL.Image.DecompressionBombError as error:
            megapixels = 2 * (PIL.Image.MAX_IMAGE_PIXELS or 0) // 10**6
            raise UserError(
                f"{self.name} is over {megapixels} megapixels: cut it into tiles"
            ) from error
        except (OSError, ValueError, SyntaxError) as error:
            raise UserError(f"cannot read {self.name} ({error}): replace or remove it") from error


class FileImage(EncodedImage):
    """An image file, which is read each time that it is needed."""

    def __init__(self, path: str | Path) -> None:
        self.name = str(path)

    def _content(self) -> bytes:
        try:
            return Path(self.name).read_bytes()
        except OSError as error:
            raise UserError(
                f"cannot read {self.name} ({error.strerror}): check the path"
            ) from error


class ArrayImage(Picture):
    """An image in memory.

    Args:
        array: A PIL image, or an array [h, w] or [h, w, c] with 1, 3 or 4 channels, which may be a
            view of a memory map. It holds integers from 0 to 255, uint16, or floats from 0 to 1.
        name: What to call it in messages and predictions.
        digest: The digest of the image that this is a copy of, to use in place of its own.
    """

    def __init__(
        self, array: np.ndarray | PIL.Image.Image, name: str, digest: bytes | None = None
    ) -> None:
        if isinstance(array, PIL.Image.Image):
            array = np.asarray(_to_upright_rgb(array, name))
        self.array, self.name = _as_numeric_array(array, name), name
        shape = self.array.shape
        if len(shape) not in (2, 3) or shape[2:] not in ((), (1,), (3,), (4,)) or 0 in shape:
            raise UserError(f"{name} has shape {shape}: pass [height, width, 3], channels last")
        if digest is not None:
            self.digest = digest

    def _content(self) -> bytes:
        return str(self.array.shape).encode() + _to_uint8(self.array, self.name).tobytes()

    @property
    def size(self) -> tuple[int, int]:
        return self.array.shape[1], self.array.shape[0]

    def resized(self, width: int, height: int, draft: bool = True) -> np.ndarray:
        array = _to_uint8(self.array, self.name)
        if array.shape == (height, width, 3):
            return array
        picture = PIL.Image.fromarray(array[..., 0] if array.shape[2:] == (1,) else array)
        return _resize(_to_upright_rgb(picture, self.name), width, height)


def _as_numeric_array(value: object, name: str) -> np.ndarray:
    problem = f"{name} ({type(value).__name__}) is not an image"
    remedy = "pass a path, a PIL image, or numbers of shape [height, width, 3]"
    try:
        array = np.asarray(value)
    except (TypeError, ValueError) as error:
        raise UserError(f"{problem}: {remedy}") from error
    if array.ndim == 0 or array.dtype.kind not in "uifb":
        raise UserError(f"{problem}: {remedy}")
    return array


def _to_uint8(array: np.ndarray, name: str) -> np.ndarray:
    if array.dtype == np.uint8:
        return array
    if array.dtype.kind in "fb":
        white = 1
    elif array.dtype.kind == "u" and array.dtype.itemsize == 2:  # in either byte order
        white = 65535
    else:
        white = 255
    if not (array.min() >= 0 and array.max() <= white * 1.001):
        raise UserError(
            f"{name} holds {array.dtype} values outside 0 to {white}: "
            "use uint8, uint16, or floats from 0 to 1"
        )
    return np.rint(array * (255 / white)).astype(np.uint8)


def _to_upright_rgb(picture: PIL.Image.Image, name: str) -> PIL.Image.Image:
    picture = PIL.ImageOps.exif_transpose(picture)
    if picture.mode == "I":  # how Pillow opens 16-bit PGM and signed TIFF
        picture = picture.convert("I;16")
    if picture.mode.startswith(("I", "F")):  # `convert` would clip these to white
        picture = PIL.Image.fromarray(_to_uint8(np.asarray(picture), name))
    if picture.has_transparency_data:  # transparent pixels become white, whatever colour they hold
        white = PIL.Image.new("RGBA", picture.size, "white")
        picture = PIL.Image.alpha_composite(white, picture.convert("RGBA"))
    return picture.convert("RGB")


def _resize(picture: PIL.Image.Image, width: int, height: int) -> np.ndarray:
    # The rows first, as in an export. Pillow would choose an order, and so round differently.
    for size in (width, picture.height), (width, height):
        picture = picture.resize(size, PIL.Image.Resampling.BILINEAR)
    return np.asarray(picture)
