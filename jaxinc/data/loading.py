"""Many images at once: checked, hashed and decoded in parallel, in bounded memory."""

import hashlib
from collections.abc import Iterable, Iterator, Sequence
from typing import Self, TypeVar

import numpy as np

from jaxinc.data.images import ArrayImage, Image
from jaxinc.data.records import Example
from jaxinc.errors import UserError
from jaxinc.progress import log, track
from jaxinc.text import plural

T = TypeVar("T")

RESIDENT_BYTES = 1 << 30  # a step with more pixels than this is decoded anew in each epoch


def chunks(items: Sequence[T], size: int) -> Iterator[Sequence[T]]:
    return (items[start : start + size] for start in range(0, len(items), size))


def _each(images: Sequence[Image], size: int) -> Iterator[np.ndarray]:
    """The pixels of each image. Each kind of image decodes its own in bulk."""
    kinds = {type(image) for image in images}
    streams = {kind: kind.many([i for i in images if type(i) is kind], size) for kind in kinds}
    return (next(streams[type(image)]) for image in images)


def decode(images: Sequence[Image], size: int) -> np.ndarray:
    """uint8 [n, size, size, 3]."""
    return np.array(list(_each(images, size)), np.uint8).reshape(-1, size, size, 3)


def digests(images: Sequence[Image]) -> list[bytes]:
    return [image.digest for image in track(images, "hashing", len(images))]


def verify(items: Iterable[Example | Image]) -> None:
    """Decode every image once, so that a damaged one is named before any work is done."""
    groups = ((i.image, i.negative) if isinstance(i, Example) else (i,) for i in items)
    images = [image for group in groups for image in group if image is not None]
    for _ in track(_each(images, 1), "checking", len(images)):
        pass


def copy_to_memory(images: Sequence[Image], size: int) -> list[Image]:
    """Copies at `size` that keep their digests and no longer need their source."""
    pairs = zip(images, _each(images, size), strict=True)
    return [ArrayImage(pixels.copy(), image.name, image.digest) for image, pixels in pairs]


class _Resident(Image):
    """Decoded at one size when it is first needed, and then kept."""

    def __init__(self, source: Image) -> None:
        self.source, self.name = source, source.name
        self.kept: np.ndarray | None = None

    def _content(self) -> bytes:
        return self.source._content()

    def pixels(self, size: int) -> np.ndarray:
        return next(self.many([self], size))

    @classmethod
    def many(cls, images: Sequence[Self], size: int) -> Iterator[np.ndarray]:
        new = [image for image in images if image.kept is None]
        for image, pixels in zip(new, _each([image.source for image in new], size), strict=True):
            image.kept = pixels
        return (np.asarray(image.kept) for image in images)


def cache_pixels(images: Sequence[Image], size: int) -> Sequence[Image]:
    """Images that are decoded only once, if they fit in RESIDENT_BYTES."""
    return [*map(_Resident, images)] if len(images) * size**2 * 3 <= RESIDENT_BYTES else images


def deduplicate(examples: Sequence[Example]) -> list[Example]:
    """Each image once. One that is filed under two classes has no clear label, and is left out."""
    first: dict[bytes, Example] = {}
    clashes: dict[bytes, Example] = {}
    for digest, example in zip(digests([e.image for e in examples]), examples, strict=True):
        if first.setdefault(digest, example).label != example.label:
            clashes.setdefault(digest, example)
    kept = [example for digest, example in first.items() if digest not in clashes]
    if clashes:
        digest, other = next(iter(clashes.items()))
        message = (
            f"{plural(len(clashes), 'image')} filed under two classes, such as "
            f"{first[digest].image.name} and {other.image.name}: keep one copy of each"
        )
        if not kept:
            raise UserError(message)
        log.warning("left out %s", message)
    if copies := sum(e.image.digest not in clashes for e in examples) - len(kept):
        log.info("left out %s within a class", plural(copies, "duplicate"))
    return kept


def describe_source(titles: Iterable[str], images: Iterable[bytes]) -> dict[str, str]:
    """Identifies a run's data by its images' digests, however a seed orders or divides them."""
    content = b"".join(sorted(set(images)))
    return {"name": " + ".join(titles), "hash": hashlib.sha256(content).hexdigest()}
