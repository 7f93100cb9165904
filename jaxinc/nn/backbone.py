"""A backbone as a pure function of two flat dictionaries of arrays, keyed by timm's names."""

from collections.abc import Mapping
from functools import cache
from typing import Any

import jax.numpy as jnp
from flax import nnx
from jax import Array

from jaxinc.nn.norm import Training
from jaxinc.nn.resnet import ARCHITECTURES, Architecture, ResNet
from jaxinc.nn.vit import TRANSFORMERS, Transformer, VisionTransformer

Arrays = dict[str, Any]  # NumPy or JAX arrays


def designs() -> dict[str, Architecture | Transformer]:
    return {**ARCHITECTURES, **TRANSFORMERS}


def _name(path: tuple[Any, ...]) -> str:
    return ".".join(map(str, path))


def _flatten(state: nnx.State[Any, Any]) -> Arrays:
    return {_name(path): variable.get_value() for path, variable in nnx.to_flat_state(state)}


@cache
def _skeleton(name: str) -> tuple[nnx.GraphDef[Any], nnx.State[Any, Any]]:
    def module() -> nnx.Module:
        design = designs()[name]
        return VisionTransformer(design) if isinstance(design, Transformer) else ResNet(design)

    return nnx.split(nnx.eval_shape(module))


def shapes(name: str) -> tuple[Arrays, Arrays]:
    """The shapes and types of a backbone's parameters, and of its BatchNorm statistics."""
    params, stats = nnx.split_state(_skeleton(name)[1], nnx.Param, nnx.BatchStat)
    return _flatten(params), _flatten(stats)


def build(name: str, arrays: Mapping[str, Any]) -> Any:
    """The NNX module that holds `arrays`: its parameters and statistics together."""
    graph, state = _skeleton(name)
    return nnx.merge(
        graph, nnx.map_state(lambda path, v: v.replace(jnp.asarray(arrays[_name(path)])), state)
    )


def apply(
    name: str, params: Arrays, stats: Arrays, x: Array, training: Training | None = None
) -> tuple[Array, Arrays]:
    """The features of normalised images `x`, and the statistics after seeing them."""
    network = build(name, params | stats)
    features = network(x, training)
    return features, _flatten(nnx.state(network, nnx.BatchStat))
