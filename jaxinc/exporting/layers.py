"""Resizing and the ResNets in ONNX's operators, channels first, with BatchNorm folded."""

from typing import Any

import numpy as np

from jaxinc.exporting.graph import Value
from jaxinc.nn.backbone import Arrays
from jaxinc.nn.norm import EPSILON
from jaxinc.nn.resnet import Architecture

PIXELS = "uint8 RGB, upright, of any size"
RESIZING = "bilinear with antialiasing, as Pillow's"


def resized(pixels: Value, width: Any, height: Any) -> Value:
    """uint8 [n, h, w, 3] → grey levels [n, 3, height, width].

    As in Pillow, the rows are scaled first, and each pass is rounded to whole levels.
    """
    graph = pixels.graph
    x = graph.Transpose(pixels, perm=[0, 3, 1, 2]).astype(np.float32)
    for sides in (graph.Shape(x, start=2, end=3), width), (height, width):
        shape = graph.Concat(graph.Shape(x, end=2), *sides, axis=0)
        x = graph.Resize(x, None, None, shape, mode="linear", antialias=1, exclude_outside=1)
        x = graph.Floor(x + 0.5)
    return x


def conv(x: Value, arrays: Arrays, name: str, norm: str | None = None, stride: int = 1) -> Value:
    kernel = arrays[f"{name}.weight"]
    if norm:
        scale = arrays[f"{norm}.weight"] / np.sqrt(arrays[f"{norm}.running_var"] + EPSILON)
        bias = arrays[f"{norm}.bias"] - arrays[f"{norm}.running_mean"] * scale
        kernel = kernel * scale
    else:
        bias = arrays[f"{name}.bias"]
    pads = [len(kernel) // 2] * 4
    return x.graph.Conv(x, kernel.transpose(3, 2, 0, 1), bias, strides=[stride] * 2, pads=pads)


def stem(x: Value, arrays: Arrays, architecture: Architecture) -> Value:
    x = x.graph.Relu(conv(x, arrays, "conv1", "bn1", 1 if architecture.small_input else 2))
    if architecture.small_input:
        return x
    return x.graph.MaxPool(x, kernel_shape=[3, 3], strides=[2, 2], pads=[1] * 4)


def _block(x: Value, arrays: Arrays, name: str, stride: int, architecture: Architecture) -> Value:
    graph, y = x.graph, x
    for number, own in enumerate((1, stride, 1) if architecture.bottleneck else (stride, 1), 1):
        y = graph.Relu(y) if number > 1 else y
        y = conv(y, arrays, f"{name}.conv{number}", f"{name}.bn{number}", own)
    if architecture.squeeze:
        squeezed = graph.Relu(conv(graph.GlobalAveragePool(y), arrays, f"{name}.se.fc1"))
        y *= graph.Sigmoid(conv(squeezed, arrays, f"{name}.se.fc2"))
    if f"{name}.downsample.0.weight" in arrays:
        x = conv(x, arrays, f"{name}.downsample.0", f"{name}.downsample.1", stride)
    return graph.Relu(x + y)


def stages(x: Value, arrays: Arrays, architecture: Architecture, first: int, last: int) -> Value:
    for stage in range(first, last + 1):
        for index in range(architecture.depths[stage - 1]):
            stride = 2 if stage > 1 and index == 0 else 1
            x = _block(x, arrays, f"layer{stage}.{index}", stride, architecture)
    return x


def pooled(x: Value) -> Value:
    return x.graph.Flatten(x.graph.GlobalAveragePool(x))
