"""The augmentation recipes of the CRIB supplement's section D, run inside the compiled step.

A recipe maps (key, one image in grey levels [h, w, 3], the network's normalisation) to the
network's input. It takes the normalisation because some of its operations come after that.
"""

from collections.abc import Callable

import jax
import jax.numpy as jnp
from jax import Array, lax

Normalise = Callable[[Array], Array]
Recipe = Callable[[Array, Array, Normalise], Array]

_CROP_PADDING = 4
_JITTER = (0.02, 0.05, 0.1)  # the most that hue, saturation and value move
_GAIN = 1.8  # the most that grey levels are multiplied or divided by


def flip(key: Array, image: Array) -> Array:
    return jnp.where(jax.random.bernoulli(key), image[:, ::-1], image)


def crop(key: Array, image: Array) -> Array:
    """Pad with zeros, and cut out a random window of the original size."""
    top, left = jax.random.randint(key, (2,), 0, 2 * _CROP_PADDING + 1)
    padded = jnp.pad(image, ((_CROP_PADDING,) * 2, (_CROP_PADDING,) * 2, (0, 0)))
    return lax.dynamic_slice(padded, (top, left, 0), image.shape)


def shift_hsv(image: Array, shift: Array) -> Array:
    """Add `shift` [3] to hue, which wraps, and to saturation and value, which clip at 0 and 1."""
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

    def channel(offset: int) -> Array:
        position = sextant + 6 * shift[0] + offset
        position -= 6 * jnp.floor(position / 6)
        return value * (1 - saturation * jnp.clip(jnp.minimum(position, 4 - position), 0, 1))

    return 255 * jnp.stack([channel(5), channel(3), channel(1)], axis=-1)


def _crop_flip(key: Array, image: Array, normalise: Normalise) -> Array:
    """D.3, for single exposures to CIFAR."""
    crop_key, flip_key = jax.random.split(key)
    return flip(flip_key, crop(crop_key, normalise(image)))


def _icarl(key: Array, image: Array, normalise: Normalise) -> Array:
    """D.1.1: colour jitter, crop and flip."""
    colour_key, key = jax.random.split(key)
    shift = jax.random.uniform(colour_key, (3,), minval=-1, maxval=1) * jnp.asarray(_JITTER)
    return _crop_flip(key, shift_hsv(image, shift), normalise)


def _e2eil(key: Array, image: Array, normalise: Normalise) -> Array:
    """D.1.2: brightness, contrast or neither; then a crop and a flip, each half of the time."""
    choose, brighten, scale, toss, crop_key, flip_key = jax.random.split(key, 6)
    choice = jax.random.randint(choose, (), 0, 3)
    brightness = jnp.where(choice == 0, jax.random.randint(brighten, (), -63, 64), 0)
    contrast = jnp.where(choice == 1, jax.random.uniform(scale, minval=0.2, maxval=1.8), 1)
    image = normalise(jnp.clip(image + brightness, 0, 255)) * contrast
    return flip(flip_key, jnp.where(jax.random.bernoulli(toss), crop(crop_key, image), image))


def _handheld(key: Array, image: Array, normalise: Normalise) -> Array:
    """Ours, for an object that comes any way up and under any lamp: quarter turns, and exposure."""
    transpose, upend, expose, key = jax.random.split(key, 4)
    image = jnp.where(jax.random.bernoulli(transpose), image.swapaxes(0, 1), image)
    image = jnp.where(jax.random.bernoulli(upend), image[::-1], image)
    gain = _GAIN ** jax.random.uniform(expose, minval=-1, maxval=1)
    return _icarl(key, jnp.minimum(image * gain, 255), normalise)


RECIPES: dict[str, Recipe] = {
    "none": lambda key, image, normalise: normalise(image),
    "flip": lambda key, image, normalise: flip(key, normalise(image)),
    "crop-flip": _crop_flip,
    "icarl": _icarl,
    "e2eil": _e2eil,
    "handheld": _handheld,
}
