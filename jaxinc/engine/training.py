"""The one training loop: SGD with momentum over masked batches, on every device."""

from collections import deque
from collections.abc import Callable, Hashable, Iterator, Sequence
from contextlib import nullcontext
from dataclasses import dataclass
from functools import lru_cache
from itertools import islice
from typing import Any, NamedTuple, Protocol

import jax
import jax.numpy as jnp
import numpy as np
import optax
from jax import Array, lax

from jaxinc.engine import parallel, stopping
from jaxinc.engine.snapshots import Snapshots
from jaxinc.errors import UserError
from jaxinc.progress import track

Loader = Callable[
    [], tuple[Any, Any]
]  # reads a batch and its mask, as `parallel.shard` lays them out


class Objective(Hashable, Protocol):
    """What to minimise. Objectives that compare equal share one compiled step."""

    def __call__(
        self, params: Any, stats: Any, context: Any, batch: Any, mask: Any, /
    ) -> tuple[Any, Any]:
        """The loss of each row of this device's `batch`, and the new statistics.

        A batch in several parts has a tree of masks and of losses. The parts' means are added.
        """
        ...


@dataclass(frozen=True)
class Schedule:
    epochs: int
    lr: float
    momentum: float
    weight_decay: float
    drops: Sequence[float]  # after each of these many epochs, the rate is divided by `decay`
    decay: float
    warmup: int = 0  # updates over which the rate rises to its full value
    clip: float | None = None  # the largest norm of the gradient
    bias_decay: float | None = None  # in place of `weight_decay`, for vectors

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
    bias_decay: np.float32 | None = None
    clip: np.float32 | None = None


@lru_cache(maxsize=32)
def compiled_step(objective: Objective) -> Callable[[State, Any, Any], tuple[State, Array]]:
    """`(state, (context, rates), (batch, mask)) → (state, loss)`, with PyTorch's SGD."""

    def step(state: State, shared: tuple[Any, Rates], rows: tuple[Any, Any]) -> Any:
        (context, rates), (batch, mask) = shared, rows

        def share(losses: Array, real: Array) -> Array:
            return jnp.where(real, losses, 0).sum() / lax.psum(real.sum(), parallel.AXIS)

        def share_of_loss(params: Any) -> tuple[Array, Any]:
            losses, stats = objective(params, state.stats, context, batch, mask)
            return optax.tree.sum(jax.tree.map(share, losses, mask)), stats

        def decayed(grad: Array, param: Array) -> Array:
            if param.ndim == 1 and rates.bias_decay is not None:
                return grad + rates.bias_decay * param
            return grad + rates.weight_decay * param

        (loss, stats), grads = jax.value_and_grad(share_of_loss, has_aux=True)(state.params)
        loss, grads = lax.psum((loss, grads), parallel.AXIS)
        if rates.clip is not None:
            grads = optax.tree.scale(jnp.minimum(rates.clip / optax.tree.norm(grads), 1), grads)
        grads = jax.tree.map(decayed, grads, state.params)
        velocity = optax.tree.add_scale(grads, rates.momentum, state.velocity)
        return State(optax.tree.add_scale(state.params, -rates.lr, velocity), stats, velocity), loss

    return parallel.map_updates(step)


def train(
    objective: Objective,
    params: Any,
    stats: Any,
    context: Any,
    batches: Callable[[int], Iterator[Loader]],
    updates: int,
    schedule: Schedule,
    name: str,
    snapshots: Snapshots | None = None,
) -> tuple[Any, Any]:
    """Train from zero momentum, and return the parameters and statistics on the host.

    `batches(epoch)` yields a loader for each of its `updates`; resuming passes over the first ones.
    `context` is whatever else the objective needs, and is the same for every batch.
    """
    state = State(params, stats, jax.tree.map(np.zeros_like, params))
    state, first_epoch, skipped = snapshots.resume(state) if snapshots else (state, 0, 0)
    state, context = parallel.replicate(state), parallel.replicate(context)
    step = compiled_step(objective)
    diverged = UserError(f"{name}: the loss is no longer finite, so nothing was saved: lower lr")

    first, total = first_epoch * updates + skipped, schedule.epochs * updates
    loaders = (load for epoch in range(first_epoch, schedule.epochs) for load in batches(epoch))
    work = track(islice(loaders, skipped, None), name, total, first)
    losses: deque[Array] = deque()
    with stopping.deferred() if snapshots else nullcontext():
        for done, load in enumerate(work, first + 1):
            lr = min(done / max(schedule.warmup, 1), 1) * schedule.rate((done - 1) / updates)
            rates = lr, schedule.momentum, schedule.weight_decay, schedule.bias_decay, schedule.clip
            state, loss = step(state, (context, Rates(*jax.tree.map(np.float32, rates))), load())
            # Reading a loss late keeps the device busy while the host decodes, and the queue short.
            losses.append(loss)
            if len(losses) > 2 and not np.isfinite(losses.popleft()):
                raise diverged
            if snapshots:
                snapshots.offer(state, *divmod(done, updates), last=done == total)

    params, stats = jax.device_get((state.params, state.stats))
    if not all(np.isfinite(leaf).all() for leaf in jax.tree.leaves((params, stats, list(losses)))):
        raise diverged
    return params, stats
