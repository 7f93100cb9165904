"""Writing an ONNX graph as arithmetic: `graph.Relu(x * 2.0)` adds its nodes and constants."""

import ast
import hashlib
import json
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

import jax
import numpy as np
from onnx import helper, numpy_helper

import jaxinc

OPSET = 18  # the first whose Resize filters as Pillow's does
type Size = Any  # an int, or a JAX symbolic dimension from `Graph.symbol`
type Shape = Sequence[int | str]
type Outputs = Mapping[str, tuple["Value", type, Shape]]

# Applied at once to constants, so that weights are stored as their operators read them.
_REARRANGEMENTS: dict[str, Callable[..., np.ndarray]] = {
    "Reshape": lambda array, shape, allowzero=0: array.reshape(shape),
    "Squeeze": lambda array, axes: array.squeeze(tuple(axes)),
    "Transpose": lambda array, perm: array.transpose(perm),
    "Unsqueeze": lambda array, axes: np.expand_dims(array, tuple(axes)),
}


def _operator(name: str) -> Callable[["Value", Any], "Value"]:
    return lambda self, other: getattr(self.graph, name)(self, other)


@dataclass(frozen=True, eq=False, repr=False)
class Value:
    """An input of a graph, a constant `array`, or the result of an `operator` on `operands`."""

    graph: "Graph"
    operator: str = ""
    operands: tuple[Any, ...] = ()  # values, and None for any that is left out
    attributes: Mapping[str, Any] = field(default_factory=dict)
    array: Any = None

    __add__, __sub__, __mul__, __truediv__ = map(_operator, ("Add", "Sub", "Mul", "Div"))
    __matmul__, __gt__ = map(_operator, ("MatMul", "Greater"))

    def astype(self, dtype: Any) -> "Value":
        """Cast it to a NumPy type."""
        return self.graph.Cast(self, to=helper.np_dtype_to_tensor_dtype(np.dtype(dtype)))

    def reshape(self, *shape: Size) -> "Value":
        """Give it `shape`, in which -1 is the size that is left over."""
        symbolic = [jax.export.is_symbolic_dim(size) for size in shape]
        if sum(symbolic) > 1:
            return self.graph.Reshape(self, self.graph.sizes(shape), allowzero=1)
        return self.graph.Reshape(self, np.where(symbolic, -1, shape).astype(np.int64))

    def take(self, indices: Any, axis: int = 0) -> "Value":
        """Select along `axis`, as NumPy's `take` does."""
        return self.graph.Gather(self, indices, axis=axis)


