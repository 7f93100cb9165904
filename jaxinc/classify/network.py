"""A stored classifier's network as immutable arrays, and its features for any number of images."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cached_property, lru_cache
from typing import Any, NamedTuple

import jax
import numpy as np
from flax import nnx
from jax import Array

from jaxinc.classify.classifiers import Classifier, SoftmaxHead
from jaxinc.classify.module import Head, ImageClassifier
from jaxinc.classify.settings import Settings
from jaxinc.data.images import Image
from jaxinc.data.loading import chunks, decode
from jaxinc.nn.factory import BackboneConfig, initialize_backbone, restore_backbone
from jaxinc.nn.precision import Precision
from jaxinc.nn.state import Arrays, Frozen, Structure, add_prefix, get_arrays, split
from jaxinc.train import parallel
from jaxinc.utils.arithmetic import ceil_div
from jaxinc.utils.progress import track

HEAD = "head.weights"  # its path among the module's parameters
_FIRST_CAPACITY = 256  # spare rows cost next to nothing, while each doubling compiles a step anew


class MeanImage(NamedTuple):
    """The mean of all images so far, for `normalize=mean-image`."""

    pixels: np.ndarray  # float32 [size, size, 3]
    images: np.ndarray  # how many it covers

    def add(self, images: Sequence[Image]) -> "MeanImage":
        """Return the mean with `images` counted too."""
        total = self.pixels.astype(np.float64) * self.images
        for chunk in chunks(images, 256):
            total += decode(chunk, len(self.pixels)).sum(0, dtype=np.int64)
        count = np.asarray(self.images + len(images), np.int32)
        return MeanImage((total / count).astype(np.float32), count)


@dataclass(frozen=True, eq=False, repr=False)
class Network:
    """The arrays of an `ImageClassifier` whose head has spare rows, so that its shape is stable.

    Attributes:
        config: How to build the backbone.
        backbone: Its arrays, by dotted path.
        head: [capacity, d]. The rows beyond the known classes are zero, and losses mask them.
        mean_image: What it subtracts, or None to normalise as the backbone's weights expect.
    """

    config: BackboneConfig
    backbone: Arrays
    head: np.ndarray
    mean_image: MeanImage | None = None

    @classmethod
    def create(cls, settings: Settings) -> "Network":
        """Return a new network with no class."""
        size = settings.image_size
        config, arrays = initialize_backbone(
            settings.backbone,
            pretrained=settings.pretrained,
            weights=settings.weights,
            image_size=size,
            rngs=settings.make_rngs("init"),
        )
        width = restore_backbone(config, arrays).num_features
        mean = MeanImage(np.zeros((size, size, 3), np.float32), np.zeros((), np.int32))
        head = np.zeros((_FIRST_CAPACITY, width), np.float32)
        return cls(config, arrays, head, mean if settings.normalize == "mean-image" else None)

    def add_row(self, slot: int, rng: np.random.Generator) -> "Network":
        """Return it with a random head row at `slot`. A full head doubles."""
        capacity, width = self.head.shape
        head = np.pad(self.head, ((0, capacity if slot == capacity else 0), (0, 0)))
        head[slot] = rng.normal(0, width**-0.5, width)
        return replace(self, head=head)

    def remove_row(self, slot: int) -> "Network":
        """Return it without the head row at `slot`, and with the later ones moved down."""
        return replace(self, head=np.pad(np.delete(self.head, slot, 0), ((0, 1), (0, 0))))

    def build(self, precision: Precision, classifier: Classifier | None = None) -> ImageClassifier:
        """Return a module in training mode, with `classifier` or else the padded head."""
        backbone = restore_backbone(self.config, self.backbone)
        module = ImageClassifier(backbone, precision=precision, rngs=nnx.Rngs())
        module.head = Head(classifier or SoftmaxHead(self.head))
        if self.mean_image is not None:
            module.mean_image = Frozen(self.mean_image.pixels)
        module.train()
        return module

    def arrays(self, capacity: int) -> Arrays:
        """Return the arrays of `build`'s module by dotted path, the head padded to `capacity`."""
        arrays = add_prefix(self.backbone, "backbone.")
        arrays[HEAD] = np.pad(self.head, ((0, capacity - len(self.head)), (0, 0)))
        return arrays | ({"mean_image": self.mean_image.pixels} if self.mean_image else {})

    def update(self, module: ImageClassifier) -> "Network":
        """Return it with the arrays that a module from `build` now has."""
        backbone, head = jax.device_get((get_arrays(module.backbone), get_arrays(module.head)))
        return replace(self, backbone=backbone, head=head["weights"])

    @cached_property
    def _on_devices(self) -> dict[Precision, tuple[Structure[ImageClassifier], Arrays]]:
        return {}

    def _replicate(self, precision: Precision) -> tuple[Structure[ImageClassifier], Arrays]:
        if precision not in self._on_devices:
            module = self.build(precision, SoftmaxHead(self.head[:1]))  # features need no head
            module.eval()
            structure, arrays = split(module)
            self._on_devices[precision] = structure, parallel.replicate(arrays)
        return self._on_devices[precision]

    def feature_batches(
        self, images: Sequence[Image], settings: Settings, mirror: bool = False
    ) -> Iterator[np.ndarray]:
        """Yield the features of `images` in evaluation mode, [batch, d] at a time."""
        structure, arrays = self._replicate(settings.precision)
        run, size = _compile_features(structure), _inference_batch(settings.image_size, len(images))
        pending = None  # the device works on one batch while the host decodes the next
        for chunk in track(chunks(images, size), "features", ceil_div(len(images), size)):
            pixels = decode(parallel.host_share(chunk, size), settings.image_size)
            result = run(
                arrays, parallel.shard(pixels[:, :, ::-1] if mirror else pixels, size).rows
            )
            if pending:
                yield parallel.gather(*pending)
            pending = result, len(chunk)
        if pending:
            yield parallel.gather(*pending)

    def features(
        self, images: Sequence[Image], settings: Settings, mirror: bool = False
    ) -> np.ndarray:
        """Return the features of `images` in evaluation mode, [n, d]."""
        empty = self.head[:0]
        return np.concatenate([empty, *self.feature_batches(images, settings, mirror)])


@lru_cache(maxsize=16)
def _compile_features(structure: Structure[ImageClassifier]) -> Callable[[Any, Any], Array]:
    return parallel.map_batches(lambda arrays, pixels: structure.merge(arrays).features(pixels))


def _inference_batch(image_size: int, images: int) -> int:
    """One of two sizes, so that a few images are not padded to a whole batch."""
    pixels = 1 << (18 if jax.default_backend() == "cpu" else 23)
    each = min(max(pixels // image_size**2, 8), 256)
    return jax.device_count() * (each if 4 * images > each else 1)
