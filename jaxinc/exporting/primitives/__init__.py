"""The ONNX operators for each JAX primitive that networks are commonly made of."""

from jaxinc.exporting.primitives import elementwise, reductions, shapes
from jaxinc.exporting.primitives.registry import RULES, Result

__all__ = ["RULES", "Result", "elementwise", "reductions", "shapes"]  # each adds its rules
