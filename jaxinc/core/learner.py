"""The base class of what a method works with during one step."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable
from pathlib import Path
from typing import Any, ClassVar

import numpy as np
from flax import nnx

from jaxinc.core.model import Model
from jaxinc.core.state import State
from jaxinc.train.loop import LossHistory, fit
from jaxinc.train.optimizers import make_optimizer
from jaxinc.train.step import LossFunction
from jaxinc.utils.seeds import make_rng


class Learner[M: Model](ABC):
    """A working copy of a model for one step, which a method trains.

    Attributes:
        before: The model as the last step left it.
        settings: This step's settings.
        step: Its number, counted from 1.
        losses: Each loss term's mean in each epoch. A later stage's start with `stage2/` and so on.
    """

    # What a step hands the method anew, and so is not state even if the method holds on to it.
    transient: ClassVar[tuple[type, ...]] = ()

    def __init__(self, model: M, scratch: Path | None) -> None:
        self.before = model
        self.settings: Any = model.settings
        self.step = model.steps + 1
        self.losses: LossHistory = {}
        self._scratch, self._stages = scratch, 0

    def rng(self, *purpose: int | str) -> np.random.Generator:
        """Return a generator that depends only on the seed and on `purpose`."""
        return make_rng(self.settings.seed, *purpose)

    def _train(
        self,
        module: nnx.Module,
        loss_fn: LossFunction,
        batches: Callable[[np.random.Generator, int], Iterable[Any]],
        context: Any,
        *,
        lr: float,
        epochs: int,
        updates_per_epoch: int,
    ) -> None:
        """Train `module` for one more stage. `batches` gets each epoch's generator and number."""
        self._stages += 1
        stage = self.step, self._stages
        history = fit(
            module,
            loss_fn,
            make_optimizer(self.settings.optimizer_config(), lr, epochs, updates_per_epoch),
            lambda epoch: batches(self.rng("epoch", *stage, epoch), epoch),
            epochs=epochs,
            context=context,
            updates_per_epoch=updates_per_epoch,
            checkpoint_dir=self._scratch and self._scratch / "{}-{}".format(*stage),
            name=f"step {self.step}",
        )
        prefix = f"stage{self._stages}/" if self._stages > 1 else ""
        self.losses |= {prefix + term: means for term, means in history.items()}

    def restore_state(self) -> State:
        """Return a copy of the method's state, as the method is to find it."""
        return self.before.codec.copy(dict(self.before.state))

    @abstractmethod
    def run(self, method: Any) -> M:
        """Let an instance of a method learn the step, and return the model after it."""
