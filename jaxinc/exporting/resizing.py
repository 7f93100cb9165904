"""Pillow's resizing in ONNX's operators, and what the file's metadata says of its preprocessing."""

from typing import Any

import numpy as np

from jaxinc.data.decoding import BACKGROUNDS, FULL_RANGE, Decoding
from jaxinc.exporting.graph import Value
from jaxinc.nn import Backbone

RESIZING = "bilinear with antialiasing, as Pillow's"
CHANNELS_FIRST = 0, 3, 1, 2  # the layout of [n, h, w, c] that ONNX's operators on maps use


def resize(pixels: Value, width: Any, height: Any) -> Value:
    """Turn uint8 [n, h, w, 3] into float32 [n, 3, height, width]. Each side is int64 [1].

    As in Pillow, the rows are scaled first, and each pass is rounded to whole levels.
    """
    graph = pixels.graph
    x = graph.Transpose(pixels, perm=CHANNELS_FIRST).astype(np.float32)
    for sides in (graph.Shape(x, start=2, end=3), width), (height, width):
        shape = graph.Concat(graph.Shape(x, end=2), *sides, axis=0)
        x = graph.Resize(x, None, None, shape, mode="linear", antialias=1, exclude_outside=1)
        x = graph.Floor(x + 0.5001)  # a tie, which float32 may miss, mostly goes up in Pillow
    return x


def describe_input(decoding: Decoding) -> dict[str, Any]:
    """Return what the file takes, and how a caller is to make that of other images."""
    return {
        "input": "uint8 RGB, upright, of any size",
        "pixel_range": decoding.pixel_range or FULL_RANGE,
        "background": [BACKGROUNDS[decoding.background or "white"]] * 3,
    }


def describe_normalization(backbone: Backbone) -> dict[str, Any]:
    """Return the `mean` and the `scale` of `backbone.normalize`, in levels from 0 to 255."""
    mean, scale = (255 * np.array([backbone.mean, backbone.std])).round(6).tolist()
    return {"mean": mean, "scale": scale}
