"""Detecting in any number of images: one pass of the backbone for all the tasks of a scale."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from functools import lru_cache
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from jaxinc.data.images import Picture, threads
from jaxinc.data.loading import chunks
from jaxinc.detect import ops
from jaxinc.detect.canvas import choose_canvas, group_by_canvas, resize_and_pad, scale_size
from jaxinc.detect.head import Detections, Limits
from jaxinc.detect.module import FasterRCNN
from jaxinc.detect.network import Network
from jaxinc.detect.results import Detected, Detection
from jaxinc.detect.settings import Settings, StepSettings
from jaxinc.detect.task import Task
from jaxinc.detect.task_head import TaskHead
from jaxinc.detect.views import DetectorOutputs
from jaxinc.metrics.precision import ScoredBoxes, overlaps
from jaxinc.nn.state import Structure
from jaxinc.train import parallel
from jaxinc.utils.progress import log, track

MIN_SCORE = 0.3  # from which a detection is shown


@lru_cache(maxsize=32)
def _compile_detect(
    trunk: Structure[FasterRCNN], head: Structure[TaskHead], limits: tuple[Limits, ...]
) -> Callable[[Any, Any], Any]:
    def detect(weights: Any, batch: tuple[Array, Array]) -> list[Detections]:
        (arrays, heads), (pixels, sizes) = weights, batch
        module = trunk.merge(arrays)
        shared = module.feature_map(pixels, sizes), sizes, module.anchors, StepSettings()
        pairs = zip(heads, limits, strict=True)
        return [DetectorOutputs(head.merge(own), *shared).detect(limit) for own, limit in pairs]

    return parallel.map_batches(detect)


@lru_cache(maxsize=8)
def _compile_pool(trunk: Structure[FasterRCNN]) -> Callable[[Any, Any], Any]:
    def pool(arrays: Any, batch: tuple[Array, Array]) -> Array:
        module = trunk.merge(arrays)
        maps = module.feature_map(*batch)
        shape = *maps.shape[1:3], module.feature.stride
        cells = jax.vmap(lambda size: ops.valid_cells(size, *shape))(batch[1])
        return maps.mean((1, 2), jnp.float32, where=cells[..., None])

    return parallel.map_batches(pool)


def count_batch_images() -> int:
    """Return how many images go through the network at once, over all devices."""
    return jax.device_count() * (1 if jax.default_backend() == "cpu" else 4)


def _read_batches(
    images: Sequence[Picture], scale: int, stride: int
) -> Iterator[tuple[Sequence[int], Any]]:
    """Each batch's rows of `images`, and its pixels and sizes laid out for the devices."""
    canvases = threads().map(lambda image: choose_canvas(image.size, scale, stride), images)
    size = count_batch_images()
    groups = group_by_canvas(list(canvases)).items()
    batches = [(canvas, rows) for canvas, group in groups for rows in chunks(group, size)]
    for canvas, rows in track(batches, "detecting", len(batches)):
        own = [images[row] for row in parallel.host_share(rows, size)]
        batch = resize_and_pad(own, scale, canvas, draft=False)  # the pixels that an export gets
        yield rows, parallel.shard(batch, size).rows


def pool_features(network: Network, images: Sequence[Picture], settings: Settings) -> np.ndarray:
    """Return the mean of the shared map over each image's cells, [n, channels]."""
    assert settings.scale is not None
    trunk, arrays = network.replicate(settings.precision)
    features = np.zeros((len(images), network.build(None).feature.channels), np.float32)
    for rows, batch in _read_batches(images, settings.scale, network.stride):
        features[rows] = parallel.gather(_compile_pool(trunk)(arrays, batch), len(rows))
    return features


def detect(
    network: Network, images: Sequence[Picture], tasks: Sequence[Task]
) -> dict[str, list[ScoredBoxes]]:
    """Return each task's detections in each image, in the image's own pixels."""
    found: dict[tuple[str, int], ScoredBoxes] = {}
    for scale, precision in dict.fromkeys((t.scale, t.settings.precision) for t in tasks):
        served = [t for t in tasks if (t.scale, t.settings.precision) == (scale, precision)]
        trunk, arrays = network.replicate(precision)
        run = _compile_detect(trunk, network.head_structure, tuple(t.limits for t in served))
        weights = arrays, [task.replicated_head for task in served]
        for rows, batch in _read_batches(images, scale, network.stride):
            for task, result in zip(served, run(weights, batch), strict=True):
                columns = (parallel.gather(array, len(rows)) for array in result)
                for row, boxes, slots, scores in zip(rows, *columns, strict=True):
                    valid, size = scores > 0, images[row].size
                    boxes = boxes[valid] / np.tile(scale_size(size, scale), 2) * np.tile(size, 2)
                    labels = [task.classes[slot - 1] for slot in slots[valid]]
                    found[task.name, row] = ScoredBoxes(boxes, labels, scores[valid])
    return {task.name: [found[task.name, row] for row in range(len(images))] for task in tasks}


def join_tasks(
    results: Mapping[str, Sequence[ScoredBoxes]],
    images: Sequence[Picture],
    tasks: Sequence[Task],
    min_score: float,
) -> list[Detected]:
    """Return, for each image, all tasks' detections in `results` from `min_score` up."""
    predictions = []
    for row, image in enumerate(images):
        found = []
        for task in tasks:
            own = [
                Detection(task.name, label, float(score), tuple(box.tolist()))
                for box, label, score in zip(*results[task.name][row], strict=True)
                if score >= min_score
            ]
            if len(own) >= task.limits.detections and own[-1].score >= MIN_SCORE:
                log.warning(
                    "%s may hold more than %s's %d detections", image.name, task.name, len(own)
                )
            found += own
        predictions.append(Detected(image.name, _merge_tasks(found, merge_threshold(tasks))))
    return predictions


def merge_threshold(tasks: Sequence[Task]) -> float:
    """Return the IoU over which two tasks' boxes of one class count as one object."""
    return tasks[-1].settings.nms


def _merge_tasks(found: list[Detection], threshold: float) -> list[Detection]:
    """Sort by score. Where two tasks know a class, keep the better of their boxes on an object."""
    found = sorted(found, key=lambda one: -one.score)
    boxes = np.array([one.box for one in found]).reshape(-1, 4)
    close = overlaps(boxes, boxes)[0] > threshold
    kept: list[int] = []
    for row, one in enumerate(found):
        rivals = (found[other] for other in kept if close[row, other])
        if not any(rival.label == one.label and rival.task != one.task for rival in rivals):
            kept.append(row)
    return [found[row] for row in kept]
