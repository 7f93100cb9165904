"""A detector as ONNX, from one image of any size to all its tasks' boxes.

It follows `jaxinc.detect` step by step, but with ONNX's own RoiAlign and NonMaxSuppression, whose
shapes are dynamic. Sizes are [width, height]. Exemplars stay behind.
"""

from typing import Any, NamedTuple

import numpy as np

from jaxinc.detect import boxes, canvas, head, roi_align, rpn
from jaxinc.detect.inference import Limits, limits
from jaxinc.detect.model import Detector, Task
from jaxinc.exporting import layers
from jaxinc.exporting.graph import Graph, Outputs, Value
from jaxinc.nn.backbone import Arrays
from jaxinc.nn.resnet import ARCHITECTURES, Architecture
from jaxinc.nn.weights import IMAGENET_MEAN, IMAGENET_STD


class _Found(NamedTuple):
    boxes: Value
    scores: Value
    labels: Value
    tasks: Value

    def take(self, rows: Value) -> "_Found":
        return _Found(*(column.take(rows) for column in self))


def _halves(corners: Value) -> tuple[Value, Value]:
    return corners.graph.Split(corners, axis=-1, num_outputs=2, outputs=2)


def _decoded(deltas: Value, references: Value, size: Value, weights: Any = (1, 1)) -> Value:
    """`boxes.decode`, then `boxes.clip`."""
    graph, (start, end), (shift, growth) = size.graph, _halves(references), _halves(deltas)
    unit = end - start
    centre = (start + end) / 2.0 + unit * shift / float(weights[0])
    half = unit * graph.Exp(graph.Min(growth / float(weights[1]), boxes.MOST_GROWTH)) / 2.0
    corners = (graph.Min(graph.Relu(corner), size) for corner in (centre - half, centre + half))
    return graph.Concat(*corners, axis=-1)


def _shortest_side(corners: Value) -> Value:
    start, end = _halves(corners)
    return corners.graph.ReduceMin(end - start, [-1], keepdims=0)


def _best(scores: Value, count: int) -> Value:
    """The rows of up to `count` of them, the highest first."""
    graph = scores.graph
    return graph.TopK(scores, graph.Min(graph.Shape(scores), [count]), outputs=2)[1]


def _backbone(image: Value, size: Value, model: Detector, scale: int) -> tuple[Value, Value]:
    """The C4 map of the image on its canvas, and the image's size there: `canvas.paint`."""
    graph, exact = image.graph, size.astype(np.float64)
    factor = graph.Min(
        graph.Div(np.float64(scale), graph.ReduceMin(exact)),
        graph.Div(np.float64(canvas.longest(scale)), graph.ReduceMax(exact)),
    )
    small = graph.Max(graph.Round(exact * factor).astype(np.int64), 1)
    sides = canvas.sides(scale)
    choice = graph.ReduceSum((small.reshape(2, 1) > sides).astype(np.int64), [1], keepdims=0)
    spare = graph.Gather(sides, choice) - small

    x = layers.resized(graph.Unsqueeze(image, [0]), small.take([0]), small.take([1]))
    mean, deviation = np.array([IMAGENET_MEAN, IMAGENET_STD], np.float32)[..., None, None]
    x = graph.Pad((x - mean) / deviation, graph.Concat([0] * 6, spare.take([1, 0]), axis=0))
    arrays, architecture = model.fixed | model.body, ARCHITECTURES[model.settings.backbone]
    x = layers.stages(layers.stem(x, arrays, architecture), arrays, architecture, 1, 3)
    return x, small.astype(np.float32)


def _linear(x: Value, arrays: Arrays, name: str) -> Value:
    return x @ arrays[f"{name}.weight"] + arrays[f"{name}.bias"]


def _proposals(features: Value, size: Value, arrays: Arrays, sides: Any, limit: Limits) -> Value:
    """`rpn.propose`, on the cells that are not padding."""
    graph, cells = size.graph, size.graph.Ceil(size / float(boxes.STRIDE))
    x = graph.Relu(layers.conv(features, arrays, "rpn.conv"))
    x = graph.Slice(x, [0, 0], cells.astype(np.int64), [3, 2])
    x = graph.Transpose(x, perm=[0, 2, 3, 1])
    logits = _linear(x, arrays, "rpn.scores").reshape(-1)
    deltas = _linear(x, arrays, "rpn.deltas").reshape(-1, 4)

    across = graph.Range(0.0, cells.take(0), 1.0).reshape(1, -1, 1, 1) * [1.0, 0.0, 1.0, 0.0]
    down = graph.Range(0.0, cells.take(1), 1.0).reshape(-1, 1, 1, 1) * [0.0, 1.0, 0.0, 1.0]
    anchors = (across + down) * float(boxes.STRIDE) + np.asarray(boxes.anchors(1, 1, sides))
    moved = _decoded(deltas, anchors.reshape(-1, 4), size)
    usable = _shortest_side(moved) > rpn.LEAST_SIDE
    moved, logits = (graph.Compress(column, usable, axis=0) for column in (moved, logits))
    rows = _best(logits, limit.candidates)
    moved, logits = moved.take(rows), logits.take(rows)
    kept = graph.NonMaxSuppression(
        moved.reshape(1, -1, 4), logits.reshape(1, 1, -1), [limit.proposals], [rpn.NMS]
    )
    return moved.take(kept.take(2, axis=1))


