"""Small heads on a frozen vision transformer: the default for boxes."""

from typing import Any

from jaxinc.detect.frozen.module import TRAINING_PROPOSALS
from jaxinc.detect.frozen.settings import FrozenSettings
from jaxinc.detect.methods.afd import AFD
from jaxinc.errors import UserError
from jaxinc.nn.factory import is_resnet

_C4_KEYS = {"anchors", "border_anchors", "rois", "balance", "box_knee", "top_down"}


class FrozenViT(AFD):
    """The backbone never trains, and new classes get a new head, so nothing old changes.

    A head that learns more images is held to its old self by AFD on the new images, and by
    the stored moments of its layers on the old ones.
    """

    Settings = FrozenSettings
    design = "frozen"
    defaults = {
        "backbone": "dinov2",
        "scale": None,
        "optimizer": "muon",
        "lr": 0.004,
        "momentum": 0.95,
        "weight_decay": 0.05,
        "schedule": "cosine",
        "clip": 5,
        "test_candidates": 1000,
        "test_proposals": 100,
        **TRAINING_PROPOSALS,
    }

    @classmethod
    def used_keys(cls) -> set[str]:
        return super().used_keys() - _C4_KEYS - {"backbone_lr_scale", "exemplar_batch"}

    @classmethod
    def check_settings(cls, settings: Any) -> None:
        super().check_settings(settings)
        if is_resnet(settings.backbone):
            raise UserError(
                f"backbone={settings.backbone} has to train to detect well: "
                "choose a vision transformer, or --method afd"
            )
