"""The patches of a CRIB frame: the object's box, and a negative (supplement, section B.1)."""

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import NamedTuple, Self

import numpy as np

from jaxinc.data.images import FileImage, Image
from jaxinc.errors import UserError

_MIN_SIDE = 1 / 15  # of a negative, as a fraction of the frame's, where there is room for it
_CHUNK_SIZE = 512  # patches decoded at once


class Box(NamedTuple):
    """A box in whole pixels. `right` and `bottom` are exclusive."""

    left: int
    top: int
    right: int
    bottom: int


def negative_box(box: Box, width: int, height: int, rng: np.random.Generator) -> Box | None:
    """Sample a box of background: it does not overlap `box`, and its aspect ratio is at most 2.

    Args:
        box: The object's box.
        width: The frame's width in pixels.
        height: The frame's height in pixels.
        rng: The source of randomness.

    Returns:
        The sampled box, or None if `box` fills the frame.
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
    if not (widest_margin := sizes.min(1).max()):
        return None
    min_side = min(max(round(_MIN_SIDE * min(width, height)), 1), widest_margin)
    areas = np.where(sizes.min(1) >= min_side, sizes.prod(1), 0)
    chosen = rng.choice(4, p=areas / areas.sum())
    room = sizes[chosen]
    w = rng.integers(min_side, min(room[0], 2 * room[1]), endpoint=True)
    h = rng.integers(max(min_side, math.ceil(w / 2)), min(room[1], 2 * w), endpoint=True)
    left, top = margins[chosen, :2] + rng.integers(room - (w, h), endpoint=True)
    return Box(*map(int, (left, top, left + w, top + h)))


@dataclass(frozen=True, eq=False)
class Frame:
    """A CRIB frame's file, the object's box, and a box of background if there is room for one."""

    file: FileImage
    positive: Box
    negative: Box | None = None


class Patch(Image):
    """A crop of a CRIB frame, which is decoded by a `tf.data` pipeline.

    Args:
        frame: The frame.
        negative: Whether to crop its negative box in place of the object's.
    """

    def __init__(self, frame: Frame, negative: bool = False) -> None:
        self.frame, self.name, self._is_negative = frame, frame.file.name, negative

    def _content(self) -> bytes:
        box = self.frame.negative if self._is_negative else self.frame.positive
        return self.frame.file.digest + np.array(box, "<i4").tobytes()

    def pixels(self, size: int) -> np.ndarray:
        """Return the crop stretched to uint8 [size, size, 3]."""
        return next(self.many([self], size))

    @classmethod
    def many(cls, images: Sequence[Self], size: int) -> Iterator[np.ndarray]:
        """Yield each crop as uint8 [size, size, 3], decoding a frame once for both patches."""
        try:
            from jaxinc.data.patch_pipeline import read_patches
        except ModuleNotFoundError as error:
            raise UserError(f"reading CRIB frames needs {error.name}: install it") from error

        for start in range(0, len(images), _CHUNK_SIZE):
            chunk = images[start : start + _CHUNK_SIZE]
            frames = list(dict.fromkeys(patch.frame for patch in chunk))
            pairs = dict(zip(frames, read_patches(frames, size), strict=True))
            for patch in chunk:
                positive, negative = pairs[patch.frame]
                yield negative if patch._is_negative else positive
