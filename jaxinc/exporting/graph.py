"""Writing an ONNX graph as arithmetic: `graph.Relu(x * 2.0)` adds its nodes and constants."""

import json
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from onnx import helper, numpy_helper

import jaxinc

OPSET = 18  # the first whose Resize filters as Pillow's does
Shape = Sequence[int | str]
Outputs = Mapping[str, tuple["Value", type, Shape]]


def _operator(name: str) -> Callable[["Value", Any], "Value"]:
    return lambda self, other: getattr(self.graph, name)(self, other)


@dataclass(frozen=True)
class Value:
    graph: "Graph"
    name: str

    __add__, __sub__, __mul__, __truediv__ = map(_operator, ("Add", "Sub", "Mul", "Div"))
    __matmul__, __and__ = map(_operator, ("MatMul", "And"))
    __lt__, __gt__, __ge__ = map(_operator, ("Less", "Greater", "GreaterOrEqual"))

    def astype(self, kind: type) -> "Value":
        return self.graph.Cast(self, to=helper.np_dtype_to_tensor_dtype(np.dtype(kind)))

    def reshape(self, *shape: int) -> "Value":
        return self.graph.Reshape(self, shape)

    def take(self, indices: Any, axis: int = 0) -> "Value":
        return self.graph.Gather(self, indices, axis=axis)


class Graph:
    """Each ONNX operator is a method. Python's numbers become float32 or int64 constants."""

    def __init__(self) -> None:
        self._nodes: list[Any] = []
        self._constants: list[Any] = []
        self._inputs: list[Any] = []

    def _name(self, operand: Any) -> str:
        if operand is None or isinstance(operand, Value):
            return operand.name if operand else ""
        array = np.asarray(operand)
        if array.dtype == float and not isinstance(operand, np.ndarray | np.generic):
            array = array.astype(np.float32)
        self._constants.append(numpy_helper.from_array(array, f"constant{len(self._constants)}"))
        return self._constants[-1].name

    def __getattr__(self, operator: str) -> Callable[..., Any]:
        def add(*operands: Any, outputs: int = 1, **attributes: Any) -> Any:
            names = [f"{operator}{len(self._nodes)}.{index}" for index in range(outputs)]
            inputs = list(map(self._name, operands))
            self._nodes.append(helper.make_node(operator, inputs, names, names[0], **attributes))
            values = [Value(self, name) for name in names]
            return values[0] if outputs == 1 else values

        return add

    def input(self, name: str, shape: Shape) -> Value:
        self._inputs.append(_declared(name, np.uint8, shape))
        return Value(self, name)

    def file(self, outputs: Outputs, facts: Mapping[str, Any]) -> bytes:
        """`facts` become the file's metadata, each as JSON."""
        named = [helper.make_node("Identity", [o[0].name], [name]) for name, o in outputs.items()]
        declared = [_declared(name, kind, shape) for name, (_, kind, shape) in outputs.items()]
        model = helper.make_model_gen_version(
            helper.make_graph(
                self._nodes + named, "jaxinc", self._inputs, declared, self._constants
            ),
            opset_imports=[helper.make_opsetid("", OPSET)],
            producer_name="jaxinc",
            producer_version=jaxinc.__version__,
        )
        helper.set_model_props(model, {key: json.dumps(value) for key, value in facts.items()})
        return model.SerializeToString()


def _declared(name: str, kind: type, shape: Shape) -> Any:
    element = helper.np_dtype_to_tensor_dtype(np.dtype(kind))
    return helper.make_tensor_value_info(name, element, shape)
