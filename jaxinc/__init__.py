"""Incremental visual learning: teach a model new things, and measure what it forgets."""

import importlib
from typing import TYPE_CHECKING, Any

from jaxinc.errors import UserError

if TYPE_CHECKING:
    from jaxinc.api import (
        Evaluation,
        Learned,
        Prediction,
        evaluate,
        forget,
        inspect,
        learn,
        load,
        predict,
        rename,
        run,
        undo,
    )
    from jaxinc.configs import presets
    from jaxinc.progress import show_progress

__all__ = [
    "Evaluation",
    "Learned",
    "Prediction",
    "UserError",
    "evaluate",
    "forget",
    "inspect",
    "learn",
    "load",
    "predict",
    "presets",
    "rename",
    "run",
    "show_progress",
    "undo",
]


def __getattr__(name: str) -> Any:
    """Import on first use, so that `jaxinc --help` does not wait for JAX."""
    if name not in __all__:
        raise AttributeError(f"module 'jaxinc' has no attribute {name!r}")
    module = {"presets": "configs", "show_progress": "progress"}.get(name, "api")
    return getattr(importlib.import_module(f"jaxinc.{module}"), name)


def __dir__() -> list[str]:
    return __all__
