"""Attentive feature distillation (Liu et al., 2020), and each of its two halves.

The shared map must stay as it was where it is most active, and around the true boxes.
"""

import jax
from jax import Array

from jaxinc.detect import distillation
from jaxinc.detect.losses import afd_loss
from jaxinc.detect.method import DISTILLATION_KEYS, Method
from jaxinc.detect.views import Pair


def _top_down_maps(pair: Pair) -> tuple[Array, Array]:
    """Equation 5's attention for the student and for the teacher."""
    ours = pair.student.top_down(pair.part.targets)
    own = pair.student.settings.top_down == "own"
    return ours, pair.teacher.top_down(pair.part.targets) if own else ours


class BottomUp(Method):
    """Equations 3 and 4: each network's map is weighted by its own energy."""

    uses = DISTILLATION_KEYS

    def distil(self, pair: Pair) -> Array:
        maps = pair.student.map, pair.teacher.map
        return jax.vmap(distillation.bottom_up)(*maps, pair.student.cells)


class TopDown(Method):
    """Equation 5: the maps are weighted by the proposals around each true box."""

    uses = DISTILLATION_KEYS | {"top_down"}

    def distil(self, pair: Pair) -> Array:
        maps = pair.student.map, pair.teacher.map
        return jax.vmap(distillation.attended)(*maps, *_top_down_maps(pair), pair.student.cells)


class AFD(Method):
    """Equation 6: both."""

    defaults = {"memory": 20}
    uses = DISTILLATION_KEYS | {"top_down"}

    def distil(self, pair: Pair) -> Array:
        ours, theirs = _top_down_maps(pair)
        return afd_loss(pair.student.map, pair.teacher.map, ours, pair.student.cells, theirs)
