"""The styles of a detection scene: how it is lit, and what is done to the picture."""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np
from scipy import ndimage

from cribgen.crew import AMBIENT
from cribgen.settings import LookName

_LUMA = np.array([0.299, 0.587, 0.114])


class Look(NamedTuple):
    ambient: float
    watts: tuple[int, int]  # of each of four point lamps
    # (grey levels [h, w, 3], the body at each pixel, a generator) → grey levels
    finish: Callable[[np.ndarray, np.ndarray, np.random.Generator], np.ndarray]


def _blur(picture: np.ndarray, pixels_at_300: float) -> np.ndarray:
    return ndimage.gaussian_filter(picture, pixels_at_300 * len(picture) / 300, axes=(0, 1))


def _outlines(bodies: np.ndarray) -> np.ndarray:
    return ndimage.morphological_gradient(bodies, size=(2, 2)) > 0


def _night(picture: np.ndarray, bodies: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    faded = (picture + (picture @ _LUMA)[..., None]) / 2
    return faded * [0.6, 0.78, 1.15] + rng.normal(0, 6, picture.shape)


def _cartoon(picture: np.ndarray, bodies: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    flat = np.round(ndimage.median_filter(picture, (3, 3, 1)) / 51) * 51
    flat[bodies == 0] = 128 + picture[bodies == 0].sum(0) / max((bodies == 0).sum(), 1) / 2
    flat[_outlines(bodies)] = 20
    return flat


def _watercolor(picture: np.ndarray, bodies: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    def blotches(scale: float) -> np.ndarray:
        field = _blur(rng.normal(size=bodies.shape), scale)[..., None]
        return field / field.std()

    wash = _blur(picture, 1.4)
    pooled = abs(wash - _blur(picture, 3.5))  # pigment gathers at the edges of a wash
    pigment = (255 - wash + pooled) * np.where(bodies == 0, 0.4, 0.8)[..., None]
    return np.array([250, 245, 232]) - pigment * (1 + 0.2 * blotches(6)) + 4 * blotches(0.6)


def _sketch(picture: np.ndarray, bodies: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    edges = np.linalg.norm(np.gradient(_blur(picture, 0.7), axis=(0, 1)), axis=0).max(-1)
    hatching = (np.indices(bodies.shape).sum(0) % 4 == 0) * (255 - picture @ _LUMA) * (bodies > 0)
    ink = np.maximum(7 * edges - 20, 200 * _outlines(bodies)).clip(0, 210) + 0.5 * hatching
    return (245 - ink)[..., None].repeat(3, -1)


LOOKS: dict[LookName, Look] = {
    "photo": Look(AMBIENT, (250, 600), lambda picture, *_: picture),
    "night": Look(0.02, (40, 110), _night),
    "cartoon": Look(1.0, (1, 1), _cartoon),
    "watercolor": Look(0.6, (100, 200), _watercolor),
    "sketch": Look(0.6, (100, 200), _sketch),
}
