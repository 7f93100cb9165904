"""One task's own layers: its RPN, its layers on each region, and its outputs."""

import jax
import jax.numpy as jnp
import numpy as np
from flax import nnx
from jax import Array

from jaxinc.detect.ops import roi_align
from jaxinc.detect.ops.pooling import BINS
from jaxinc.nn.backbone import Backbone, FeatureInfo
from jaxinc.nn.layers import Conv, Linear
from jaxinc.nn.norm import freeze_batch_norm
from jaxinc.nn.resnet import ResNet
from jaxinc.nn.state import Arrays, get_arrays, set_arrays, unfreeze

# The logit of a slot that only pads a head to the width of others. Its softmax is exactly 0, and
# it is small enough that a loss which averages a region's logits does not round the others away.
PADDING = -1e4
_OUTPUTS = {"scores": (1, 0.01), "deltas": (4, 0.001)}  # columns for each slot, and their deviation


class RegionProposalNetwork(nnx.Module):
    """Maps [n, h, w, channels] → each anchor's logit [n, a] and deltas [n, a, 4], in float32."""

    def __init__(self, channels: int, anchors_per_cell: int, *, rngs: nnx.Rngs) -> None:
        width = min(channels, 512)
        self.conv = Conv(channels, width, 3, bias=True, std=0.01, rngs=rngs)
        self.scores = Linear(width, anchors_per_cell, std=0.01, rngs=rngs)
        self.deltas = Linear(width, 4 * anchors_per_cell, std=0.01, rngs=rngs)

    def __call__(self, features: Array) -> tuple[Array, Array]:
        x, n = jax.nn.relu(self.conv(features)).astype(jnp.float32), features.shape[0]
        x = x.reshape(-1, x.shape[-1])
        return self.scores(x).reshape(n, -1), self.deltas(x).reshape(n, -1, 4)


class _TwoLayers(nnx.Module):
    """FPN's box head: crops [r, 7, 7, channels] → [r, 1, 1, width]."""

    def __init__(self, channels: int, width: int, *, rngs: nnx.Rngs) -> None:
        inputs = BINS * BINS * channels
        self.fc1 = Linear(inputs, width, std=inputs**-0.5, rngs=rngs)
        self.fc2 = Linear(width, width, std=width**-0.5, rngs=rngs)

    def __call__(self, x: Array) -> Array:
        x = jax.nn.relu(self.fc1(x.reshape(x.shape[0], self.fc1.weight.shape[0])))
        return jax.nn.relu(self.fc2(x))[:, None, None]


def later_stages(backbone: Backbone, feature: FeatureInfo) -> list[nnx.List[nnx.Module]]:
    """Return a ResNet's stages after the map `feature`. Any other backbone has none to offer."""
    later = backbone.feature_info[backbone.feature_info.index(feature) + 1 :]
    return [getattr(backbone, info.name) for info in later] if isinstance(backbone, ResNet) else []


class TaskHead(nnx.Module):
    """An RPN and a box head for `backbone`'s map `feature`, with only the background's slot.

    On a ResNet, each region goes through the head's own copy of the stages after that map, as in
    the C4 design. On any other backbone it goes through two linear layers.
    """

    scores: Linear
    deltas: Linear

    def __init__(
        self, backbone: Backbone, feature: FeatureInfo, anchors_per_cell: int, *, rngs: nnx.Rngs
    ) -> None:
        self.rpn = RegionProposalNetwork(feature.channels, anchors_per_cell, rngs=rngs)
        layers = [nnx.clone(block) for stage in later_stages(backbone, feature) for block in stage]
        width = backbone.num_features if layers else min(4 * feature.channels, 1024)
        self.roi_layers = nnx.List(layers or [_TwoLayers(feature.channels, width, rngs=rngs)])
        unfreeze(self.roi_layers)
        freeze_batch_norm(self.roi_layers)
        self.stride = feature.stride
        for name, (columns, std) in _OUTPUTS.items():
            setattr(self, name, Linear(width, columns, std=std, rngs=rngs))

    def __call__(self, features: Array, rois: Array) -> tuple[Array, Array]:
        """Classify and refine `rois` [n, r, 4] on the maps `features` [n, h, w, c].

        Returns:
            Logits [n, r, slots] and deltas [n, r, slots, 4].
        """
        crops = jax.vmap(lambda one, boxes: roi_align(one, boxes, self.stride))(features, rois)
        logits, deltas = self.read_crops(crops.reshape(-1, *crops.shape[2:]))
        return logits.reshape(*rois.shape[:2], -1), deltas.reshape(*rois.shape[:2], -1, 4)

    def read_crops(self, crops: Array) -> tuple[Array, Array]:
        """Map RoIAlign's `crops` [r, 7, 7, c] to logits [r, slots] and deltas [r, 4 × slots]."""
        for layer in self.roi_layers:
            crops = layer(crops)
        pooled = crops.mean((1, 2), jnp.float32)
        return self.scores(pooled), self.deltas(pooled)

    def add_slots(self, count: int, *, rngs: nnx.Rngs) -> None:
        """Append outputs for `count` more classes, in place."""
        for name, (columns, std) in _OUTPUTS.items():
            layer = getattr(self, name)
            new = Linear(layer.weight.shape[0], columns * count, std=std, rngs=rngs)
            layer.weight = nnx.Param(jnp.concatenate([layer.weight[...], new.weight[...]], 1))
            layer.bias = nnx.Param(jnp.concatenate([layer.bias[...], new.bias[...]]))

    def remove_slot(self, slot: int) -> None:
        """Drop the outputs of one class, in place."""
        set_arrays(self, remove_slot(get_arrays(self), slot))


def remove_slot(arrays: Arrays, slot: int) -> Arrays:
    """Return the arrays of a `TaskHead` without the outputs of one class."""
    smaller = dict(arrays)
    for name, (columns, _) in _OUTPUTS.items():
        kept = np.flatnonzero(np.arange(len(arrays[f"{name}.bias"])) // columns != slot)
        for path in f"{name}.weight", f"{name}.bias":
            smaller[path] = arrays[path][..., kept]
    return smaller


def resize_slots(arrays: Arrays, slots: int) -> Arrays:
    """Return the arrays of a `TaskHead`, cut or padded to `slots`. Padding never gets a score."""
    resized = dict(arrays)
    for name, (columns, _) in _OUTPUTS.items():
        weight, bias = (
            arrays[f"{name}.{key}"][..., : slots * columns] for key in ("weight", "bias")
        )
        spare = 0, slots * columns - len(bias)
        resized[f"{name}.weight"] = np.pad(weight, ((0, 0), spare))
        resized[f"{name}.bias"] = np.pad(bias, spare, constant_values=PADDING * (name == "scores"))
    return resized
