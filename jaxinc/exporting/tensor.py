"""A traced array, and how an ONNX value holds it.

JAX's maps are channels last, and ONNX's convolutions are channels first. So a value keeps its axes
in whatever order its operator left them, and moves them only when another operator needs that.
Transposing, squeezing and broadcasting then cost nothing.
"""

import math
from collections.abc import Iterable, Mapping, Sequence
from typing import Any

import jax.numpy as jnp
import numpy as np

from jaxinc.exporting.graph import Graph, Size, Value

type Layout = Sequence[int | None]


def file_dtype(dtype: Any) -> np.dtype:
    """Return the type in which the file holds a JAX type: every float is float32."""
    return np.dtype(np.float32 if jnp.issubdtype(dtype, jnp.floating) else dtype)


class Tensor:
    """An array of a jaxpr.

    Attributes:
        value: What holds it.
        shape: As JAX sees it.
        layout: For each axis of `value`, the axis of `shape` that it is, or None if its size is 1.
            Along any axis of `shape` that is not listed, the array repeats itself.
        dtype: Its type in the file.
    """

    def __init__(
        self, value: Value, shape: Sequence[Size], layout: Layout | None = None, dtype: Any = "f"
    ) -> None:
        layout = range(len(shape)) if layout is None else layout
        self.value, self.shape, self.dtype = value, tuple(shape), file_dtype(dtype)
        self.layout = tuple(None if k is None or shape[k] == 1 else k for k in layout)
        self.graph = value.graph

    @classmethod
    def from_array(cls, graph: Graph, array: np.ndarray) -> "Tensor":
        """Return a constant. One that was broadcast is stored without its repeats."""
        layout = [k if stride or not array.size else None for k, stride in enumerate(array.strides)]
        compact = array[tuple(slice(1) if k is None else slice(None) for k in layout)]
        value = graph.constant(np.asarray(compact, file_dtype(array.dtype)))
        return cls(value, array.shape, layout, array.dtype)

    @property
    def axes(self) -> list[int]:
        """The axes of `shape` that `value` holds, in its order."""
        return [axis for axis in self.layout if axis is not None]

    def long_axes(self, among: Iterable[int] | None = None) -> list[int]:
        """Return those of its axes, or of `among`, whose size is not 1."""
        return [
            k for k in (range(len(self.shape)) if among is None else among) if self.shape[k] != 1
        ]

    def relabel(self, shape: Sequence[Size], moves: Mapping[int, int]) -> "Tensor":
        """Return the same value as an array of `shape`, in which axis k has become `moves[k]`."""
        layout = [None if axis is None else moves.get(axis) for axis in self.layout]
        return Tensor(self.value, shape, layout, self.dtype)

    def align(self, layout: Layout) -> Value:
        """Return it in `layout`, with a size of 1 along the axes where it repeats itself."""
        own, value = list(self.layout), self.value
        wanted = [axis if axis in own else None for axis in layout]
        if own == wanted:
            return value
        if None in own:
            value = self.graph.Squeeze(value, [k for k, axis in enumerate(own) if axis is None])
        permutation = [self.axes.index(axis) for axis in wanted if axis is not None]
        if permutation != sorted(permutation):
            value = self.graph.Transpose(value, perm=permutation)
        added = [k for k, axis in enumerate(wanted) if axis is None]
        return self.graph.Unsqueeze(value, added) if added else value

    def arrange(self, layout: Layout | None = None) -> Value:
        """Return it at its full size in `layout`, which is by default JAX's own."""
        layout = range(len(self.shape)) if layout is None else layout
        sizes = [1 if axis is None or axis in self.layout else self.shape[axis] for axis in layout]
        value = self.align(layout)
        if all(size == 1 for size in sizes):
            return value
        return self.graph.Expand(value, self.graph.sizes(sizes))

    def merge_axes(self, groups: Sequence[Sequence[int]]) -> Value:
        """Return it at its full size, with one axis for each of `groups` of its axes."""
        layout: list[int | None] = []
        for group in groups:
            layout += group if group else [None]
        value = self.arrange(layout)
        if all(len(group) <= 1 for group in groups):
            return value
        return value.reshape(*(math.prod(self.shape[axis] for axis in group) for group in groups))


def choose_layout(tensors: Sequence[Tensor], axes: Iterable[int]) -> Layout:
    """Return a layout that has `axes`: that of one of `tensors` if possible, to save a copy."""
    needed = set(axes)
    for tensor in sorted(tensors, key=lambda tensor: tensor.value.array is not None):
        if needed <= set(tensor.layout):
            return tensor.layout
    return range(max(len(tensor.shape) for tensor in tensors))
