"""Everything about a classifier that a user can set. docs/settings.md describes each key."""

from typing import Annotated, Any, Literal, Self

from pydantic import (
    Field,
    NonNegativeFloat,
    NonNegativeInt,
    PositiveFloat,
    PositiveInt,
    ValidationInfo,
    field_validator,
    model_validator,
)

from jaxinc.config import Config, suggest
from jaxinc.data.augment import RECIPES
from jaxinc.engine.training import Schedule
from jaxinc.nn.backbone import designs
from jaxinc.nn.precision import Precision
from jaxinc.nn.vit import TRANSFORMERS

# These shape what a model stores, so they cannot change once it exists.
FIXED = ("backbone", "pretrained", "weights", "image_size", "normalize", "seed", "random_features")


class Settings(Config):
    """The defaults for training are those of the supplement's table 2 for pretrained iCaRL."""

    backbone: str = "resnet18"
    pretrained: bool = True
    weights: str | None = None
    image_size: Annotated[int, Field(ge=8, le=2048)] = 224
    normalize: Literal["imagenet", "mean-image"] = "imagenet"
    seed: NonNegativeInt = 0

    precision: Precision = None
    epochs: PositiveInt = 20
    batch_size: PositiveInt = 100
    lr: PositiveFloat = 0.01
    lr_decay: Annotated[float, Field(ge=1)] = 5
    lr_marks: tuple[Annotated[float, Field(gt=0, lt=1)], ...] = (0.7, 0.9)
    lr_every: PositiveInt | None = None
    momentum: Annotated[float, Field(ge=0, lt=1)] = 0.9
    weight_decay: NonNegativeFloat = 1e-5
    augment: str = "icarl"

    memory: PositiveInt = 600
    reduction: Literal["mean", "sum"] = "mean"
    temperature: PositiveFloat = 2
    balance_epochs: NonNegativeInt = 14
    balance_lr: PositiveFloat = 0.001
    random_features: Annotated[int, Field(ge=2)] = 4096
    strength: PositiveFloat | None = None
    threshold: Annotated[float, Field(gt=0, le=2)] | None = None
    options: dict[str, Any] = Field(default_factory=dict)  # a custom method's own

    @field_validator("backbone", "augment")
    @classmethod
    def _known(cls, value: str, info: ValidationInfo) -> str:
        choices = list(designs() if info.field_name == "backbone" else RECIPES)
        if value not in choices:
            raise ValueError(suggest(value, choices))
        return value

    @model_validator(mode="after")
    def _weights_are_used(self) -> Self:
        if self.weights is not None and not self.pretrained:
            raise ValueError("weights= has no effect with pretrained=false: set pretrained=true")
        return self

    @model_validator(mode="after")
    def _patches_fit(self) -> Self:
        design = TRANSFORMERS.get(self.backbone)
        if design and self.image_size % design.patch:
            raise ValueError(
                f"{self.backbone} cuts images into patches of {design.patch} pixels: "
                f"set image_size to a multiple of {design.patch}"
            )
        return self

    def schedule(self, epochs: int, lr: float) -> Schedule:
        drops = [mark * epochs for mark in self.lr_marks]
        if self.lr_every:
            drops = list(range(self.lr_every, epochs, self.lr_every))
        return Schedule(epochs, lr, self.momentum, self.weight_decay, drops, self.lr_decay)