class Graph:
    """Each ONNX operator is a method. Python's numbers become float32 or int64 constants."""

    def __init__(self) -> None:
        self._nodes: list[tuple[Value, ...]] = []  # the results of each, in the order of making
        self._inputs: dict[Value, Any] = {}
        self._scope = jax.export.SymbolicScope()
        self._sizes: dict[str, Value] = {}  # by the text of the symbolic dimension

    def __getattr__(self, operator: str) -> Callable[..., Any]:
        if not operator[0].isupper():
            raise AttributeError(operator)

        def add(*operands: Any, outputs: int = 1, **attributes: Any) -> Any:
            values = tuple(
                one if one is None or isinstance(one, Value) else self.constant(one)
                for one in operands
            )
            if operator in _REARRANGEMENTS:
                arrays: list[Any] = [value and value.array for value in values]
                if all(array is not None for array in arrays):
                    return self.constant(_REARRANGEMENTS[operator](*arrays, **attributes))
            results = tuple(Value(self, operator, values, attributes) for _ in range(outputs))
            self._nodes.append(results)
            return results[0] if outputs == 1 else results

        return add

    def constant(self, content: Any) -> Value:
        """Return an array, a number or a list of numbers as a value."""
        array = np.asarray(content)
        if array.dtype == float and not isinstance(content, np.ndarray | np.generic):
            array = array.astype(np.float32)
        return Value(self, array=array)

    def input(self, name: str, shape: Shape) -> Value:
        """Declare a uint8 input, whose dynamic sizes are named in `shape`."""
        self._inputs[value := Value(self)] = _declare(name, np.uint8, shape)
        return value

    def symbol(self, size: Value) -> Size:
        """Return a JAX symbolic dimension that stands for `size`, int64 [1]."""
        self._sizes[name := f"size{len(self._sizes)}"] = size
        return jax.export.symbolic_shape(name, scope=self._scope)[0]

    def sizes(self, sizes: Sequence[Size]) -> Value:
        """Compute `sizes`, each a number or an expression of symbols, as int64 [len(sizes)]."""
        if not any(map(jax.export.is_symbolic_dim, sizes)):
            return self.constant(np.array(sizes, np.int64))
        parts = [self._evaluate(ast.parse(str(s).replace("^", "**")).body[0]) for s in sizes]
        return self.Concat(*parts, axis=0) if len(parts) > 1 else parts[0]

    def _evaluate(self, term: ast.AST) -> Value:
        """The value of a symbolic dimension, from the text that JAX writes it as."""
        if (text := ast.unparse(term)) in self._sizes:
            return self._sizes[text]
        match term:
            case ast.Expr(inner):
                value = self._evaluate(inner)
            case ast.Constant(number):
                value = self.constant([number])
            case ast.UnaryOp(ast.USub(), inner):
                value = self.Neg(self._evaluate(inner))
            case ast.BinOp(left, operation, right):
                operator = {ast.Add: "Add", ast.Sub: "Sub", ast.Mult: "Mul", ast.Pow: "Pow"}
                value = getattr(self, operator[type(operation)])(
                    *map(self._evaluate, (left, right))
                )
            case ast.Call(ast.Name("floordiv"), terms):
                dividend, divisor = map(self._evaluate, terms)
                value = (dividend - self.Mod(dividend, divisor)) / divisor
            case ast.Call(ast.Name("mod" | "max" | "min" as name), terms):
                value = getattr(self, name.title())(*map(self._evaluate, terms))
            case _:
                raise NotImplementedError(f"the size {text}")
        return self._sizes.setdefault(text, value)

    def serialize(self, outputs: Outputs, metadata: Mapping[str, Any]) -> bytes:
        """Return the file, with only what `outputs` need, and each entry of `metadata` as JSON."""
        names = {value: declared.name for value, declared in self._inputs.items()}
        names |= {self.Identity(value): name for name, (value, _, _) in outputs.items()}
        needed, kept = set(names), []
        for results in reversed(self._nodes):
            if needed.intersection(results):
                needed.update(results[0].operands)
                kept.append(results)

        model = helper.make_model_gen_version(
            helper.make_graph(
                [],
                "jaxinc",
                list(self._inputs.values()),
                [_declare(name, dtype, shape) for name, (_, dtype, shape) in outputs.items()],
            ),
            opset_imports=[helper.make_opsetid("", OPSET)],
            producer_name="jaxinc",
            producer_version=jaxinc.__version__,
        )
        stored: dict[Any, str] = {}  # equal constants are stored once

        def find_name(value: Value | None) -> str:
            if value is None or value.array is None:
                return names[value] if value else ""
            array = np.asarray(value.array, order="C")
            key = array.dtype, array.shape, hashlib.sha256(array).digest()
            if key not in stored:
                stored[key] = f"constant{len(stored)}"
                model.graph.initializer.append(numpy_helper.from_array(array, stored[key]))
            return stored[key]

        for number, results in enumerate(reversed(kept)):
            first = results[0]
            own = [names.setdefault(v, f"{v.operator}{number}.{k}") for k, v in enumerate(results)]
            operands = list(map(find_name, first.operands))
            node = helper.make_node(first.operator, operands, own, own[0], **first.attributes)
            model.graph.node.append(node)
        helper.set_model_props(model, {key: json.dumps(value) for key, value in metadata.items()})
        return model.SerializeToString()


def _declare(name: str, dtype: type, shape: Shape) -> Any:
    element = helper.np_dtype_to_tensor_dtype(np.dtype(dtype))
    return helper.make_tensor_value_info(name, element, shape)
