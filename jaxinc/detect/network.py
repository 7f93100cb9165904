"""A stored detector's backbone as immutable arrays, and the modules that are built around them."""

from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, ClassVar

import jax
from flax import nnx

from jaxinc.detect.module import FasterRCNN
from jaxinc.detect.settings import Settings
from jaxinc.detect.task_head import TaskHead
from jaxinc.nn.backbone import Backbone
from jaxinc.nn.factory import BackboneConfig, initialize_backbone, restore_backbone
from jaxinc.nn.precision import Precision
from jaxinc.nn.state import Arrays, Structure, get_arrays, split
from jaxinc.train import parallel


@dataclass(frozen=True, eq=False, repr=False)
class Network:
    """What all tasks share.

    Attributes:
        design: Which configuration of the detector it is.
        config: How to build the backbone.
        anchors: Their sides.
        frozen: The backbone's arrays that never train, by dotted path.
        trained: Its parameters.
    """

    design: ClassVar[str] = "c4"
    config: BackboneConfig
    anchors: tuple[float, ...]
    frozen: Arrays
    trained: Arrays

    @classmethod
    def create(cls, settings: Settings) -> "Network":
        """Return a new network."""
        config, arrays = initialize_backbone(
            settings.backbone,
            pretrained=settings.pretrained,
            weights=settings.weights,
            image_size=224,
            rngs=settings.make_rngs("init"),
        )
        whole = cls(config, settings.anchors, arrays, {})
        return whole.update(whole.build(None))

    @cached_property
    def _parts(self) -> tuple[Structure[FasterRCNN], Arrays]:
        backbone = restore_backbone(self.config, self.frozen | self.trained)
        return split(self._make_module(backbone))

    def _make_module(self, backbone: Backbone) -> FasterRCNN:
        return FasterRCNN(backbone, anchors=self.anchors, rngs=nnx.Rngs())

    def build_head(self, task: Any) -> Any:
        """Return one of `FasterRCNN.heads`, around the arrays of a stored `Task`."""
        return self.head_structure.merge(task.head)

    def build(self, precision: Precision) -> FasterRCNN:
        """Return a module in training mode, with no task."""
        structure, arrays = self._parts
        module = structure.merge(arrays)
        module.precision = precision
        module.train()
        return module

    def update(self, module: FasterRCNN) -> "Network":
        """Return it with the arrays that the backbone of `module` now has."""
        frozen, trained = (get_arrays(module.backbone, k) for k in (nnx.Not(nnx.Param), nnx.Param))
        return replace(self, frozen=jax.device_get(frozen), trained=jax.device_get(trained))

    @cached_property
    def stride(self) -> int:
        """That of the map which the heads read."""
        return self.build(None).feature.stride

    @cached_property
    def head_structure(self) -> Structure[TaskHead]:
        """Its `merge` builds a head around a task's arrays, for any number of classes."""
        module = self.build(None)
        return split(nnx.eval_shape(lambda: module.make_head(nnx.Rngs(0))))[0]

    @cached_property
    def _on_devices(self) -> dict[Precision, tuple[Structure[FasterRCNN], Arrays]]:
        return {}

    def replicate(self, precision: Precision) -> tuple[Structure[FasterRCNN], Arrays]:
        """Return `build`'s module in evaluation mode, and its arrays on every device."""
        if precision not in self._on_devices:
            module = self.build(precision)
            module.eval()
            structure, arrays = split(module)
            self._on_devices[precision] = structure, parallel.replicate(arrays)
        return self._on_devices[precision]
