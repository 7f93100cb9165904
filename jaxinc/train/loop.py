"""The one training loop: epochs of steps, with a progress bar, a record of losses, and resuming."""

import math
import os
from collections import deque
from collections.abc import Callable, Iterable, Iterator, Sized
from contextlib import nullcontext
from itertools import islice
from pathlib import Path
from typing import Any

import jax
import numpy as np
import optax
from flax import nnx

from jaxinc.errors import UserError
from jaxinc.train import parallel, stopping
from jaxinc.train.snapshots import Position, Snapshots
from jaxinc.train.step import LossFunction, make_train_step
from jaxinc.utils.progress import track

type LossHistory = dict[str, list[float]]  # each term's mean in each epoch
type Batches = Iterable[Any] | Callable[[int], Iterable[Any]]


def _diverged(name: str) -> UserError:
    return UserError(f"{name}: the loss is no longer finite, so nothing was saved: lower lr")


class _LossLog:
    """Adds up each epoch's losses. It reads them late, so that the devices stay busy."""

    def __init__(self, name: str, totals: list[dict[str, list[float]]]) -> None:
        self.name, self.totals = name, totals  # for each epoch and term, a sum and a count
        self._unread: deque[tuple[int, dict[str, jax.Array]]] = deque()
        self._latest: dict[str, float] = {}

    def add(self, epoch: int, losses: dict[str, jax.Array]) -> None:
        self._unread.append((epoch, losses))
        self.read(leave=2)

    def read(self, leave: int = 0) -> None:
        while len(self._unread) > leave:
            epoch, losses = self._unread.popleft()
            self._latest = {term: float(value) for term, value in jax.device_get(losses).items()}
            if not all(map(math.isfinite, self._latest.values())):
                raise _diverged(self.name)
            if epoch == len(self.totals):
                self.totals.append({})
            for term, value in self._latest.items():
                total, count = self.totals[epoch].get(term, (0, 0))
                self.totals[epoch][term] = [total + value, count + 1]

    def status(self) -> str:
        return "  ".join(f"{term} {value:.3g}" for term, value in self._latest.items())

    def history(self) -> LossHistory:
        self.read()
        means: LossHistory = {}
        for epoch in self.totals:
            for term, (total, count) in epoch.items():
                means.setdefault(term, []).append(total / count)
        return means


def _remaining(batches: Batches, epochs: int, start: Position) -> Iterator[tuple[int, int, Any]]:
    """Each batch from `start` on, after its epoch and its number within that, counted from 1."""
    for epoch in range(start.epoch, epochs):
        skipped = start.update if epoch == start.epoch else 0
        source = batches(epoch) if callable(batches) else batches
        update = skipped
        for update, batch in enumerate(islice(source, skipped, None), skipped + 1):
            yield epoch, update, batch() if callable(batch) else batch
        if not update:
            raise UserError(
                f"epoch {epoch + 1} has no batches: pass a list, or a function of the epoch, "
                "in place of an iterator"
            )


def fit(
    module: nnx.Module,
    loss_fn: LossFunction,
    optimizer: optax.GradientTransformation,
    batches: Batches,
    *,
    epochs: int = 1,
    wrt: nnx.filterlib.Filter = nnx.Param,
    context: Any = None,
    updates_per_epoch: int | None = None,
    checkpoint_dir: str | os.PathLike[str] | None = None,
    name: str = "training",
) -> LossHistory:
    """Train `module` in place, on all devices.

    Args:
        module: As for `make_train_step`, like `loss_fn`, `optimizer` and `wrt`.
        loss_fn: Returns a dictionary of named terms.
        optimizer: Any optax optimiser.
        batches: The batches of an epoch, or a function from the epoch, counted from 0, to them. A
            batch is a tree of arrays [n, ...], or a function that reads one.
        epochs: How often to go through them.
        wrt: An NNX filter for the arrays that train.
        context: A tree of arrays that `loss_fn` gets as its third argument, such as a teacher.
        updates_per_epoch: For the progress bar, where `batches` has no length.
        checkpoint_dir: A folder for this training alone. Progress is saved there every two minutes,
            and on Ctrl-C or SIGTERM. The same call then resumes, and ends with the same bits if
            each epoch's batches are the same as before.
        name: For the progress bar and for errors.

    Returns:
        For each loss term, its mean over the updates of each epoch.

    Raises:
        UserError: If the loss stops being finite. The module is then unchanged.

    Example:
        >>> import numpy as np, optax
        >>> from flax import nnx
        >>> from jaxinc.train import fit
        >>> def loss_fn(model, x):
        ...     return {"squared_error": (model(x) - 2 * x) ** 2}
        >>> model = nnx.Linear(1, 1, use_bias=False, rngs=nnx.Rngs(0))
        >>> history = fit(model, loss_fn, optax.sgd(0.1), [np.float32([[1], [2], [3]])], epochs=10)
        >>> round(model.kernel[...].item(), 3), len(history["squared_error"])
        (2.0, 10)
    """
    step = make_train_step(module, loss_fn, optimizer, wrt=wrt)
    state, start = step.init(module), Position(0, 0, [])
    snapshots = None if checkpoint_dir is None else Snapshots(Path(checkpoint_dir))
    if snapshots:
        state, start = snapshots.resume(state, epochs) or (state, start)
    context = None if context is None else parallel.replicate(context)
    log = _LossLog(name, start.losses)

    each = updates_per_epoch or (len(batches) if isinstance(batches, Sized) else 0)
    total, done = epochs * each or None, start.epoch * each + start.update
    work = track(_remaining(batches, epochs, start), name, total, done, log.status)
    with stopping.defer_signals() if snapshots else nullcontext():
        for epoch, update, batch in work:
            state, losses = step(state, batch, context)
            log.add(epoch, losses)
            if snapshots and snapshots.is_due():
                log.read()
                snapshots.save(state, Position(epoch, update, log.totals))
        history = log.history()
        if snapshots and snapshots.generation:  # so that a later stage does not repeat this one
            snapshots.save(state, Position(epochs, 0, log.totals))

    if not all(np.isfinite(array).all() for array in jax.device_get(state.params).values()):
        raise _diverged(name)
    step.update_module(module, state)
    return history
