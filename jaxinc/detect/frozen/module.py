"""The detector on a frozen backbone, as a Flax module."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from flax import nnx
from jax import Array, lax

from jaxinc.detect import ops
from jaxinc.detect.frozen import tiling
from jaxinc.detect.frozen.gate import Gate, Statistics, describe_regions
from jaxinc.detect.frozen.head import LightHead, count_columns
from jaxinc.detect.frozen.views import HeadOutputs
from jaxinc.detect.head import SCORE_FLOOR, Detections, Limits
from jaxinc.detect.module import FasterRCNN
from jaxinc.detect.settings import StepSettings
from jaxinc.detect.views import Batch
from jaxinc.nn.factory import Factory
from jaxinc.nn.layers import rms_normalize
from jaxinc.nn.precision import Precision, cast
from jaxinc.nn.state import Frozen, freeze
from jaxinc.utils.arithmetic import ceil_div

TRAINING_PROPOSALS = {"candidates": 256, "proposals": 32}


def renumber_slots(slots: Any, gone: int) -> Any:
    """Return the `slots` of a head's columns once the class in the slot `gone` is dropped."""
    return (slots != gone) * (slots - (slots > gone))


class GroupDetections(NamedTuple):
    """A `ClassGroup`'s detections in n images, the best first. Padding has a score of 0."""

    boxes: Array  # [n, count, 4], in cells
    scores: Array  # [n, count]
    columns: Array  # int [n, count]
    descriptors: Array  # [n, count, d]


class ClassGroup(nnx.Module):
    """The head and the gate of the classes that a task gained together.

    Attributes:
        head: The layers that train.
        gate: What its classes look like.
        slots: int [columns]: the task's slot for each of the head's columns, or 0 for none.
    """

    def __init__(self, head: LightHead, statistics: Statistics, slots: np.ndarray) -> None:
        self.head, self.gate, self.slots = head, Gate(statistics), Frozen(slots)

    def score_regions(
        self,
        features: Array,
        size: Array,
        first: Array,
        second: Array,
        boxes: Array,
        gate: float | None,
    ) -> tuple[Array, Array, Array]:
        """Score one image's regions by the geometric mean of both stages, times the gate's factor.

        Args:
            features: The backbone's map, [h, w, c].
            size: The image's width and height in cells.
            first: The first stage's logits, [r, columns].
            second: The second stage's, [r, 1 + columns].
            boxes: The refined ones, [r, 4].
            gate: The gate's margin, or None for no gate.

        Returns:
            The clipped boxes, scores [r, columns] that are 0 for no detection, and descriptors.
        """
        boxes = ops.clip(boxes, size)
        descriptors = describe_regions(features[..., -self.gate.means.shape[-1] :], boxes)
        scores = jnp.sqrt(jax.nn.sigmoid(first) * jax.nn.softmax(second)[:, 1:])
        if gate is not None:
            scores *= self.gate(descriptors, gate)
        wanted = (self.slots[...] > 0)[None] & (ops.area(boxes) > 0)[:, None]
        return boxes, jnp.where(wanted & (scores >= SCORE_FLOOR), scores, 0), descriptors

    def __call__(self, features: Array, sizes: Array, limits: Limits) -> GroupDetections:
        """Detect in the backbone's maps [n, h, w, c], of images with `sizes` [n, 2] in cells."""
        features = features.astype(jnp.float32)
        outputs = HeadOutputs(self.head, features, sizes, StepSettings())
        proposals, logits = outputs.propose(limits.candidates, limits.proposals)

        score = partial(self.score_regions, gate=limits.gate)

        def select(valid: Array, *regions: Array) -> GroupDetections:
            boxes, scores, descriptors = score(*regions)
            rows, columns = jnp.divmod(jnp.arange(scores.size), scores.shape[1])
            scores = (scores * valid[:, None]).ravel()
            ranked = jnp.where(scores > 0, scores, -jnp.inf)
            kept, real = ops.nms(boxes[rows], ranked, limits.nms, limits.detections, columns)
            rows = rows[kept]
            return GroupDetections(
                boxes[rows], scores[kept] * real, columns[kept], descriptors[rows]
            )

        second = outputs.outputs(proposals.boxes)
        return jax.vmap(select)(proposals.valid, features, sizes, logits, *second)


class TaskGroups(nnx.Module):
    """One task's layers: a `ClassGroup` for each time that it gained classes.

    Args:
        channels: Those of the backbone's map.
        descriptor_width: Those of the last of the blocks that it joins.
    """

    def __init__(self, channels: int, descriptor_width: int) -> None:
        self.channels, self.descriptor_width = channels, descriptor_width
        self.groups: nnx.List[ClassGroup] = nnx.List()

    def add_slots(self, count: int, *, rngs: nnx.Rngs) -> None:
        """Append a group for `count` more classes, in place. Its gate lets all regions pass."""
        known = sum(int((group.slots[...] > 0).sum()) for group in self.groups)
        columns = np.arange(count_columns(count), dtype=np.int32)
        statistics = Statistics.empty(len(columns), self.descriptor_width)
        head = LightHead(self.channels, count, rngs=rngs)
        self.groups.append(ClassGroup(head, statistics, (columns < count) * (known + 1 + columns)))

    def remove_slot(self, slot: int) -> None:
        """Silence one class, in place. Its column stays, so that no other class's score changes."""
        for group in self.groups:
            group.slots = Frozen(renumber_slots(group.slots[...], slot))


