"""From stored values to 8-bit RGB: a range for deep pixels, a colour under transparency.

*Deep* pixels have more than 8 bits: those of 16-bit, 32-bit and float files, and uint16 arrays.
"""

from collections.abc import Iterator
from typing import Annotated, Any, Literal

import numpy as np
import PIL.Image
from pydantic import Field, ValidatorFunctionWrapHandler, WrapValidator

from jaxinc.errors import UserError
from jaxinc.utils.config import Config

Colour = Literal["white", "grey", "black"]

FULL_RANGE = 0, 65535  # under which floats run from 0 to 1
PER_IMAGE: Literal["per-image"] = "per-image"
BACKGROUNDS: dict[Colour, int] = {"white": 255, "grey": 128, "black": 0}  # in order of preference
_OUTLIERS = 0.005  # the share of an image's pixels at either end that may be hot or dead ones
_STRIP_PIXELS = 1 << 20  # converted at once, so that a large image is not copied many times

# A decoded image before its conversion. Deep pixels are an array [h, w] or [h, w, 3 or 4].
type Source = PIL.Image.Image | np.ndarray


def _check_range(value: object, parse: ValidatorFunctionWrapHandler) -> object:
    try:
        parsed = parse(value)
        if not isinstance(parsed, tuple):
            return parsed
        if parsed[0] < parsed[1]:
            return tuple(int(end) if end.is_integer() else end for end in parsed)
    except ValueError:
        pass
    raise ValueError(f"give [LOW, HIGH] with LOW under HIGH, or {PER_IMAGE}")


PixelRange = Annotated[
    tuple[float, float] | Literal["per-image"] | None,
    WrapValidator(_check_range),
    Field(
        description="The values of 16-bit and float images that become black and white, as "
        "`[LOW, HIGH]`, or `per-image`. By default, the first such images decide. A model keeps it."
    ),
]
Background = Annotated[
    Colour | None,
    Field(
        description="The colour under transparent pixels: `white`, `grey` or `black`. By default, "
        "the first such images decide. A model keeps it."
    ),
]


class Decoding(Config):
    """How a model turns images into 8-bit RGB. None is undecided, and acts as `STANDARD` does."""

    pixel_range: PixelRange = None
    background: Background = None


STANDARD = Decoding(pixel_range=FULL_RANGE, background="white")


def fill_in(decoding: Decoding, others: Decoding = STANDARD) -> Decoding:
    """Return `decoding` with the values of `others` where it is undecided."""
    return others.model_copy(update={key: value for key, value in decoding if value})


def describe_decoding(decoding: Decoding) -> dict[str, Any]:
    """Return the entry `decoding` for JSON, with what has been decided, if anything has."""
    decided = decoding.model_dump(mode="json", exclude_none=True)
    return {"decoding": decided} if decided else {}


def find_conflict(one: Decoding, other: Decoding) -> str | None:
    """Return the first key that both have decided, and differently."""
    pairs = ((key, value, getattr(other, key)) for key, value in one)
    return next((key for key, a, b in pairs if a and b and a != b), None)


def drop_gaps(values: np.ndarray) -> np.ndarray:
    """Return `values` as [n] without 0, 65535 and NaN, which sensors write for no reading."""
    return values[np.isfinite(values) & (values != FULL_RANGE[0]) & (values != FULL_RANGE[1])]


def find_extent(values: np.ndarray) -> tuple[float, float]:
    """Return the lowest and highest of `values`, without gaps and outliers if contrast remains."""
    values, readings = values[np.isfinite(values)], drop_gaps(values)
    low = high = 0.0
    for kept, share in (readings, _OUTLIERS), (readings, 0), (values, 0):
        if kept.size and low == high:
            low, high = np.quantile(kept, [share, 1 - share]).tolist()
    return low, high


def drop_alpha(values: np.ndarray) -> np.ndarray:
    """Return a view of `values` [h, w] or [h, w, c] without a fourth channel."""
    return values[..., :3] if values.ndim == 3 else values


def scale_to_uint8(values: np.ndarray, white: int, name: str) -> np.ndarray:
    """Scale `values` from 0 to `white` to uint8, or refuse the image `name` if it has others."""
    if not (values.min() >= 0 and values.max() <= white * 1.001):
        raise UserError(
            f"{name} holds {values.dtype} values outside 0 to {white}: "
            "use uint8, uint16, or floats from 0 to 1"
        )
    return np.rint(values * (255 / white)).astype(np.uint8)


def _strips(width: int, height: int) -> Iterator[slice]:
    step = max(_STRIP_PIXELS // width, 1)
    return (slice(top, min(top + step, height)) for top in range(0, height, step))


def apply_range(values: np.ndarray, pixel_range: PixelRange, name: str) -> np.ndarray:
    """Convert the deep pixels of the image `name` to uint8 of the same shape.

    Values outside `pixel_range` are clipped, and NaN becomes black. Alpha keeps the full range.
    """
    if pixel_range == PER_IMAGE:
        pixel_range = find_extent(drop_alpha(values))
    low, high = pixel_range or FULL_RANGE
    result = np.empty(values.shape, np.uint8)
    for rows in _strips(values.shape[1], len(values)):
        if values.dtype.kind == "f" and (low, high) == FULL_RANGE:
            result[rows] = scale_to_uint8(values[rows], 1, name)
        else:
            levels = (values[rows].astype(float) - low) * (255 / (high - low or 1))
            result[rows] = np.rint(np.nan_to_num(levels).clip(0, 255))
    if values.shape[2:] == (4,):
        result[..., 3] = apply_range(values[..., 3], FULL_RANGE, name)
    return result


def to_rgb(source: Source, decoding: Decoding, name: str) -> PIL.Image.Image:
    """Convert the image `name` to 8-bit RGB. One that is so already is returned as it is."""
    if isinstance(source, np.ndarray):
        source = PIL.Image.fromarray(apply_range(source, decoding.pixel_range, name))
    if not source.has_transparency_data:
        return source if source.mode == "RGB" else source.convert("RGB")
    colour = (BACKGROUNDS[decoding.background or "white"],) * 3
    result = PIL.Image.new("RGB", source.size)
    for rows in _strips(*source.size):
        strip = source.crop((0, rows.start, source.width, rows.stop)).convert("RGBA")
        under = PIL.Image.new("RGBA", strip.size, colour)
        result.paste(PIL.Image.alpha_composite(under, strip), (0, rows.start))
    return result
