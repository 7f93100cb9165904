"""Incremental visual learning: teach a model new things, and measure what it forgets."""

import lazy_loader

__version__ = "0.1.0"

# The names are listed in __init__.pyi. Each is imported on first use, so that `jaxinc --help` does
# not wait for JAX.
__getattr__, __dir__, __all__ = lazy_loader.attach_stub(__name__, __file__)
