"""Feature distillation: the whole shared map must stay as it was."""

import jax
from jax import Array

from jaxinc.detect import distillation
from jaxinc.detect.method import DISTILLATION_KEYS, Method
from jaxinc.detect.views import Pair


class Feature(Method):
    """Equation 3 with the same attention everywhere."""

    uses = DISTILLATION_KEYS

    def distil(self, pair: Pair) -> Array:
        return jax.vmap(distillation.uniform)(
            pair.student.map, pair.teacher.map, pair.student.cells
        )
