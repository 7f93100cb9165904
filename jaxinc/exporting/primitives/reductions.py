"""The primitives that combine elements: reductions, products, convolutions and pools."""

import math
from collections.abc import Sequence
from functools import partial
from typing import Any, NamedTuple

import jax
import numpy as np

from jaxinc.exporting.graph import Value
from jaxinc.exporting.primitives.registry import RULES, Padding, Result, maps, require
from jaxinc.exporting.tensor import Layout, Tensor, choose_layout


def _reduce(operator: str, out: Result, x: Tensor, *, axes: Sequence[int], **_: Any) -> Tensor:
    graph, layout = out.graph, choose_layout([x], x.long_axes())
    value, reduced = x.arrange(layout), sorted(map(layout.index, x.long_axes(axes)))
    if (operator, len(layout), reduced) == ("ReduceSum", 4, [2, 3]) and x.dtype == np.float32:
        count = graph.sizes([math.prod(x.shape[axis] for axis in axes)])
        factor = count.astype(np.float32) if count.array is None else float(count.array[0])
        value = graph.GlobalAveragePool(value) * factor  # which works in a convolution's layout
    elif reduced:
        value = value.astype(np.int32) if x.dtype == bool else value
        value = getattr(graph, operator)(value, [k - len(layout) for k in reduced])
        value = value.astype(bool) if x.dtype == bool else value
    kept = [axis for axis in range(len(x.shape)) if axis not in axes]
    return out.held_by(value, [kept.index(k) if k in kept else None for k in layout])


_REDUCTIONS = {"and": "Min", "max": "Max", "min": "Min", "or": "Max", "prod": "Prod", "sum": "Sum"}
RULES.update({f"reduce_{k}": partial(_reduce, f"Reduce{name}") for k, name in _REDUCTIONS.items()})


class _Factor(NamedTuple):
    """An operand of `dot_general`. Its axes of size 1 play no part."""

    tensor: Tensor
    batch: Sequence[int]
    summed: Sequence[int]
    first_free: int  # the axis of the product at which its other axes start

    def batch_groups(self) -> list[list[int]]:
        return [[axis] for axis in self.tensor.long_axes(self.batch)]

    def summed_axes(self) -> list[int]:
        return self.tensor.long_axes(self.summed)

    def free_axes(self) -> dict[int, int]:
        """Its other axes, and the product's axis that each becomes."""
        shape = self.tensor.shape
        free = [axis for axis in range(len(shape)) if axis not in (*self.batch, *self.summed)]
        return {axis: k for k, axis in enumerate(free, self.first_free) if shape[axis] != 1}

    def suits_the_left(self) -> bool:
        """Whether it is computed, and is held with a summed axis last."""
        return self.tensor.value.array is None and self.tensor.layout[-1:] == (*self.summed[-1:],)


@maps("dot_general")
def _dot(out: Result, x: Tensor, y: Tensor, *, dimension_numbers: Any, **_: Any) -> Tensor:
    (x_summed, y_summed), (x_batch, y_batch) = dimension_numbers
    batch = len(x_batch)
    left = _Factor(x, x_batch, x_summed, first_free=batch)
    right = _Factor(y, y_batch, y_summed, first_free=len(x.shape) - len(x_summed))
    if right.suits_the_left() and not left.suits_the_left():
        left, right = right, left
    rows, columns = left.free_axes(), right.free_axes()
    # Against a matrix, MatMul takes any number of axes for its rows.
    row_groups = [[k] for k in rows] if rows and not left.batch_groups() else [[*rows]]
    product = left.tensor.merge_axes([*left.batch_groups(), *row_groups, left.summed_axes()])
    product @= right.tensor.merge_axes([*right.batch_groups(), right.summed_axes(), [*columns]])
    layout: list[int | None] = [k for k in range(batch) if out.shape[k] != 1]
    layout += [*(rows.values() or [None]), *(columns.values() or [None])]
    if len(row_groups[0]) > 1 or len(columns) > 1:
        product = product.reshape(*(1 if k is None else out.shape[k] for k in layout))
    return out.held_by(product, layout)


# Windows, which ONNX slides over [n, channels, ...]


def _split_padding(
    value: Value, padding: Padding, limits: Sequence[float], fill: float
) -> tuple[Value, list[int]]:
    """Leave `padding` to an operator's `pads` if it is fixed and under `limits`. Else apply it."""
    pads = [sides[side] for side in (0, 1) for sides in padding]
    fixed = not any(map(jax.export.is_symbolic_dim, pads))
    if fixed and all(0 <= pad < limit for pad, limit in zip(pads, [*limits] * 2, strict=True)):
        return value, list(map(int, pads))
    axes = list(range(2, 2 + len(padding)))
    return value.graph.Pad(value, value.graph.sizes(pads), fill, axes), [0] * len(pads)


@maps("conv_general_dilated")
def _convolve(
    out: Result, x: Tensor, kernel: Tensor, *, padding: Padding, **options: Any
) -> Tensor:
    require(set(options["lhs_dilation"]) <= {1}, "a dilated input, as in ConvTranspose")
    require(options["batch_group_count"] == 1, "groups in the batch")
    x_layout, kernel_layout, layout = options["dimension_numbers"]
    value, pads = _split_padding(x.arrange(x_layout), padding, [math.inf] * len(padding), 0.0)
    value = out.graph.Conv(
        value,
        kernel.arrange(kernel_layout),
        strides=options["window_strides"],
        dilations=options["rhs_dilation"],
        group=options["feature_group_count"],
        pads=pads,
    )
    return out.held_by(value, layout)


def _pool(largest: bool, out: Result, x: Tensor, *, padding: Padding, **options: Any) -> Tensor:
    window, strides = options["window_dimensions"], options["window_strides"]
    require({*options["base_dilation"], *options["window_dilation"]} == {1}, "dilation")
    require(not any(map(jax.export.is_symbolic_dim, (*window, *strides))), "a varying window")
    axes = range(len(x.shape))
    still = [k for k in axes if (window[k], strides[k], *padding[k]) == (1, 1, 0, 0)]
    leading: Layout = [still[0], still[-1]] if len(still) > 1 else [None, None, *still][-2:]
    if not (spatial := [k for k in axes if k not in leading]):
        return x
    require(len(spatial) <= 3, "more than three axes")
    sides, layout = [window[k] for k in spatial], [*leading, *spatial]
    value, pads = _split_padding(
        x.arrange(layout), [padding[k] for k in spatial], sides, -math.inf if largest else 0.0
    )
    common = {"kernel_shape": sides, "strides": [strides[k] for k in spatial], "pads": pads}
    if largest:
        return out.held_by(out.graph.MaxPool(value, **common), layout)
    mean = out.graph.AveragePool(value, count_include_pad=1, **common)
    return out.held_by(mean * float(math.prod(sides)), layout)


RULES.update(reduce_window_max=partial(_pool, True), reduce_window_sum=partial(_pool, False))
