"""What the compiled step computes for a `LightHead`: its detection losses, and the distillation."""

from dataclasses import dataclass, replace
from typing import Any, NamedTuple

import jax.numpy as jnp
from jax import Array

from jaxinc.core.state import TracedState, instantiate
from jaxinc.detect.frozen.head import LightHead
from jaxinc.detect.frozen.moments import drift_loss
from jaxinc.detect.frozen.task import head_structure
from jaxinc.detect.frozen.views import HeadOutputs
from jaxinc.detect.objective import weigh_distillation
from jaxinc.detect.settings import Settings, StepSettings
from jaxinc.detect.views import Batch, Pair
from jaxinc.nn.state import Arrays, get_arrays


class OldHead(NamedTuple):
    """The head before this lesson."""

    arrays: Arrays
    moments: dict[str, tuple[Any, Any]]  # from `scale_moments`
    state: list[Any]  # the arrays of the method's `TracedState`


@dataclass(frozen=True)
class HeadObjective:
    """A loss function for `jaxinc.train.fit`, with the fields of `DetectorObjective`."""

    settings: StepSettings
    method: type[Any]
    method_settings: Settings | None
    state: TracedState

    def __call__(
        self, head: LightHead, batch: Batch, old: OldHead | None = None
    ) -> dict[str, Array]:
        student: Any = HeadOutputs(head, batch.pixels, batch.sizes, self.settings)
        terms = student.losses(batch)
        if old is not None:
            teacher = replace(student, head=head_structure().merge(old.arrays))
            pair = Pair(student, student, teacher, batch, get_arrays(head), old.arrays)
            method = instantiate(self.method, self.method_settings, self.state.merge(old.state))
            terms |= weigh_distillation(method, pair)
            drift = drift_loss(pair.params, old.arrays, old.moments)
            terms["old_images"] = jnp.full(len(batch.sizes), drift)
        return terms
