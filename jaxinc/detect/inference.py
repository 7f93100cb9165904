"""Detecting: one pass of the backbone for all the tasks of a scale."""

from collections.abc import Callable, Sequence
from functools import lru_cache, partial
from typing import Any, NamedTuple

import jax
import numpy as np
from jax import Array

from jaxinc.data.images import Picture, threads
from jaxinc.data.loading import chunks
from jaxinc.detect import network
from jaxinc.detect.canvas import Size, canvas_for, paint, scaled
from jaxinc.detect.head import Detections, detections
from jaxinc.detect.model import Detector, Task
from jaxinc.detect.settings import Settings, StepSettings
from jaxinc.detect.views import View
from jaxinc.engine import parallel
from jaxinc.metrics.precision import ScoredBoxes
from jaxinc.progress import track

MIN_SCORE = 0.3  # from which a detection is shown


class Limits(NamedTuple):
    candidates: int
    proposals: int
    detections: int
    nms: float


def limits(settings: Settings, task: Task) -> Limits:
    """Raised for a task whose training images were crowded."""
    return Limits(
        max(settings.test_candidates, 20 * task.most),
        max(settings.test_proposals, 3 * task.most),
        max(settings.detections, 2 * task.most),
        settings.nms,
    )


@lru_cache(maxsize=32)
def _compiled(settings: StepSettings, each: tuple[Limits, ...]) -> Callable[[Any, Any], Any]:
    def detect(weights: Any, batch: tuple[Array, Array]) -> list[Detections]:
        (arrays, heads), (pixels, sizes) = weights, batch
        frozen = network.frozen_features(settings, arrays, pixels, sizes)
        features = network.shared_features(settings.backbone, arrays, frozen)
        results = []
        for head, limit in zip(heads, each, strict=True):
            view = View(settings, arrays, head, features, sizes)
            proposals = view.propose(limit.candidates, limit.proposals)
            finish = jax.vmap(partial(detections, threshold=limit.nms, count=limit.detections))
            results.append(finish(*view.outputs(proposals.boxes), proposals, sizes))
        return results

    return parallel.map_batches(detect)


def detect(
    model: Detector, images: Sequence[Picture], tasks: Sequence[Task]
) -> dict[str, list[ScoredBoxes]]:
    """Each task's detections in each image, in the image's own pixels."""
    found: dict[tuple[str, int], ScoredBoxes] = {}
    sizes = list(threads().map(lambda image: image.size, images))
    shape = StepSettings(**model.settings.model_dump(include={"backbone", "anchors", "precision"}))
    each = jax.device_count() * (1 if jax.default_backend() == "cpu" else 4)
    for scale in sorted({task.scale for task in tasks}):
        served = [task for task in tasks if task.scale == scale]
        run = _compiled(shape, tuple(limits(model.settings, task) for task in served))
        weights = parallel.replicate((model.fixed | model.body, [task.head for task in served]))
        groups: dict[Size, list[int]] = {}
        for row, size in enumerate(sizes):
            groups.setdefault(canvas_for(scaled(size, scale), scale), []).append(row)
        batches = [(c, rows) for c, group in groups.items() for rows in chunks(group, each)]
        for canvas, rows in track(batches, "detecting", len(batches)):
            own = [images[row] for row in parallel.share(rows, each)]
            batch = paint(own, scale, canvas, draft=False)  # the pixels that an export is given
            results = run(weights, parallel.shard(batch, each)[0])
            for task, result in zip(served, results, strict=True):
                arrays = (parallel.gather(array, len(rows)) for array in result)
                for row, boxes, slots, scores in zip(rows, *arrays, strict=True):
                    real, small = scores > 0, scaled(sizes[row], scale)
                    boxes = boxes[real] / np.tile(small, 2) * np.tile(sizes[row], 2)
                    labels = [task.classes[slot - 1] for slot in slots[real]]
                    found[task.name, row] = ScoredBoxes(boxes, labels, scores[real])
    return {task.name: [found[task.name, row] for row in range(len(images))] for task in tasks}
