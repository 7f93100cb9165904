"""Process-wide options. The command line sets them; importing the library never does."""

import os
import sys
import warnings

# XLA maps its scratch space anew for every update, and faulting that in is slow unless the pages
# are huge. Keeping freed memory instead is as fast, but fragments the heap badly.
HUGE_PAGES = "glibc.malloc.hugetlb=1"
MAX_PIXELS = 300_000_000  # Pillow's own limit would refuse a 200-megapixel phone photo


def prepare_process() -> None:
    """Call before JAX is imported. What the user has set in the environment stands."""
    if sys.platform == "linux" and not {"GLIBC_TUNABLES", "JAXINC_STARTED"} & set(os.environ):
        # glibc reads its variable only as a process starts, and drops it in a privileged one.
        os.environ.update(GLIBC_TUNABLES=HUGE_PAGES, JAXINC_STARTED="1")
        os.execv(sys.executable, [sys.executable, *sys.orig_argv[1:]])

    from platformdirs import user_cache_path

    os.environ.setdefault("JAX_COMPILATION_CACHE_DIR", str(user_cache_path("jaxinc") / "compiled"))
    os.environ.setdefault("JAX_PERSISTENT_CACHE_MIN_COMPILE_TIME_SECS", "0.1")
    # glibc returns blocks this large to the system, and keeps smaller ones for each thread.
    os.environ.setdefault("PILLOW_BLOCK_SIZE", "256m")
    os.environ.setdefault("TF_CPP_MIN_LOG_LEVEL", "3")
    os.environ.setdefault("TF_ENABLE_ONEDNN_OPTS", "0")  # unused here, and announced on import


def allow_large_images() -> None:
    """Raise Pillow's limit on an image's pixels, and silence its warnings about size and tags."""
    import PIL.Image

    PIL.Image.MAX_IMAGE_PIXELS = MAX_PIXELS // 2  # it warns from this, and refuses from twice this
    warnings.simplefilter("ignore", PIL.Image.DecompressionBombWarning)
    warnings.filterwarnings("ignore", category=UserWarning, module=r"PIL\.")
