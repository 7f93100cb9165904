"""The training step and loop, on all devices and hosts. Nothing here knows the kind of model."""

from jaxinc.train.cluster import join
from jaxinc.train.loop import fit
from jaxinc.train.optimizers import OptimizerConfig, make_optimizer, make_schedule
from jaxinc.train.parallel import ShardedBatch, replicate, shard
from jaxinc.train.step import TrainState, TrainStep, make_train_step

__all__ = [
    "OptimizerConfig",
    "ShardedBatch",
    "TrainState",
    "TrainStep",
    "fit",
    "join",
    "make_optimizer",
    "make_schedule",
    "make_train_step",
    "replicate",
    "shard",
]
