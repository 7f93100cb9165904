"""From a name to a backbone: one of ours, one of timm's, or a user's own."""

import inspect
from collections import ChainMap
from collections.abc import Callable, Mapping
from dataclasses import dataclass, replace
from functools import lru_cache
from typing import Any

import jax
import jax.numpy as jnp
from flax import nnx

from jaxinc.errors import UserError
from jaxinc.nn.backbone import Backbone, as_backbone
from jaxinc.nn.resnet import RESNETS, ResNetConfig
from jaxinc.nn.state import Arrays, get_arrays, with_arrays
from jaxinc.nn.vit import VITS, ViTConfig
from jaxinc.nn.weights import first_misfit, read_config, read_weights
from jaxinc.utils import plugins
from jaxinc.utils.config import suggest

type Factory = Callable[..., nnx.Module]
type Architecture = ResNetConfig | ViTConfig

_FAMILIES: list[dict[str, Any]] = [RESNETS, VITS]
ARCHITECTURES: Mapping[str, Architecture] = ChainMap(*_FAMILIES)


@dataclass(frozen=True)
class BackboneConfig:
    """What a stored model needs, beside the arrays, to build its backbone again."""

    name: str  # a key of ARCHITECTURES, or `module:factory`
    mean: tuple[float, ...]
    std: tuple[float, ...]
    image_size: int = 224  # on which a user's backbone is traced

    @classmethod
    def from_json(cls, values: Mapping[str, Any]) -> "BackboneConfig":
        """Read what `dataclasses.asdict` wrote."""
        mean, std = tuple(values["mean"]), tuple(values["std"])
        return cls(values["name"], mean, std, values["image_size"])


def find_architecture(name: str) -> Architecture | None:
    """Return the architecture that a backbone's name stands for, or None for `module:factory`.

    Raises:
        UserError: If it is none that jaxinc implements.
    """
    if plugins.is_plugin(name):
        return None
    if (architecture := _parse(name)[0]) not in ARCHITECTURES:
        raise UserError(
            f"backbone={name} is not implemented, and a variant's weights would give wrong "
            f"features even where their shapes fit: {suggest(architecture, ARCHITECTURES)}"
        )
    return ARCHITECTURES[architecture]


def _parse(name: str) -> tuple[str, str | None]:
    """The architecture in a timm name, and the name itself if it has a tag for weights."""
    architecture, _, tag = name.removeprefix("timm/").partition(".")
    return architecture, name if tag else None


def _read_timm_config(config: BackboneConfig, source: str) -> BackboneConfig:
    """`config` with the mean and deviation of the weights `source`, if they are for its network."""
    facts, own = read_config(source), ARCHITECTURES[config.name]
    if not facts:
        return config
    timm_name = _parse(own.default_weights or config.name)[0]
    pooling = "token" if isinstance(own, ViTConfig) else "avg"
    variant = facts.get("model_args") or facts.get("global_pool", pooling) != pooling
    if facts["architecture"] != timm_name or variant:
        network = f"a variant of {facts['architecture']}" if variant else facts["architecture"]
        raise UserError(
            f"{source} is for {network}, not for {config.name}: "
            "set backbone= to that network if jaxinc has it, or choose other weights"
        )
    statistics = facts.get("pretrained_cfg") or {}
    mean, std = statistics.get("mean", config.mean), statistics.get("std", config.std)
    if not (_is_rgb(mean) and _is_rgb(std) and min(std) > 0):
        raise UserError(
            f"the config.json of {source} has mean={mean} and std={std}: "
            "each must be three numbers, and std over 0"
        )
    return replace(config, mean=tuple(mean), std=tuple(std))


def _is_rgb(values: Any) -> bool:
    is_triple = isinstance(values, list | tuple) and len(values) == 3
    return is_triple and all(isinstance(value, int | float) for value in values)


def _call_factory(factory: Factory, size: int, pretrained: bool, rngs: nnx.Rngs) -> Backbone:
    # A stored model chooses the name, so nothing is called that does not look like a factory.
    function: Any = factory.__init__ if inspect.isclass(factory) else factory
    parameters = inspect.signature(function).parameters if callable(function) else {}
    options = {"pretrained": pretrained} if "pretrained" in parameters else {}
    module = factory(rngs=rngs, **options) if "rngs" in parameters else None
    if not isinstance(module, nnx.Module):
        raise UserError(
            f"{getattr(factory, '__name__', factory)} is not a backbone: "
            "name a class or a function that takes rngs= and returns an nnx.Module"
        )
    return as_backbone(module, size)


@lru_cache(maxsize=16)
def _template(source: Architecture | Factory, image_size: int) -> Backbone:
    """A backbone whose arrays are to be replaced. Ours hold only shapes."""
    if isinstance(source, ResNetConfig | ViTConfig):
        return nnx.eval_shape(lambda: source.build(nnx.Rngs(0)))
    return _call_factory(source, image_size, pretrained=False, rngs=nnx.Rngs(0))


