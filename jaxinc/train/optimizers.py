"""The optax optimisers and schedules that the settings stand for."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import lru_cache
from typing import Any, Literal

import numpy as np
import optax

from jaxinc.nn.state import Arrays
from jaxinc.train.muon import muon

_MARGIN = 1e-6  # lets a drop fall on its own update, however float32 rounds the progress
_LEAST_MUON_WIDTH = 32


@dataclass(frozen=True)
class OptimizerConfig:
    """An optimiser and its schedule. The settings of the same names describe the fields."""

    optimizer: Literal["sgd", "adamw", "muon"] = "sgd"
    schedule: Literal["steps", "cosine"] = "steps"
    momentum: float = 0.9
    weight_decay: float = 0
    lr_decay: float = 10
    lr_marks: tuple[float, ...] = ()
    lr_every: int | None = None
    warmup: int = 0
    clip: float | None = None
    backbone_lr_scale: float = 1  # for the parameters whose names start with `backbone.`
    decay_biases: bool = True  # if not, only matrices and kernels decay. AdamW never decays them


def make_schedule(
    config: OptimizerConfig, lr: Any, epochs: Any, updates_per_epoch: Any
) -> optax.Schedule:
    """Return the learning rate as a function of the number of updates made so far."""
    warmup = optax.constant_schedule(1.0)
    if config.warmup > 1:
        warmup = optax.linear_schedule(1 / config.warmup, 1.0, config.warmup - 1)
    drop, period = 1 / config.lr_decay, epochs * updates_per_epoch
    if config.schedule == "cosine":
        decay = optax.cosine_decay_schedule(1.0, 1)
    elif config.lr_every:
        decay = optax.exponential_decay(1.0, 1, drop, staircase=True)
        period = config.lr_every * updates_per_epoch
    else:
        drops = {mark: drop ** config.lr_marks.count(mark) for mark in config.lr_marks}
        decay = optax.piecewise_constant_schedule(1.0, drops)
    # The decay is a function of progress, so that the length of training is an argument.
    return lambda count: lr * warmup(count) * decay(count / period * (1 + _MARGIN))


def _is_weight(params: Arrays) -> dict[str, bool]:
    exempt = "bias", "cls_token", "pos_embed"
    return {name: np.ndim(x) > 1 and not name.endswith(exempt) for name, x in params.items()}


def _is_hidden(params: Arrays) -> dict[str, bool]:
    """The weights that Muon updates. Adam takes the rest, such as narrow outputs."""
    weights = _is_weight(params)
    return {k: weights[k] and x.shape[-1] >= _LEAST_MUON_WIDTH for k, x in params.items()}


def _is_backbone(params: Arrays) -> dict[str, bool]:
    return {name: name.startswith("backbone.") for name in params}


@lru_cache(maxsize=32)
def _factory(config: OptimizerConfig) -> tuple[Callable[..., Any], optax.TransformUpdateFn]:
    def build(lr: Any, epochs: Any, updates_per_epoch: Any) -> optax.GradientTransformation:
        schedule = make_schedule(config, lr, epochs, updates_per_epoch)
        chain = [] if config.clip is None else [optax.clip_by_global_norm(config.clip)]
        if config.optimizer == "adamw":
            decay = {"weight_decay": config.weight_decay, "mask": _is_weight}
            chain.append(optax.adamw(schedule, b1=config.momentum, **decay))
        elif config.optimizer == "muon":
            chain.append(muon(schedule, config.momentum, config.weight_decay, _is_hidden))
        else:  # as in PyTorch, the decay is part of the gradient
            mask = None if config.decay_biases else _is_weight
            chain.append(optax.add_decayed_weights(config.weight_decay, mask))
            chain.append(optax.sgd(schedule, config.momentum))
        if config.backbone_lr_scale != 1:
            chain.append(optax.masked(optax.scale(config.backbone_lr_scale), _is_backbone))
        return optax.chain(*chain)

    factory = optax.inject_hyperparams(build, hyperparam_dtype=np.float32)
    return factory, factory(0.0, 1.0, 1.0).update


def make_optimizer(
    config: OptimizerConfig, lr: float, epochs: int = 1, updates_per_epoch: int = 1
) -> optax.GradientTransformation:
    """Build the optimiser for one stage of training.

    The three numbers are kept in the optimiser's state, and all optimisers of one `config` share
    their `update` function. So stages of other lengths or rates compile nothing new.

    Args:
        config: The kind of optimiser and of schedule.
        lr: The peak learning rate.
        epochs: The length of the stage.
        updates_per_epoch: The length of an epoch.

    Returns:
        An optimiser for a flat dictionary of parameters, as `make_train_step` passes it.
    """
    factory, update = _factory(config)
    numbers = (np.asarray(number, np.float32) for number in (lr, epochs, updates_per_epoch))
    return optax.GradientTransformation(factory(*numbers).init, update)
