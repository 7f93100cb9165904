"""What a run's report shows of a task: detections, attention maps (figure 3), and exemplars."""

from collections.abc import Callable, Sequence
from functools import lru_cache
from math import ceil
from typing import Any

import numpy as np
from jax import Array

from jaxinc.data.records import BoxedImage
from jaxinc.detect import network
from jaxinc.detect.batches import Pool
from jaxinc.detect.boxes import STRIDE
from jaxinc.detect.canvas import scaled
from jaxinc.detect.distillation import energy
from jaxinc.detect.inference import MIN_SCORE
from jaxinc.detect.model import Detector, Labelled, Task
from jaxinc.detect.settings import StepSettings
from jaxinc.detect.views import Part, View
from jaxinc.drawing import Illustration, draw_boxes, overlay_attention
from jaxinc.engine import parallel
from jaxinc.metrics.precision import ScoredBoxes

_SAMPLES, _EXEMPLARS, _HEIGHT = 2, 4, 240


def samples(task: Task, test: Sequence[BoxedImage]) -> list[int]:
    """Test images that show an object of the task, evenly spaced and whatever it found in them."""
    rows = [row for row, boxed in enumerate(test) if set(boxed.objects) & set(task.classes)]
    return rows[:: ceil(len(rows) / _SAMPLES)]


def detections(
    task: Task, images: Sequence[BoxedImage], found: Sequence[ScoredBoxes]
) -> Illustration:
    pictures = []
    for boxed, (boxes, labels, scores) in zip(images, found, strict=True):
        marks = [m for m in zip(labels, scores, boxes, strict=True) if m[1] >= MIN_SCORE]
        pictures.append(draw_boxes(boxed.image, marks, _HEIGHT))
    return Illustration("detections", task.name, pictures)


def exemplars(task: Task) -> Illustration:
    pictures = []
    for boxed, _ in task.exemplars[:_EXEMPLARS]:
        marks = [(label, None, box) for label, box in zip(boxed.labels, boxed.boxes, strict=True)]
        pictures.append(draw_boxes(boxed.image, marks, _HEIGHT))
    return Illustration("exemplars", task.name, pictures)


@lru_cache(maxsize=32)
def _compiled_attention(settings: StepSettings) -> Callable[[Any, Any], Any]:
    def maps(weights: Any, part: Part) -> tuple[Array, Array]:
        arrays, head = weights
        frozen = network.frozen_features(settings, arrays, part.pixels, part.sizes)
        features = network.shared_features(settings.backbone, arrays, frozen)
        view = View(settings, arrays, head, features, part.sizes)
        return energy(view.map), view.top_down(part.targets)

    return parallel.map_batches(maps)


def attention(model: Detector, task: Task, images: Sequence[BoxedImage]) -> list[Illustration]:
    """The maps of equations 4 and 5, as the next step's teacher would have them."""
    labelled = [Labelled(boxed.filter_classes(task.classes), task.classes) for boxed in images]
    pool = Pool(task, labelled, canvases=1)
    ((canvas, rows),) = pool.groups.items()
    part, _ = pool.loader(canvas, rows, _SAMPLES, False, np.random.default_rng(0))()
    weights = parallel.replicate((model.fixed | model.body, task.head))
    both = _compiled_attention(model.settings.compiled())(weights, part)

    def overlaid(maps: Array) -> list[np.ndarray]:
        pictures = []
        for boxed, cells in zip(images, parallel.gather(maps, len(images)), strict=True):
            across, down = (ceil(side / STRIDE) for side in scaled(boxed.image.size, task.scale))
            pictures.append(
                overlay_attention(draw_boxes(boxed.image, [], _HEIGHT), cells[:down, :across])
            )
        return pictures

    return [
        Illustration("bottom-up", task.name, overlaid(both[0])),
        Illustration("top-down", task.name, overlaid(both[1])),
    ]