def find_loaded_source(name: str) -> Architecture | Factory:
    """Return what builds the backbone `name` of a stored model, importing no user's module."""
    if (source := find_architecture(name) or plugins.find_loaded(name)) is None:
        raise UserError(
            f"the model's backbone is its own code: pass --backbone {name} to run that, "
            "or backbone= to `learn` and `jaxinc.load`"
        )
    return source


def restore_backbone(config: BackboneConfig, arrays: Arrays) -> Backbone:
    """Build the backbone that `config` describes around `arrays`. It imports no user's module."""
    template = _template(find_loaded_source(config.name), config.image_size)
    if misfit := first_misfit(arrays, get_arrays(template)):
        raise UserError(
            f"the model's weights do not fit {config.name} at {misfit}: "
            "restore the code that the model was made with"
        )
    backbone = with_arrays(template, arrays)
    backbone.mean, backbone.std = config.mean, config.std
    return backbone


def initialize_backbone(
    name: str, *, pretrained: bool, weights: str | None, image_size: int, rngs: nnx.Rngs
) -> tuple[BackboneConfig, Arrays]:
    """Return what `restore_backbone` takes, for a new backbone. See `create_backbone`."""
    if (architecture := find_architecture(name)) is None:
        if weights:
            raise UserError(f"weights= is for timm's networks: load them in {name} itself")
        backbone = _call_factory(plugins.load(name), image_size, pretrained, rngs)
        mean, std = (tuple(map(float, values)) for values in (backbone.mean, backbone.std))
        return BackboneConfig(name, mean, std, image_size), jax.device_get(get_arrays(backbone))

    key, tagged = _parse(name)
    config = BackboneConfig(key, architecture.mean, architecture.std)
    if not pretrained:
        return config, jax.device_get(get_arrays(architecture.build(rngs)))
    if not (source := weights or tagged or architecture.default_weights):
        raise UserError(f"{name} has no default weights: set pretrained=false or weights=FILE")
    if source != architecture.default_weights:  # whose config.json the architecture mirrors
        config = _read_timm_config(config, source)
    return config, read_weights(source, get_arrays(_template(architecture, config.image_size)), key)


def create_backbone(
    name: str | Factory,
    *,
    pretrained: bool = True,
    weights: str | None = None,
    image_size: int = 224,
    rngs: nnx.Rngs | None = None,
) -> Backbone:
    """Create a backbone. Like any new NNX module, it is in training mode until `.eval()`.

    Args:
        name: One of ours, such as `resnet18` or `dinov2`; a timm name of a ResNet, an SE-ResNet or
            a plain ViT, such as `vit_base_patch16_224.augreg_in21k`; or a class or function that
            takes `rngs=` and returns an `nnx.Module`, itself or as `module:factory`.
        pretrained: Whether to load timm's weights, with their mean and deviation. A factory that
            has a parameter of this name is given it.
        weights: A timm name, a Hugging Face repository or a safetensors file, in place of the
            architecture's default weights.
        image_size: The side of the image on which a factory's module is traced for its widths.
        rngs: The source of random weights. By default it is `nnx.Rngs(0)`.

    Returns:
        A `Backbone`, which maps normalised images [n, h, w, 3] to features [n, num_features].

    Example:
        >>> import jax, numpy as np
        >>> from jaxinc.nn import create_backbone
        >>> backbone = create_backbone("resnet18")
        >>> backbone.strides
        {'layer1': 4, 'layer2': 8, 'layer3': 16, 'layer4': 32}
        >>> _ = backbone.eval()
        >>> images = backbone.normalize(np.zeros((2, 64, 64, 3), np.uint8))
        >>> jax.eval_shape(backbone, images).shape
        (2, 512)
    """
    rngs = nnx.Rngs(0) if rngs is None else rngs
    if not isinstance(name, str):
        return _call_factory(name, image_size, pretrained, rngs)
    config, arrays = initialize_backbone(
        name, pretrained=pretrained, weights=weights, image_size=image_size, rngs=rngs
    )
    return restore_backbone(config, jax.tree.map(jnp.asarray, arrays))


def find_patch_size(name: str) -> int | None:
    """Return the side of a vision transformer's patches, or None for any other backbone."""
    architecture = find_architecture(name)
    return architecture.patch if isinstance(architecture, ViTConfig) else None


def is_resnet(name: str) -> bool:
    """Return whether `name`, of a backbone or of timm's weights, is that of one of our ResNets."""
    return _parse(name)[0] in RESNETS


def resolve_backbone(
    backbone: str | Factory | nnx.Module, *, pretrained: bool, rngs: nnx.Rngs
) -> Backbone:
    """Return `backbone` itself if it is a module, and otherwise create it."""
    if isinstance(backbone, nnx.Module):
        return as_backbone(backbone)
    return create_backbone(backbone, pretrained=pretrained, rngs=rngs)
