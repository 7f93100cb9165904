"""What a learner sees of a CRIB frame: the object's box, and a patch that misses it (B.1)."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import NamedTuple, Self

import numpy as np

from jaxinc.data.images import FileImage, Image
from jaxinc.errors import UserError

_LEAST = 1 / 15  # of the frame: the shortest side of a negative, where there is room for it
_CHUNK = 512  # patches decoded at once


class Box(NamedTuple):
    """Whole pixels; `right` and `bottom` lie just outside."""

    left: int
    top: int
    right: int
    bottom: int


def negative_box(box: Box, width: int, height: int, rng: np.random.Generator) -> Box | None:
    """A random patch that shares no pixel with `box`, at most twice as long as it is wide.

    None if `box` fills the frame.
    """
    margins = np.array(
        [
            (0, 0, box.left, height),
            (box.right, 0, width, height),
            (0, 0, width, box.top),
            (0, box.bottom, width, height),
        ]
    )
    sizes = margins[:, 2:] - margins[:, :2]
    if not (thickest := sizes.min(1).max()):
        return None
    least = min(max(round(_LEAST * min(width, height)), 1), thickest)
    areas = sizes.prod(1) * (sizes.min(1) >= least)
    chosen = rng.choice(4, p=areas / areas.sum())
    room = sizes[chosen]
    w = rng.integers(least, min(room[0], 2 * room[1]), endpoint=True)
    h = rng.integers(max(least, -(-w // 2)), min(room[1], 2 * w), endpoint=True)
    left, top = margins[chosen, :2] + rng.integers(room - (w, h), endpoint=True)
    return Box(*map(int, (left, top, left + w, top + h)))


@dataclass(frozen=True, eq=False)
class Frame:
    file: FileImage
    positive: Box
    negative: Box | None = None


class Patch(Image):
    def __init__(self, frame: Frame, negative: bool = False) -> None:
        self.frame, self.name, self._side = frame, frame.file.name, int(negative)

    def _content(self) -> bytes:
        box = (self.frame.positive, self.frame.negative)[self._side]
        return self.frame.file.digest + np.array(box, "<i4").tobytes()

    def pixels(self, size: int) -> np.ndarray:
        return next(self.many([self], size))

    @classmethod
    def many(cls, images: Sequence[Self], size: int) -> Iterator[np.ndarray]:
        try:
            from jaxinc.data.patch_pipeline import read_patches
        except ModuleNotFoundError as error:
            raise UserError(f"reading CRIB frames needs {error.name}: install it") from error

        for start in range(0, len(images), _CHUNK):
            chunk = images[start : start + _CHUNK]
            frames = list(dict.fromkeys(patch.frame for patch in chunk))
            pairs = dict(zip(frames, read_patches(frames, size), strict=True))
            yield from (pairs[patch.frame][patch._side] for patch in chunk)
