"""What every backbone offers: pooled features, feature maps, and its own preprocessing."""

from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from flax import nnx
from jax import Array

from jaxinc.errors import UserError
from jaxinc.nn.layers import along_channels
from jaxinc.nn.state import split

IMAGENET_MEAN = (0.485, 0.456, 0.406)
IMAGENET_STD = (0.229, 0.224, 0.225)


class FeatureInfo(NamedTuple):
    """The name of a feature map, the pixels from one of its cells to the next, and its channels."""

    name: str
    stride: int
    channels: int


class Backbone(nnx.Module):
    """The base class of backbones. One of your own defines `__init__` and `feature_maps`.

    Attributes:
        mean: The RGB mean that `normalize` subtracts, on a scale of 0 to 1.
        std: The RGB deviation that it divides by.
        num_features: The width of the pooled features.
        feature_info: The feature maps, from the first layers to the last. `create_backbone`
            measures this and `num_features` for a backbone that does not set them.
    """

    mean: tuple[float, ...] = IMAGENET_MEAN
    std: tuple[float, ...] = IMAGENET_STD
    num_features: int = 0
    feature_info: tuple[FeatureInfo, ...] = ()

    @property
    def strides(self) -> dict[str, int]:
        """The stride of each feature map, by name."""
        return {info.name: info.stride for info in self.feature_info}

    def normalize(self, pixels: Array) -> Array:
        """Turn RGB values from 0 to 255, [..., 3], into the network's float32 input."""
        mean, std = (
            jnp.asarray(255 * np.array(values), jnp.float32) for values in (self.mean, self.std)
        )
        return (pixels - along_channels(mean, pixels)) / along_channels(std, pixels)

    def feature_maps(self, images: Array) -> dict[str, Array]:
        """Compute every feature map.

        Args:
            images: [n, h, w, 3], normalised.

        Returns:
            Maps [n, h / stride, w / stride, channels] by name, from the first layers to the last.
        """
        raise NotImplementedError(f"{type(self).__name__} must define feature_maps")

    def feature_map(self, images: Array, name: str) -> Array:
        """Compute the one of `feature_maps` that is called `name`."""
        return self.feature_maps(images)[name]

    def __call__(self, images: Array) -> Array:
        """Compute the pooled features: by default, the mean of the last map over its cells.

        Args:
            images: [n, h, w, 3], normalised.

        Returns:
            float32 [n, num_features].
        """
        *_, last = self.feature_maps(images).values()
        return last.mean((1, 2), jnp.float32)


class _PlainBackbone(Backbone):
    """Adapts a module that returns pooled features [n, d] or one map [n, h, w, c]."""

    def __init__(self, network: Any) -> None:
        self.network = network
        self.mean = tuple(map(float, getattr(network, "mean", IMAGENET_MEAN)))
        self.std = tuple(map(float, getattr(network, "std", IMAGENET_STD)))

    def _run(self, images: Array) -> Array:
        output = self.network(images)
        if getattr(output, "ndim", None) not in (2, 4):
            raise UserError(
                f"{type(self.network).__name__} returns {getattr(output, 'shape', type(output))}: "
                "let a backbone return features [n, d] or one map [n, h, w, c]"
            )
        return output

    def feature_maps(self, images: Array) -> dict[str, Array]:
        output = self._run(images)
        return {"output": output} if output.ndim == 4 else {}

    def __call__(self, images: Array) -> Array:
        output = self._run(images).astype(jnp.float32)
        return output.mean((1, 2)) if output.ndim == 4 else output


def as_backbone(module: nnx.Module, image_size: int = 224) -> Backbone:
    """Return `module` as a `Backbone` that knows its widths and strides.

    Args:
        module: A `Backbone`, or any module that maps normalised images to features or to one map.
        image_size: The side of the image on which to trace it. Nothing is computed.
    """
    backbone = module if isinstance(module, Backbone) else _PlainBackbone(module)
    if backbone.num_features and backbone.feature_info:
        return backbone
    structure, arrays = split(backbone)

    def run(arrays: Any, images: Array) -> tuple[Array, list[dict[str, Array]]]:
        copy = structure.merge(arrays)
        copy.eval()
        # In a list, because JAX would sort the keys of a dictionary.
        return copy(images), [{name: x} for name, x in copy.feature_maps(images).items()]

    images = jax.ShapeDtypeStruct((1, image_size, image_size, 3), jnp.float32)
    pooled, maps = jax.eval_shape(run, arrays, images)
    backbone.num_features = pooled.shape[-1]
    backbone.feature_info = backbone.feature_info or tuple(
        FeatureInfo(name, round(image_size / x.shape[1]), x.shape[-1])
        for entry in maps
        for name, x in entry.items()
    )
    return backbone
