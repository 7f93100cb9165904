"""Backbones and their layers. Feature maps are [n, h, w, c]; kernels are [k, k, in, out]."""

from jaxinc.nn.backbone import Backbone, FeatureInfo
from jaxinc.nn.conv import conv2d, native_kernels
from jaxinc.nn.factory import ARCHITECTURES, create_backbone
from jaxinc.nn.layers import Conv, LayerNorm, Linear
from jaxinc.nn.norm import BatchNorm, freeze_batch_norm
from jaxinc.nn.state import Frozen, freeze, get_arrays, unfreeze, with_arrays
from jaxinc.nn.weights import weights_file

__all__ = [
    "ARCHITECTURES",
    "Backbone",
    "BatchNorm",
    "Conv",
    "FeatureInfo",
    "Frozen",
    "LayerNorm",
    "Linear",
    "conv2d",
    "create_backbone",
    "freeze",
    "freeze_batch_norm",
    "get_arrays",
    "native_kernels",
    "unfreeze",
    "weights_file",
    "with_arrays",
]
