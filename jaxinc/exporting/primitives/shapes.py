"""The primitives that move, select and repeat elements."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from jaxinc.exporting.graph import Size, Value
from jaxinc.exporting.primitives.registry import Padding, Result, maps, require
from jaxinc.exporting.tensor import Tensor, choose_layout


@maps("transpose")
def _transpose(out: Result, x: Tensor, *, permutation: Sequence[int]) -> Tensor:
    return x.relabel(out.shape, {old: new for new, old in enumerate(permutation)})


@maps("broadcast_in_dim")
def _broadcast(out: Result, x: Tensor, *, broadcast_dimensions: Sequence[int], **_: Any) -> Tensor:
    return x.relabel(out.shape, dict(enumerate(broadcast_dimensions)))


@maps("reshape", "squeeze")
def _reshape(out: Result, x: Tensor, **parameters: Any) -> Tensor:
    if "new_sizes" in parameters:
        require(parameters["dimensions"] is None, "a permutation")
    old, new = x.long_axes(), [axis for axis, size in enumerate(out.shape) if size != 1]
    sizes = [out.shape[axis] for axis in new]
    if [x.shape[axis] for axis in old] == sizes:
        return x.relabel(out.shape, dict(zip(old, new, strict=True)))
    return out.held_by(x.arrange().reshape(*out.shape))


@maps("concatenate")
def _concatenate(out: Result, *xs: Tensor, dimension: int) -> Tensor:
    xs = tuple(x for x in xs if x.shape[dimension] != 0)  # onnxruntime skips an Expand to 0
    layout = choose_layout(xs, [dimension, *xs[0].long_axes()])
    joined = out.graph.Concat(*(x.arrange(layout) for x in xs), axis=layout.index(dimension))
    return out.held_by(joined, layout)


@maps("stack")
def _stack(out: Result, *xs: Tensor, axis: int) -> Tensor:
    part = out._replace(shape=(*out.shape[:axis], 1, *out.shape[axis + 1 :]))
    return _concatenate(out, *(_reshape(part, x) for x in xs), dimension=axis)


@maps("tile")
def _tile(out: Result, x: Tensor, *, reps: Sequence[Size]) -> Tensor:
    return out.held_by(out.graph.Tile(x.arrange(), out.graph.sizes(reps)))


def _cut(x: Tensor, shape: Sequence[Size], spans: dict[int, tuple[Size, Size, int]]) -> Tensor:
    """`x` from a start to a stop in steps, along each axis in `spans`."""
    graph, spans = x.graph, {axis: span for axis, span in spans.items() if axis in x.layout}
    value = x.value
    if spans:
        starts, stops, steps = map(graph.sizes, zip(*spans.values(), strict=True))
        value = graph.Slice(value, starts, stops, list(map(x.layout.index, spans)), steps)
    return Tensor(value, shape, x.layout, x.dtype)


@maps("slice")
def _slice(out: Result, x: Tensor, *, start_indices: Any, limit_indices: Any, strides: Any) -> Any:
    spans = enumerate(zip(start_indices, limit_indices, strides or [1] * len(x.shape), strict=True))
    return _cut(x, out.shape, {k: span for k, span in spans if span != (0, x.shape[k], 1)})


@maps("rev")
def _reverse(out: Result, x: Tensor, *, dimensions: Sequence[int]) -> Tensor:
    return _cut(x, x.shape, dict.fromkeys(dimensions, (-1, np.iinfo(np.int64).min, -1)))


@maps("split")
def _split(out: Result, x: Tensor, *, sizes: Sequence[Size], axis: int) -> list[Tensor]:
    parts, start = [], 0
    for size in sizes:
        shape = *x.shape[:axis], size, *x.shape[axis + 1 :]
        parts.append(_cut(x, shape, {axis: (start, start + size, 1)}))
        start += size
    return parts


@maps("unstack")
def _unstack(out: Result, x: Tensor, *, axis: int) -> list[Tensor]:
    parts = _split(out, x, sizes=[1] * x.shape[axis], axis=axis)
    return [_reshape(out, part) for part in parts]


def _window(x: Tensor, starts: dict[int, Value], sizes: Sequence[Size]) -> Tensor:
    """The part of `x` of `sizes` from `starts`, each [1], which move so that it fits."""
    graph, value = x.graph, x.value
    for axis in x.axes:
        if sizes[axis] != x.shape[axis]:
            start = starts.get(axis, graph.constant([0])).astype(np.int64)
            start = graph.Min(graph.Max(start, 0), graph.sizes([x.shape[axis] - sizes[axis]]))
            stop = start + graph.sizes([sizes[axis]])
            value = graph.Slice(value, start, stop, [x.layout.index(axis)])
    return Tensor(value, sizes, x.layout, x.dtype)


@maps("dynamic_slice")
def _dynamic_slice(out: Result, x: Tensor, *starts: Tensor, **_: Any) -> Tensor:
    return _window(x, {k: start.align([None]) for k, start in enumerate(starts)}, out.shape)


@maps("gather")
def _gather(
    out: Result, x: Tensor, indices: Tensor, *, dimension_numbers: Any, slice_sizes: Any, **_: Any
) -> Tensor:
    graph, indexed = out.graph, dimension_numbers.start_index_map
    require(not dimension_numbers.operand_batching_dims, "indices that differ along a batch")
    starts = indices.arrange().astype(np.int64)
    if len(indices.shape) == 1:  # one slice
        by_axis = {axis: starts.take([k]) for k, axis in enumerate(indexed)}
        return _reshape(out, _window(x, by_axis, slice_sizes))

    x = _window(x, {}, [x.shape[k] if k in indexed else n for k, n in enumerate(slice_sizes)])
    last = graph.sizes([x.shape[axis] - slice_sizes[axis] for axis in indexed])
    positions = graph.Min(graph.Max(starts, 0), last)
    for k, axis in enumerate(indexed):  # each gains an axis, which runs along its slice
        steps = graph.Range(0, graph.Squeeze(graph.sizes([slice_sizes[axis]]), [0]), 1)
        direction = np.eye(len(indexed), dtype=np.int64)[k]
        positions = graph.Unsqueeze(positions, [-2]) + graph.Unsqueeze(steps, [1]) * direction
    order = [*indexed, *(axis for axis in range(len(x.shape)) if axis not in indexed)]
    sliced = (k for k in range(len(x.shape)) if k not in dimension_numbers.collapsed_slice_dims)
    offsets = dict(zip(sliced, dimension_numbers.offset_dims, strict=True))
    batch = [axis for axis in range(len(out.shape)) if axis not in offsets.values()]
    gathered = graph.GatherND(x.arrange(order), positions)
    return out.held_by(gathered, [*batch, *map(offsets.get, order)])


@maps("pad")
def _pad(out: Result, x: Tensor, fill: Tensor, *, padding_config: Padding) -> Tensor:
    require(all(between == 0 for *_, between in padding_config), "padding between elements")
    padded = [axis for axis, sides in enumerate(padding_config) if tuple(sides) != (0, 0, 0)]
    layout = choose_layout([x], [*padded, *x.long_axes()])
    pads = [0 if k is None else padding_config[k][side] for side in (0, 1) for k in layout]
    value = out.graph.Pad(x.arrange(layout), out.graph.sizes(pads), fill.arrange())
    return out.held_by(value, layout)


@maps("iota")
def _iota(out: Result, *, dimension: int, **_: Any) -> Tensor:
    count = out.graph.Squeeze(out.graph.sizes([out.shape[dimension]]), [0])
    return out.held_by(out.graph.Range(0, count, 1).astype(out.dtype), [dimension])


@maps("dim_as_value")
def _size_as_value(out: Result, *, dim: Size) -> Tensor:
    return out.held_by(out.graph.sizes([dim]).astype(out.dtype), [None])
