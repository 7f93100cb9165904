"""What the compiled step computes for a classifier: augment, teacher, student, loss."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jax import Array

from jaxinc.classify.losses import Outputs
from jaxinc.classify.network import Network, Normaliser
from jaxinc.data.augment import RECIPES
from jaxinc.engine.parallel import AXIS
from jaxinc.nn import backbone
from jaxinc.nn.backbone import Arrays
from jaxinc.nn.norm import Training
from jaxinc.nn.precision import Precision, lowered


class Batch(NamedTuple):
    pixels: Any  # uint8 [n, size, size, 3]
    slots: Any  # [n]; -1 for a negative sample
    keys: Any  # uint32 [n, 2]: each row has its own, so the number of devices changes nothing


class Context(NamedTuple):
    normaliser: Normaliser
    known: Any
    distilled: Any
    teacher: Network | None


@dataclass(frozen=True)
class ClassifierObjective:
    backbone: str
    augment: str
    loss: Callable[..., Array]
    constants: tuple[tuple[str, Any], ...]  # keyword arguments of `loss`
    precision: Precision = None

    def __call__(
        self,
        params: tuple[Arrays, Array],
        stats: Arrays,
        context: Context,
        batch: Batch,
        mask: Array,
    ) -> tuple[Array, Arrays]:
        keys = jax.random.wrap_key_data(batch.keys, impl="threefry2x32")

        def inputs(normaliser: Normaliser) -> Array:
            recipe = jax.vmap(RECIPES[self.augment], in_axes=(0, 0, None))
            x = recipe(keys, batch.pixels.astype(jnp.float32), normaliser.apply)
            return lowered(x, self.precision)

        body, head = params
        features, stats = backbone.apply(
            self.backbone, body, stats, inputs(context.normaliser), Training(mask, AXIS)
        )
        logits = features @ head.T
        taught = jnp.zeros_like(logits)
        if (teacher := context.teacher) is not None:  # the same augmentation, its own mean image
            x = inputs(teacher.normaliser)
            taught = (
                backbone.apply(self.backbone, teacher.params, teacher.stats, x)[0] @ teacher.head.T
            )
        targets = jax.nn.one_hot(batch.slots, len(head))
        outputs = Outputs(logits, targets, context.known, context.distilled, taught)
        return self.loss(outputs, **dict(self.constants)), stats
