"""Incremental detection: a Faster R-CNN with a shared backbone, and an RPN and a head per task.

A box is [x1, y1, x2, y2], continuous and from 0. A size is (width, height). In a head, slot 0 is
the background and the task's classes follow. Functions take one image unless they say otherwise.
"""

from jaxinc.detect import losses, ops
from jaxinc.detect.batches import make_batch
from jaxinc.detect.frozen.module import FrozenFasterRCNN
from jaxinc.detect.head import Detections, Limits
from jaxinc.detect.learner import Learner
from jaxinc.detect.matching import Targets
from jaxinc.detect.method import Method
from jaxinc.detect.model import DetectorModel
from jaxinc.detect.module import FasterRCNN
from jaxinc.detect.settings import Settings, StepSettings
from jaxinc.detect.views import Batch, DetectorOutputs, Pair

__all__ = [
    "Batch",
    "Detections",
    "DetectorModel",
    "DetectorOutputs",
    "FasterRCNN",
    "FrozenFasterRCNN",
    "Learner",
    "Limits",
    "Method",
    "Pair",
    "Settings",
    "StepSettings",
    "Targets",
    "losses",
    "make_batch",
    "ops",
]
