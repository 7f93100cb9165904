"""Attention transfer (Zagoruyko and Komodakis, 2017): only the map's energy must stay as it was."""

import jax
from jax import Array

from jaxinc.detect import distillation
from jaxinc.detect.method import DISTILLATION_KEYS, Method
from jaxinc.detect.views import Pair


class Attention(Method):
    """The mean squared difference of the two networks' unit energy maps."""

    defaults = {"distil": 1000}
    uses = DISTILLATION_KEYS

    def distil(self, pair: Pair) -> Array:
        maps = pair.student.map, pair.teacher.map
        return jax.vmap(distillation.attention_transfer)(*maps, pair.student.cells)