def _detections(
    features: Value,
    size: Value,
    rois: Value,
    arrays: Arrays,
    architecture: Architecture,
    limit: Limits,
    min_score: float,
) -> tuple[Value, Value, Value]:
    """`head.detections`: boxes, scores, and indices into the task's classes."""
    graph, slots = size.graph, len(arrays["scores.bias"])
    crops = graph.RoiAlign(
        features,
        rois,
        graph.Expand([0], graph.Shape(rois, end=1)),
        output_height=roi_align.BINS,
        output_width=roi_align.BINS,
        sampling_ratio=roi_align.SAMPLES,
        spatial_scale=1 / boxes.STRIDE,
        coordinate_transformation_mode="half_pixel",
    )
    x, classes = layers.pooled(layers.stages(crops, arrays, architecture, 4, 4)), range(1, slots)
    scores = graph.Transpose(graph.Softmax(_linear(x, arrays, "scores")).take(classes, 1))
    deltas = _linear(x, arrays, "deltas").reshape(-1, slots, 4).take(classes, 1)
    # Each class has its own boxes, so the classes are NonMaxSuppression's batch.
    moved = _decoded(graph.Transpose(deltas, perm=[1, 0, 2]), rois, size, head.WEIGHTS)
    usable = (scores >= max(min_score, head.LEAST_SCORE)) & (_shortest_side(moved) > 0.0)
    ranked = graph.Unsqueeze(graph.Where(usable, scores, 0.0), [1])
    kept = graph.NonMaxSuppression(moved, ranked, [limit.detections], [limit.nms], [0.0])
    kept = kept.take([0, 2], axis=1)
    kept = kept.take(_best(graph.GatherND(scores, kept), limit.detections))
    return graph.GatherND(moved, kept), graph.GatherND(scores, kept), kept.take(0, axis=1)


def _once_each(found: _Found, classes: int, threshold: float, most: int) -> _Found:
    """Where two tasks know a class, the better of their boxes on an object."""
    graph = found.boxes.graph
    own = graph.Equal(np.arange(classes)[:, None], found.labels)
    ranked = graph.Unsqueeze(graph.Where(own, found.scores, 0.0), [0])
    every = graph.Unsqueeze(found.boxes, [0])
    return found.take(graph.NonMaxSuppression(every, ranked, [most], [threshold], [0.0]).take(2, 1))


def detector_file(model: Detector, min_score: float) -> bytes:
    graph, settings, classes = Graph(), model.settings, model.classes
    image = graph.input("image", ["height", "width", 3])
    own_size = graph.Shape(image).take([1, 0])
    scales = sorted({task.scale for task in model.tasks})
    maps = {scale: _backbone(image, own_size, model, scale) for scale in scales}

    def detect(index: int, task: Task) -> _Found:
        (features, size), limit = maps[task.scale], limits(settings, task)
        arrays, architecture = model.fixed | task.head, ARCHITECTURES[settings.backbone]
        rois = _proposals(features, size, arrays, settings.anchors, limit)
        corners, scores, slots = _detections(
            features, size, rois, arrays, architecture, limit, min_score
        )
        corners *= graph.Tile(own_size.astype(np.float32) / size, [2])
        labels = graph.Gather([classes.index(name) for name in task.classes], slots)
        return _Found(corners, scores, labels, graph.Expand([index], graph.Shape(scores)))

    columns = zip(*(detect(*numbered) for numbered in enumerate(model.tasks)), strict=True)
    found = _Found(*(graph.Concat(*column, axis=0) for column in columns))
    most = sum(limits(settings, task).detections for task in model.tasks)
    if len(classes) < sum(len(task.classes) for task in model.tasks):
        found = _once_each(found, len(classes), settings.nms, most)
    found = found.take(_best(found.scores, most))
    outputs: Outputs = {
        "boxes": (found.boxes, np.float32, ["found", 4]),
        "scores": (found.scores, np.float32, ["found"]),
        "labels": (found.labels, np.int64, ["found"]),
        "tasks": (found.tasks, np.int64, ["found"]),
    }
    preprocessing = {
        "input": layers.PIXELS,
        "within_the_graph": {
            "short_side": {task.name: task.scale for task in model.tasks},
            "resizing": layers.RESIZING,
            "mean": IMAGENET_MEAN,
            "scale": IMAGENET_STD,
        },
    }
    facts = {"kind": "detector", "method": model.method, "classes": classes, "tasks": model.names}
    return graph.file(outputs, facts | {"min_score": min_score, "preprocessing": preprocessing})
