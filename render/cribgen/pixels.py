"""From a rendered foreground to a frame, its mask and its box."""

import numpy as np

BLANK = 200  # the grey of a blank background


def over(foreground: np.ndarray, background: np.ndarray | int) -> np.ndarray:
    """RGBA with straight alpha over RGB, in unrounded grey levels."""
    alpha = foreground[..., 3:] / np.float32(255)
    return alpha * foreground[..., :3] + (1 - alpha) * background


def with_noise(picture: np.ndarray, strength: int, rng: np.random.Generator) -> np.ndarray:
    """uint8, blended at `strength`/255 with an image of independent random levels."""
    noise = rng.integers(0, 255, picture.shape, np.uint8)
    return np.rint(picture + (noise - picture.astype(np.float32)) * (strength / 255)).astype("u1")


def extent(mask: np.ndarray) -> list[int]:
    """[x_min, x_max, y_min, y_max] of the set pixels, with the maxima included."""
    columns, rows = np.flatnonzero(mask.any(0)), np.flatnonzero(mask.any(1))
    return [int(columns[0]), int(columns[-1]), int(rows[0]), int(rows[-1])]
