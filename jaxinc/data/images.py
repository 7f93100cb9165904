"""Lazily decoded images, which come out as upright RGB however they were saved."""

import copy
import hashlib
import io
import os
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from functools import cache, cached_property
from pathlib import Path
from typing import IO, Self, cast

import numpy as np
import PIL.Image

from jaxinc.data import image_files
from jaxinc.data.contrast import PLAIN, Contrast, measure
from jaxinc.data.decoding import (
    FULL_RANGE,
    Decoding,
    Source,
    apply_range,
    scale_to_uint8,
    to_rgb,
)
from jaxinc.errors import UserError

DIGEST_BYTES = 16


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

    @cached_property
    def contrast(self) -> Contrast:
        """Where its content lies. Finding that decodes it, so a damaged one raises `UserError`."""
        return self._measure()

    def _measure(self) -> Contrast:
        self.pixels(1)
        return PLAIN

    def with_decoding(self, decoding: Decoding) -> Self:
        """Return it as a model with this `decoding` sees it: a copy, if that changes anything."""
        return self

    @classmethod
    def many(cls, images: Sequence[Self], size: int) -> Iterator[np.ndarray]:
        """Yield each image as uint8 [size, size, 3], decoding in parallel in bounded memory."""
        for start in range(0, len(images), 256):
            yield from threads().map(lambda image: image.pixels(size), images[start : start + 256])


class Picture(Image):
    """A whole image with a size of its own, unlike a patch. Boxes can refer to its pixels.

    Attributes:
        decoding: How its deep and its transparent pixels become 8-bit RGB.
    """

    decoding: Decoding = Decoding()

    def with_decoding(self, decoding: Decoding) -> Self:
        if decoding is self.decoding or decoding == self.decoding:
            return self
        other = copy.copy(self)
        other.decoding = decoding
        return other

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
        with self._open() as file, image_files.open_picture(file, self.name) as picture:
            return image_files.read_header(picture, file)

    @property
    def size(self) -> tuple[int, int]:
        return self._header[0]

    @property
    def orientation(self) -> int:
        return self._header[1]

    def resized(self, width: int, height: int, draft: bool = True) -> np.ndarray:
        return self._decode(
            lambda source: _resize(to_rgb(source, self.decoding, self.name), width, height),
            draft_size(width, height) if draft else None,
            all_bits=self.decoding.pixel_range not in (None, FULL_RANGE),
        )

    def _measure(self) -> Contrast:
        return self._decode(measure, draft_size(1, 1), all_bits=True)

    def _decode[T](
        self, use: Callable[[Source], T], draft: tuple[int, int] | None, all_bits: bool
    ) -> T:
        """Return what `use` makes of the upright pixels, which are freed afterwards."""
        with self._open() as file, image_files.open_picture(file, self.name, draft) as picture:
            if all_bits and image_files.has_deep_colour(picture):
                return use(image_files.load_deep_colour(picture, file))
            return use(image_files.load_upright(picture))

    @contextmanager
    def _open(self) -> Iterator[IO[bytes]]:
        yield io.BytesIO(self._content())


class FileImage(EncodedImage):
    """An image file, which is read each time that it is needed."""

    def __init__(self, path: str | Path) -> None:
        self.name = str(path)

    @cached_property
    def digest(self) -> bytes:
        with self._open() as file:
            return hashlib.file_digest(cast(io.FileIO, file), "sha256").digest()[:DIGEST_BYTES]

    def _content(self) -> bytes:
        with self._open() as file:
            return file.read()

    @contextmanager
    def _open(self) -> Iterator[IO[bytes]]:
        try:
            with open(self.name, "rb") as file:
                if (size := os.fstat(file.fileno()).st_size) > image_files.MAX_FILE_BYTES:
                    raise UserError(
                        f"{self.name} has {size / 1e9:.1f} GB, which is too much for one image: "
                        "cut it into tiles, or remove it"
                    )
                yield file if file.seekable() else io.BytesIO(file.read())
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
        self._is_pil, self._has_own_digest = isinstance(array, PIL.Image.Image), digest is None
        if isinstance(array, PIL.Image.Image):
            array = _to_array(array, name)
        self.array, self.name = _as_numeric_array(array, name), name
        shape = self.array.shape
        if len(shape) not in (2, 3) or shape[2:] not in ((), (1,), (3,), (4,)) or 0 in shape:
            raise UserError(f"{name} has shape {shape}: pass [height, width, 3], channels last")
        if digest is not None:
            self.digest = digest

    def with_decoding(self, decoding: Decoding) -> Self:
        other = super().with_decoding(decoding)
        if other is not self and self._has_own_digest:
            vars(other).pop("digest", None)
        return other

    def _content(self) -> bytes:
        """Its 8-bit pixels under its decoding, or else thermal frames would all be one image."""
        if self._is_pil:
            pixels = np.asarray(to_rgb(self._to_source(), self.decoding, self.name))
        elif self._is_deep:
            pixels = apply_range(self.array, self.decoding.pixel_range, self.name)
        else:
            pixels = self._to_uint8()
        return str(pixels.shape).encode() + pixels.tobytes()

    @property
    def size(self) -> tuple[int, int]:
        return self.array.shape[1], self.array.shape[0]

    def resized(self, width: int, height: int, draft: bool = True) -> np.ndarray:
        if self.array.shape == (height, width, 3) and not self._is_deep:
            return self._to_uint8()
        return _resize(to_rgb(self._to_source(), self.decoding, self.name), width, height)

    def _measure(self) -> Contrast:
        is_plain = self.array.dtype == np.uint8 and self.array.shape[2:] != (4,)
        return PLAIN if is_plain else measure(self._to_source())

    @property
    def _is_deep(self) -> bool:
        dtype = self.array.dtype  # in either byte order
        return dtype.itemsize > 1 if self._is_pil else (dtype.kind, dtype.itemsize) == ("u", 2)

    def _to_uint8(self) -> np.ndarray:
        if self.array.dtype == np.uint8:
            return self.array
        return scale_to_uint8(self.array, 1 if self.array.dtype.kind in "fb" else 255, self.name)

    def _to_source(self) -> Source:
        array = self.array if self._is_deep else self._to_uint8()
        array = array[..., 0] if array.shape[2:] == (1,) else array
        return array if self._is_deep else PIL.Image.fromarray(array)


def _to_array(picture: PIL.Image.Image, name: str) -> np.ndarray:
    """Copy it upright, with its deep or transparent pixels as they are."""
    with image_files.name_errors(name):
        source = image_files.load_upright(picture)
    if isinstance(source, np.ndarray):
        return source
    return np.asarray(source.convert("RGBA" if source.has_transparency_data else "RGB"))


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


def _resize(picture: PIL.Image.Image, width: int, height: int) -> np.ndarray:
    # The rows first, as in an export. Pillow would choose an order, and so round differently.
    for size in (width, picture.height), (width, height):
        picture = picture.resize(size, PIL.Image.Resampling.BILINEAR)
    return np.asarray(picture)
