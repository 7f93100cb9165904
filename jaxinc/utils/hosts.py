"""Many hosts run one program in step. Only the first touches results, and it tells the others."""

import io
import json
from collections.abc import Callable
from contextvars import ContextVar
from functools import wraps
from typing import Any, ParamSpec

import jax
import numpy as np
from jax.experimental import multihost_utils

from jaxinc.errors import UserError
from jaxinc.utils.arithmetic import ceil_div

P = ParamSpec("P")

_alone = ContextVar("alone", default=False)  # within a call that only the first host makes


def is_distributed() -> bool:
    """Return whether other processes share the work."""
    return jax.process_count() > 1


def on_first[**P, T](function: Callable[P, T]) -> Callable[P, T]:
    """Wrap `function` so that only the first host runs it, and all get its result or `UserError`.

    Every host must make the call. The result must be JSON, in which there may be NumPy arrays.
    """

    @wraps(function)
    def shared(*arguments: P.args, **named: P.kwargs) -> T:
        if _alone.get() or not is_distributed():
            return function(*arguments, **named)
        outcome: dict[str, Any] = {}
        if jax.process_index() == 0:
            token = _alone.set(True)
            try:
                outcome = {"result": function(*arguments, **named)}
            except (UserError, OSError) as error:
                outcome = {"error": str(error)}
            finally:
                _alone.reset(token)
        outcome = _broadcast(outcome)
        if "error" in outcome:
            raise UserError(outcome["error"])
        return outcome["result"]

    return shared


def _broadcast(value: Any) -> Any:
    arrays: list[np.ndarray] = []

    def set_aside(array: np.ndarray) -> dict[str, int]:
        arrays.append(array)
        return {"\0": len(arrays)}

    text, packed = json.dumps(value, default=set_aside), io.BytesIO()
    np.savez(packed, np.bytes_(text), *arrays)
    size = int(multihost_utils.broadcast_one_to_all(np.int32(ceil_div(packed.tell(), 4096))))
    blocks = np.zeros((size, 4096), np.uint8)
    blocks.ravel()[: packed.tell()] = packed.getbuffer()
    text, *arrays = np.load(io.BytesIO(multihost_utils.broadcast_one_to_all(blocks))).values()
    return json.loads(bytes(text), object_hook=lambda d: arrays[d["\0"] - 1] if "\0" in d else d)
