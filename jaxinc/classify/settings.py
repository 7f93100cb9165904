"""Everything about a classifier that a user can set."""

from typing import Literal

import jax
from pydantic import Field, field_validator

from jaxinc.core import settings as base
from jaxinc.data.augment import RECIPES
from jaxinc.errors import UserError
from jaxinc.nn.factory import find_patch_size
from jaxinc.utils.config import suggest

TRAINING_KEYS = base.OPTIMIZER_KEYS | {"epochs", "lr_every", "augment"}  # those of `Learner.fit`

_SMALLEST_STRENGTH = 1e-9  # under this, rounding makes the Gram matrix indefinite


class Settings(base.Settings):
    """A classifier's settings. Training defaults to the CRIB supplement's pretrained iCaRL."""

    fixed = (*base.Settings.fixed, "image_size", "normalize", "random_features")

    image_size: int = Field(
        default=224, ge=8, le=2048, description="Images are stretched to this many pixels a side."
    )
    normalize: Literal["imagenet", "mean-image"] = Field(
        default="imagenet",
        description="`imagenet` takes the mean and deviation of the backbone's weights. "
        "`mean-image` subtracts the mean of all images so far.",
    )
    epochs: int = Field(default=20, gt=0, description="The passes over a step's images.")
    lr_every: int | None = Field(
        default=None,
        gt=0,
        description="Drop the learning rate every so many epochs, in place of `lr_marks`.",
    )
    augment: str = Field(
        default="icarl",
        description=f"The augmentation: {', '.join(f'`{name}`' for name in RECIPES)}.",
    )
    memory: int = Field(
        default=600, gt=0, description="The exemplars in all: at least one for each class."
    )
    reduction: Literal["mean", "sum"] = Field(
        default="mean", description="Of the sigmoid loss over the classes: `mean` or `sum`."
    )
    temperature: float = Field(default=2, gt=0, description="Of the distillation's softmax.")
    balance_epochs: int = Field(
        default=14,
        ge=0,
        description="The epochs of the balanced fine-tuning on the exemplars. 0 skips it.",
    )
    balance_lr: float = Field(
        default=0.001,
        gt=0,
        description="The balanced fine-tuning's learning rate. Under AdamW, 0.0001 by default.",
    )
    random_features: int = Field(
        default=4096,
        ge=2,
        description="The width of the random ReLU layer. The model grows with the square of this.",
    )
    strength: float | None = Field(
        default=None,
        gt=0,
        description="The ridge penalty λ. By default, generalised cross-validation chooses it.",
    )
    threshold: float | None = Field(
        default=None,
        gt=0,
        le=2,
        description="Without labels, the distance beyond which an object is new. By default, the "
        "method's own.",
    )

    @field_validator("augment")
    @classmethod
    def _require_recipe(cls, name: str) -> str:
        if name not in RECIPES:
            raise ValueError(suggest(name, RECIPES))
        return name

    def overridden_keys(self) -> dict[str, str]:
        keys = {"lr_marks": "lr_every"} if self.lr_every else {}
        if not self.balance_epochs:
            keys["balance_lr"] = "balance_epochs"
        return keys | super().overridden_keys()

    def memory_needs(self) -> dict[str, float]:
        return {
            # Three bytes for each pixel as it is read, and twelve as the network's input.
            "batch_size": 15 * self.batch_size * self.image_size**2 / jax.process_count(),
            "random_features": 3 * 8 * self.random_features**2,  # three matrices of float64
        }

    def check(self, used: set[str]) -> None:
        super().check(used)
        if (patch := find_patch_size(self.backbone)) and self.image_size % patch:
            raise UserError(
                f"{self.backbone} cuts images into patches of {patch} pixels: "
                f"set image_size to a multiple of {patch}"
            )
        if "strength" in used and self.strength and self.strength < _SMALLEST_STRENGTH:
            raise UserError(
                f"strength={self.strength} is lost in rounding: set {_SMALLEST_STRENGTH} or more"
            )
