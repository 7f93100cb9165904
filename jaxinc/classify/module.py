"""The classifier as a Flax module."""

from collections.abc import Sequence
from dataclasses import fields
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from flax import nnx
from jax import Array

from jaxinc.classify.classifiers import Classifier, SoftmaxHead
from jaxinc.nn.factory import Factory, resolve_backbone
from jaxinc.nn.precision import Precision, cast
from jaxinc.nn.state import Frozen
from jaxinc.utils.names import find_name, require_distinct


class Head(nnx.Module):
    """A `Classifier` as a module: features [n, d] → logits [n, classes].

    Its arrays with a row for each class are parameters, under the names of the classifier's fields.
    """

    def __init__(self, classifier: Classifier) -> None:
        self.type = type(classifier)
        for name in classifier.per_class:
            setattr(self, name, nnx.Param(getattr(classifier, name).astype("float32")))
        for name in classifier.shared:
            setattr(self, name, Frozen(getattr(classifier, name).astype("float32")))

    def _classifier(self) -> Classifier:
        arrays: dict[str, Any] = dict.fromkeys(field.name for field in fields(self.type))
        for name in *self.type.per_class, *self.type.shared:
            arrays[name] = jnp.asarray(getattr(self, name)[...])
        return self.type(**arrays)

    def __call__(self, features: Array) -> Array:
        return self._classifier().logits(jnp.asarray(features))

    def scores(self, logits: Array) -> Array:
        """Map `logits` [n, classes] to the scores that `predict` gives, in the same shape."""
        return self._classifier().scores(logits)

    def add_rows(self, count: int, rngs: nnx.Rngs) -> None:
        """Append `count` classes, with random weights of about unit length and no bias."""
        for name in self.type.per_class:
            rows = getattr(self, name)[...]
            new = jnp.zeros((count, *rows.shape[1:]))
            if rows.ndim == 2:
                new = jax.random.normal(rngs.params(), new.shape) * rows.shape[1] ** -0.5
            setattr(self, name, nnx.Param(jnp.concatenate([rows, new])))

    def remove_row(self, slot: int) -> None:
        """Drop the class at `slot`, moving the later ones down."""
        for name in self.type.per_class:
            setattr(self, name, nnx.Param(jnp.delete(getattr(self, name)[...], slot, 0)))


class ImageClassifier(nnx.Module):
    """A backbone and a linear head that can gain, lose and rename classes.

    It takes RGB values from 0 to 255, and normalises them as its backbone needs. After a change to
    its classes, make a new `nnx.Optimizer`, since the head has another shape.

    Args:
        backbone: A name or a factory, as for `jaxinc.nn.create_backbone`, or a module.
        classes: The names of its first classes, or their number.
        pretrained: Whether a backbone that is given by name loads its weights.
        precision: The type of the feature maps. Features and logits are always float32.
        rngs: The source of random weights.

    Attributes:
        backbone: A `jaxinc.nn.Backbone`.
        head: Maps features to logits. A new one has the parameter `weights`, [classes, d].
        classes: The name of each column of the logits.

    Example:
        >>> import jax, numpy as np
        >>> from flax import nnx
        >>> from jaxinc.classify import ImageClassifier
        >>> rngs = nnx.Rngs(0)
        >>> model = ImageClassifier("resnet18", ["cat", "dog"], rngs=rngs)
        >>> model.add_classes(["fox"], rngs=rngs)
        >>> _ = model.eval()
        >>> jax.eval_shape(model, np.zeros((4, 64, 64, 3), np.uint8)).shape
        (4, 3)
    """

    def __init__(
        self,
        backbone: str | Factory | nnx.Module = "resnet18",
        classes: Sequence[str] | int = (),
        *,
        pretrained: bool = True,
        precision: Precision = "float32",
        rngs: nnx.Rngs,
    ) -> None:
        self.backbone = resolve_backbone(backbone, pretrained=pretrained, rngs=rngs)
        self.head = Head(SoftmaxHead(np.zeros((0, self.backbone.num_features))))
        self.mean_image: Frozen | None = nnx.data(None)  # [size, size, 3], if it subtracts one
        self.precision = precision
        self.classes: tuple[str, ...] = ()
        if isinstance(classes, int | np.integer):
            classes = list(map(str, range(classes)))
        if names := require_distinct(classes):
            self.add_classes(names, rngs=rngs)

    def normalize(self, pixels: Array) -> Array:
        """Turn RGB values from 0 to 255, [..., h, w, 3], into the backbone's float32 input."""
        if self.mean_image is None:
            return self.backbone.normalize(pixels)
        mean = self.mean_image[...]
        return (pixels - mean.reshape((1,) * (pixels.ndim - 3) + mean.shape)) / 255

    def encode(self, images: Array) -> Array:
        """Compute the features [n, d] of `images` [n, h, w, 3] that are normalised already."""
        return self.backbone(cast(images, self.precision)).astype(jnp.float32)

    def features(self, pixels: Array) -> Array:
        """Compute the features [n, d] of RGB values from 0 to 255, [n, h, w, 3]."""
        return self.encode(self.normalize(jnp.asarray(pixels)))

    def __call__(self, pixels: Array) -> Array:
        """Compute the logits [n, classes] of RGB values from 0 to 255, [n, h, w, 3]."""
        return self.head(self.features(pixels))

    def add_classes(self, names: Sequence[str], *, rngs: nnx.Rngs) -> None:
        """Append a column of logits for each of `names`, in place. The others do not change."""
        self.classes = require_distinct([*self.classes, *require_distinct(names)])
        self.head.add_rows(len(names), rngs)

    def remove_class(self, name: str) -> None:
        """Drop a class in place. The later columns move down."""
        self.head.remove_row(find_name(self.classes, name, "class"))
        self.classes = tuple(other for other in self.classes if other != name)

    def rename_class(self, old: str, new: str) -> None:
        """Give a class another name, in place."""
        find_name(self.classes, old, "class")
        self.classes = require_distinct([new if name == old else name for name in self.classes])
