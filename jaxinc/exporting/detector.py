"""A detector as ONNX, from one image of any size to all its tasks' boxes. Exemplars stay behind.

The network and the box arithmetic are traced. Between them stand ONNX's own RoiAlign and
NonMaxSuppression, which give only as many boxes as there are. Sizes are [width, height].
"""

from functools import partial
from typing import NamedTuple

import jax.numpy as jnp
import numpy as np
import onnx.parser
from flax import nnx
from jax import Array

from jaxinc.detect import canvas, head, ops, rpn
from jaxinc.detect.inference import merge_threshold
from jaxinc.detect.model import DetectorModel
from jaxinc.detect.module import FasterRCNN
from jaxinc.detect.ops.pooling import BINS
from jaxinc.detect.task_head import TaskHead
from jaxinc.exporting import regions, resizing
from jaxinc.exporting.frozen_detector import detect_frozen
from jaxinc.exporting.graph import Graph, Outputs, Value
from jaxinc.exporting.resizing import CHANNELS_FIRST
from jaxinc.exporting.tensor import Tensor
from jaxinc.exporting.tracing import trace

# One pass of greedy suppression. Each makes at least one more box final.
_SETTLE = """
settle (int64 turn, bool going, float[1, n] alive, float[n, n] beats)
    => (bool changed, float[1, n] survives, float[n, n] same) {
    zero = Constant <value_float = 0.0> ()
    rivals = MatMul (alive, beats)
    unbeaten = Equal (rivals, zero)
    survives = Cast <to = 1> (unbeaten)
    difference = Sub (survives, alive)
    changes = ReduceL1 <keepdims = 0> (difference)
    changed = Greater (changes, zero)
    same = Identity (beats)
}
"""


class _Detections(NamedTuple):
    boxes: Value
    scores: Value
    labels: Value
    tasks: Value

    def take(self, rows: Value) -> "_Detections":
        return _Detections(*(column.take(rows) for column in self))


# What is traced


def _move_anchors(
    task: TaskHead, features: Array, size: Array, sides: tuple[float, ...]
) -> tuple[Array, Array, Array]:
    """All that `rpn.propose` does before NMS: the boxes, their logits, and which are usable."""
    _, rows, columns, _ = features.shape
    cells = jnp.stack(jnp.meshgrid(jnp.arange(columns), jnp.arange(rows)) * 2, -1)
    first = ops.make_anchors(1, 1, sides, task.stride)  # NumPy's, so for no symbolic size
    anchors = (task.stride * cells[:, :, None] + first[None, None]).reshape(-1, 4)
    logits, deltas = task.rpn(features)
    moved, nonempty = rpn.move_anchors(deltas[0], anchors, size)
    return moved, logits[0], nonempty & rpn.usable_anchors(anchors, size, task.stride)


def _score_regions(
    task: TaskHead, crops: Array, rois: Array, size: Array, min_score: float
) -> tuple[Array, Array]:
    """All that `head.select_detections` does before NMS. A box that is no detection scores 0."""
    logits, deltas = task.read_crops(crops)
    moved, scores = head.score_boxes(logits, deltas.reshape(*logits.shape, 4), rois, size)
    return moved, jnp.where(scores >= min_score, scores, 0)


def _find_rivals(_: nnx.Module, boxes: Array, labels: Array, tasks: Array, over: float) -> Array:
    """[n, n]: 1 where a box comes before another task's box of its class, on the same object."""
    ranks = jnp.arange(boxes.shape[0])
    rivals = (labels[:, None] == labels[None]) & (tasks[:, None] != tasks[None])
    return jnp.float32(rivals & (ranks[:, None] < ranks[None]) & (ops.iou(boxes, boxes) > over))


# What is written by hand


def _feature_map(
    module: FasterRCNN, image: Value, own_size: Value, scale: int
) -> tuple[Tensor, Tensor]:
    """The map of the image on its canvas, and the image's size there: `canvas.resize_and_pad`."""
    graph, exact, stride = image.graph, own_size.astype(np.float64), module.feature.stride
    factor = graph.Min(
        graph.Div(np.float64(scale), graph.ReduceMin(exact)),
        graph.Div(np.float64(canvas.max_side(scale)), graph.ReduceMax(exact)),
    )
    size = graph.Max(graph.Round(exact * factor).astype(np.int64), 1)
    sides = canvas.canvas_sides(scale, stride)
    choice = graph.ReduceSum((size.reshape(2, 1) > sides).astype(np.int64), [1], keepdims=0)
    padded = graph.Gather(sides, choice)

    x = resizing.resize(graph.Unsqueeze(image, [0]), size.take([0]), size.take([1]))
    x = graph.Pad(x, graph.Concat([0] * 6, (padded - size).take([1, 0]), axis=0))
    # In whole cells, so that JAX can tell the size of each map and the padding of each layer.
    width, height = (stride * graph.symbol(padded.take([k]) / stride) for k in (0, 1))
    pixels = Tensor(x, (1, height, width, 3), CHANNELS_FIRST)
    sizes = Tensor(size.astype(np.float32), (2,))
    (features,) = trace(lambda m, x, size: m.feature_map(x, size[None]), module, pixels, sizes)
    return features, sizes


