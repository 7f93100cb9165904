"""The hardware and versions that a run records. Nothing here names a user or a host."""

import os
import platform
import re
from pathlib import Path
from typing import Any

import flax
import jax
import numpy as np
import optax

import jaxinc
from jaxinc.utils.text import plural


def describe_environment() -> dict[str, Any]:
    """Return the `hardware` and the libraries' `versions`."""
    info = Path("/proc/cpuinfo")
    names = re.findall(r"model name\s*: (.*)", info.read_text()) if info.exists() else []
    cpu = f"{plural(os.cpu_count() or 1, 'core')} of {names[0] if names else platform.machine()}"
    devices = f"{jax.device_count()} × {jax.devices()[0].device_kind}"
    libraries = {module.__name__: module.__version__ for module in (jaxinc, jax, flax, optax, np)}
    return {
        "hardware": f"{devices} on {plural(jax.process_count(), 'host')}; {cpu}",
        "versions": libraries | {"python": platform.python_version()},
    }
