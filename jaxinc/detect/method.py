"""The base class of every method for boxes."""

import math
from collections.abc import Mapping
from typing import Any, ClassVar, Literal

from jax import Array

from jaxinc.core import method as base
from jaxinc.detect.learner import Learner
from jaxinc.detect.settings import Settings
from jaxinc.detect.views import Pair
from jaxinc.errors import UserError
from jaxinc.utils.config import format_value

EXEMPLAR_KEYS = frozenset({"memory", "sampling", "eta", "exemplar_batch"})
DISTILLATION_KEYS = EXEMPLAR_KEYS | {"distil", "distil_relative"}
_MAX_C4_SCALE = 2048


class Method(base.Method):
    """Fine-tuning, and the base of the others. See `jaxinc.core.method.Method` for the rest.

    Each method trains on equation 2, and most differ only in `distil`, its last term.

    Attributes:
        every_head: Whether the teacher uses each old head in turn, and not only the last.
        design: `c4` for the paper's detector, or `frozen` for a `FrozenFasterRCNN`.
    """

    Settings: ClassVar[type[Any]] = Settings
    uses = EXEMPLAR_KEYS
    every_head: ClassVar[bool] = False
    design: ClassVar[Literal["c4", "frozen"]] = "c4"

    def learn(self, learner: Learner) -> None:
        """Learn one step. Override it to keep state, or to attach arrays to the exemplars."""
        learner.fit(self)
        learner.update_exemplars()

    def distil(self, pair: Pair) -> Array | Mapping[str, Array] | None:
        """Compute each image's distillation loss before λ, [n], or several such by name.

        It runs within the compiled step, where the arrays among its attributes are inputs.
        """
        return None

    @classmethod
    def distils(cls) -> bool:
        """Return whether it needs a teacher."""
        return cls.distil is not Method.distil

    @classmethod
    def reads_own_settings(cls) -> bool:
        """Return whether `distil` may read `self.settings`, as those of this package do not."""
        return not cls.__module__.startswith("jaxinc.")

    @classmethod
    def check_settings(cls, settings: Any) -> None:
        super().check_settings(settings)
        if cls.design == "c4" and (settings.scale or math.inf) > _MAX_C4_SCALE:
            raise UserError(
                f"scale={format_value(settings.scale)} needs --method frozen-vit: "
                f"give a number up to {_MAX_C4_SCALE}"
            )

    @classmethod
    def _optional_keys(cls) -> set[str]:
        return {*DISTILLATION_KEYS, "top_down", "lwf_rois"}