@dataclass(frozen=True)
class TaskOutputs:
    """One task's groups on the backbone's maps, as `FrozenFasterRCNN.outputs` returns it.

    Attributes:
        groups: The task's.
        features: The backbone's maps, [n, h, w, c].
        sizes: [n, 2], each image's width and height in pixels.
        stride: The pixels from one cell to the next.
        settings: Of the proposals in training.
    """

    groups: Sequence[ClassGroup]
    features: Array
    sizes: Array
    stride: int
    settings: StepSettings

    def losses(self, batch: Batch) -> dict[str, Array]:
        """Compute `rpn_class`, `rpn_box`, `head_class` and `head_box` of all groups, each [n]."""
        terms, (boxes, slots, unlabelled) = [], batch.targets
        for group in self.groups:
            matches = (slots[..., None] == group.slots[...][None, None]) & (slots > 0)[..., None]
            own = jnp.where(matches.any(-1), 1 + matches.argmax(-1), jnp.minimum(slots, 0))
            targets = type(batch.targets)(boxes / self.stride, own, unlabelled)
            view = HeadOutputs(group.head, self.features, self.sizes / self.stride, self.settings)
            terms.append(view.losses(batch._replace(targets=targets)))
        return jax.tree.map(lambda *parts: sum(parts), *terms)

    def detect(self, limits: Limits) -> Detections:
        """Return each image's best detections of all groups, after their gates."""
        parts = []
        for group in self.groups:
            found = group(self.features, self.sizes / self.stride, limits)
            slots = jnp.asarray(group.slots[...])[found.columns]
            parts.append(Detections(found.boxes * self.stride, slots, found.scores))
        joined = jax.tree.map(lambda *arrays: jnp.concatenate(arrays, 1), *parts)
        _, best = lax.top_k(joined.scores, limits.detections)
        return jax.tree.map(lambda array: jax.vmap(lambda x, rows: x[rows])(array, best), joined)


class FrozenFasterRCNN(FasterRCNN):
    """The configuration of `FasterRCNN` whose backbone never trains, so that it cannot forget.

    Its map joins three evenly spaced blocks of a vision transformer. A task has a small head for
    each set of classes that it gained together. Calling it applies each head's gate, and leaves
    the arbitration between heads to `jaxinc.predict`. It takes `FasterRCNN`'s other arguments.

    Attributes:
        joined: The names of the backbone's maps that the heads read.

    Example:
        >>> import jax, numpy as np
        >>> from flax import nnx
        >>> from jaxinc.detect import FrozenFasterRCNN
        >>> model = FrozenFasterRCNN("dinov2", {"pets": ["cat", "dog"]}, rngs=nnx.Rngs(0))
        >>> pixels = np.zeros((2, 336, 448, 3), np.uint8)
        >>> jax.eval_shape(model.feature_map, pixels).shape
        (2, 24, 32, 1152)
    """

    def __init__(
        self,
        backbone: str | Factory | nnx.Module = "dinov2",
        tasks: Mapping[str, Sequence[str]] | None = None,
        *,
        pretrained: bool = True,
        precision: Precision = "float32",
        rngs: nnx.Rngs,
    ) -> None:
        super().__init__(
            backbone, anchors=(), pretrained=pretrained, precision=precision, rngs=rngs
        )
        freeze(self.backbone)
        maps = [info for info in self.backbone.feature_info if info.stride == self.feature.stride]
        maps = [maps[k] for k in sorted({ceil_div(len(maps) * n, 3) - 1 for n in (1, 2, 3)})]
        self.joined, self.descriptor_width = tuple(info.name for info in maps), maps[-1].channels
        self.feature = self.feature._replace(channels=sum(info.channels for info in maps))
        for name, classes in (tasks or {}).items():
            self.add_task(name, classes, rngs=rngs)

    def encode_tiles(self, tiles: Array) -> Array:
        """Compute the maps [n, rows, columns, c] of normalised `tiles` [n, h, w, 3]."""
        maps = self.backbone.feature_maps(cast(tiles, self.precision))
        parts = [rms_normalize(maps[name].astype(jnp.float32)) for name in self.joined]
        return jnp.concatenate(parts, -1)

    def _encode(self, images: Array) -> Array:
        stride, sides = self.feature.stride, images.shape[1:3]
        cells = [ceil_div(side, stride) for side in sides]
        tiles = list(map(tiling.count_tiles, cells))
        spare = [(0, -side % (stride * count)) for side, count in zip(sides, tiles, strict=True)]
        parts = tiling.split_tiles(jnp.pad(images, [(0, 0), *spare, (0, 0)]), *tiles)
        # As many tiles at a time as there are images, so that large ones need no more memory.
        maps = lax.map(self.encode_tiles, parts.reshape(-1, len(images), *parts.shape[1:]))
        maps = tiling.join_tiles(maps.reshape(-1, *maps.shape[2:]), *tiles)
        return maps[:, : cells[0], : cells[1]]

    def _view(self, head: Any, features: Array, sizes: Array, settings: StepSettings | None) -> Any:
        settings = settings or StepSettings.parse(TRAINING_PROPOSALS)
        return TaskOutputs(head.groups, features, sizes, self.feature.stride, settings)

    def make_head(self, rngs: nnx.Rngs) -> Any:
        """Return a new task's `TaskGroups`, with no class."""
        return TaskGroups(self.feature.channels, self.descriptor_width)
