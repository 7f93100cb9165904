"""The losses of the CRIB supplement's section E. Each returns a value for every row of a batch."""

from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import optax
from jax import Array


class Outputs(NamedTuple):
    """What a loss sees. Columns are the head's slots, of which only the `known` ones count.

    The losses here read only the first five fields.

    Attributes:
        logits: [n, capacity].
        targets: [n, capacity], one-hot. A negative sample's row is all zero.
        known: bool [1, capacity]: the columns that are classes.
        distilled: bool [1, capacity]: the classes to take from the teacher.
        teacher: [n, capacity], the teacher's logits. They are zero if no class is distilled.
        features: [n, d], the backbone's.
        teacher_features: [n, d], or None if no class is distilled.
        params: The parameters in training, by dotted path: `backbone.…` and `head.weights`.
        extras: The examples' own arrays by name, [n, ...]. An example that lacks one has zeros.
        replayed: bool [n]: the rows that were drawn from `replay`.
        context: What the method passed to `fit` as `context`.
    """

    logits: Array
    targets: Array
    known: Array
    distilled: Array
    teacher: Array
    features: Any = None
    teacher_features: Any = None
    params: Any = None
    extras: Any = None
    replayed: Any = None
    context: Any = None

    @classmethod
    def from_labels(
        cls, logits: Array, labels: Array, teacher_logits: Array | None = None
    ) -> "Outputs":
        """Make the input of a loss from a network of your own.

        Args:
            logits: [n, classes].
            labels: int [n], each row's column, or -1 for a negative sample.
            teacher_logits: [n, old classes], for the first columns, which are then distilled.

        Example:
            >>> import jax.numpy as jnp
            >>> from jaxinc.classify.losses import Outputs, softmax_loss
            >>> outputs = Outputs.from_labels(jnp.zeros((1, 4)), jnp.array([2]))
            >>> round(softmax_loss(outputs).item(), 3)  # log 4
            1.386
        """
        columns = logits.shape[1]
        teacher = logits[:, :0] if teacher_logits is None else teacher_logits
        return cls(
            logits=logits,
            targets=jax.nn.one_hot(labels, columns),
            known=jnp.ones((1, columns), bool),
            distilled=jnp.arange(columns)[None] < teacher.shape[1],
            teacher=jnp.pad(teacher, ((0, 0), (0, columns - teacher.shape[1]))),
        )


def sigmoid_terms(outputs: Outputs, reduction: str = "mean") -> dict[str, Array]:
    """Compute E.1: binary cross-entropy against the teacher for distilled classes, else the labels.

    Args:
        outputs: A batch of n rows.
        reduction: Over the classes. `sum` is E.1 to the letter, and the paper's learning rates
            were tuned with `mean`.

    Returns:
        The `classification` and the `distillation` term, each [n].
    """
    targets = jnp.where(outputs.distilled, jax.nn.sigmoid(outputs.teacher), outputs.targets)
    each = optax.sigmoid_binary_cross_entropy(outputs.logits, targets)
    each /= outputs.known.sum() if reduction == "mean" else 1
    return {
        "classification": jnp.where(outputs.known & ~outputs.distilled, each, 0).sum(-1),
        "distillation": jnp.where(outputs.known & outputs.distilled, each, 0).sum(-1),
    }


def sigmoid_loss(outputs: Outputs, reduction: str = "mean") -> Array:
    """Compute E.1 as the sum of `sigmoid_terms`, which has the same arguments. Returns [n]."""
    terms = sigmoid_terms(outputs, reduction)
    return terms["classification"] + terms["distillation"]


def softmax_loss(outputs: Outputs) -> Array:
    """Compute E.2's L_C: the cross-entropy over the known classes. Returns [n]."""
    return -(outputs.targets * _log_softmax(outputs.logits, outputs.known)).sum(-1)


def distillation_loss(outputs: Outputs, temperature: float) -> Array:
    """Compute E.2's L_D: the cross-entropy from the teacher's softmax over the distilled classes.

    Args:
        outputs: A batch of n rows.
        temperature: Divides both networks' logits.

    Returns:
        [n], which is zero if no class is distilled.
    """
    teacher = jnp.exp(_log_softmax(outputs.teacher / temperature, outputs.distilled))
    return -(teacher * _log_softmax(outputs.logits / temperature, outputs.distilled)).sum(-1)


def _log_softmax(logits: Array, columns: Array) -> Array:
    """Over `columns`, and zero elsewhere; finite, with its gradient, even if there are none."""
    masked = jnp.where(columns, logits, -1e30)
    return jnp.where(columns, jax.nn.log_softmax(masked), 0)
