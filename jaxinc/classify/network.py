"""A classifier's network: input normalisation, a backbone, and a bias-free linear head."""

from collections.abc import Callable, Iterator, Sequence
from functools import cache
from typing import Any, NamedTuple

import jax
import numpy as np
from jax import Array

from jaxinc.classify.settings import Settings
from jaxinc.data.images import Image
from jaxinc.data.loading import chunks, decode
from jaxinc.engine import parallel
from jaxinc.nn import backbone, weights
from jaxinc.nn.backbone import Arrays
from jaxinc.nn.precision import Precision, lowered
from jaxinc.progress import track
from jaxinc.seeds import make_rng

_FIRST_CAPACITY = 256  # spare rows cost next to nothing, while each doubling compiles a step anew


class Normaliser(NamedTuple):
    """Grey levels → (image − mean) / scale."""

    mean: np.ndarray  # [1, 1, 3], or the mean image [size, size, 3]
    scale: np.ndarray  # [1, 1, 3]
    images: np.ndarray  # how many the mean image covers

    def apply(self, image: Array) -> Array:
        return (image - self.mean) / self.scale

    def including(self, images: Sequence[Image]) -> "Normaliser":
        """With `images` added to the mean image."""
        total = self.mean.astype(np.float64) * self.images
        for chunk in chunks(images, 256):
            total += decode(chunk, len(self.mean)).sum(0, dtype=np.int64)
        count = np.asarray(self.images + len(images), np.int32)
        return Normaliser((total / count).astype(np.float32), self.scale, count)


class Network(NamedTuple):
    params: Arrays  # the backbone's
    stats: Arrays
    head: np.ndarray  # [capacity, features]; rows beyond the known classes are zero and masked
    normaliser: Normaliser

    def with_row(self, slot: int, rng: np.random.Generator) -> "Network":
        """With a fresh head row at `slot`. A full head doubles, so its shape rarely changes."""
        capacity, width = self.head.shape
        head = np.pad(self.head, ((0, capacity if slot == capacity else 0), (0, 0)))
        head[slot] = rng.normal(0, width**-0.5, width)
        return self._replace(head=head)

    def without_row(self, slot: int) -> "Network":
        return self._replace(head=np.pad(np.delete(self.head, slot, 0), ((0, 1), (0, 0))))


def initial_network(settings: Settings) -> Network:
    params, stats = weights.initial_weights(
        settings.backbone, settings.pretrained, settings.weights, make_rng(settings.seed, "init")
    )
    if settings.normalize == "imagenet":
        mean, scale = np.array([[weights.IMAGENET_MEAN]]), np.array([[weights.IMAGENET_STD]])
    else:
        size = settings.image_size
        mean, scale = np.zeros((size, size, 3)), np.full((1, 1, 3), 255)
    normaliser = Normaliser(
        mean.astype(np.float32), scale.astype(np.float32), np.zeros((), np.int32)
    )
    head = np.zeros((_FIRST_CAPACITY, backbone.designs()[settings.backbone].features), np.float32)
    return Network(params, stats, head, normaliser)


@cache
def compiled_features(name: str, precision: Precision) -> Callable[[Any, Any], Array]:
    def features(network: tuple[Arrays, Arrays, Normaliser], pixels: Array) -> Array:
        params, stats, normaliser = network
        x = lowered(jax.vmap(normaliser.apply)(pixels), precision)
        return backbone.apply(name, params, stats, x)[0]

    return parallel.map_batches(features)


def _inference_batch(image_size: int, images: int) -> int:
    """One of two sizes, so that a few images are not padded to a whole batch."""
    pixels = 1 << (18 if jax.default_backend() == "cpu" else 23)
    each = min(max(pixels // image_size**2, 8), 256)
    return jax.device_count() * (each if 4 * images > each else 1)


def feature_batches(
    network: Network, settings: Settings, images: Sequence[Image], mirror: bool = False
) -> Iterator[np.ndarray]:
    """The features of `images` in evaluation mode, a batch at a time."""
    run = compiled_features(settings.backbone, settings.precision)
    shared = parallel.replicate((network.params, network.stats, network.normaliser))
    size = _inference_batch(settings.image_size, len(images))
    pending = None  # the device works on one batch while the host decodes the next
    for chunk in track(chunks(images, size), "features", -(-len(images) // size)):
        pixels = decode(parallel.share(chunk, size), settings.image_size)
        result = run(shared, parallel.shard(pixels[:, :, ::-1] if mirror else pixels, size)[0])
        if pending:
            yield parallel.gather(*pending)
        pending = result, len(chunk)
    if pending:
        yield parallel.gather(*pending)
