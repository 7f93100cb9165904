"""IoU, box coding, anchors, NMS and RoIAlign: arrays in, arrays out, with static shapes."""

from jaxinc.detect.ops.boxes import (
    RATIOS,
    area,
    clip,
    coverage,
    decode,
    encode,
    generalized_iou,
    intersection,
    iou,
    make_anchors,
    valid_cells,
)
from jaxinc.detect.ops.pooling import roi_align
from jaxinc.detect.ops.suppression import nms

__all__ = [
    "RATIOS",
    "area",
    "clip",
    "coverage",
    "decode",
    "encode",
    "generalized_iou",
    "intersection",
    "iou",
    "make_anchors",
    "nms",
    "roi_align",
    "valid_cells",
]
