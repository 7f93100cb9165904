"""The augmentation recipes of the CRIB supplement's section D, run inside the compiled step.

A recipe maps (PRNG key, one float image [h, w, 3] from 0 to 255, the network's normalisation) to
the network's input. It takes the normalisation because some of its operations come after that.
"""

from collections.abc import Callable

import jax
import jax.numpy as jnp
from jax import Array, lax

Normalise = Callable[[Array], Array]
Recipe = Callable[[Array, Array, Normalise], Array]

_CROP_PADDING = 4
_MAX_HSV_SHIFT = (0.02, 0.05, 0.1)  # of hue, saturation and value
_MAX_GAIN = 1.8  # pixel values are multiplied or divided by at most this


def flip(key: Array, image: Array) -> Array:
    """Flip `image` [h, w, 3] horizontally with probability 0.5."""
    return jnp.where(jax.random.bernoulli(key), image[:, ::-1], image)


def crop(key: Array, image: Array) -> Array:
    """Pad `image` [h, w, 3] with 4 zeros on each side, and take a random [h, w, 3] crop."""
    top, left = jax.random.randint(key, (2,), 0, 2 * _CROP_PADDING + 1)
    padded = jnp.pad(image, ((_CROP_PADDING,) * 2, (_CROP_PADDING,) * 2, (0, 0)))
    return lax.dynamic_slice(padded, (top, left, 0), image.shape)


def shift_hsv(image: Array, shift: Array) -> Array:
    """Shift an image's hue, saturation and value.

    Args:
        image: RGB from 0 to 255, [h, w, 3].
        shift: What to add to hue, saturation and value, [3]. Each of these runs from 0 to 1. Hue
            wraps around, and the other two are clipped.

    Returns:
        RGB from 0 to 255, [h, w, 3].
    """
    red, green, blue = jnp.unstack(image / 255, axis=-1)
    value = jnp.maximum(jnp.maximum(red, green), blue)
    chroma = value - jnp.minimum(jnp.minimum(red, green), blue)
    # Not `value == red`: XLA may compute `red` twice, and round the two copies differently.
    sextant = jnp.select(
        [(red >= green) & (red >= blue), green >= blue],
        [green - blue, blue - red + 2 * chroma],
        red - green + 4 * chroma,
    ) / jnp.maximum(chroma, 1e-9)
    saturation = jnp.clip(chroma / jnp.maximum(value, 1e-9) + shift[1], 0, 1)
    value = jnp.clip(value + shift[2], 0, 1)

    def compute_channel(offset: int) -> Array:
        position = sextant + 6 * shift[0] + offset
        position -= 6 * jnp.floor(position / 6)
        return value * (1 - saturation * jnp.clip(jnp.minimum(position, 4 - position), 0, 1))

    return 255 * jnp.stack([compute_channel(offset) for offset in (5, 3, 1)], axis=-1)


def _augment_crop_flip(key: Array, image: Array, normalise: Normalise) -> Array:
    """Apply a random crop and flip, as for single exposures to CIFAR (D.3)."""
    crop_key, flip_key = jax.random.split(key)
    return flip(flip_key, crop(crop_key, normalise(image)))


def _augment_icarl(key: Array, image: Array, normalise: Normalise) -> Array:
    """Apply colour jitter, then a random crop and flip (D.1.1)."""
    colour_key, key = jax.random.split(key)
    shift = jax.random.uniform(colour_key, (3,), minval=-1, maxval=1) * jnp.asarray(_MAX_HSV_SHIFT)
    return _augment_crop_flip(key, shift_hsv(image, shift), normalise)


def _augment_e2eil(key: Array, image: Array, normalise: Normalise) -> Array:
    """Change brightness, contrast or neither, then crop and flip, each half of the time (D.1.2)."""
    choice_key, brightness_key, contrast_key, use_crop_key, crop_key, flip_key = jax.random.split(
        key, 6
    )
    choice = jax.random.randint(choice_key, (), 0, 3)
    brightness = jnp.where(choice == 0, jax.random.randint(brightness_key, (), -63, 64), 0)
    contrast = jnp.where(choice == 1, jax.random.uniform(contrast_key, minval=0.2, maxval=1.8), 1)
    image = normalise(jnp.clip(image + brightness, 0, 255)) * contrast
    return flip(
        flip_key, jnp.where(jax.random.bernoulli(use_crop_key), crop(crop_key, image), image)
    )


def _augment_handheld(key: Array, image: Array, normalise: Normalise) -> Array:
    """Apply random quarter turns and a random gain, then iCaRL's recipe.

    This one is not in the paper. It is for objects that are held any way up, under any lighting.
    """
    transpose_key, vertical_key, gain_key, key = jax.random.split(key, 4)
    image = jnp.where(jax.random.bernoulli(transpose_key), image.swapaxes(0, 1), image)
    image = jnp.where(jax.random.bernoulli(vertical_key), image[::-1], image)
    gain = _MAX_GAIN ** jax.random.uniform(gain_key, minval=-1, maxval=1)
    return _augment_icarl(key, jnp.minimum(image * gain, 255), normalise)


RECIPES: dict[str, Recipe] = {
    "none": lambda key, image, normalise: normalise(image),
    "flip": lambda key, image, normalise: flip(key, normalise(image)),
    "crop-flip": _augment_crop_flip,
    "icarl": _augment_icarl,
    "e2eil": _augment_e2eil,
    "handheld": _augment_handheld,
}
