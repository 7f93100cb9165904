"""Process-wide options. The command line sets them; importing the library never does."""

import os
import sys

# XLA maps its scratch space anew for every update, and faulting that in takes a quarter of a
# step unless the pages are huge. Keeping freed memory instead is as fast, but triples the peak.
HUGE_PAGES = "glibc.malloc.hugetlb=1"


def prepare_process() -> None:
    """Call before JAX is imported. What the user has set in the environment stands."""
    if sys.platform == "linux" and "GLIBC_TUNABLES" not in os.environ:
        # glibc reads this only as a process starts.
        os.environ["GLIBC_TUNABLES"] = HUGE_PAGES
        os.execv(sys.executable, [sys.executable, *sys.orig_argv[1:]])

    from platformdirs import user_cache_path

    os.environ.setdefault("JAX_COMPILATION_CACHE_DIR", str(user_cache_path("jaxinc") / "compiled"))
    os.environ.setdefault("TF_CPP_MIN_LOG_LEVEL", "3")
    os.environ.setdefault("TF_ENABLE_ONEDNN_OPTS", "0")  # unused here, and announced on import
