"""DINOv2's vision transformer without a classifier. Attributes carry timm's names."""

from dataclasses import dataclass

import jax
import jax.numpy as jnp
import numpy as np
from flax import nnx
from jax import Array

from jaxinc.nn.norm import Training

EPSILON = 1e-6
_SPREAD = 0.175  # of `central`'s bell, as a share of the image's side


@dataclass(frozen=True)
class Transformer:
    depth: int
    width: int
    heads: int
    patch: int  # pixels on a side
    grid: int  # patches on a side that the position embeddings were trained with
    taps: tuple[int, ...]  # the blocks, counted from 1, after which the patches are pooled

    @property
    def features(self) -> int:
        return self.width * (len(self.taps) + 1)


TRANSFORMERS = {"dinov2": Transformer(12, 384, 6, patch=14, grid=37, taps=(8, 12))}


def central(side: int) -> np.ndarray:
    """Each token's weight in a mean that favours the image's centre. The class token has none."""
    bell = np.exp(-0.5 * (((np.arange(side) + 0.5) / side - 0.5) / _SPREAD) ** 2)
    return np.append(0, np.outer(bell, bell) / bell.sum() ** 2).astype(np.float32)


def positions(embeddings: Array, grid: int, side: int) -> Array:
    """[1, 1 + grid², width] → [1, 1 + side², width], resampled as in timm."""
    width = embeddings.shape[-1]
    patches = embeddings[0, 1:].reshape(grid, grid, width)
    patches = jax.image.resize(patches, (side, side, width), "cubic")
    return jnp.concatenate([embeddings[:, :1], patches.reshape(1, -1, width)], 1)


def _scaled(x: Array) -> Array:
    """To a mean square of 1."""
    return x * jax.lax.rsqrt(jnp.square(x).mean(-1, keepdims=True) + EPSILON)


class Linear(nnx.Module):
    def __init__(self, *shape: int) -> None:
        """The weight's last axis is the output's; its others are flattened into the input's."""
        self.weight = nnx.Param(jnp.zeros(shape))
        self.bias = nnx.Param(jnp.zeros(shape[-1]))

    def __call__(self, x: Array) -> Array:
        weight, bias = self.weight[...].astype(x.dtype), self.bias[...].astype(x.dtype)
        return x @ weight.reshape(-1, len(bias)) + bias[None, None]


class LayerNorm(nnx.Module):
    def __init__(self, width: int) -> None:
        self.weight, self.bias = nnx.Param(jnp.ones(width)), nnx.Param(jnp.zeros(width))

    def __call__(self, x: Array) -> Array:
        centred = _scaled(x - x.mean(-1, keepdims=True))
        return centred * self.weight[...][None, None] + self.bias[...][None, None]


class LayerScale(nnx.Module):
    def __init__(self, width: int) -> None:
        self.gamma = nnx.Param(jnp.ones(width))

    def __call__(self, x: Array) -> Array:
        return x * self.gamma[...][None, None]


class Attention(nnx.Module):
    def __init__(self, width: int, heads: int) -> None:
        self.qkv, self.proj = Linear(width, 3 * width), Linear(width, width)
        self.heads = heads

    def __call__(self, x: Array) -> Array:
        query, key, value = jnp.unstack(
            self.qkv(x).reshape(*x.shape[:2], 3, self.heads, -1), axis=2
        )
        return self.proj(jax.nn.dot_product_attention(query, key, value).reshape(x.shape))


class Mlp(nnx.Module):
    def __init__(self, width: int) -> None:
        self.fc1, self.fc2 = Linear(width, 4 * width), Linear(4 * width, width)

    def __call__(self, x: Array) -> Array:
        return self.fc2(jax.nn.gelu(self.fc1(x), approximate=False))


class Block(nnx.Module):
    def __init__(self, width: int, heads: int) -> None:
        self.norm1, self.norm2 = LayerNorm(width), LayerNorm(width)
        self.attn, self.mlp = Attention(width, heads), Mlp(width)
        self.ls1, self.ls2 = LayerScale(width), LayerScale(width)

    def __call__(self, x: Array, dtype: np.dtype) -> Array:
        """The branches compute in `dtype`. Their sum stays float32, since each adds little."""
        x += self.ls1(self.attn(self.norm1(x).astype(dtype)))
        return x + self.ls2(self.mlp(self.norm2(x).astype(dtype)))


class PatchEmbedding(nnx.Module):
    def __init__(self, patch: int, width: int) -> None:
        self.proj, self.patch = Linear(patch, patch, 3, width), patch

    def __call__(self, x: Array) -> Array:
        side = x.shape[1] // self.patch
        patches = x.reshape(len(x), side, self.patch, side, -1).swapaxes(2, 3)
        return self.proj(patches.reshape(len(x), side * side, -1))


class VisionTransformer(nnx.Module):
    """Normalised square images [n, s, s, 3] → features [n, design.features].

    These are the central mean of the patches after each of the taps, and then the class token, all
    of the same length. The class token describes the whole scene. The central means describe the
    object rather than its background, and an earlier block's tells similar objects apart better.
    """

    def __init__(self, design: Transformer) -> None:
        self.design = design
        self.patch_embed = PatchEmbedding(design.patch, design.width)
        self.cls_token = nnx.Param(jnp.zeros((1, 1, design.width)))
        self.pos_embed = nnx.Param(jnp.zeros((1, 1 + design.grid**2, design.width)))
        self.blocks = nnx.List([Block(design.width, design.heads) for _ in range(design.depth)])
        self.norm = LayerNorm(design.width)

    def __call__(self, images: Array, training: Training | None = None) -> Array:
        side = images.shape[1] // self.design.patch
        first = self.cls_token[...].repeat(len(images), 0)
        x = jnp.concatenate([first, self.patch_embed(images)], 1)
        x += positions(self.pos_embed[...], self.design.grid, side)
        parts = []
        for number, block in enumerate(self.blocks, 1):
            x = block(x, images.dtype)
            if number in self.design.taps:
                parts.append(jnp.einsum("t,ntc->nc", central(side), self.norm(x)))
        return jnp.concatenate([_scaled(part) for part in (*parts, self.norm(x)[:, 0])], 1)
