"""jaxinc's own compiled training step: `step_jaxinc.py BACKBONE SIZE BATCH WEIGHTS`."""

import sys

import jax
import numpy as np
import worker
from safetensors.numpy import load_file

from jaxinc.classify.losses import softmax_loss
from jaxinc.classify.network import initial_network
from jaxinc.classify.objective import Batch, ClassifierObjective, Context
from jaxinc.classify.settings import Settings
from jaxinc.engine import parallel
from jaxinc.engine.training import Rates, State, compiled_step


def main(backbone: str, size: int, images: int, weights: str) -> None:
    network = initial_network(Settings(backbone=backbone, weights=weights))
    params = network.params, load_file(weights)["fc.weight"]
    state = parallel.replicate(State(params, network.stats, jax.tree.map(np.zeros_like, params)))
    known = np.ones((1, worker.CLASSES), bool)
    context = parallel.replicate(Context(network.normaliser, known, ~known, None))
    rates = Rates(*map(np.float32, (worker.LR, worker.MOMENTUM, worker.WEIGHT_DECAY)))
    update = compiled_step(ClassifierObjective(backbone, "none", softmax_loss, ()))
    batch = Batch(*worker.batch(size, images), np.zeros((images, 2), np.uint32))

    def step() -> float:
        nonlocal state
        state, loss = jax.block_until_ready(
            update(state, (context, rates), parallel.shard(batch, images))
        )
        return float(loss)

    worker.serve(step)


if __name__ == "__main__":
    main(sys.argv[1], int(sys.argv[2]), int(sys.argv[3]), sys.argv[4])
