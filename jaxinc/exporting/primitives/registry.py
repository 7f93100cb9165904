"""The table of rules.

A rule takes the primitive's `Result`, its operands as tensors, and its parameters by name.
"""

from collections.abc import Callable, Sequence
from typing import NamedTuple

import numpy as np

from jaxinc.exporting.graph import Graph, Size, Value
from jaxinc.exporting.tensor import Layout, Tensor


class Result(NamedTuple):
    """The `shape` and `dtype` of a primitive's result, and the `graph` to compute it in."""

    graph: Graph
    shape: tuple[Size, ...]
    dtype: np.dtype

    def held_by(self, value: Value, layout: Layout | None = None) -> Tensor:
        """Return the result, given the `value` that holds it in `layout`."""
        return Tensor(value, self.shape, layout, self.dtype)


type Rule = Callable[..., Tensor | list[Tensor]]
type Padding = Sequence[Sequence[Size]]
RULES: dict[str, Rule] = {}


def maps[R: Rule](*names: str) -> Callable[[R], R]:
    """Make the decorated function the rule of the primitives of these `names`."""

    def register(rule: R) -> R:
        RULES.update(dict.fromkeys(names, rule))
        return rule

    return register


def require(supported: bool, otherwise: str) -> None:
    """Refuse a primitive's parameters unless they are `supported`. `otherwise` describes them."""
    if not supported:
        raise NotImplementedError(otherwise)
