"""Everything about a detector that a user can set."""

from dataclasses import replace
from typing import Annotated, Literal, Self

import jax
from pydantic import Field, PositiveInt, model_validator

from jaxinc.core import settings as base
from jaxinc.metrics.precision import APKind
from jaxinc.train.optimizers import OptimizerConfig
from jaxinc.utils.arithmetic import ceil_div
from jaxinc.utils.config import Config

ANCHORS = 24.0, 48.0, 96.0, 192.0

_Side = Annotated[float, Field(gt=0, le=100_000)]  # far larger ones overflow as areas
_NMS_BYTES = 4 * 256  # for each box that NMS keeps: its IoUs with a block of candidates
_REGION_BYTES = 4 * 7 * 7 * 64  # for each region that the head reads, on a narrow map


class StepSettings(Config):
    """The settings that shape the losses of a training step, and so are compiled into it."""

    border_anchors: bool = Field(
        default=True, description="Train the anchors that cross the image's edge."
    )
    candidates: int = Field(
        default=2000, gt=0, description="In training, the boxes that enter the RPN's NMS."
    )
    proposals: int = Field(default=300, gt=0, description="In training, the boxes that leave it.")
    rois: int = Field(
        default=64, ge=4, description="The regions of an image that the head trains on."
    )
    balance: bool = Field(
        default=False,
        description="Give an image's classes equal weight in both stages. It is `true` for a model "
        "that `learn` creates, and `false` is the paper's Faster R-CNN.",
    )
    box_knee: float = Field(default=1 / 9, gt=0, description="Of the head's smooth-L1 loss.")
    distil: float | None = Field(
        default=None,
        ge=0,
        description="λ, the weight of the distillation. Null leaves it to `distil_relative`.",
    )
    distil_relative: float = Field(
        default=1.5,  # about λ = 0.03 on ResNet-18
        ge=0,
        description="λ times the mean energy of the teacher's cells, so that their size cancels.",
    )
    top_down: Literal["shared", "own", "anchors"] = Field(
        default="shared",
        description="The boxes of the top-down attention: `shared` takes the student's proposals "
        "for both networks, `own` each one's, as the paper does, and `anchors` the anchors.",
    )
    lwf_rois: tuple[PositiveInt, PositiveInt, PositiveInt] = Field(
        default=(64, 32, 16), description="The proposals that `lwf` scores, keeps and draws."
    )

    @model_validator(mode="after")
    def _require_falling_rois(self) -> Self:
        if sorted(self.lwf_rois, reverse=True) != list(self.lwf_rois):
            raise ValueError("lwf_rois is how many to score, keep and draw: make them fall")
        return self


class Settings(StepSettings, base.Settings):
    """A detector's settings. Each task keeps its own, apart from those that are `fixed`."""

    fixed = (*base.Settings.fixed, "anchors")

    anchors: Annotated[tuple[_Side, ...], Field(min_length=1)] = Field(
        default=ANCHORS,
        description="The anchors' sides in scaled pixels, each at ratios of ½, 1 and 2.",
    )
    scale: int | None = Field(
        default=320,
        ge=32,
        le=4096,
        description="The short side of a task's images, which it keeps. Under `frozen-vit` it is "
        "null by default, which chooses it from the boxes.",
    )
    epochs: int | None = Field(
        default=None,
        gt=0,
        description="The passes over a step's images: by default 6, or up to 40 for 400 updates.",
    )
    batch_size: base.BatchSize = 4
    lr_decay: base.LrDecay = 10
    lr_marks: base.LrMarks = (5 / 6,)
    warmup: base.Warmup = 30
    weight_decay: base.WeightDecay = 1e-4
    clip: base.Clip = 10
    flip: bool = Field(default=True, description="Mirror half of the training images.")

    memory: int = Field(default=0, ge=0, description="The exemplars that the task keeps.")
    sampling: Literal["adaptive", "hard", "random"] = Field(
        default="adaptive",
        description="How exemplars are chosen (section 4.5): `hard` takes the images with the most "
        "boxes, `random` any, and `adaptive` draws from `eta` times as many as it needs.",
    )
    eta: int = Field(default=5, gt=0, description="η, of adaptive sampling.")
    exemplar_batch: int = Field(
        default=1, gt=0, description="The exemplars in an update, over all devices."
    )

    test_candidates: int = Field(
        default=2000,
        gt=0,
        description="In detection, the boxes that enter the RPN's NMS. This and the next two are "
        "raised for a task whose training images were crowded.",
    )
    test_proposals: int = Field(
        default=300, gt=0, description="In detection, the boxes that leave it."
    )
    detections: int = Field(
        default=100, gt=0, description="The most boxes for a task and an image."
    )
    nms: float = Field(
        default=0.5,
        gt=0,
        lt=1,
        description="The IoU over which a class's boxes suppress each other.",
    )
    ap: APKind = Field(
        default="all-point", description="The average precision: `all-point`, `11-point` or `coco`."
    )

    def __hash__(self) -> int:
        return base.Settings.__hash__(self)

    def step_settings(self) -> StepSettings:
        """Return those that are compiled into a training step."""
        return StepSettings(**self.model_dump(include=set(StepSettings.model_fields)))

    def count_epochs(self, updates_per_epoch: int) -> int:
        """Return `epochs`, or by default more of them for a small data set."""
        return self.epochs or min(max(ceil_div(400, updates_per_epoch), 6), 40)

    def optimizer_config(self) -> OptimizerConfig:
        return replace(super().optimizer_config(), decay_biases=False)

    def overridden_keys(self) -> dict[str, str]:
        keys = {} if self.distil is None else {"distil_relative": "distil"}
        if self.sampling != "adaptive":
            keys["eta"] = "sampling"
        if not self.memory:
            keys |= {"sampling": "memory", "eta": "memory"}
        return keys | super().overridden_keys()

    def memory_needs(self) -> dict[str, float]:
        image = 15 * (self.scale or 336) ** 2 / jax.process_count()  # as it is read, and as float32
        return {
            "batch_size": self.batch_size * image,
            "exemplar_batch": self.exemplar_batch * image,
            "proposals": self.proposals * _NMS_BYTES,
            "rois": min(self.rois, self.proposals) * _REGION_BYTES,
            "lwf_rois": self.lwf_rois[0] * _REGION_BYTES,
            "test_proposals": self.test_proposals * _REGION_BYTES,
            "detections": self.detections * _NMS_BYTES,
        }
