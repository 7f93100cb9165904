"""The base class of every method for boxes."""

from collections.abc import Mapping
from typing import Any, ClassVar

from jax import Array

from jaxinc.core import method as base
from jaxinc.detect.learner import Learner
from jaxinc.detect.settings import Settings
from jaxinc.detect.views import Pair

EXEMPLAR_KEYS = frozenset({"memory", "sampling", "eta", "exemplar_batch"})
DISTILLATION_KEYS = EXEMPLAR_KEYS | {"distil", "distil_relative"}


class Method(base.Method):
    """Fine-tuning, and the base of the others. See `jaxinc.core.method.Method` for the rest.

    Each method trains on equation 2, and most differ only in `distil`, its last term.

    Attributes:
        every_head: Whether the teacher uses each old head in turn, and not only the last.
    """

    Settings: ClassVar[type[Any]] = Settings
    uses = EXEMPLAR_KEYS
    every_head: ClassVar[bool] = False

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
    def _optional_keys(cls) -> set[str]:
        return {*DISTILLATION_KEYS, "top_down", "lwf_rois"}
