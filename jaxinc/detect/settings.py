"""Everything about a detector that a user can set. docs/detection.md describes each key."""

from typing import Annotated, Literal, Self

from pydantic import (
    Field,
    NonNegativeFloat,
    NonNegativeInt,
    PositiveFloat,
    PositiveInt,
    model_validator,
)

from jaxinc.config import Config, suggest
from jaxinc.engine.training import Schedule
from jaxinc.metrics.precision import APKind
from jaxinc.nn.precision import Precision
from jaxinc.nn.resnet import ARCHITECTURES

# These shape what a model stores, so they cannot change once it exists.
FIXED = ("backbone", "pretrained", "weights", "anchors", "seed")

_Share = Annotated[float, Field(gt=0, lt=1)]


class StepSettings(Config):
    """What is compiled into a training step."""

    backbone: str = "resnet18"
    anchors: Annotated[tuple[PositiveFloat, ...], Field(min_length=1)] = (24, 48, 96, 192)
    precision: Precision = None
    border_anchors: bool = True
    candidates: PositiveInt = 2000
    proposals: PositiveInt = 300
    rois: Annotated[int, Field(ge=4)] = 64
    balance: bool = False
    box_knee: PositiveFloat = 1 / 9
    distil: NonNegativeFloat | None = None
    distil_relative: NonNegativeFloat = 1.5  # about λ = 0.03 on ResNet-18
    top_down: Literal["shared", "own", "anchors"] = "shared"
    lwf_rois: tuple[PositiveInt, PositiveInt, PositiveInt] = (64, 32, 16)


class Settings(StepSettings):
    pretrained: bool = True
    weights: str | None = None
    seed: NonNegativeInt = 0
    scale: Annotated[int, Field(ge=32, le=2048)] = 320

    epochs: PositiveInt | None = None
    batch_size: PositiveInt = 4
    lr: PositiveFloat = 0.01
    lr_decay: Annotated[float, Field(ge=1)] = 10
    lr_marks: tuple[_Share, ...] = (5 / 6,)
    warmup: NonNegativeInt = 30
    momentum: Annotated[float, Field(ge=0, lt=1)] = 0.9
    weight_decay: NonNegativeFloat = 1e-4
    clip: PositiveFloat | None = 10
    flip: bool = True

    memory: NonNegativeInt = 0
    sampling: Literal["adaptive", "hard", "random"] = "adaptive"
    eta: PositiveInt = 5
    exemplar_batch: PositiveInt = 1

    test_candidates: PositiveInt = 2000
    test_proposals: PositiveInt = 300
    nms: _Share = 0.5
    detections: PositiveInt = 100
    ap: APKind = "all-point"

    @model_validator(mode="after")
    def _consistent(self) -> Self:
        usable = [name for name, design in ARCHITECTURES.items() if len(design.depths) == 4]
        if self.backbone not in usable:
            raise ValueError(f"backbone={self.backbone}: {suggest(self.backbone, usable)}")
        if self.weights is not None and not self.pretrained:
            raise ValueError("weights= has no effect with pretrained=false: set pretrained=true")
        if sorted(self.lwf_rois, reverse=True) != list(self.lwf_rois):
            raise ValueError("lwf_rois is how many to score, keep and draw: make them fall")
        return self

    def compiled(self) -> StepSettings:
        return StepSettings(**{key: getattr(self, key) for key in StepSettings.model_fields})

    def schedule(self, updates: int) -> Schedule:
        """For epochs of so many `updates`. By default a small set gets more of them."""
        epochs = self.epochs or min(max(-(-400 // updates), 6), 40)
        drops = [mark * epochs for mark in self.lr_marks]
        rates = self.lr, self.momentum, self.weight_decay, drops, self.lr_decay
        return Schedule(epochs, *rates, self.warmup, self.clip, bias_decay=0)
