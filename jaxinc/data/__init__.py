"""Data sets and their records, streams of exposures, and augmentation.

The public names are listed in `__init__.pyi` and imported on first use, so importing this package
loads neither JAX nor TensorFlow.
"""

import lazy_loader

__getattr__, __dir__, __all__ = lazy_loader.attach_stub(__name__, __file__)
