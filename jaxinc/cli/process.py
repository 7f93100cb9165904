"""Process-wide options. The command line sets them; importing the library never does."""

import ctypes
import os
import platform

from platformdirs import user_cache_path

_M_TRIM_THRESHOLD, _M_MMAP_MAX, _M_ARENA_MAX = -1, -4, -8


def keep_freed_memory() -> None:
    """Stop glibc from unmapping XLA's scratch space after each step, only to fault it in again."""
    if platform.libc_ver()[0] == "glibc":
        mallopt = ctypes.CDLL(None).mallopt
        mallopt(_M_MMAP_MAX, 0)
        mallopt(_M_TRIM_THRESHOLD, -1)
        mallopt(_M_ARENA_MAX, 1)  # other threads' arenas map every block over 64 MB regardless


def prepare_process() -> None:
    """Call before JAX is imported. What the user has set in the environment stands."""
    keep_freed_memory()
    os.environ.setdefault("JAX_COMPILATION_CACHE_DIR", str(user_cache_path("jaxinc") / "compiled"))
    os.environ.setdefault("TF_CPP_MIN_LOG_LEVEL", "3")
    os.environ.setdefault("TF_ENABLE_ONEDNN_OPTS", "0")  # unused here, and announced on import
