"""ResNet (He et al.) and SE-ResNet (Hu et al.) without a classifier, under timm's names."""

from dataclasses import dataclass

import jax
from flax import nnx
from jax import Array

from jaxinc.nn.backbone import IMAGENET_MEAN, IMAGENET_STD, Backbone, FeatureInfo
from jaxinc.nn.conv import max_pool
from jaxinc.nn.layers import Conv
from jaxinc.nn.norm import BatchNorm


@dataclass(frozen=True)
class ResNetConfig:
    """The shape of a ResNet."""

    depths: tuple[int, ...]  # blocks in each stage
    width: int = 64  # channels of the stem; each later stage doubles them
    bottleneck: bool = False
    squeeze_excite: bool = False
    small_input: bool = False  # a 3 × 3 stem that keeps the resolution
    default_weights: str | None = None  # a timm name
    mean: tuple[float, ...] = IMAGENET_MEAN  # of those weights
    std: tuple[float, ...] = IMAGENET_STD

    def channels(self, stage: int) -> int:
        """Return the output channels of `stage`, counted from 1."""
        return self.width * 2 ** (stage - 1) * (4 if self.bottleneck else 1)

    def build(self, rngs: nnx.Rngs) -> "ResNet":
        """Return the network, with random weights."""
        return ResNet(self, rngs=rngs)


def _family() -> dict[str, ResNetConfig]:
    depths = {
        18: (2, 2, 2, 2),
        26: (2, 2, 2, 2),
        34: (3, 4, 6, 3),
        50: (3, 4, 6, 3),
        101: (3, 4, 23, 3),
        152: (3, 8, 36, 3),
    }
    tags = {
        "resnet18": "tv_in1k",
        "resnet26": "bt_in1k",
        "resnet34": "tv_in1k",
        "resnet50": "a1_in1k",
        "resnet101": "a1_in1k",
        "resnet152": "a1_in1k",
        "seresnet50": "a1_in1k",
    }
    configs = {"resnet32": ResNetConfig((5, 5, 5), width=16, small_input=True)}
    for layers, blocks in depths.items():
        for name in f"resnet{layers}", f"seresnet{layers}":
            configs[name] = ResNetConfig(
                blocks,
                bottleneck=layers not in (18, 34),
                squeeze_excite=name.startswith("se"),
                default_weights=f"{name}.{tags[name]}" if name in tags else None,
            )
    return configs


RESNETS = _family()


class SqueezeExcite(nnx.Module):
    """Scales each channel of a map by a gate that is computed from the map's mean."""

    def __init__(self, channels: int, *, rngs: nnx.Rngs) -> None:
        reduced = max(channels // 16, 8)
        self.fc1 = Conv(channels, reduced, 1, bias=True, rngs=rngs)
        self.fc2 = Conv(reduced, channels, 1, bias=True, rngs=rngs)

    def __call__(self, x: Array) -> Array:
        return x * jax.nn.sigmoid(self.fc2(jax.nn.relu(self.fc1(x.mean((1, 2), keepdims=True)))))


class Block(nnx.Module):
    """A residual block: two 3 × 3 convolutions, or a bottleneck of three convolutions."""

    def __init__(
        self, inputs: int, outputs: int, stride: int, config: ResNetConfig, *, rngs: nnx.Rngs
    ) -> None:
        self.bottleneck = config.bottleneck
        if config.bottleneck:
            width = outputs // 4
            self.conv1, self.bn1 = Conv(inputs, width, 1, rngs=rngs), BatchNorm(width)
            self.conv2, self.bn2 = Conv(width, width, 3, stride, rngs=rngs), BatchNorm(width)
            self.conv3, self.bn3 = Conv(width, outputs, 1, rngs=rngs), BatchNorm(outputs)
        else:
            self.conv1, self.bn1 = Conv(inputs, outputs, 3, stride, rngs=rngs), BatchNorm(outputs)
            self.conv2, self.bn2 = Conv(outputs, outputs, 3, rngs=rngs), BatchNorm(outputs)
        self.se = SqueezeExcite(outputs, rngs=rngs) if config.squeeze_excite else None
        shortcut: list[nnx.Module] = []
        if (inputs, stride) != (outputs, 1):
            shortcut = [Conv(inputs, outputs, 1, stride, rngs=rngs), BatchNorm(outputs)]
        self.downsample = nnx.List(shortcut)

    def __call__(self, x: Array) -> Array:
        y = self.bn2(self.conv2(jax.nn.relu(self.bn1(self.conv1(x)))))
        if self.bottleneck:
            y = self.bn3(self.conv3(jax.nn.relu(y)))
        if self.se is not None:
            y = self.se(y)
        for layer in self.downsample:
            x = layer(x)
        return jax.nn.relu(y + x)


class ResNet(Backbone):
    """A ResNet, whose feature maps are the outputs of its stages: `layer1`, `layer2` and so on."""

    def __init__(self, config: ResNetConfig, *, rngs: nnx.Rngs) -> None:
        self.config = config
        inputs, total_stride = config.width, 1 if config.small_input else 4
        size, stride = (3, 1) if config.small_input else (7, 2)
        self.conv1, self.bn1 = Conv(3, inputs, size, stride, rngs=rngs), BatchNorm(inputs)
        maps = []
        for stage, depth in enumerate(config.depths, 1):
            blocks, outputs = [], config.channels(stage)
            for index in range(depth):
                stride = 2 if stage > 1 and index == 0 else 1
                blocks.append(Block(inputs, outputs, stride, config, rngs=rngs))
                inputs, total_stride = outputs, total_stride * stride
            setattr(self, f"layer{stage}", nnx.List(blocks))
            maps.append(FeatureInfo(f"layer{stage}", total_stride, outputs))
        self.feature_info, self.num_features = tuple(maps), inputs

    def feature_maps(self, images: Array, last: str | None = None) -> dict[str, Array]:
        """Compute the feature maps of normalised `images`, up to the one called `last`."""
        x = self.bn1(self.conv1(images))
        if not self.config.small_input:
            x = max_pool(x)
        x = jax.nn.relu(x)  # commutes with the pool, and has a quarter of the work after it
        maps = {}
        for name in self.strides:
            for block in getattr(self, name):
                x = block(x)
            maps[name] = x
            if name == last:
                break
        return maps

    def feature_map(self, images: Array, name: str) -> Array:
        """Compute one feature map, and none of the stages after it."""
        return self.feature_maps(images, name)[name]
