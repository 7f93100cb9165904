"""The steps of detection that ONNX has operators for. They give only as many boxes as there are."""

import numpy as np

from jaxinc.detect.head import Limits
from jaxinc.detect.ops.pooling import SAMPLES
from jaxinc.detect.rpn import NMS
from jaxinc.exporting.graph import Value
from jaxinc.exporting.resizing import CHANNELS_FIRST
from jaxinc.exporting.tensor import Tensor


def rank(scores: Value, count: int) -> Value:
    """Return the rows of up to `count` of `scores`, the highest first."""
    graph = scores.graph
    return graph.TopK(scores, graph.Min(graph.Shape(scores), [count]), outputs=2)[1]


def choose_proposals(boxes: Value, logits: Value, limits: Limits) -> Value:
    """Return the rows of `boxes` [n, 4] that the first stage's NMS keeps, by their `logits` [n]."""
    graph, rows = boxes.graph, rank(logits, limits.candidates)
    # Ranks in place of the logits, since OpenCV drops a box whose score is not positive.
    ranks = graph.Range(graph.Squeeze(graph.Shape(rows), [0]), 0, -1).astype(np.float32)
    kept = graph.NonMaxSuppression(
        boxes.take(rows).reshape(1, -1, 4), ranks.reshape(1, 1, -1), [limits.proposals], [NMS]
    )
    return rows.take(kept.take(2, axis=1))


def crop_regions(features: Tensor, rois: Value, bins: int, stride: int) -> tuple[Tensor, Tensor]:
    """Return RoIAlign's crops [r, bins, bins, c] of one image's map, and `rois` as a tensor."""
    graph = rois.graph
    crops = graph.RoiAlign(
        features.arrange(CHANNELS_FIRST),
        rois,
        graph.Expand([0], graph.Shape(rois, end=1)),
        output_height=bins,
        output_width=bins,
        sampling_ratio=SAMPLES,
        spatial_scale=1 / stride,
        coordinate_transformation_mode="half_pixel",
    )
    count = graph.symbol(graph.Shape(rois, end=1))
    shape = count, bins, bins, features.shape[-1]
    return Tensor(crops, shape, CHANNELS_FIRST), Tensor(rois, (count, 4))


def choose_detections(boxes: Tensor, scores: Tensor, limits: Limits) -> tuple[Value, ...]:
    """Apply NMS by class to `boxes` [r, classes, 4] with `scores` [r, classes], 0 for none.

    Returns:
        The boxes that stay, the best first, and their scores, classes and regions.
    """
    graph = boxes.graph
    # Each class has its own boxes, so the classes are NonMaxSuppression's batch.
    corners, values = boxes.arrange([1, 0, 2]), scores.arrange([1, 0])
    kept = graph.NonMaxSuppression(
        corners, graph.Unsqueeze(values, [1]), [limits.detections], [limits.nms], [0.0]
    ).take([0, 2], axis=1)
    kept = kept.take(rank(graph.GatherND(values, kept), limits.detections))
    found = graph.GatherND(corners, kept), graph.GatherND(values, kept)
    return *found, kept.take(0, axis=1), kept.take(1, axis=1)
