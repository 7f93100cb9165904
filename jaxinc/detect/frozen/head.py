"""The layers that are trained: a few convolutions, proposals without anchors, and a region head."""

import jax
import jax.numpy as jnp
import numpy as np
from flax import nnx
from jax import Array

from jaxinc.detect import ops
from jaxinc.detect.head import WEIGHTS
from jaxinc.detect.task_head import PADDING
from jaxinc.nn.layers import Conv, Linear, rms_normalize
from jaxinc.utils.arithmetic import ceil_div

BINS = 5  # of RoIAlign, along each side
_DILATIONS = 1, 2, 4
_COLUMNS = 8  # heads are padded to a multiple of so many classes, so that they share programs
_PRIOR = -4.0  # a class's first logit in every cell
_MIN_SIDE = 0.05


def count_columns(classes: int) -> int:
    """Return the number of outputs of a head for so many `classes`."""
    return _COLUMNS * ceil_div(classes, _COLUMNS)


def locate_cells(rows: int, columns: int) -> Array:
    """Return the x and y of each cell's centre, [rows × columns, 2]."""
    across, down = jnp.meshgrid(jnp.arange(columns) + 0.5, jnp.arange(rows) + 0.5)
    return jnp.stack([across, down], -1).reshape(-1, 2)


def _activate(x: Array) -> Array:
    return jax.nn.relu(rms_normalize(x - x.mean(-1, keepdims=True)))


class LightHead(nnx.Module):
    """Both stages of a detector for some classes, with about 1.4 million weights.

    Args:
        channels: Those of the backbone's map.
        classes: How many it tells apart. Further columns are padding, and never get a score.
        width: The channels of its own map, if the backbone's has as many.
        rngs: The source of the first weights.
    """

    def __init__(self, channels: int, classes: int, width: int = 128, *, rngs: nnx.Rngs) -> None:
        def make_linear(inputs: int, outputs: int, gain: float = 1) -> Linear:
            return Linear(inputs, outputs, std=gain * inputs**-0.5, rngs=rngs)

        width, columns = min(width, channels), count_columns(classes)
        self.projection = make_linear(channels, width)
        std = 0.5 * (9 * width) ** -0.5
        self.convs = nnx.List(
            [Conv(width, width, 3, bias=True, std=std, rngs=rngs) for _ in _DILATIONS]
        )
        self.cell_scores = make_linear(width, columns, 0.1)
        self.cell_boxes = make_linear(width, 4, 0.1)
        self.hidden = make_linear(BINS * BINS * width, 2 * width)
        self.scores = make_linear(2 * width, 1 + columns, 0.1)
        self.deltas = make_linear(2 * width, 4, 0.01)
        padding = np.where(np.arange(columns) < classes, 0, PADDING).astype(np.float32)
        self.cell_scores.bias = nnx.Param(jnp.asarray(padding + _PRIOR))
        self.scores.bias = nnx.Param(jnp.asarray(np.insert(padding, 0, 0)))

    def encode(self, features: Array, cells: Array | None = None) -> list[Array]:
        """Run the layers that both stages share.

        Args:
            features: The backbone's maps, [n, h, w, channels].
            cells: bool [n, h, w]: those that are not padding. By default, all.

        Returns:
            What each convolution reads, and last the head's own map: [n, h, w, width] each.
        """
        x, inputs = self.projection(features.astype(jnp.float32)), []
        for conv, dilation in zip(self.convs, _DILATIONS, strict=True):
            y = _activate(x)
            inputs.append(y if cells is None else y * cells[..., None])
            x += conv(inputs[-1], dilation)
        return [*inputs, _activate(x)]

    def read_cells(self, maps: Array) -> tuple[Array, Array]:
        """Compute the first stage on the head's own `maps` [n, h, w, width].

        Returns:
            Each cell's logits [n, h × w, columns] and box [n, h × w, 4].
        """
        n, rows, columns, width = maps.shape
        x, centres = maps.reshape(n, rows * columns, width), locate_cells(rows, columns)[None]
        # A hyperbolic sine, so that a small box need not contain the centre of its cell.
        raw = self.cell_boxes(x) + 1.5
        raw = jnp.where(raw > 6, 6, jnp.where(raw < -2, -2, raw))
        distances = (jnp.exp(raw) - jnp.exp(-raw)) / 2
        start, end = centres - distances[..., :2], centres + distances[..., 2:]
        end = jnp.where(end > start + _MIN_SIDE, end, start + _MIN_SIDE)
        return self.cell_scores(x), jnp.concatenate([start, end], -1)

    def embed_crops(self, crops: Array) -> Array:
        """Compute the hidden layer [r, 2 × width] of RoIAlign's `crops` [r, 5, 5, width]."""
        return jax.nn.relu(self.hidden(crops.reshape(crops.shape[0], self.hidden.weight.shape[0])))

    def read_crops(self, crops: Array, rois: Array) -> tuple[Array, Array]:
        """Compute the second stage on the `crops` of `rois` [r, 4].

        Returns:
            Logits [r, 1 + columns] with the background's first, and the refined boxes [r, 4].
        """
        hidden = self.embed_crops(crops)
        return self.scores(hidden), ops.decode(self.deltas(hidden), rois, WEIGHTS)
