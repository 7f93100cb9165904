"""The primitives that work element by element."""

from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np

from jaxinc.exporting.fusion import fuse
from jaxinc.exporting.graph import Graph, Value
from jaxinc.exporting.primitives.registry import RULES, Result, maps, require
from jaxinc.exporting.tensor import Tensor, choose_layout


def _elementwise(compute: str | Callable[..., Value], out: Result, *xs: Tensor, **_: Any) -> Tensor:
    axes = {axis for x in xs for axis in x.axes}
    layout = choose_layout(xs, axes)
    values = [x.align(layout) for x in xs]
    if any(value.array is None for value in values):
        values = list(map(_drop_leading_ones, values))
    if isinstance(compute, str):
        value = getattr(out.graph, compute)(*values)
    else:
        value = compute(out.graph, *values)
    if all(x.dtype == np.float32 for x in xs):
        value = fuse(value)
    return out.held_by(value, [axis if axis in axes else None for axis in layout])


def _drop_leading_ones(value: Value) -> Value:
    """Runtimes recognise a bias or a scalar by its rank."""
    if (array := value.array) is None:
        return value
    while array.shape[:1] == (1,):
        array = array[0]
    return value.graph.constant(array)


def _select(graph: Graph, condition: Value, if_false: Value, if_true: Value) -> Value:
    return graph.Where(condition, if_true, if_false)


_SAME_NAME = "abs add ceil cos div erf exp floor log max min mul neg pow sign sin sqrt sub tanh"
_ELEMENTWISE: dict[str, str | Callable[..., Value]] = {
    **{name: name.title() for name in _SAME_NAME.split()},
    "eq": "Equal",
    "ge": "GreaterOrEqual",
    "gt": "Greater",
    "le": "LessOrEqual",
    "logistic": "Sigmoid",
    "lt": "Less",
    "clamp": lambda graph, low, x, high: graph.Min(graph.Max(x, low), high),
    "erfc": lambda graph, x: graph.Sub(1.0, graph.Erf(x)),
    "expm1": lambda graph, x: graph.Exp(x) - 1.0,
    "log1p": lambda graph, x: graph.Log(x + 1.0),
    "ne": lambda graph, x, y: graph.Not(graph.Equal(x, y)),
    "rem": lambda graph, x, y: graph.Mod(x, y, fmod=1),
    "rsqrt": lambda graph, x: graph.Reciprocal(graph.Sqrt(x)),
    "square": lambda _, x: x * x,
}
RULES.update({name: partial(_elementwise, compute) for name, compute in _ELEMENTWISE.items()})


def _logical(operator: str, out: Result, *xs: Tensor) -> Tensor:
    return _elementwise(operator if out.dtype == bool else f"Bitwise{operator}", out, *xs)


RULES.update({name: partial(_logical, name.title()) for name in ("and", "not", "or", "xor")})


@maps("select_n")
def _select_n(out: Result, condition: Tensor, *cases: Tensor) -> Tensor:
    require(condition.dtype == bool, "an integer choice")
    if out.dtype != bool:
        return _elementwise(_select, out, condition, *cases)

    def choose(graph: Graph, which: Value, if_false: Value, if_true: Value) -> Value:
        return graph.Or(graph.And(which, if_true), graph.And(graph.Not(which), if_false))

    return _elementwise(choose, out, condition, *cases)  # onnxruntime has no Where for bool


@maps("integer_pow")
def _integer_pow(out: Result, x: Tensor, *, y: int) -> Tensor:
    power = x.value * x.value if y == 2 else out.graph.Pow(x.value, np.array(y, x.dtype))
    return out.held_by(power, x.layout)


@maps("convert_element_type", "copy", "name", "optimization_barrier", "stop_gradient")
def _convert(out: Result, x: Tensor, *others: Tensor, **_: Any) -> Tensor | list[Tensor]:
    if x.dtype == out.dtype:
        return [x, *others]
    return out.held_by(x.value.astype(out.dtype), x.layout)
