"""The one training step: any NNX module, loss function and optax optimiser, on every device."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from functools import lru_cache
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import optax
from flax import nnx
from jax import Array, lax

from jaxinc.nn.norm import sync_batch_norm
from jaxinc.nn.state import Arrays, Structure, get_arrays, set_arrays, split
from jaxinc.train import parallel
from jaxinc.train.parallel import AXIS, ShardedBatch

type Term = Array | tuple[Array, Array]
type LossFunction = Callable[..., Mapping[str, Term]]


class TrainState(NamedTuple):
    """All that training changes. The arrays are keyed by their dotted paths in the module."""

    params: Arrays  # those that train
    buffers: Arrays  # the module's other arrays, such as BatchNorm's statistics
    optimizer: optax.OptState


def _device_share(name: str, term: Term, valid: Array | None) -> Array:
    """This device's part of a term's mean over the valid rows of all devices."""
    values, counted = term if isinstance(term, tuple) else (jnp.asarray(term), None)
    if valid is not None and values.shape[:1] != valid.shape:
        raise ValueError(
            f"the loss term {name} has shape {values.shape}, but this batch is padded: return a "
            "value for each row, or use batches whose size is a multiple of the number of devices"
        )
    if counted is not None:
        if values.shape[:1] != jnp.shape(counted):
            raise ValueError(
                f"the loss term {name} has shape {values.shape} and its mask {jnp.shape(counted)}: "
                "return values [m, ...] and a mask [m]"
            )
        counted = jnp.asarray(counted, bool)
        valid = counted if valid is None else counted & valid
    if valid is None:
        return values.mean() / lax.axis_size(AXIS)
    rows = values.reshape(len(valid), -1).mean(1)
    return jnp.where(valid, rows, 0).sum() / jnp.maximum(lax.psum(valid.sum(), AXIS), 1)


def _fold_in_device(bits: Array) -> Array:
    """Give each device its own random key, so that their dropout masks differ."""
    return bits + lax.axis_index(AXIS).astype(bits.dtype)


@lru_cache(maxsize=32)
def _compile(
    structure: Structure[Any], loss_fn: LossFunction, update: Callable[..., Any], takes_loss: bool
) -> Callable[[Any, Any, Any], Any]:
    def step(state: TrainState, batch: ShardedBatch, context: Any) -> tuple[TrainState, Arrays]:
        keys = {name: _fold_in_device(state.buffers[name]) for name in structure.key_names}

        def device_loss(params: Arrays) -> tuple[Array, tuple[Arrays, Arrays]]:
            module = structure.merge(state.buffers | keys | params)
            sync_batch_norm(module, batch.valid, AXIS)
            terms = loss_fn(module, batch.rows, *([] if context is None else [context]))
            if not isinstance(terms, Mapping):
                raise TypeError("a loss function returns named terms, such as {'loss': value}")
            shares = {name: _device_share(name, term, batch.valid) for name, term in terms.items()}
            after = get_arrays(module)
            changed = {
                name: after[name]
                for name, before in state.buffers.items()
                if after[name] is not before and name not in keys
            }
            return optax.tree.sum(shares), (shares, changed)

        grads, (shares, changed) = jax.grad(device_loss, has_aux=True)(state.params)
        losses, grads = lax.psum((shares, grads), AXIS)
        for name, array in changed.items():  # a layer that is not synchronised differs by device
            if jnp.issubdtype(array.dtype, jnp.floating):
                changed[name] = lax.pmean(array, AXIS)
        extra = {"value": optax.tree.sum(losses)} if takes_loss else {}
        updates, optimizer = update(grads, state.optimizer, state.params, **extra)
        params = optax.apply_updates(state.params, updates)
        return TrainState(params, state.buffers | changed, optimizer), losses

    return parallel.map_updates(step)


@dataclass(frozen=True)
class TrainStep:
    """A compiled update, as `make_train_step` returns it."""

    compiled: Callable[[Any, Any, Any], Any]
    optimizer: optax.GradientTransformation
    wrt: nnx.filterlib.Filter

    def init(self, module: nnx.Module) -> TrainState:
        """Copy the module's arrays to every device, with a fresh state of the optimiser."""
        params = get_arrays(module, self.wrt)
        buffers = {name: array for name, array in split(module)[1].items() if name not in params}
        return parallel.replicate(TrainState(params, buffers, self.optimizer.init(params)))

    def __call__(
        self, state: TrainState, batch: Any, context: Any = None
    ) -> tuple[TrainState, dict[str, Array]]:
        """Make one update.

        Args:
            state: From `init` or from the last call. It is consumed.
            batch: A tree of arrays [n, ...], the same on every host; or a `ShardedBatch`.
            context: A tree of arrays for the loss function, such as a teacher. `replicate` it
                once to spare a copy in each call.

        Returns:
            The new state, and each loss term's mean over the batch before the update.
        """
        sharded = batch if isinstance(batch, ShardedBatch) else parallel.shard_whole(batch)
        return self.compiled(state, sharded, context)

    def update_module(self, module: nnx.Module, state: TrainState) -> None:
        """Write the parameters and statistics in `state` back into `module`."""
        arrays = jax.device_get(state.params | state.buffers)
        set_arrays(module, jax.device_put(arrays))


def make_train_step(
    module: nnx.Module,
    loss_fn: LossFunction,
    optimizer: optax.GradientTransformation,
    *,
    wrt: nnx.filterlib.Filter = nnx.Param,
) -> TrainStep:
    """Build a training step that runs on all devices under `jax.pmap`.

    It minimises the sum of the loss terms, each averaged over the whole batch. BatchNorm takes its
    statistics over the whole batch too, so the number of devices changes only the rounding.

    Args:
        module: Any NNX module, in the mode in which it is to train.
        loss_fn: `loss_fn(module, batch)`, or with a context `loss_fn(module, batch, context)`. It
            gets one device's rows, and returns a dictionary of named terms. A term has a value for
            each row, [n, ...], or is a pair of such values and a mask [n] of the rows that count.
            If the devices divide every batch evenly, it may be a scalar or have another length.
        optimizer: It gets a flat dictionary of parameters, keyed by their dotted paths, and the
            loss as `value` if it takes extra arguments. Line searches are not supported.
        wrt: An NNX filter for the arrays that train.

    Returns:
        A `TrainStep`. Those with an equal module structure, `loss_fn` and `optimizer.update` share
        their compiled programs.

    Example:
        >>> import numpy as np, optax
        >>> from flax import nnx
        >>> from jaxinc.train import make_train_step
        >>> def loss_fn(model, batch):
        ...     return {"squared_error": (model(batch["x"]) - batch["y"]) ** 2}
        >>> model = nnx.Linear(1, 1, use_bias=False, rngs=nnx.Rngs(0))
        >>> step = make_train_step(model, loss_fn, optax.sgd(0.1))
        >>> state, x = step.init(model), np.float32([[1], [2], [3]])
        >>> for _ in range(10):
        ...     state, losses = step(state, {"x": x, "y": 2 * x})
        >>> step.update_module(model, state)
        >>> round(model.kernel[...].item(), 3)
        2.0
    """
    takes_loss = isinstance(optimizer, optax.GradientTransformationExtraArgs)
    compiled = _compile(split(module)[0], loss_fn, optimizer.update, takes_loss)
    return TrainStep(compiled, optimizer, wrt)
