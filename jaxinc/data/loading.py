"""Hash and decode many images, in parallel and in bounded memory."""

import hashlib
from collections.abc import Iterable, Iterator, Sequence
from typing import Self

import numpy as np

from jaxinc.data.images import ArrayImage, Image
from jaxinc.data.records import Example
from jaxinc.errors import UserError
from jaxinc.utils.progress import log, track
from jaxinc.utils.text import plural

RESIDENT_BYTES = 1 << 30  # a step whose pixels take more than this is decoded in each epoch


def chunks[T](items: Sequence[T], size: int) -> Iterator[Sequence[T]]:
    """Yield consecutive slices of `size` items. The last may be shorter."""
    return (items[start : start + size] for start in range(0, len(items), size))


def _iter_pixels(images: Sequence[Image], size: int) -> Iterator[np.ndarray]:
    """Yield each image's pixels in order, letting each type of image decode its own in bulk."""
    kinds = {type(image) for image in images}
    streams = {kind: kind.many([i for i in images if type(i) is kind], size) for kind in kinds}
    return (next(streams[type(image)]) for image in images)


def decode(images: Sequence[Image], size: int) -> np.ndarray:
    """Decode `images` into one array, uint8 [n, size, size, 3]."""
    return np.array(list(_iter_pixels(images, size)), np.uint8).reshape(-1, size, size, 3)


def digests(images: Sequence[Image]) -> list[bytes]:
    """Return the content hash of each image, showing progress."""
    return [image.digest for image in track(images, "hashing", len(images))]


def copy_to_memory(images: Sequence[Image], size: int) -> list[Image]:
    """Copy `images` at [size, size, 3]. A copy keeps its name and digest, and needs no file."""
    pairs = zip(images, _iter_pixels(images, size), strict=True)
    return [ArrayImage(pixels.copy(), image.name, image.digest) for image, pixels in pairs]


class _Resident(Image):
    """An image that caches its pixels at the first size that is asked for."""

    def __init__(self, source: Image) -> None:
        self.source, self.name = source, source.name
        self.cached: np.ndarray | None = None

    def _content(self) -> bytes:
        return self.source._content()

    def pixels(self, size: int) -> np.ndarray:
        return next(self.many([self], size))

    @classmethod
    def many(cls, images: Sequence[Self], size: int) -> Iterator[np.ndarray]:
        new = [image for image in images if image.cached is None]
        for image, pixels in zip(
            new, _iter_pixels([image.source for image in new], size), strict=True
        ):
            image.cached = pixels
        return (np.asarray(image.cached) for image in images)


def cache_pixels(images: Sequence[Image], size: int) -> Sequence[Image]:
    """Wrap `images` so that each is decoded only once, if they all fit in `RESIDENT_BYTES`.

    Otherwise they are returned as they are. The result must only be decoded at `size`.
    """
    return [*map(_Resident, images)] if len(images) * size**2 * 3 <= RESIDENT_BYTES else images


def deduplicate(examples: Sequence[Example]) -> list[Example]:
    """Keep the first example of each image, comparing by digest.

    An image that is filed under two classes has no single label, and is left out with a warning.

    Raises:
        UserError: If that leaves no example.
    """
    first: dict[bytes, Example] = {}
    conflicts: dict[bytes, Example] = {}
    for digest, example in zip(digests([e.image for e in examples]), examples, strict=True):
        if first.setdefault(digest, example).label != example.label:
            conflicts.setdefault(digest, example)
    kept = [example for digest, example in first.items() if digest not in conflicts]
    if conflicts:
        digest, other = next(iter(conflicts.items()))
        message = (
            f"{plural(len(conflicts), 'image')} filed under two classes, such as "
            f"{first[digest].image.name} and {other.image.name}: keep one copy of each"
        )
        if not kept:
            raise UserError(message)
        log.warning("left out %s", message)
    if copies := sum(e.image.digest not in conflicts for e in examples) - len(kept):
        log.info("left out %s within a class", plural(copies, "duplicate"))
    return kept


def describe_source(titles: Iterable[str], images: Iterable[bytes]) -> dict[str, str]:
    """Identify a run's data in a way that does not depend on how a seed orders or divides it.

    Args:
        titles: The names of the data sets.
        images: The digests of their images.

    Returns:
        The joined `name`, and a `hash` of the set of images.
    """
    content = b"".join(sorted(set(images)))
    return {"name": " + ".join(titles), "hash": hashlib.sha256(content).hexdigest()}
