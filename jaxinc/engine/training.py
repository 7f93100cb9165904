"""The one training loop: SGD with momentum over masked batches, on every device."""

from collections import deque
from collections.abc import Callable, Hashable, Iterator, Sequence
from dataclasses import dataclass
from functools import lru_cache
from typing import Any, NamedTuple, Protocol

import jax
import jax.numpy as jnp
import numpy as np
import optax
from jax import Array, lax

from jaxinc.engine import parallel
from jaxinc.engine.snapshots import Snapshots
from jaxinc.errors import UserError
from jaxinc.progress import track


class Objective(Hashable, Protocol):
    """What to minimise. Objectives that compare equal share one compiled step."""

    def __call__(
        self, params: Any, stats: Any, context: Any, batch: Any, mask: Array
    ) -> tuple[Array, Any]:
        """The loss of each row of this device's `batch`, and the new statistics."""
        ...


@dataclass(frozen=True)
class Schedule:
    epochs: int
    batch_size: int  # over all devices
    lr: float
    momentum: float
    weight_decay: float
    drops: Sequence[float]  # after each of these many epochs, the rate is divided by `decay`
    decay: float

    def rate(self, epochs_done: float) -> float:
        return self.lr / self.decay ** sum(epochs_done >= drop - 1e-9 for drop in self.drops)


class State(NamedTuple):
    params: Any
    stats: Any
    velocity: Any


class Rates(NamedTuple):
    """Arguments of the step rather than constants in it, so that changing one compiles nothing."""

    lr: np.float32
    momentum: np.float32
    weight_decay: np.float32


@lru_cache(maxsize=32)
def compiled_step(objective: Objective) -> Callable[[State, Any, Any], tuple[State, Array]]:
    """`(state, (context, rates), (batch, mask)) → (state, loss)`, with PyTorch's SGD."""

    def step(state: State, shared: tuple[Any, Rates], rows: tuple[Any, Array]) -> Any:
        (context, rates), (batch, mask) = shared, rows
        count = lax.psum(mask.sum(), parallel.AXIS)

        def share_of_loss(params: Any) -> tuple[Array, Any]:
            losses, stats = objective(params, state.stats, context, batch, mask)
            return jnp.where(mask, losses, 0).sum() / count, stats

        (loss, stats), grads = jax.value_and_grad(share_of_loss, has_aux=True)(state.params)
        loss, grads = lax.psum((loss, grads), parallel.AXIS)
        grads = optax.tree.add_scale(grads, rates.weight_decay, state.params)
        velocity = optax.tree.add_scale(grads, rates.momentum, state.velocity)
        return State(optax.tree.add_scale(state.params, -rates.lr, velocity), stats, velocity), loss

    return parallel.map_updates(step)


def train(
    objective: Objective,
    params: Any,
    stats: Any,
    context: Any,
    batches: Callable[[int], Iterator[Any]],
    rows: int,
    schedule: Schedule,
    name: str,
    snapshots: Snapshots | None = None,
) -> tuple[Any, Any]:
    """Train from zero momentum, and return the parameters and statistics on the host.

    `batches(epoch)` yields `rows` rows in all, as trees of arrays; only the last may be short.
    `context` is whatever else the objective needs, and is the same for every batch.
    """
    state, first_epoch = State(params, stats, jax.tree.map(np.zeros_like, params)), 0
    if snapshots:
        state, first_epoch = snapshots.resume(state)
    state, context = parallel.replicate(state), parallel.replicate(context)
    step, updates = compiled_step(objective), -(-rows // schedule.batch_size)
    diverged = UserError(f"{name}: the loss is no longer finite, so nothing was saved: lower lr")

    work = (
        (epoch, index, batch)
        for epoch in range(first_epoch, schedule.epochs)
        for index, batch in enumerate(batches(epoch))
    )
    losses: deque[Array] = deque()
    for epoch, index, batch in track(work, name, schedule.epochs * updates, first_epoch * updates):
        rates = schedule.rate(epoch + index / updates), schedule.momentum, schedule.weight_decay
        shared = context, Rates(*map(np.float32, rates))
        state, loss = step(state, shared, parallel.shard(batch, schedule.batch_size))
        # Reading an earlier loss keeps the device busy while the host decodes, and the queue short.
        losses.append(loss)
        if len(losses) > 2 and not np.isfinite(losses.popleft()):
            raise diverged
        if snapshots and index + 1 == updates:
            snapshots.offer(state, epoch + 1, last=epoch + 1 == schedule.epochs)

    params, stats = jax.device_get((state.params, state.stats))
    if not all(np.isfinite(leaf).all() for leaf in jax.tree.leaves((params, stats, list(losses)))):
        raise diverged
    return params, stats
