"""Recognising the functions that JAX traces as many primitives, and a runtime has one kernel for.

Each rewrite gives the same answer, so one that stops matching costs only speed.
"""

from collections.abc import Callable
from typing import Any

import numpy as np

from jaxinc.exporting.graph import Value

# A pattern is (operator, *operands), a number, or a name that binds a value: in capitals, to a
# constant's array. A rewrite gets the bound names in lower case, and may decline with None.
_Rewrite = Callable[..., Value | None]
_REWRITES: list[tuple[Any, _Rewrite]] = []


def _rewrites(*patterns: Any) -> Callable[[_Rewrite], _Rewrite]:
    def register(rewrite: _Rewrite) -> _Rewrite:
        _REWRITES.extend((pattern, rewrite) for pattern in patterns)
        return rewrite

    return register


def _match(pattern: Any, value: Value, bound: dict[str, Any]) -> bool:
    if isinstance(pattern, tuple):
        operator, *operands = pattern
        if value.operator != operator or len(operands) != len(value.operands):
            return False
        return all(_match(*pair, bound) for pair in zip(operands, value.operands, strict=True))
    if isinstance(pattern, str) and pattern.islower():
        return bound.setdefault(pattern, value) is value
    if value.array is None:
        return False
    if isinstance(pattern, str):
        return np.array_equal(bound.setdefault(pattern.lower(), value.array), value.array)
    return value.array.ndim == 0 and bool(value.array == np.float32(pattern))


def fuse(value: Value) -> Value:
    """Return a cheaper way to compute `value`, or else `value` itself."""
    for pattern, rewrite in _REWRITES:
        bound: dict[str, Any] = {}
        if _match(pattern, value, bound) and (fused := rewrite(**bound)):
            return fused
    return value


@_rewrites(("Max", -np.inf, "x"), ("Div", ("Mul", "x", "COUNT"), "COUNT"))
def _nothing(x: Value, count: np.ndarray | None = None) -> Value | None:
    return x if count is None or count.ndim == 0 else None


@_rewrites(("Max", "x", 0.0), ("Max", 0.0, "x"))
def _relu(x: Value) -> Value:
    if x.operator == "MaxPool":  # they commute, and a convolution before them takes a Relu in
        return x.graph.MaxPool(x.graph.Relu(*x.operands), **x.attributes)
    return x.graph.Relu(x)


@_rewrites(("Sub", "x", "SHIFT"))
def _add_negative(x: Value, shift: np.ndarray) -> Value:
    """Runtimes fold an Add and a Mul into the convolution before them, but no Sub."""
    return x + -shift


@_rewrites(("Sub", 1.0, ("Erf", ("Mul", ("Neg", "x"), 0.5**0.5))))
def _gelu_gate(x: Value) -> Value:
    """Opset 18 has no Gelu, but runtimes know it in this form."""
    return x.graph.Erf(x / 2**0.5) + 1.0


_EXPONENTIALS = "Exp", ("Sub", "x", ("ReduceMax", "x", "AXES"))


@_rewrites(("Div", _EXPONENTIALS, ("ReduceSum", _EXPONENTIALS, "AXES")))
def _softmax(x: Value, axes: np.ndarray) -> Value | None:
    return x.graph.Softmax(x, axis=axes.item()) if axes.size == 1 else None


_CENTRED = "Sub", "x", ("Div", ("ReduceSum", "x", "AXES"), "WIDTH")
_VARIANCE = "Div", ("ReduceSum", ("Mul", _CENTRED, _CENTRED), "AXES"), "WIDTH"
_NORMALIZED = "Mul", _CENTRED, ("Reciprocal", ("Sqrt", ("Add", _VARIANCE, "EPSILON")))


@_rewrites(("Add", ("Mul", _NORMALIZED, "SCALE"), "BIAS"))
def _layer_norm(
    x: Value,
    axes: np.ndarray,
    width: np.ndarray,
    epsilon: np.ndarray,
    scale: np.ndarray,
    bias: np.ndarray,
) -> Value | None:
    if axes.tolist() != [-1] or width.ndim or epsilon.ndim:
        return None
    if not scale.shape == bias.shape == (width.item(),):
        return None
    return x.graph.LayerNormalization(x, scale, bias, epsilon=epsilon.item())
