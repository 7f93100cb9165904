"""Measure where images hold their content, and choose the decoding that keeps it."""

import math
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
import PIL.Image

from jaxinc.data.decoding import (
    BACKGROUNDS,
    FULL_RANGE,
    PER_IMAGE,
    Colour,
    Decoding,
    PixelRange,
    Source,
    apply_range,
    drop_alpha,
    drop_gaps,
    find_extent,
)

FLAT_LEVELS = 4  # pixels that differ by fewer of the 255 levels than this are one colour
TOLERATED = 0.1  # the share of a data set's images that may be unreadable, or lose their content
_FAINT_LEVELS = 16  # a shape that differs less from the background on average is hard to see
_MARGIN = 0.1  # of a chosen range at either end, for later images
_SAMPLE_SIDE = 512  # larger images are measured on every n-th pixel


class Extent(NamedTuple):
    """Where the deep pixels of an image lie.

    Attributes:
        low: The lowest value, without outliers.
        high: The highest.
        peaks: The same, widened to take in objects so small that they pass for outliers.
        full_scale: The white of their type: 65535, or 1 for floats.
        fits: Whether all values, outliers included, are from 0 to `full_scale`.
        has_shapes: Whether the values vary between regions, and are not only noise.
    """

    low: float
    high: float
    peaks: tuple[float, float]
    full_scale: int
    fits: bool
    has_shapes: bool

    def count_levels(self, pixel_range: PixelRange) -> float:
        """Return how many of the 255 levels it spans under `pixel_range`."""
        if pixel_range == PER_IMAGE:
            return 255
        low, high = pixel_range or FULL_RANGE
        if (low, high) == FULL_RANGE:
            high = self.full_scale
        return 255 * max(min(self.peaks[1], high) - max(self.peaks[0], low), 0) / (high - low)


class Contrast(NamedTuple):
    """What a decoding must keep of an image. An opaque 8-bit one has neither attribute.

    Attributes:
        extent: That of its deep pixels.
        against: If it is partly transparent: for each background, the mean and the largest number
            of levels by which its visible pixels differ from that.
    """

    extent: Extent | None = None
    against: dict[Colour, tuple[float, float]] | None = None

    def find_loss(self, decoding: Decoding) -> str | None:
        """Return the key of `decoding` under which the image turns flat, if there is one."""
        if self.against:  # its outline shows, whatever the range
            _, largest = self.against[decoding.background or "white"]
            return "background" if largest < 2 * FLAT_LEVELS else None
        if self.extent and self.extent.has_shapes:
            flat = self.extent.count_levels(decoding.pixel_range) < FLAT_LEVELS
            return "pixel_range" if flat else None
        return None

    def is_clipped(self, decoding: Decoding) -> bool:
        """Return whether most of the image's extent lies outside the range of `decoding`."""
        if not (self.extent and isinstance(ends := decoding.pixel_range, tuple)):
            return False
        middle = (self.extent.low + self.extent.high) / 2
        return not ends[0] <= middle <= ends[1]


PLAIN = Contrast()


def measure(source: Source) -> Contrast:
    """Measure a decoded image."""
    if isinstance(source, np.ndarray):
        step = math.ceil(max(source.shape[:2]) / _SAMPLE_SIDE)
        sample, against = source[::step, ::step], None
        if source.shape[2:] == (4,):
            against = _measure_against(apply_range(sample, FULL_RANGE, ""))
        return Contrast(_measure_extent(drop_alpha(source), drop_alpha(sample)), against)
    if not source.has_transparency_data:
        return PLAIN
    size = min(source.width, _SAMPLE_SIDE), min(source.height, _SAMPLE_SIDE)
    rgba = source.resize(size, PIL.Image.Resampling.NEAREST).convert("RGBA")
    return Contrast(against=_measure_against(np.asarray(rgba)))


def _measure_extent(values: np.ndarray, sample: np.ndarray) -> Extent:
    low, high = find_extent(sample)
    full_scale = 1 if values.dtype.kind == "f" else FULL_RANGE[1]
    fits = bool(values.min() >= 0 and values.max() <= full_scale)
    # A hot or dead pixel stands alone, while an object covers two by two.
    block = np.stack([sample[1:, 1:], sample[1:, :-1], sample[:-1, 1:], sample[:-1, :-1]])
    darkest, lightest = (drop_gaps(ends).astype(float) for ends in (block.max(0), block.min(0)))
    peaks = float(darkest.min(initial=low)), float(lightest.max(initial=high))
    return Extent(low, high, peaks, full_scale, fits, _has_shapes(sample))


def _has_shapes(values: np.ndarray) -> bool:
    """Whether contrast survives averaging over a few large regions, or over many small ones."""
    picture = PIL.Image.fromarray(apply_range(values, PER_IMAGE, ""))

    def spread(side: int) -> int:
        size = max(picture.width // side, 1), max(picture.height // side, 1)
        return np.ptp(np.asarray(picture.resize(size, PIL.Image.Resampling.BOX)), (0, 1)).max()

    # Of the 255 levels, noise alone keeps fewer than these.
    return bool(spread(max(min(picture.size) // 6, 5)) > 90 or spread(4) > 170)


def _measure_against(rgba: np.ndarray) -> dict[Colour, tuple[float, float]] | None:
    if rgba[..., 3].min() == 255 or not rgba[..., 3].any():
        return None
    alpha, against = rgba[..., 3] / np.float32(255), {}
    channels = [rgba[..., channel].astype(np.int16) for channel in range(3)]
    darkest, lightest = np.minimum.reduce(channels), np.maximum.reduce(channels)
    for name, level in BACKGROUNDS.items():
        differences = np.maximum(lightest - level, level - darkest) * alpha
        against[name] = float(differences.sum() / alpha.sum()), float(differences.max())
    return against


def choose_decoding(contrasts: Sequence[Contrast]) -> Decoding:
    """Return the decoding that suits some images. What none of them needs stays undecided."""
    extents = [one.extent for one in contrasts if one.extent]
    shapes = [one.against for one in contrasts if one.against]
    return Decoding(
        pixel_range=_choose_range(extents) if extents else None,
        background=_choose_background(shapes) if shapes else None,
    )


def _choose_background(shapes: Sequence[dict[Colour, tuple[float, float]]]) -> Colour:
    """The first on which the fewest are faint. Grey also shows later shapes of black or white."""
    return min(BACKGROUNDS, key=lambda name: sum(one[name][0] < _FAINT_LEVELS for one in shapes))


def _choose_range(extents: Sequence[Extent]) -> PixelRange:
    shared = _share_range([one for one in extents if one.low < one.high] or extents)
    if shared == FULL_RANGE and not all(one.fits for one in extents):
        return PER_IMAGE
    faint = sum(one.has_shapes and one.count_levels(shared) < 2 * FLAT_LEVELS for one in extents)
    return PER_IMAGE if faint > TOLERATED * len(extents) else shared


def _share_range(extents: Sequence[Extent]) -> tuple[float, float]:
    """The range of a number of bits if they fill half of that, or else their own with a margin."""
    low, high = min(one.low for one in extents), max(one.high for one in extents)
    full_scale = max(one.full_scale for one in extents)
    if all(one.fits for one in extents):
        white = 1 if full_scale == 1 else 2 ** max(math.ceil(high).bit_length(), 1) - 1
        if high - low >= white / 2 or low == high:
            return FULL_RANGE if white == full_scale else (0, white)
    margin = _MARGIN * (high - low) or 1
    digits = -math.floor(math.log10(margin))
    return round(low - margin, digits), round(high + margin, digits)
