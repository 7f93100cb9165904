"""Detecting on a frozen backbone: one pass for all tasks of a scale, then each head, then the
arbitration between them."""

from collections.abc import Callable, Iterator, Sequence
from functools import lru_cache
from typing import Any

import jax.numpy as jnp
import numpy as np
from jax import Array

from jaxinc.data.images import Picture, threads
from jaxinc.data.loading import chunks
from jaxinc.detect.frozen import tiling
from jaxinc.detect.frozen.arbitration import CLAIM, Arbiter, Claims
from jaxinc.detect.frozen.module import ClassGroup, GroupDetections
from jaxinc.detect.frozen.task import FrozenTask
from jaxinc.detect.head import SCORE_FLOOR, Limits
from jaxinc.detect.inference import count_batch_images
from jaxinc.detect.module import FasterRCNN
from jaxinc.detect.network import Network
from jaxinc.detect.settings import Settings
from jaxinc.metrics.precision import ScoredBoxes, overlaps
from jaxinc.nn.precision import Precision
from jaxinc.nn.state import Structure
from jaxinc.train import parallel
from jaxinc.utils.progress import track

DEFAULT_SCALE = 336  # for features that belong to no task


@lru_cache(maxsize=8)
def _compile_backbone(trunk: Structure[FasterRCNN]) -> Callable[[Any, Any], Any]:
    return parallel.map_batches(lambda arrays, pixels: trunk.merge(arrays).feature_map(pixels))


@lru_cache(maxsize=32)
def _compile_group(group: Structure[ClassGroup], limits: Limits) -> Callable[[Any, Any], Any]:
    """One program serves every head of a width, however many tasks there are."""

    def detect(arrays: Any, maps: Array) -> GroupDetections:
        sizes = jnp.tile(jnp.float32(maps.shape[2:0:-1]), (len(maps), 1))
        return group.merge(arrays)(maps, sizes, limits)

    return parallel.map_batches(detect)


def _shard[T](read: Callable[[T], np.ndarray], items: Sequence[T]) -> Any:
    """This host's share of what `read` gives for a batch of `items`, laid out for the devices."""
    size = count_batch_images()
    own = parallel.host_share(items, size) or items[:1]
    return parallel.shard(np.stack(list(threads().map(read, own))), size).rows


def compute_maps(
    network: Network,
    images: Sequence[Picture],
    scale: int,
    precision: Precision,
    mirrored: bool = False,
) -> Array:
    """Run the backbone on one batch from `map_images`, and leave its maps on the devices."""
    grid = tiling.choose_grid(images[0].size, scale, network.stride)
    width, height = (network.stride * cells for cells in grid)

    def read(image: Picture) -> np.ndarray:
        pixels = image.resized(width, height, draft=False)  # the pixels that an export gets
        return pixels[:, ::-1] if mirrored else pixels

    trunk, arrays = network.replicate(precision)
    return _compile_backbone(trunk)(arrays, _shard(read, images))


def map_images[T](
    function: Callable[[list[Picture]], Sequence[T]], images: Sequence[Picture], description: str
) -> Iterator[tuple[int, T]]:
    """Apply `function` to batches of `images` of one shape. Yield each image's row and result."""
    groups: dict[object, list[int]] = {}
    for row, shape in enumerate(threads().map(lambda x: tiling.choose_shape(x.size), images)):
        groups.setdefault(shape, []).append(row)
    batches = [rows for group in groups.values() for rows in chunks(group, count_batch_images())]
    results = parallel.overlap(lambda rows: function([images[row] for row in rows]), batches)
    for rows, own in zip(track(batches, description, len(batches)), results, strict=True):
        yield from zip(rows, own, strict=True)


def pool_features(network: Network, images: Sequence[Picture], settings: Settings) -> np.ndarray:
    """Return the mean of the map that the heads read, [n, channels]."""

    def pool(batch: list[Picture]) -> list[np.ndarray]:
        maps = compute_maps(network, batch, settings.scale or DEFAULT_SCALE, settings.precision)
        return list(parallel.gather(maps, len(batch)).mean((1, 2)))

    features = np.zeros((len(images), network.build(None).feature.channels), np.float32)
    for row, mean in map_images(pool, images, "features"):
        features[row] = mean
    return features


@lru_cache(maxsize=2)
def _make_arbiter(tasks: tuple[FrozenTask, ...]) -> Arbiter:
    return Arbiter.from_tasks(tasks)


def _settle(claims: Claims, tasks: Sequence[FrozenTask]) -> np.ndarray:
    """The scores of one image's detections after the arbitration."""
    if sum(len(task.groups) for task in tasks) == 1:
        return claims.scores
    rivals = Claims(*(column[claims.scores >= CLAIM] for column in claims))
    covered = overlaps(claims.boxes, rivals.boxes)[1]
    return _make_arbiter(tuple(tasks)).settle(claims, rivals, covered)


def detect(
    network: Network,
    images: Sequence[Picture],
    tasks: Sequence[FrozenTask],
    read_map: Callable[[Picture], np.ndarray] | None = None,
) -> dict[str, list[ScoredBoxes]]:
    """Return each task's detections in each image, in the image's own pixels.

    Args:
        network: The backbone.
        images: What to detect in.
        tasks: Those that take part, in the arbitration too.
        read_map: Returns an image's map, if that has been computed at the tasks' one scale.
    """
    heads = [(task, *group.replicated) for task in tasks for group in task.groups]
    columns = [task.name_columns(group) for task in tasks for group in task.groups]
    names, widths = [name for own in columns for name in own], list(map(len, columns))
    owners = np.repeat([tasks.index(task) for task, *_ in heads], widths)
    for task in tasks:
        network.replicate(task.settings.precision)  # once, before threads ask for it

    def detect_batch(batch: list[Picture]) -> list[list[ScoredBoxes]]:
        views = dict.fromkeys((task.scale, task.settings.precision) for task in tasks)
        maps = {
            view: _shard(read_map, batch) if read_map else compute_maps(network, batch, *view)
            for view in views
        }
        parts: list[list[Claims]] = [[] for _ in batch]
        for (task, structure, arrays), first in zip(heads, np.cumsum([0, *widths]), strict=False):
            own = maps[task.scale, task.settings.precision]
            found = _compile_group(structure, task.limits)(arrays, own)
            for row, *fields in zip(
                range(len(batch)), *(parallel.gather(x, len(batch)) for x in found), strict=True
            ):
                claims = Claims(*(field[fields[1] > 0] for field in fields))
                factors = np.tile(np.divide(batch[row].size, own.shape[3:1:-1]), 2)
                moved = {"boxes": claims.boxes * factors, "columns": claims.columns + first}
                parts[row].append(claims._replace(**moved))
        return [divide(Claims(*map(np.concatenate, zip(*own, strict=True)))) for own in parts]

    def divide(claims: Claims) -> list[ScoredBoxes]:
        scores, by_task = _settle(claims, tasks), []
        order = np.argsort(-scores, kind="stable")[: (scores >= SCORE_FLOOR).sum()]
        for index in range(len(tasks)):
            rows = order[owners[claims.columns[order]] == index]
            labels = [names[column] for column in claims.columns[rows]]
            by_task.append(ScoredBoxes(claims.boxes[rows], labels, scores[rows]))
        return by_task

    results = dict(map_images(detect_batch, images, "detecting"))
    return {t.name: [results[row][k] for row in range(len(images))] for k, t in enumerate(tasks)}
