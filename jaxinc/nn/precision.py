"""The type of the feature maps. Weights, statistics, losses and boxes are always float32.

Every layer computes in the type of its input, so a network's precision is set by casting its image.
"""

from typing import Literal

import jax
from jax import Array

type Precision = Literal["float32", "bfloat16"] | None


def cast(images: Array, precision: Precision) -> Array:
    """Cast `images` to `precision`. None stands for float32 on a CPU, and bfloat16 elsewhere."""
    on_cpu = jax.default_backend() == "cpu"
    return images.astype(precision or ("float32" if on_cpu else "bfloat16"))
