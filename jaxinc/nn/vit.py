"""The plain vision transformer (Dosovitskiy et al.) and DINOv2's, under timm's names."""

from dataclasses import dataclass, replace

import jax
import jax.numpy as jnp
import numpy as np
from flax import nnx
from jax import Array

from jaxinc.nn.backbone import IMAGENET_MEAN, IMAGENET_STD, Backbone, FeatureInfo
from jaxinc.nn.conv import attend
from jaxinc.nn.layers import LayerNorm, Linear, along_channels, normal_param, rms_normalize

_CENTRE_STD = 0.175  # of the Gaussian that pools the patches, as a share of the image's side


@dataclass(frozen=True)
class ViTConfig:
    """The shape of a vision transformer."""

    depth: int
    width: int
    heads: int
    patch: int  # pixels on a side
    grid: int  # patches on a side that the position embeddings were trained with
    layer_scale: bool = False
    # The blocks, counted from 1, whose patches are pooled and joined with the class token.
    pooled_blocks: tuple[int, ...] = ()
    default_weights: str | None = None  # a timm name
    mean: tuple[float, ...] = IMAGENET_MEAN  # of those weights
    std: tuple[float, ...] = IMAGENET_STD

    def build(self, rngs: nnx.Rngs) -> "VisionTransformer":
        """Return the network, with random weights."""
        return VisionTransformer(self, rngs=rngs)


def _family() -> dict[str, ViTConfig]:
    sizes = {  # depth, width, heads
        "tiny": (12, 192, 3),
        "small": (12, 384, 6),
        "base": (12, 768, 12),
        "large": (24, 1024, 16),
    }
    configs = {}
    for size, shape in sizes.items():
        for patch, pixels in (8, 224), (16, 224), (16, 384), (32, 224), (32, 384):
            name = f"vit_{size}_patch{patch}_{pixels}"
            configs[name] = ViTConfig(
                *shape,
                patch=patch,
                grid=pixels // patch,
                default_weights=f"{name}.augreg_in21k_ft_in1k",
                mean=(0.5, 0.5, 0.5),
                std=(0.5, 0.5, 0.5),
            )
        if size != "tiny":
            name = f"vit_{size}_patch14_dinov2"
            configs[name] = ViTConfig(
                *shape, patch=14, grid=37, layer_scale=True, default_weights=f"{name}.lvd142m"
            )
    configs["dinov2"] = replace(configs["vit_small_patch14_dinov2"], pooled_blocks=(8, 12))
    return configs


VITS = _family()


def _centre_weights(rows: int, columns: int) -> np.ndarray:
    """[rows, columns]: each patch's weight in a mean that favours the image's centre."""
    down, across = (
        np.exp(-0.5 * (((np.arange(side) + 0.5) / side - 0.5) / _CENTRE_STD) ** 2)
        for side in (rows, columns)
    )
    return (np.outer(down, across) / down.sum() / across.sum()).astype(np.float32)


class LayerScale(nnx.Module):
    """A learned factor for each channel."""

    def __init__(self, width: int) -> None:
        self.gamma = nnx.Param(jnp.ones(width))

    def __call__(self, x: Array) -> Array:
        return x * along_channels(self.gamma[...], x)


