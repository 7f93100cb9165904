"""Incremental visual learning: teach a model new things, and measure what it forgets."""

import importlib
from typing import TYPE_CHECKING, Any

from jaxinc.errors import UserError

if TYPE_CHECKING:
    from jaxinc.api import (
        evaluate,
        export,
        forget,
        inspect,
        learn,
        learn_unsupervised,
        load,
        predict,
        rename,
        undo,
    )
    from jaxinc.classify.api import Evaluation, Learned, Prediction
    from jaxinc.configs import presets
    from jaxinc.demo import run_demo
    from jaxinc.detect.api import Detected, Detection, LearnedTask, TaskEvaluation
    from jaxinc.progress import show_progress
    from jaxinc.rendering import Rendered, render
    from jaxinc.running import Report, report, run, sweep

__version__ = "0.1.0"
__all__ = [
    "Detected",
    "Detection",
    "Evaluation",
    "Learned",
    "LearnedTask",
    "Prediction",
    "Rendered",
    "Report",
    "TaskEvaluation",
    "UserError",
    "evaluate",
    "export",
    "forget",
    "inspect",
    "learn",
    "learn_unsupervised",
    "load",
    "predict",
    "presets",
    "rename",
    "render",
    "report",
    "run",
    "run_demo",
    "show_progress",
    "sweep",
    "undo",
]
_HOMES = {  # of what is not in `api`
    **dict.fromkeys(("Evaluation", "Learned", "Prediction"), "classify.api"),
    **dict.fromkeys(("Detected", "Detection", "LearnedTask", "TaskEvaluation"), "detect.api"),
    **dict.fromkeys(("Report", "report", "run", "sweep"), "running"),
    "Rendered": "rendering",
    "presets": "configs",
    "render": "rendering",
    "run_demo": "demo",
    "show_progress": "progress",
}


def __getattr__(name: str) -> Any:
    """Import on first use, so that `jaxinc --help` does not wait for JAX."""
    if name not in __all__:
        raise AttributeError(f"module 'jaxinc' has no attribute {name!r}")
    return getattr(importlib.import_module(f"jaxinc.{_HOMES.get(name, 'api')}"), name)


def __dir__() -> list[str]:
    return __all__