def _propose(module: FasterRCNN, index: int, features: Tensor, size: Tensor) -> Value:
    """One task's proposals, [count, 4]."""
    graph, limits = size.graph, module.task_info[index].limits
    move = partial(_move_anchors, sides=module.anchors)
    boxes, logits, usable = (x.arrange() for x in trace(move, module.heads[index], features, size))
    boxes, logits = (graph.Compress(column, usable, axis=0) for column in (boxes, logits))
    return boxes.take(regions.choose_proposals(boxes, logits, limits))


def _detect(
    module: FasterRCNN, index: int, features: Tensor, size: Tensor, min_score: float
) -> tuple[Value, ...]:
    """One task's boxes on the canvas, their scores, and their indices into its classes."""
    rois = _propose(module, index, features, size)
    crops = regions.crop_regions(features, rois, BINS, module.feature.stride)
    score = partial(_score_regions, min_score=min_score)
    boxes, scores = trace(score, module.heads[index], *crops, size)
    return regions.choose_detections(boxes, scores, module.task_info[index].limits)[:3]


def _detect_c4(
    model: DetectorModel, module: FasterRCNN, image: Value, own_size: Value, min_score: float
) -> tuple[Value, ...]:
    """All tasks' boxes in the image's own pixels, and their scores, labels and tasks."""
    graph, scales = image.graph, sorted({task.scale for task in model.tasks})
    maps = {scale: _feature_map(module, image, own_size, scale) for scale in scales}
    by_task = []
    for index, task in enumerate(model.tasks):
        features, size = maps[task.scale]
        boxes, scores, slots = _detect(module, index, features, size, min_score)
        boxes *= graph.Tile(own_size.astype(np.float32) / size.arrange(), [2])
        labels = graph.Gather([model.classes.index(name) for name in task.classes], slots)
        by_task.append((boxes, scores, labels, graph.Expand([index], graph.Shape(scores))))
    return tuple(graph.Concat(*parts, axis=0) for parts in zip(*by_task, strict=True))


def _merge_tasks(found: _Detections, threshold: float) -> _Detections:
    """Where two tasks know a class, keep the better of their boxes on an object.

    NonMaxSuppression would also thin out a task's own boxes, whose threshold may be higher.
    """
    graph = found.boxes.graph
    count = graph.symbol(graph.Shape(found.scores))
    labels, tasks = (Tensor(x.astype(np.int32), (count,), dtype=np.int32) for x in found[2:])
    find = partial(_find_rivals, over=threshold)
    (beats,) = trace(find, nnx.Module(), Tensor(found.boxes, (count, 4)), labels, tasks)
    everyone, body = graph.Expand(1.0, graph.sizes([1, count])), onnx.parser.parse_graph(_SETTLE)
    alive, _ = graph.Loop(None, True, everyone, beats.arrange(), body=body, outputs=2)
    return found.take(graph.NonZero(alive).take(1))


def export_detector(model: DetectorModel, min_score: float) -> bytes:
    """Return the ONNX file of `model`, which gives no box that scores under `min_score`."""
    graph, module, classes = Graph(), model.build("float32"), model.classes
    image = graph.input("image", ["height", "width", 3])
    own_size = graph.Shape(image).take([1, 0])
    detect = detect_frozen if model.is_frozen else _detect_c4
    found = _Detections(*detect(model, module, image, own_size, min_score))
    found = found.take(regions.rank(found.scores, np.iinfo(np.int32).max))
    if len(classes) < sum(len(task.classes) for task in model.tasks):
        found = _merge_tasks(found, merge_threshold(model.tasks))

    outputs: Outputs = {
        "boxes": (found.boxes, np.float32, ["found", 4]),
        "scores": (found.scores, np.float32, ["found"]),
        "labels": (found.labels, np.int64, ["found"]),
        "tasks": (found.tasks, np.int64, ["found"]),
    }
    steps = {
        "short_side": {task.name: task.scale for task in model.tasks},
        "resizing": resizing.RESIZING,
        **resizing.describe_normalization(module.backbone),
    }
    metadata = {
        "kind": "detector",
        "method": model.method,
        "classes": classes,
        "tasks": model.names,
        "min_score": min_score,
        "preprocessing": {**resizing.describe_input(model.decoding), "within_the_graph": steps},
    }
    return graph.serialize(outputs, metadata)
