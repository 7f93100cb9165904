"""Find the images that cannot be read, name them all at once, and go on without them."""

from collections.abc import Callable, Collection, Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass
from typing import Any, Self

import numpy as np

from jaxinc.data.contrast import FLAT_LEVELS, PLAIN, TOLERATED, Contrast
from jaxinc.data.decoding import Decoding
from jaxinc.data.images import Image, Picture, threads
from jaxinc.data.loading import chunks, decode
from jaxinc.errors import UserError
from jaxinc.utils.progress import log, track
from jaxinc.utils.text import plural

_MOST_IN_A_LINE = 10
_STAND_IN_SIZE = 64, 48


@dataclass(frozen=True)
class Unreadable:
    """The name of an `image` that cannot be read, and the `error` with its cause and remedy."""

    image: str
    error: str


class UnreadableImagesError(UserError):
    """What `predict` raises after it has done its work on all the images that it could read.

    Attributes:
        results: A row for each image, in order: its result, or an `Unreadable`.
    """

    def __init__(self, message: str, results: Sequence[Any] = ()) -> None:
        super().__init__(message)
        self.results = list(results)


def find_digest(image: Image) -> bytes | None:
    """Return the digest of `image`, or None if its file cannot even be opened."""
    with suppress(UserError):
        return image.digest
    return None


def _attempt[T](image: Image, read: Callable[[], T]) -> T | Unreadable:
    try:
        return read()
    except UserError as error:
        return Unreadable(image.name, str(error))


def _decode_patches(patches: Sequence[Image], size: int) -> list[np.ndarray | Unreadable]:
    """Decode in bulk, and halve the work after each failure to find its cause."""
    try:
        return list(decode(patches, size))
    except UserError as error:
        if len(patches) == 1:
            return [Unreadable(patches[0].name, str(error))]
        if isinstance(error.__cause__, ImportError):
            raise
    half = len(patches) // 2
    return _decode_patches(patches[:half], size) + _decode_patches(patches[half:], size)


def check_images(images: Sequence[Image]) -> dict[Image, Contrast | Unreadable]:
    """Decode each of `images` once, and return its contrast or why it cannot be read."""

    def check(image: Image) -> Contrast | Unreadable:
        return _attempt(image, lambda: image.contrast)

    def check_all() -> Iterator[Contrast | Unreadable]:
        for chunk in chunks(distinct, 512):
            patches = [
                one for one in chunk if not (isinstance(one, Picture) or "contrast" in vars(one))
            ]
            for patch, pixels in zip(patches, _decode_patches(patches, 1), strict=True):
                if not isinstance(pixels, Unreadable):
                    patch.contrast = PLAIN  # which spares it being decoded alone
            yield from threads().map(check, chunk)

    distinct = list(dict.fromkeys(images))
    return dict(zip(distinct, track(check_all(), "checking", len(distinct)), strict=True))


def describe_failures(failures: Collection[Unreadable]) -> str:
    """Return the errors as one line. If they are too many for that, log each and say so."""
    errors = list(dict.fromkeys(one.error for one in failures))
    if len(errors) <= _MOST_IN_A_LINE:
        return "; ".join(errors)
    for error in errors:
        log.warning("%s", error)
    return f"the notes above name each, such as: {errors[0]}"


def leave_out(failures: Collection[Unreadable], total: int) -> None:
    """Name the `failures` among `total` images, and raise `UserError` if they are too many."""
    count = f"{len(failures)} of {plural(total, 'image')}"
    if len(failures) > TOLERATED * total:
        raise UserError(f"{count} cannot be read, over a tenth: {describe_failures(failures)}")
    if failures:
        log.warning("left out %s that cannot be read:", count)
    for error in dict.fromkeys(one.error for one in failures):
        log.warning("  %s", error)


class LenientImage(Picture):
    """Stands in for an image, so that one pass both uses the images and finds the unreadable ones.

    Attributes:
        source: The image.
        failure: Set once it could not be read. It is then black, and its result means nothing.
        is_flat: Whether it has decoded to one colour.
    """

    def __init__(self, source: Image) -> None:
        self.source: Any = source
        self.name, self.is_flat = source.name, False
        self.failure: Unreadable | None = None

    def with_decoding(self, decoding: Decoding) -> Self:
        return self  # its source has one already, and a copy would keep the failure to itself

    def _content(self) -> bytes:
        return self.source._content()

    @property
    def size(self) -> tuple[int, int]:
        size = self.failure or _attempt(self, lambda: self.source.size)
        if isinstance(size, Unreadable):
            self.failure = size
            return _STAND_IN_SIZE
        return size

    def resized(self, width: int, height: int, draft: bool = True) -> np.ndarray:
        found = self.failure or _attempt(self, lambda: self.source.resized(width, height, draft))
        return self._record(found, width, height)

    def _record(self, found: np.ndarray | Unreadable, width: int, height: int) -> np.ndarray:
        if isinstance(found, Unreadable):
            self.failure = found
            return np.zeros((height, width, 3), np.uint8)
        # Two rows settle it for nearly every image.
        parts = found[:: max(height // 2, 1)], found
        self.is_flat = all(is_one_colour(part) for part in parts)
        return found

    @classmethod
    def many(cls, images: Sequence[Self], size: int) -> Iterator[np.ndarray]:
        patches = [one for one in images if not isinstance(one.source, Picture)]
        decoded = dict(
            zip(patches, _decode_patches([one.source for one in patches], size), strict=True)
        )
        pictures = super().many([one for one in images if one not in decoded], size)
        for one in images:
            yield one._record(decoded[one], size, size) if one in decoded else next(pictures)


def is_one_colour(pixels: np.ndarray) -> bool:
    """Return whether uint8 `pixels` [..., 3] are all about the same."""
    return all(np.ptp(pixels[..., channel]) < FLAT_LEVELS for channel in range(3))
