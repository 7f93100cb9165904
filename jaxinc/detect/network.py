"""The C4 network as pure functions of flat dictionaries of arrays, on batches of images.

fixed   the stem, layer1, every BatchNorm, and the first weights of layer4
body    the kernels of layer2 and layer3, which all tasks share
head    one task's RPN, its own kernels of layer4, and its output layers
"""

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from jaxinc.detect.boxes import RATIOS
from jaxinc.detect.roi_align import roi_align
from jaxinc.detect.settings import Settings, StepSettings
from jaxinc.nn import weights
from jaxinc.nn.backbone import Arrays, build
from jaxinc.nn.conv import conv2d
from jaxinc.nn.precision import lowered
from jaxinc.nn.resnet import ARCHITECTURES
from jaxinc.seeds import make_rng

_NORMALISER = np.array([weights.IMAGENET_MEAN, weights.IMAGENET_STD], "f")[:, None, None, None]


def _trained(arrays: Arrays, *layers: str) -> Arrays:
    """All of those layers but their BatchNorm."""
    own = {name: array for name, array in arrays.items() if name.startswith(layers)}
    return {name: array for name, array in own.items() if array.ndim == 4 or ".se." in name}


def initial_backbone(settings: Settings) -> tuple[Arrays, Arrays]:
    """`fixed` and `body`."""
    params, stats = weights.initial_weights(
        settings.backbone, settings.pretrained, settings.weights, make_rng(settings.seed, "init")
    )
    body = _trained(params, "layer2", "layer3")
    return {name: array for name, array in (params | stats).items() if name not in body}, body


def _layer(name: str, spread: float, rng: np.random.Generator, *shape: int) -> Arrays:
    weight = rng.normal(0, spread, shape).astype(np.float32)
    return {f"{name}.weight": weight, f"{name}.bias": np.zeros(shape[-1], np.float32)}


def new_head(
    settings: Settings, fixed: Arrays, last: Arrays | None, rng: np.random.Generator
) -> Arrays:
    """A head with no class yet. Its RPN is a copy of the `last` task's, if there is one."""
    features = ARCHITECTURES[settings.backbone].features
    width, count = min(features // 2, 512), len(settings.anchors) * len(RATIOS)
    return (
        _layer("rpn.conv", 0.01, rng, 3, 3, features // 2, width)
        | _layer("rpn.scores", 0.01, rng, width, count)
        | _layer("rpn.deltas", 0.01, rng, width, 4 * count)
        | {name: array for name, array in (last or {}).items() if name.startswith("rpn.")}
        | _trained(fixed, "layer4")
        | _layer("scores", 0.01, rng, features, 1)
        | _layer("deltas", 0.001, rng, features, 4)
    )


def grown(head: Arrays, classes: int, rng: np.random.Generator) -> Arrays:
    """With outputs for so many more classes."""
    features = len(head["scores.weight"])
    fresh = _layer("scores", 0.01, rng, features, classes)
    fresh |= _layer("deltas", 0.001, rng, features, 4 * classes)
    return head | {name: np.concatenate([head[name], more], -1) for name, more in fresh.items()}


def without_slot(head: Arrays, slot: int) -> Arrays:
    columns = {"scores": [slot], "deltas": list(range(4 * slot, 4 * slot + 4))}
    return {
        name: np.delete(array, columns.get(name.partition(".")[0], []), -1)
        for name, array in head.items()
    }


def _linear(head: Arrays, name: str, x: Array) -> Array:
    y = x.reshape(-1, x.shape[-1]) @ head[f"{name}.weight"] + head[f"{name}.bias"][None]
    return y.reshape(*x.shape[:-1], -1)


def frozen_features(settings: StepSettings, arrays: Arrays, pixels: Array, sizes: Array) -> Array:
    """The output of layer1 for uint8 `pixels` [n, h, w, 3], zero-padded beyond `sizes`."""
    mean, deviation = _NORMALISER
    down, across = (jnp.arange(pixels.shape[2 - k])[None] < sizes[:, k, None] for k in (1, 0))
    inside = down[:, :, None, None] & across[:, None, :, None]
    x = lowered(jnp.where(inside, (pixels - mean) / deviation, 0), settings.precision)
    network = build(settings.backbone, arrays)
    return network.stages(network.stem(x), 1, 1)


def shared_features(backbone: str, arrays: Arrays, frozen: Array) -> Array:
    """The C4 map [n, h / 16, w / 16, c]."""
    return build(backbone, arrays).stages(frozen, 2, 3)


def rpn_outputs(head: Arrays, features: Array) -> tuple[Array, Array]:
    """Each anchor's logit [n, anchors] and deltas [n, anchors, 4]."""
    x = conv2d(features, head["rpn.conv.weight"]) + head["rpn.conv.bias"][None, None, None]
    logits, deltas = (_linear(head, name, jax.nn.relu(x)) for name in ("rpn.scores", "rpn.deltas"))
    return logits.reshape(len(x), -1), deltas.reshape(len(x), -1, 4)


def roi_outputs(
    backbone: str, arrays: Arrays, head: Arrays, features: Array, rois: Array
) -> tuple[Array, Array]:
    """For `rois` [n, r, 4]: logits [n, r, slots] and deltas [n, r, slots, 4]."""
    crops = jax.vmap(roi_align)(features, rois)
    x = build(backbone, arrays | head).stages(crops.reshape(-1, *crops.shape[2:]), 4, 4)
    x = x.mean((1, 2), jnp.float32).reshape(*rois.shape[:2], -1)
    return _linear(head, "scores", x), _linear(head, "deltas", x).reshape(*x.shape[:2], -1, 4)
