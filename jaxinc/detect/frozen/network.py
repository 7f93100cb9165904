"""A stored detector's frozen backbone, and the module that is built around it."""

from typing import Any

from flax import nnx

from jaxinc.detect.frozen.module import FrozenFasterRCNN
from jaxinc.detect.module import FasterRCNN
from jaxinc.detect.network import Network
from jaxinc.nn.backbone import Backbone


class FrozenNetwork(Network):
    """A `Network` whose arrays are all `frozen`, and whose tasks are `FrozenTask`s."""

    design = "frozen"

    def _make_module(self, backbone: Backbone) -> FasterRCNN:
        return FrozenFasterRCNN(backbone, rngs=nnx.Rngs())

    def build_head(self, task: Any) -> nnx.Module:
        head: Any = self.build(None).make_head(nnx.Rngs())
        head.groups.extend([group.build() for group in task.groups])
        return head
