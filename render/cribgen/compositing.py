"""Turn a rendered RGBA foreground into a frame and a bounding box."""

import numpy as np

BLANK_GREY = 200  # the level, out of 255, of a blank background


def alpha_composite(foreground: np.ndarray, background: np.ndarray | int) -> np.ndarray:
    """Composite a foreground over a background.

    Args:
        foreground: uint8 [H, W, 4], with straight (not premultiplied) alpha.
        background: uint8 [H, W, 3], or one grey level.

    Returns:
        float32 [H, W, 3] from 0 to 255, not rounded.
    """
    alpha = foreground[..., 3:] / np.float32(255)
    return alpha * foreground[..., :3] + (1 - alpha) * background


def add_noise(image: np.ndarray, strength: int, rng: np.random.Generator) -> np.ndarray:
    """Blend an image with uniform noise that is independent in each pixel and channel.

    Args:
        image: float [H, W, 3] from 0 to 255.
        strength: The weight of the noise, out of 255.
        rng: The source of the noise.

    Returns:
        uint8 [H, W, 3].
    """
    noise = rng.integers(0, 255, image.shape, np.uint8)
    blended = image + (noise - image.astype(np.float32)) * (strength / 255)
    return np.rint(blended).astype(np.uint8)


def compute_mask_bounds(mask: np.ndarray) -> list[int]:
    """Return the tight bounding box of a mask.

    Args:
        mask: bool [H, W], with at least one pixel set.

    Returns:
        [x_min, x_max, y_min, y_max] in pixels, with the maxima included, as in `bboxes.npy`.
    """
    columns = np.flatnonzero(mask.any(0))
    rows = np.flatnonzero(mask.any(1))
    return [int(columns[0]), int(columns[-1]), int(rows[0]), int(rows[-1])]
