"""The settings that classifiers and detectors share."""

import math
from collections.abc import Mapping
from functools import cache
from typing import Annotated, Any, ClassVar, Literal, Self

import jax
import psutil
from flax import nnx
from pydantic import Field, field_validator, model_validator

from jaxinc.data.decoding import Background, Decoding, PixelRange
from jaxinc.errors import UserError
from jaxinc.nn.factory import find_architecture, find_patch_size
from jaxinc.nn.precision import Precision
from jaxinc.train.optimizers import OptimizerConfig
from jaxinc.utils import plugins
from jaxinc.utils.config import Config
from jaxinc.utils.seeds import make_rng

# Keys whose defaults differ between classifiers and detectors.
BatchSize = Annotated[int, Field(gt=0, description="The images in an update, over all devices.")]
LrDecay = Annotated[float, Field(ge=1, description="What each drop divides the learning rate by.")]
LrMarks = Annotated[
    tuple[Annotated[float, Field(gt=0, lt=1)], ...],
    Field(description="When the learning rate drops, as shares of the training."),
]
Warmup = Annotated[
    int, Field(ge=0, description="The updates over which the learning rate rises to `lr`.")
]
WeightDecay = Annotated[
    float,
    Field(
        ge=0, description="L2 decay under SGD. Under AdamW it is decoupled, and 0.05 by default."
    ),
]
Clip = Annotated[
    Annotated[float, Field(gt=0)] | None,
    Field(description="The largest norm of the gradient. Null leaves it unclipped."),
]

_LARGEST = {int: 2**31 - 1, float: 1e30}  # beyond these, 32-bit arithmetic overflows


class BackboneSettings(Config):
    """The settings that choose a network."""

    backbone: str = Field(
        default="resnet18",
        description="A ResNet, SE-ResNet or ViT by its timm name, `dinov2`, or your own as "
        "`module:factory`.",
    )
    pretrained: bool = Field(default=True, description="`false` starts from random weights.")
    weights: str | None = Field(
        default=None,
        description="A timm name such as `resnet18.a1_in1k`, or a local `.safetensors` file under "
        "timm's names. By default, the backbone's own.",
    )
    seed: int = Field(
        default=0,
        ge=0,
        description="Decides the stream, the first weights, the shuffling and the augmentation.",
    )
    precision: Precision = Field(
        default=None,
        description="The type of the feature maps: `float32` or `bfloat16`. By default, `float32` "
        "on a CPU and `bfloat16` elsewhere.",
    )

    @field_validator("backbone", mode="before")
    @classmethod
    def _name_factory(cls, value: object) -> object:
        return plugins.register(value) if callable(value) else value

    @model_validator(mode="after")
    def _require_pretrained(self) -> Self:
        if self.weights is not None and not self.pretrained:
            raise ValueError("weights= has no effect with pretrained=false: set pretrained=true")
        return self


class Settings(BackboneSettings):
    """The base of each kind's settings. They are immutable, and a method can add its own."""

    fixed: ClassVar[tuple[str, ...]] = "backbone", "pretrained", "weights", "seed"  # at creation

    pixel_range: PixelRange = None
    background: Background = None
    optimizer: Literal["sgd", "adamw", "muon"] = Field(
        default="sgd",
        description="`sgd` with momentum, as in PyTorch; `adamw`, the default for training a ViT; "
        "or `muon`, which orthogonalises the updates of hidden layers and takes AdamW's rates.",
    )
    schedule: Literal["steps", "cosine"] = Field(
        default="steps",
        description="`steps` drops the learning rate at set times. `cosine` anneals it to zero.",
    )
    batch_size: BatchSize = 100
    lr: float = Field(
        default=0.01, gt=0, description="The peak learning rate. Under AdamW, 0.001 by default."
    )
    backbone_lr_scale: float | None = Field(
        default=None,
        ge=0,
        description="The backbone's learning rate as a share of `lr`. By default it is 1, but for "
        "pretrained weights under AdamW 0.1, or 0.01 for a ViT.",
    )
    lr_decay: LrDecay = 5
    lr_marks: LrMarks = (0.7, 0.9)
    warmup: Warmup = 0
    momentum: float = Field(default=0.9, ge=0, lt=1, description="The momentum, or AdamW's β₁.")
    weight_decay: WeightDecay = 1e-5
    clip: Clip = None
    options: dict[str, Any] = Field(
        default_factory=dict,
        description="Those that a method of your own declares in `defaults`, as `options.NAME`.",
    )

    def __hash__(self) -> int:
        return hash(self.model_dump_json())

    @classmethod
    def restore(cls, values: Mapping[str, Any]) -> Self:
        """Read stored settings, keeping the keys of a method whose code may not be loaded."""
        return _allow_extra_keys(cls).model_validate(values)

    def decoding(self) -> Decoding:
        """Return the decoding that they ask for. A model's own is what holds."""
        return Decoding(pixel_range=self.pixel_range, background=self.background)

    def overridden_keys(self) -> dict[str, str]:
        """Return the keys that have no effect because of another's value, each with that one."""
        if self.schedule == "cosine":
            return dict.fromkeys(("lr_decay", "lr_marks", "lr_every"), "schedule")
        return {}

    def memory_needs(self) -> dict[str, float]:
        """Return a lower bound of the bytes that each of some keys makes this host allocate."""
        return {}

    def check(self, used: set[str]) -> None:
        """Refuse values with which no learning can succeed, among the keys that are `used`."""
        find_architecture(self.backbone)
        values = {key: getattr(self, key) for key in sorted(used - {"seed", "options"})}
        values |= {f"options.{key}": value for key, value in self.options.items()}
        for key, value in values.items():
            for number in jax.tree.leaves(value):
                if isinstance(number, float) and math.isnan(number):
                    raise UserError(f"{key}=nan is not a number: give one")
                if type(number) in _LARGEST and abs(number) > _LARGEST[type(number)]:
                    raise UserError(f"{key}={number} would overflow: lower it")
        total = psutil.virtual_memory().total
        for key, needed in self.memory_needs().items():
            if key in used and needed > total:
                raise UserError(
                    f"{key}={getattr(self, key)} needs at least {needed / 1e9:,.0f} GB of memory, "
                    f"and this machine has {total / 1e9:.0f} GB: lower it"
                )

    def make_rngs(self, *purpose: int | str) -> nnx.Rngs:
        """Return random keys for Flax that depend only on the seed and on `purpose`."""
        return nnx.Rngs(int(make_rng(self.seed, *purpose).integers(2**31)))

    def optimizer_config(self) -> OptimizerConfig:
        """Return the optimiser and the schedule, for `jaxinc.train.make_optimizer`."""
        scale = self.backbone_lr_scale
        if scale is None and self.optimizer != "sgd" and self.pretrained:
            scale = 0.01 if find_patch_size(self.backbone) else 0.1
        keys = vars(OptimizerConfig()).keys() & type(self).model_fields.keys()
        values = {key: getattr(self, key) for key in keys}
        values["backbone_lr_scale"] = 1 if scale is None else scale
        return OptimizerConfig(**values)


COMMON_KEYS = frozenset({*BackboneSettings.model_fields, *Decoding.model_fields, "options"})
OPTIMIZER_KEYS = frozenset(Settings.model_fields) - COMMON_KEYS


@cache
def _allow_extra_keys(settings: type[Settings]) -> Any:
    namespace = {"model_config": {"extra": "allow"}, "__module__": settings.__module__}
    return type(settings.__name__, (settings,), namespace)
