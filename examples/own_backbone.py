"""`own_backbone.py MODEL DATA FILE.onnx`: learn class folders on your own backbone, and export it.

The export traces the Flax module, so the backbone needs no ONNX code. The model stores the
backbone's name and imports it only when asked to. From this folder:

    jaxinc predict MODEL IMAGE --backbone own_backbone:SmallNet
"""

import sys

from flax import nnx
from jax import Array

import jaxinc
from jaxinc.nn import Backbone


class Stage(nnx.Module):
    """A convolution that halves the map's sides, with BatchNorm and a SiLU."""

    def __init__(self, inputs: int, outputs: int, *, rngs: nnx.Rngs) -> None:
        self.conv = nnx.Conv(inputs, outputs, (3, 3), strides=2, use_bias=False, rngs=rngs)
        self.norm = nnx.BatchNorm(outputs, momentum=0.9, rngs=rngs)

    def __call__(self, x: Array) -> Array:
        return nnx.silu(self.norm(self.conv(x)))


class SmallNet(Backbone):
    """Two stages. A classifier reads the mean of the last map, and a detector the map itself."""

    mean = std = (0.5, 0.5, 0.5)  # of the RGB values, from 0 to 1

    def __init__(self, *, rngs: nnx.Rngs) -> None:
        self.stage1 = Stage(3, 16, rngs=rngs)
        self.stage2 = Stage(16, 32, rngs=rngs)

    def feature_maps(self, images: Array) -> dict[str, Array]:
        first = self.stage1(images)
        return {"stage1": first, "stage2": self.stage2(first)}


if __name__ == "__main__":
    model, data, out = sys.argv[1:]
    settings = {"backbone": SmallNet, "image_size": 32, "epochs": 10}
    with jaxinc.show_progress():
        learned = jaxinc.learn(model, data, method="icarl-nd", settings=settings)
    jaxinc.export(model, out)
    print(f"{out} knows {', '.join(learned.classes)}")