class Attention(nnx.Module):
    """Multi-head self-attention over tokens [n, t, width]."""

    def __init__(self, width: int, heads: int, *, rngs: nnx.Rngs) -> None:
        self.qkv = Linear(width, 3 * width, rngs=rngs)
        self.proj = Linear(width, width, rngs=rngs)
        self.heads = heads

    def __call__(self, x: Array) -> Array:
        n, tokens, width = x.shape
        qkv = self.qkv(x).reshape(n, tokens, 3, self.heads, width // self.heads)
        return self.proj(attend(*jnp.unstack(qkv, axis=2)).reshape(x.shape))


class Mlp(nnx.Module):
    """Two linear layers with a GELU between them."""

    def __init__(self, width: int, *, rngs: nnx.Rngs) -> None:
        self.fc1 = Linear(width, 4 * width, rngs=rngs)
        self.fc2 = Linear(4 * width, width, rngs=rngs)

    def __call__(self, x: Array) -> Array:
        return self.fc2(jax.nn.gelu(self.fc1(x), approximate=False))


class Block(nnx.Module):
    """Attention and an MLP, each as a residual branch after a LayerNorm."""

    def __init__(self, config: ViTConfig, *, rngs: nnx.Rngs) -> None:
        width = config.width
        self.norm1, self.attn = LayerNorm(width), Attention(width, config.heads, rngs=rngs)
        self.norm2, self.mlp = LayerNorm(width), Mlp(width, rngs=rngs)
        self.ls1 = LayerScale(width) if config.layer_scale else None
        self.ls2 = LayerScale(width) if config.layer_scale else None

    def __call__(self, x: Array, dtype: np.dtype) -> Array:
        """The branches compute in `dtype`. Their sum stays float32, since each adds little."""
        for norm, branch, scale in (
            (self.norm1, self.attn, self.ls1),
            (self.norm2, self.mlp, self.ls2),
        ):
            y = branch(norm(x).astype(dtype))
            x += y if scale is None else scale(y)
        return x


class PatchEmbedding(nnx.Module):
    """Images [n, h, w, 3] → [n, h // patch, w // patch, width]."""

    def __init__(self, patch: int, width: int, *, rngs: nnx.Rngs) -> None:
        self.proj, self.patch = Linear(patch, patch, 3, width, rngs=rngs), patch

    def __call__(self, x: Array) -> Array:
        n, patch = x.shape[0], self.patch
        rows, columns = x.shape[1] // patch, x.shape[2] // patch
        x = x[:, : rows * patch, : columns * patch].reshape(n, rows, patch, columns, patch * 3)
        y = self.proj(x.swapaxes(2, 3).reshape(n, rows * columns, patch * patch * 3))
        return y.reshape(n, rows, columns, y.shape[-1])


class VisionTransformer(Backbone):
    """A vision transformer for images of any size, whose position embeddings are resampled.

    Its feature maps `block1`, `block2` and so on are the patches after each block, through the
    final norm. Its pooled features are the class token, as in timm.

    With `pooled_blocks`, the token follows the centre-weighted mean of each of those maps, all
    scaled to the same length. The class token describes the whole scene. The means describe the
    object rather than its background, and an earlier block's tells similar objects apart better.
    """

    def __init__(self, config: ViTConfig, *, rngs: nnx.Rngs) -> None:
        self.config, width = config, config.width
        self.mean, self.std = config.mean, config.std
        self.patch_embed = PatchEmbedding(config.patch, width, rngs=rngs)
        self.cls_token = normal_param((1, 1, width), 0.02, rngs)
        self.pos_embed = normal_param((1, 1 + config.grid**2, width), 0.02, rngs)
        self.blocks = nnx.List([Block(config, rngs=rngs) for _ in range(config.depth)])
        self.norm = LayerNorm(width)
        self.num_features = width * (len(config.pooled_blocks) + 1)
        self.feature_info = tuple(
            FeatureInfo(f"block{number}", config.patch, width)
            for number in range(1, config.depth + 1)
        )

    def _encode(self, images: Array, numbers: tuple[int, ...]) -> tuple[list[Array], Array]:
        """The maps after the blocks of those `numbers`, and the class token after the last."""
        patches, grid = self.patch_embed(images), self.config.grid
        n, rows, columns, width = shape = patches.shape
        positions = self.pos_embed[...][:, 1:].reshape(1, grid, grid, width)
        positions = jax.image.resize(positions, (1, rows, columns, width), "cubic")
        token = jnp.broadcast_to(self.cls_token[...] + self.pos_embed[...][:, :1], (n, 1, width))
        x = jnp.concatenate([token, (patches + positions).reshape(n, rows * columns, width)], 1)
        maps = []
        for number, block in enumerate(self.blocks, 1):
            x = block(x, images.dtype)
            if number in numbers:
                maps.append(self.norm(x[:, 1:]).reshape(shape))
        return maps, self.norm(x[:, 0])

    def feature_maps(self, images: Array) -> dict[str, Array]:
        """Compute the patches of normalised `images` after each block."""
        maps, _ = self._encode(images, tuple(range(1, self.config.depth + 1)))
        return {name: x.astype(images.dtype) for name, x in zip(self.strides, maps, strict=True)}

    def __call__(self, images: Array) -> Array:
        maps, token = self._encode(images, self.config.pooled_blocks)
        if not maps:
            return token
        weights = _centre_weights(*maps[0].shape[1:3])
        means = [jnp.einsum("hw,nhwc->nc", weights, x) for x in maps]
        return jnp.concatenate([rms_normalize(part) for part in (*means, token)], 1)
