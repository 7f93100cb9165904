"""What a run's report shows of a task: detections, attention maps (figure 3), and exemplars."""

from collections.abc import Callable, Sequence
from functools import lru_cache
from typing import Any

import numpy as np
from jax import Array

from jaxinc.data.records import BoxedImage
from jaxinc.detect.batches import make_batch
from jaxinc.detect.canvas import scale_size
from jaxinc.detect.distillation import energy
from jaxinc.detect.inference import MIN_SCORE
from jaxinc.detect.module import FasterRCNN
from jaxinc.detect.network import Network
from jaxinc.detect.settings import StepSettings
from jaxinc.detect.task import Task
from jaxinc.detect.task_head import TaskHead
from jaxinc.detect.views import Batch, DetectorOutputs
from jaxinc.metrics.precision import ScoredBoxes
from jaxinc.nn.state import Structure
from jaxinc.reporting.drawing import Illustration, draw_boxes, overlay_attention
from jaxinc.train import parallel
from jaxinc.utils.arithmetic import ceil_div

_SAMPLES, _EXEMPLARS, _HEIGHT = 2, 4, 240


def choose_samples(task: Task, test: Sequence[BoxedImage]) -> list[int]:
    """Choose test images that show an object of the task, evenly and whatever it found in them."""
    rows = [row for row, boxed in enumerate(test) if set(boxed.objects) & set(task.classes)]
    return rows[:: ceil_div(len(rows), _SAMPLES)]


def draw_detections(
    task: Task, images: Sequence[BoxedImage], found: Sequence[ScoredBoxes]
) -> Illustration:
    """Draw what the task `found` in each of `images`."""
    pictures = []
    for boxed, (boxes, labels, scores) in zip(images, found, strict=True):
        marks = [m for m in zip(labels, scores, boxes, strict=True) if m[1] >= MIN_SCORE]
        pictures.append(draw_boxes(boxed.image, marks, _HEIGHT))
    return Illustration("detections", task.name, pictures)


def draw_exemplars(task: Task) -> Illustration:
    """Draw the task's first exemplars with their boxes."""
    pictures = []
    for boxed in (one.boxed for one in task.exemplars[:_EXEMPLARS]):
        marks = [(label, None, box) for label, box in zip(boxed.labels, boxed.boxes, strict=True)]
        pictures.append(draw_boxes(boxed.image, marks, _HEIGHT))
    return Illustration("exemplars", task.name, pictures)


@lru_cache(maxsize=32)
def _compile_attention(
    trunk: Structure[FasterRCNN], head: Structure[TaskHead], settings: StepSettings
) -> Callable[[Any, Any], Any]:
    def compute_maps(weights: Any, batch: Batch) -> tuple[Array, Array]:
        module, own = trunk.merge(weights[0]), head.merge(weights[1])
        features = module.feature_map(batch.pixels, batch.sizes)
        outputs = DetectorOutputs(own, features, batch.sizes, module.anchors, settings)
        return energy(outputs.map), outputs.top_down(batch.targets)

    return parallel.map_batches(compute_maps)


def draw_attention(
    network: Network, task: Task, images: Sequence[BoxedImage]
) -> list[Illustration]:
    """Draw the maps of equations 4 and 5, as the next step's teacher would have them."""
    batch = parallel.shard_whole(
        make_batch(images, task.classes, task.scale, stride=network.stride)
    )
    trunk, arrays = network.replicate(task.settings.precision)
    run = _compile_attention(trunk, network.head_structure, task.settings.step_settings())
    bottom_up, top_down = run((arrays, task.replicated_head), batch.rows)

    def overlay(maps: Array) -> list[np.ndarray]:
        pictures = []
        for boxed, cells in zip(images, parallel.gather(maps, len(images)), strict=True):
            size = scale_size(boxed.image.size, task.scale)
            across, down = (ceil_div(side, network.stride) for side in size)
            plain = draw_boxes(boxed.image, [], _HEIGHT)
            pictures.append(overlay_attention(plain, cells[:down, :across]))
        return pictures

    return [
        Illustration("bottom-up", task.name, overlay(bottom_up)),
        Illustration("top-down", task.name, overlay(top_down)),
    ]
