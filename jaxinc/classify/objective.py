"""What the compiled step computes for a classifier: augment, teacher, student, loss."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from flax import nnx
from jax import Array

from jaxinc.classify.losses import Outputs
from jaxinc.classify.module import ImageClassifier
from jaxinc.data.augment import RECIPES
from jaxinc.nn.state import Arrays, get_arrays, with_arrays
from jaxinc.train.step import Term

Loss = Callable[..., Term | Mapping[str, Term]]


class Batch(NamedTuple):
    """The rows of one update."""

    pixels: Any  # uint8 [n, size, size, 3]
    slots: Any  # [n]; -1 for a negative sample
    keys: Any  # uint32 [n, 2]: each row has its own, so the number of devices changes nothing
    replayed: Any  # bool [n]
    extras: Any  # arrays [n, ...] by name
    valid: Any  # bool [n], which is false once the batch is padded


class Context(NamedTuple):
    """What all batches of a stage share."""

    known: Any  # bool [1, capacity]
    distilled: Any
    teacher: Arrays | None  # in place of the student's
    own: Any  # the method's


@dataclass(frozen=True)
class ClassifierObjective:
    """A loss function for `jaxinc.train.fit`. Equal ones share a compiled step."""

    augment: str
    loss: Loss
    constants: tuple[tuple[str, Any], ...] = ()  # keyword arguments of `loss`

    def __call__(self, module: ImageClassifier, batch: Batch, context: Context) -> dict[str, Term]:
        keys = jax.random.wrap_key_data(batch.keys, impl="threefry2x32")

        def run(network: ImageClassifier) -> tuple[Array, Array]:
            augment = jax.vmap(RECIPES[self.augment], in_axes=(0, 0, None))
            pixels = batch.pixels.astype(jnp.float32)
            features = network.encode(augment(keys, pixels, network.normalize))
            return features, network.head(features)

        features, logits = run(module)
        teacher_features, teacher_logits = None, jnp.zeros_like(logits)
        if context.teacher is not None:  # it sees the same augmentation, under its own mean image
            teacher = with_arrays(module, context.teacher)
            teacher.eval()
            teacher_features, teacher_logits = run(teacher)
        outputs = Outputs(
            logits=logits,
            targets=jax.nn.one_hot(batch.slots, logits.shape[1]),
            known=context.known,
            distilled=context.distilled,
            teacher=teacher_logits,
            features=features,
            teacher_features=teacher_features,
            params=get_arrays(module, nnx.Param),
            extras=batch.extras,
            replayed=batch.replayed,
            context=context.own,
        )
        terms = self.loss(outputs, **dict(self.constants))
        if not isinstance(terms, Mapping):
            terms = {getattr(self.loss, "__name__", "loss"): terms}
        return {name: _mask_padding(term, batch.valid) for name, term in terms.items()}


def _mask_padding(term: Term, valid: Array) -> Term:
    """Turn a scalar, values for each row, or values and a mask, into values and a mask."""
    values, counted = term if isinstance(term, tuple) else (jnp.asarray(term), valid)
    return values if values.ndim else jnp.broadcast_to(values, valid.shape), counted & valid
