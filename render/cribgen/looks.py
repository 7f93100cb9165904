"""The looks (visual domains) of detection scenes: each is a lighting and an image filter."""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np
from scipy import ndimage

from cribgen.lights import DEFAULT_AMBIENT
from cribgen.settings import LookName

_LUMA_WEIGHTS = np.array([0.299, 0.587, 0.114])


class Look(NamedTuple):
    """How a detection scene is lit and post-processed.

    Attributes:
        ambient: The brightness of the uniform white environment, where 1 is white.
        watts: The range of the power of each of the four point lamps.
        stylize: The filter. It takes a float [H, W, 3] image from 0 to 255, its uint8 [H, W]
            instance map, in which the floor is 0, and a random generator. It returns a float
            [H, W, 3] image, which the caller clips to that range.
    """

    ambient: float
    watts: tuple[int, int]
    stylize: Callable[[np.ndarray, np.ndarray, np.random.Generator], np.ndarray]


def _blur(image: np.ndarray, sigma: float) -> np.ndarray:
    """Apply a Gaussian blur. `sigma` is in pixels of a 300-pixel image, and scales with size."""
    return ndimage.gaussian_filter(image, sigma * len(image) / 300, axes=(0, 1))


def _find_outlines(instance_map: np.ndarray) -> np.ndarray:
    return ndimage.morphological_gradient(instance_map, size=(2, 2)) > 0


def _stylize_photo(
    image: np.ndarray, instance_map: np.ndarray, rng: np.random.Generator
) -> np.ndarray:
    return image


def _stylize_night(
    image: np.ndarray, instance_map: np.ndarray, rng: np.random.Generator
) -> np.ndarray:
    """Desaturate, tint blue, and add sensor noise."""
    desaturated = (image + (image @ _LUMA_WEIGHTS)[..., None]) / 2
    return desaturated * [0.6, 0.78, 1.15] + rng.normal(0, 6, image.shape)


def _stylize_cartoon(
    image: np.ndarray, instance_map: np.ndarray, rng: np.random.Generator
) -> np.ndarray:
    """Posterise, fill the floor with one pale colour, and outline the objects."""
    posterized = np.round(ndimage.median_filter(image, (3, 3, 1)) / 51) * 51
    is_floor = instance_map == 0
    floor_colour = image[is_floor].sum(0) / max(is_floor.sum(), 1)
    posterized[is_floor] = 128 + floor_colour / 2
    posterized[_find_outlines(instance_map)] = 20
    return posterized


def _stylize_watercolor(
    image: np.ndarray, instance_map: np.ndarray, rng: np.random.Generator
) -> np.ndarray:
    """Lay the blurred image as uneven pigment on grainy paper."""

    def sample_blotches(sigma: float) -> np.ndarray:
        noise = _blur(rng.normal(size=instance_map.shape), sigma)[..., None]
        return noise / noise.std()

    wash = _blur(image, 1.4)
    edge_darkening = abs(wash - _blur(image, 3.5))  # pigment gathers at the edges of a wash
    opacity = np.where(instance_map == 0, 0.4, 0.8)[..., None]
    pigment = (255 - wash + edge_darkening) * opacity
    paper = np.array([250, 245, 232])
    return paper - pigment * (1 + 0.2 * sample_blotches(6)) + 4 * sample_blotches(0.6)


def _stylize_sketch(
    image: np.ndarray, instance_map: np.ndarray, rng: np.random.Generator
) -> np.ndarray:
    """Draw the edges and outlines in grey, and shade the objects with diagonal hatching."""
    edges = np.linalg.norm(np.gradient(_blur(image, 0.7), axis=(0, 1)), axis=0).max(-1)
    outlines = np.where(_find_outlines(instance_map), 200, 0)
    on_diagonal = np.indices(instance_map.shape).sum(0) % 4 == 0
    hatching = np.where(on_diagonal & (instance_map > 0), 255 - image @ _LUMA_WEIGHTS, 0)
    ink = np.maximum(7 * edges - 20, outlines).clip(0, 210) + 0.5 * hatching
    return (245 - ink)[..., None].repeat(3, -1)


LOOKS: dict[LookName, Look] = {
    "photo": Look(ambient=DEFAULT_AMBIENT, watts=(250, 600), stylize=_stylize_photo),
    "night": Look(ambient=0.02, watts=(40, 110), stylize=_stylize_night),
    "cartoon": Look(ambient=1.0, watts=(1, 1), stylize=_stylize_cartoon),
    "watercolor": Look(ambient=0.6, watts=(100, 200), stylize=_stylize_watercolor),
    "sketch": Look(ambient=0.6, watts=(100, 200), stylize=_stylize_sketch),
}
