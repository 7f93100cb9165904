"""From a Flax module to ONNX operators, by way of its jaxpr."""

from collections.abc import Callable, Sequence
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from flax import nnx
from jax.extend.core import Literal

from jaxinc.errors import UserError
from jaxinc.exporting.graph import Graph
from jaxinc.exporting.primitives import RULES, Result
from jaxinc.exporting.tensor import Tensor, file_dtype
from jaxinc.nn import native_kernels
from jaxinc.nn.state import split

type _Operand = Any  # a Tensor, or an array that is known at the time of the export

# The primitives that only wrap a jaxpr, and the parameter that holds it.
_CALLS = {
    "closed_call": "call_jaxpr",
    "custom_jvp_call": "call_jaxpr",
    "custom_vjp_call": "call_jaxpr",
    "jit": "jaxpr",
    "remat2": "jaxpr",  # jax.checkpoint
}
# What is done to most weights. JAX would compile each of these anew for every shape.
_NUMPY: dict[str, Callable[..., Any]] = {
    "add": lambda x, y, **_: x + y,
    "broadcast_in_dim": lambda x, shape, broadcast_dimensions, **_: np.broadcast_to(
        np.expand_dims(x, tuple(set(range(len(shape))) - set(broadcast_dimensions))), shape
    ),
    "convert_element_type": lambda x, new_dtype, **_: x.astype(new_dtype, copy=False),
    "mul": lambda x, y, **_: x * y,
    "reshape": lambda x, new_sizes, dimensions, **_: (
        x if dimensions is None else x.transpose(dimensions)
    ).reshape(new_sizes),
    "rsqrt": lambda x, **_: 1 / np.sqrt(x),
    "sub": lambda x, y, **_: x - y,
    "transpose": lambda x, permutation: x.transpose(permutation),
}


class FixedSizeError(UserError):
    """A module's code needs a number where the file has a size that varies."""


def trace[M: nnx.Module](function: Callable[..., Any], module: M, *inputs: Tensor) -> list[Tensor]:
    """Add what `function(module, *inputs)` computes to the graph of `inputs`.

    Args:
        function: It gets a copy of `module` in evaluation mode, and a JAX array for each input.
        module: Its arrays become constants, as does all that is computed from them alone.
        *inputs: Their shapes may hold the graph's symbols.

    Returns:
        The arrays that `function` returns.

    Raises:
        UserError: If it uses a primitive that has no rule, or needs a symbolic size as a number.
    """
    structure, arrays = split(module)

    def run(values: list[Any], *traced: jax.Array) -> Any:
        copy: Any = structure.merge(dict(zip(arrays, values, strict=True)))
        copy.eval()
        return function(copy, *traced)

    graph, values = inputs[0].graph, list(map(np.asarray, arrays.values()))
    shapes = [jax.ShapeDtypeStruct(x.shape, x.dtype) for x in inputs]
    try:
        with native_kernels():
            jaxpr = jax.make_jaxpr(run)(values, *shapes)
    except (IndexError, TypeError, ValueError, jax.errors.InconclusiveDimensionOperation) as error:
        cause = str(error).strip().partition("\n")[0]
        raise FixedSizeError(
            f"the backbone cannot be traced for images of any size ({cause}): "
            "compute with the sizes in x.shape through jax.numpy, not through int(), len() or NumPy"
        ) from error
    return [_as_tensor(graph, result) for result in _convert(graph, jaxpr, [*values, *inputs])]


def _as_tensor(graph: Graph, operand: _Operand) -> Tensor:
    return operand if isinstance(operand, Tensor) else Tensor.from_array(graph, np.asarray(operand))


def _convert(graph: Graph, closed: Any, operands: Sequence[_Operand]) -> list[_Operand]:
    jaxpr, constants = getattr(closed, "jaxpr", closed), getattr(closed, "consts", ())
    known = dict(zip([*jaxpr.constvars, *jaxpr.invars], [*constants, *operands], strict=True))

    def read(atom: Any) -> _Operand:
        aval = atom.aval
        return np.asarray(atom.val, aval.dtype) if isinstance(atom, Literal) else known[atom]

    for equation in _needed_equations(jaxpr):
        results = _apply(graph, equation, list(map(read, equation.invars)))
        known.update(zip(equation.outvars, results, strict=True))
    return list(map(read, jaxpr.outvars))


def _needed_equations(jaxpr: Any) -> list[Any]:
    """Those that its results depend on. A detector reads only one of a backbone's maps."""
    needed, equations = set(map(id, jaxpr.outvars)), []
    for equation in reversed(jaxpr.eqns):
        if needed.intersection(map(id, equation.outvars)):
            needed.update(map(id, equation.invars))
            equations.append(equation)
    return equations[::-1]


def _apply(graph: Graph, equation: Any, operands: list[_Operand]) -> Sequence[_Operand]:
    name, parameters = equation.primitive.name, equation.params
    if name in _CALLS:
        return _convert(graph, parameters[_CALLS[name]], operands)

    first = equation.outvars[0].aval
    varies = name == "dim_as_value" or any(map(jax.export.is_symbolic_dim, first.shape))
    if not varies and not any(isinstance(operand, Tensor) for operand in operands):
        return _fold(equation, operands)

    tensors = [_as_tensor(graph, operand) for operand in operands]
    try:
        if name not in RULES:
            raise NotImplementedError
        out = Result(graph, first.shape, file_dtype(first.dtype))
        results = RULES[name](out, *tensors, **parameters)
    except NotImplementedError as error:
        variant = f" with {error}" if error.args else ""
        raise UserError(
            f"the backbone uses JAX's {name}{variant}, which cannot be exported to ONNX: "
            "write that layer with other operations"
        ) from error
    return results if isinstance(results, list) else [results]


def _fold(equation: Any, operands: list[Any]) -> Sequence[Any]:
    """Compute an equation whose operands are all known."""
    primitive, avals = equation.primitive, [v.aval for v in (*equation.invars, *equation.outvars)]
    keys = any(jnp.issubdtype(aval.dtype, jax.dtypes.extended) for aval in avals)
    if primitive.name in _NUMPY and not keys:
        result = _NUMPY[primitive.name](*map(np.asarray, operands), **equation.params)
        return [np.asarray(result, avals[-1].dtype)]
    with jax.default_matmul_precision("highest"):
        results = primitive.bind(*operands, **equation.params)
    return results if primitive.multiple_results else [results]
