"""ResNet and SE-ResNet without a classifier. Attributes carry timm's names."""

from dataclasses import dataclass

import jax
import jax.numpy as jnp
from flax import nnx
from jax import Array

from jaxinc.nn.conv import conv2d
from jaxinc.nn.norm import BatchNorm, Training
from jaxinc.nn.pool import max_pool


@dataclass(frozen=True)
class Architecture:
    depths: tuple[int, ...]  # blocks in each stage
    width: int = 64  # channels of the stem; each later stage doubles them
    bottleneck: bool = False
    squeeze: bool = False
    small_input: bool = False  # a 3 × 3 stem that keeps the resolution

    @property
    def features(self) -> int:
        return (self.width << (len(self.depths) - 1)) * (4 if self.bottleneck else 1)


ARCHITECTURES = {
    "resnet18": Architecture((2, 2, 2, 2)),
    "resnet34": Architecture((3, 4, 6, 3)),
    "resnet50": Architecture((3, 4, 6, 3), bottleneck=True),
    "seresnet50": Architecture((3, 4, 6, 3), bottleneck=True, squeeze=True),
    "resnet32": Architecture((5, 5, 5), width=16, small_input=True),
}


class Conv(nnx.Module):
    """A convolution. Its weights are zero until `jaxinc.nn.weights` supplies them."""

    def __init__(
        self, inputs: int, outputs: int, size: int, stride: int = 1, bias: bool = False
    ) -> None:
        self.weight = nnx.Param(jnp.zeros((size, size, inputs, outputs)))
        self.bias = nnx.Param(jnp.zeros(outputs)) if bias else None
        self.stride = stride

    def __call__(self, x: Array) -> Array:
        y = conv2d(x, self.weight[...], self.stride)
        return y if self.bias is None else y + self.bias[...].astype(y.dtype)[None, None, None, :]


class SqueezeExcite(nnx.Module):
    def __init__(self, channels: int) -> None:
        self.fc1 = Conv(channels, channels // 16, 1, bias=True)
        self.fc2 = Conv(channels // 16, channels, 1, bias=True)

    def __call__(self, x: Array) -> Array:
        return x * jax.nn.sigmoid(self.fc2(jax.nn.relu(self.fc1(x.mean((1, 2), keepdims=True)))))


def _projection(inputs: int, outputs: int, stride: int) -> nnx.List[nnx.Module] | None:
    if (inputs, stride) == (outputs, 1):
        return None
    return nnx.List([Conv(inputs, outputs, 1, stride), BatchNorm(outputs)])


def _shortcut(
    projection: nnx.List[nnx.Module] | None, x: Array, training: Training | None
) -> Array:
    if projection is None:
        return x
    conv, norm = projection
    return norm(conv(x), training)


class BasicBlock(nnx.Module):
    def __init__(self, inputs: int, outputs: int, stride: int) -> None:
        self.conv1, self.bn1 = Conv(inputs, outputs, 3, stride), BatchNorm(outputs)
        self.conv2, self.bn2 = Conv(outputs, outputs, 3), BatchNorm(outputs)
        self.downsample = _projection(inputs, outputs, stride)

    def __call__(self, x: Array, training: Training | None) -> Array:
        y = jax.nn.relu(self.bn1(self.conv1(x), training))
        y = self.bn2(self.conv2(y), training)
        return jax.nn.relu(y + _shortcut(self.downsample, x, training))


class Bottleneck(nnx.Module):
    def __init__(self, inputs: int, outputs: int, stride: int, squeeze: bool) -> None:
        width = outputs // 4
        self.conv1, self.bn1 = Conv(inputs, width, 1), BatchNorm(width)
        self.conv2, self.bn2 = Conv(width, width, 3, stride), BatchNorm(width)
        self.conv3, self.bn3 = Conv(width, outputs, 1), BatchNorm(outputs)
        self.se = SqueezeExcite(outputs) if squeeze else None
        self.downsample = _projection(inputs, outputs, stride)

    def __call__(self, x: Array, training: Training | None) -> Array:
        y = jax.nn.relu(self.bn1(self.conv1(x), training))
        y = jax.nn.relu(self.bn2(self.conv2(y), training))
        y = self.bn3(self.conv3(y), training)
        if self.se is not None:
            y = self.se(y)
        return jax.nn.relu(y + _shortcut(self.downsample, x, training))


class ResNet(nnx.Module):
    """Normalised images [n, h, w, 3] → pooled features [n, architecture.features]."""

    def __init__(self, architecture: Architecture) -> None:
        self.architecture = architecture
        inputs = architecture.width
        self.conv1 = Conv(3, inputs, 3) if architecture.small_input else Conv(3, inputs, 7, 2)
        self.bn1 = BatchNorm(inputs)
        for stage, depth in enumerate(architecture.depths):
            outputs = architecture.features >> (len(architecture.depths) - 1 - stage)
            blocks: list[nnx.Module] = []
            for index in range(depth):
                stride = 2 if stage > 0 and index == 0 else 1
                if architecture.bottleneck:
                    blocks.append(Bottleneck(inputs, outputs, stride, architecture.squeeze))
                else:
                    blocks.append(BasicBlock(inputs, outputs, stride))
                inputs = outputs
            setattr(self, f"layer{stage + 1}", nnx.List(blocks))

    def stem(self, x: Array, training: Training | None = None) -> Array:
        x = self.bn1(self.conv1(x), training)
        if not self.architecture.small_input:
            x = max_pool(x)
        return jax.nn.relu(x)  # commutes with the pool, and has a quarter of the work after it

    def stages(self, x: Array, first: int, last: int, training: Training | None = None) -> Array:
        """Through layer`first` to layer`last`."""
        for stage in range(first, last + 1):
            for block in getattr(self, f"layer{stage}"):
                x = block(x, training)
        return x

    def __call__(self, x: Array, training: Training | None = None) -> Array:
        last = len(self.architecture.depths)
        return self.stages(self.stem(x, training), 1, last, training).mean((1, 2), jnp.float32)
