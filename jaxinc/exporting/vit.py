"""The vision transformer in ONNX's operators, at one size of image."""

import numpy as np

from jaxinc.exporting.graph import Value
from jaxinc.nn.backbone import Arrays
from jaxinc.nn.vit import EPSILON, Transformer, central, positions


def _linear(x: Value, arrays: Arrays, name: str) -> Value:
    return x @ arrays[f"{name}.weight"] + arrays[f"{name}.bias"]


def _norm(x: Value, arrays: Arrays, name: str) -> Value:
    scale, bias = arrays[f"{name}.weight"], arrays[f"{name}.bias"]
    return x.graph.LayerNormalization(x, scale, bias, epsilon=EPSILON)


def _block(x: Value, arrays: Arrays, name: str, design: Transformer) -> Value:
    graph, each = x.graph, design.width // design.heads
    y = _linear(_norm(x, arrays, f"{name}.norm1"), arrays, f"{name}.attn.qkv")
    y = graph.Transpose(y.reshape(0, 0, 3, design.heads, each), perm=[2, 0, 3, 1, 4])
    query, key, value = (y.take(part) for part in range(3))
    y = graph.Softmax(query @ graph.Transpose(key, perm=[0, 1, 3, 2]) * each**-0.5) @ value
    y = graph.Transpose(y, perm=[0, 2, 1, 3]).reshape(0, 0, design.width)
    x += _linear(y, arrays, f"{name}.attn.proj") * arrays[f"{name}.ls1.gamma"]

    y = _linear(_norm(x, arrays, f"{name}.norm2"), arrays, f"{name}.mlp.fc1")
    y = y * (graph.Erf(y / 2**0.5) + 1.0) * 0.5
    return x + _linear(y, arrays, f"{name}.mlp.fc2") * arrays[f"{name}.ls2.gamma"]


def features(x: Value, arrays: Arrays, design: Transformer, size: int) -> Value:
    """Normalised images [n, 3, size, size] → [n, design.features]."""
    graph, side = x.graph, size // design.patch
    kernel = arrays["patch_embed.proj.weight"].transpose(3, 2, 0, 1)
    x = graph.Conv(x, kernel, arrays["patch_embed.proj.bias"], strides=[design.patch] * 2)
    x = graph.Transpose(x.reshape(0, design.width, side * side), perm=[0, 2, 1])
    added = np.array(positions(arrays["pos_embed"], design.grid, side))
    added[:, :1] += arrays["cls_token"]
    x = graph.Pad(x, [0, 1, 0, 0, 0, 0]) + added
    parts = []
    for index in range(design.depth):
        x = _block(x, arrays, f"blocks.{index}", design)
        if index + 1 in design.taps:
            parts.append(graph.MatMul(central(side), _norm(x, arrays, "norm")))
    parts.append(_norm(x, arrays, "norm").take(0, axis=1))
    return graph.Concat(
        *(part / graph.Sqrt(graph.ReduceMean(part * part, [1]) + EPSILON) for part in parts), axis=1
    )
