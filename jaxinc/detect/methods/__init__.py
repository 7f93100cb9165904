"""The methods, and their names."""

from jaxinc.detect.method import Method
from jaxinc.detect.methods.afd import AFD, BottomUp, TopDown
from jaxinc.detect.methods.attention import Attention
from jaxinc.detect.methods.baselines import Frozen, Joint
from jaxinc.detect.methods.feature import Feature
from jaxinc.detect.methods.frozen_vit import FrozenViT
from jaxinc.detect.methods.lwf import LwF

__all__ = [
    "AFD",
    "METHODS",
    "Attention",
    "BottomUp",
    "Feature",
    "Frozen",
    "FrozenViT",
    "Joint",
    "LwF",
    "Method",
    "TopDown",
]

METHODS: dict[str, type[Method]] = {
    "finetune": Method,
    "lwf": LwF,
    "feature": Feature,
    "attention": Attention,
    "afd-bu": BottomUp,
    "afd-td": TopDown,
    "afd": AFD,
    "joint": Joint,
    "frozen": Frozen,
    "frozen-vit": FrozenViT,
}
