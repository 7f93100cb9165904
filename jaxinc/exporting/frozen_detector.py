"""The detector on a frozen backbone as ONNX operators, with its gates and its arbitration."""

from collections.abc import Sequence
from functools import partial
from typing import Any

import jax.numpy as jnp
import numpy as np
from flax import nnx
from jax import Array

from jaxinc.detect import ops
from jaxinc.detect.frozen import tiling
from jaxinc.detect.frozen.arbitration import CLAIM, Arbiter, Claims
from jaxinc.detect.frozen.head import BINS, LightHead
from jaxinc.detect.frozen.module import ClassGroup, FrozenFasterRCNN
from jaxinc.detect.frozen.task import FrozenTask
from jaxinc.detect.head import SCORE_FLOOR, Limits
from jaxinc.detect.model import DetectorModel
from jaxinc.exporting import regions, resizing
from jaxinc.exporting.graph import Value
from jaxinc.exporting.tensor import Tensor
from jaxinc.exporting.tracing import trace

# What is traced


def _run_first_stage(head: LightHead, features: Array) -> tuple[Array, Array, Array, Array]:
    own = head.encode(features)[-1]
    logits, boxes = head.read_cells(own)
    return own, logits[0], logits[0].max(1), boxes[0]


def _run_second_stage(
    group: ClassGroup,
    features: Array,
    size: Array,
    logits: Array,
    *crops: Array,
    least: float,
    gate: float | None,
) -> tuple[Array, Array, Array]:
    second, moved = group.head.read_crops(*crops)
    boxes, scores, descriptors = group.score_regions(features[0], size, logits, second, moved, gate)
    by_class = jnp.broadcast_to(boxes[:, None], (*scores.shape, 4))
    return by_class, jnp.where(scores >= least, scores, 0), descriptors


def _settle(_: nnx.Module, *columns: Array, arbiter: Arbiter) -> Array:
    found = Claims(*columns)
    covered = ops.intersection(found.boxes, found.boxes) / ops.area(found.boxes)[:, None]
    return arbiter.settle(found, found, jnp.where(found.scores[None] >= CLAIM, covered, 0))


# What is written by hand


def _feature_map(
    module: FrozenFasterRCNN, image: Value, own_size: Value, scale: int
) -> tuple[Tensor, Value]:
    """The image's map, and its columns and rows: `tiling.choose_grid` as a table."""
    graph, stride, exact = image.graph, module.feature.stride, own_size.astype(np.float64)
    aspect = graph.ReduceMax(exact) / graph.ReduceMin(exact)
    index = graph.ReduceSum((aspect > tiling.ASPECT_BOUNDS).astype(np.int64), keepdims=0)
    tall = (own_size.take(1) > own_size.take(0)).astype(np.int64)
    wide = np.array([tiling.choose_grid((a * scale, scale), scale, stride) for a in tiling.ASPECTS])
    grids = np.stack([wide, wide[:, ::-1]])
    grid, tiles = (
        graph.Gather(table, tall).take(index)
        for table in (grids, np.vectorize(tiling.count_tiles)(grids))
    )

    size = grid * stride
    x = resizing.resize(graph.Unsqueeze(image, [0]), size.take([0]), size.take([1]))
    across, down, columns, rows = (
        graph.symbol(counts.take([k])) for counts in (tiles, grid / tiles) for k in (0, 1)
    )
    shape = 1, stride * down * rows, stride * across * columns, 3
    pixels = Tensor(x, shape, resizing.CHANNELS_FIRST)

    def encode(copy: FrozenFasterRCNN, x: Array) -> Array:
        tiles = tiling.split_tiles(copy.backbone.normalize(x), down, across)
        return tiling.join_tiles(copy.encode_tiles(tiles), down, across)

    (features,) = trace(encode, module, pixels)
    return features, grid.astype(np.float32)


def _detect(
    group: ClassGroup, features: Tensor, size: Value, limits: Limits, least: float
) -> Claims:
    """One group's detections from a score of `least` up, in cells."""
    own, logits, best, boxes = trace(_run_first_stage, group.head, features)
    rows = regions.choose_proposals(boxes.arrange(), best.arrange(), limits)
    crops, rois = regions.crop_regions(own, boxes.arrange().take(rows), BINS, stride=1)
    logits = Tensor(logits.arrange().take(rows), (rois.shape[0], logits.shape[1]))
    inputs = features, Tensor(size, (2,)), logits, crops, rois
    run = partial(_run_second_stage, least=least, gate=limits.gate)
    boxes, scores, descriptors = trace(run, group, *inputs)
    corners, values, columns, rows = regions.choose_detections(boxes, scores, limits)
    return Claims(corners, values, columns, descriptors.arrange().take(rows))


def _arbitrate(found: Claims, tasks: Sequence[FrozenTask]) -> Value:
    graph, arbiter = found.boxes.graph, Arbiter.from_tasks(tasks)
    count = graph.symbol(graph.Shape(found.scores))
    inputs = (
        Tensor(found.boxes, (count, 4)),
        Tensor(found.scores, (count,)),
        Tensor(found.columns.astype(np.int32), (count,), dtype=np.int32),
        Tensor(found.descriptors, (count, len(arbiter.whitening))),
    )
    return trace(partial(_settle, arbiter=arbiter), nnx.Module(), *inputs)[0].arrange()


def detect_frozen(
    model: DetectorModel, module: Any, image: Value, own_size: Value, min_score: float
) -> tuple[Value, ...]:
    """Return all tasks' boxes in the image's own pixels, and their scores, labels and tasks."""
    graph = image.graph
    tasks: Sequence[Any] = model.tasks
    scales = sorted({task.scale for task in tasks})
    maps = {scale: _feature_map(module, image, own_size, scale) for scale in scales}
    owners: list[int] = []
    parts, names = [], []
    for index, task in enumerate(tasks):
        features, size = maps[task.scale]
        for group in task.groups:
            own = _detect(group.build(), features, size, task.limits, min(min_score, CLAIM))
            boxes = own.boxes * graph.Tile(own_size.astype(np.float32) / size, [2])
            parts.append(own._replace(boxes=boxes, columns=own.columns + len(owners)))
            names += task.name_columns(group)
            owners += [index] * len(group.slots)
    found = Claims(*(graph.Concat(*column, axis=0) for column in zip(*parts, strict=True)))
    scores = _arbitrate(found, tasks) if len(parts) > 1 else found.scores
    rows = graph.NonZero(graph.GreaterOrEqual(scores, max(min_score, SCORE_FLOOR))).take(0)
    labels = [model.classes.index(name) if name else 0 for name in names]
    tables = (graph.Gather(table, found.columns) for table in (labels, owners))
    return tuple(column.take(rows) for column in (found.boxes, scores, *tables))
