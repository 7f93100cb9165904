"""The losses of the CRIB supplement's section E, for each row of a batch.

The training step averages them over the real rows.
"""

from typing import NamedTuple

import jax
import jax.numpy as jnp
import optax
from jax import Array


class Outputs(NamedTuple):
    """What a loss sees. Columns are the head's slots, of which only the `known` ones count."""

    logits: Array  # [n, capacity]
    targets: Array  # [n, capacity], one-hot; all zero for a negative sample
    known: Array  # [1, capacity], bool
    distilled: Array  # [1, capacity], bool: the classes to take from the teacher
    teacher: Array  # [n, capacity], the teacher's logits; zero if no class is distilled


def sigmoid_loss(outputs: Outputs, reduction: str = "mean") -> Array:
    """E.1: binary cross-entropy against the teacher for distilled classes, else the labels.

    `sum` over classes is E.1 to the letter; the paper's learning rates were tuned with `mean`.
    """
    targets = jnp.where(outputs.distilled, jax.nn.sigmoid(outputs.teacher), outputs.targets)
    each = optax.sigmoid_binary_cross_entropy(outputs.logits, targets)
    total = jnp.where(outputs.known, each, 0).sum(-1)
    return total / outputs.known.sum() if reduction == "mean" else total


def softmax_loss(outputs: Outputs) -> Array:
    """E.2's L_C: cross-entropy over the known classes."""
    return -(outputs.targets * _log_softmax(outputs.logits, outputs.known)).sum(-1)


def distillation_loss(outputs: Outputs, temperature: float) -> Array:
    """E.2's L_D: cross-entropy from the teacher's softened softmax over the distilled classes."""
    teacher = jnp.exp(_log_softmax(outputs.teacher / temperature, outputs.distilled))
    return -(teacher * _log_softmax(outputs.logits / temperature, outputs.distilled)).sum(-1)


def _log_softmax(logits: Array, columns: Array) -> Array:
    """Over `columns`, and zero elsewhere; finite, with its gradient, even if there are none."""
    masked = jnp.where(columns, logits, -1e30)
    return jnp.where(columns, jax.nn.log_softmax(masked), 0)
