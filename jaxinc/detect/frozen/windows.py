"""Training batches: square windows of cached maps, so that one program serves any image."""

from collections.abc import Callable, Iterator, Sequence
from functools import partial
from math import ceil, prod
from typing import NamedTuple

import numpy as np

from jaxinc.data.loading import chunks
from jaxinc.data.records import BoxedImage
from jaxinc.detect.batches import box_capacity
from jaxinc.detect.frozen.features import FeatureCache
from jaxinc.detect.matching import IGNORED, Targets
from jaxinc.detect.views import Batch
from jaxinc.train import parallel
from jaxinc.train.parallel import ShardedBatch

_SIDES = 24, 48  # the least and the most cells on a window's side, unless the maps are smaller
_MOST_WINDOWS = 4  # of one image in an epoch
_ON_OBJECTS = 0.75  # the share of a large map's windows that are placed on an object


class _Window(NamedTuple):
    boxed: BoxedImage
    mirrored: bool
    corner: np.ndarray  # its first column and row
    key: np.ndarray


class Windows:
    """Cuts batches for one head, whose `pixels` are features and whose boxes are in cells.

    Args:
        cache: It holds the maps of `images`.
        images: All that the head is to train on, which decide the batches' shapes.
        names: The class of each of the head's columns.
        batch_size: The windows in a batch.
    """

    def __init__(
        self,
        cache: FeatureCache,
        images: Sequence[BoxedImage],
        names: Sequence[str],
        batch_size: int,
    ) -> None:
        self._cache, self._batch_size = cache, batch_size
        self._slots = {name: slot for slot, name in enumerate(names, 1)}
        self._capacity = box_capacity(images)
        # Large enough for most objects, and no larger than the maps.
        boxes = np.concatenate([self.locate(one)[~one.ignored] for one in images])
        longest = np.quantile((boxes[:, 2:] - boxes[:, :2]).max(1), 0.9) if len(boxes) else 0
        largest = max(min(cache.measure(one.image)) for one in images)
        self.side = min(int(np.clip(8 * ceil(longest / 8), *_SIDES)), largest)

    def locate(self, boxed: BoxedImage, mirrored: bool = False) -> np.ndarray:
        """Return an image's boxes in the cells of its map, [n, 4]."""
        grid = self._cache.measure(boxed.image)
        boxes = boxed.boxes * np.tile(np.divide(grid, boxed.image.size), 2)
        if mirrored:
            boxes[:, ::2] = grid[0] - boxes[:, 2::-2]
        return boxes

    def _count(self, boxed: BoxedImage) -> int:
        cells = prod(self._cache.measure(boxed.image))
        return int(np.clip(cells // self.side**2, 1, _MOST_WINDOWS))

    def count_updates(self, images: Sequence[BoxedImage]) -> int:
        """Return the batches in an epoch over `images`."""
        return ceil(sum(map(self._count, images)) / self._batch_size)

    def epoch(
        self, images: Sequence[BoxedImage], rng: np.random.Generator
    ) -> Iterator[Callable[[], ShardedBatch]]:
        """Yield a function that reads each batch. The last is filled up with repeats."""
        rows = rng.permutation(np.repeat(range(len(images)), list(map(self._count, images))))
        rows = np.resize(rows, self.count_updates(images) * self._batch_size)
        for batch in chunks(rows.tolist(), self._batch_size):
            yield partial(self._read, [self._draw(images[row], rng) for row in batch])

    def _draw(self, boxed: BoxedImage, rng: np.random.Generator) -> _Window:
        mirrored = self._cache.has(boxed.image, True) and rng.random() < 0.5
        last = np.maximum(np.subtract(self._cache.measure(boxed.image), self.side), 0)
        low, high, objects = np.zeros(2), last, self.locate(boxed, mirrored)[~boxed.ignored]
        if self._count(boxed) > 1 and len(objects) and rng.random() < _ON_OBJECTS:
            box = objects[rng.integers(len(objects))]
            low, high = np.sort([np.ceil(box[2:]) - self.side, np.floor(box[:2])], 0).clip(0, last)
        corner = rng.integers(low.astype(int), high.astype(int) + 1)
        return _Window(boxed, mirrored, corner, rng.integers(1 << 32, size=2, dtype=np.uint32))

    def _read(self, windows: Sequence[_Window]) -> ShardedBatch:
        own, side = parallel.host_share(windows, self._batch_size), self.side
        features = np.zeros((len(own), side, side, self._cache.channels), np.float16)
        sizes, keys = np.zeros((len(own), 2), np.float32), np.zeros((len(own), 2), np.uint32)
        boxes = np.zeros((len(own), self._capacity, 4), np.float32)
        slots = np.zeros((len(own), self._capacity), np.int32)
        for row, (boxed, mirrored, (left, top), key) in enumerate(own):
            rows = range(top, min(top + side, self._cache.measure(boxed.image)[1]))
            part = self._cache.read(boxed.image, mirrored, rows)[:, left : left + side]
            features[row, : part.shape[0], : part.shape[1]] = part
            sizes[row], keys[row] = part.shape[1::-1], key
            moved = self.locate(boxed, mirrored) - [left, top, left, top]
            boxes[row, : len(moved)] = moved
            slots[row, : len(moved)] = self._label(boxed, moved, sizes[row])
        batch = Batch(features, sizes, Targets(boxes, slots, None), keys)
        return parallel.shard(batch, self._batch_size)

    def _label(self, boxed: BoxedImage, boxes: np.ndarray, size: np.ndarray) -> np.ndarray:
        """Each box's slot. One is ignored if the window shows under half of what it could."""
        inside = boxes.clip(0, np.tile(size, 2))
        visible = (inside[:, 2:] - inside[:, :2]).prod(1)
        possible = np.minimum(boxes[:, 2:] - boxes[:, :2], size).prod(1)
        slots = np.array([self._slots.get(label, 0) for label in boxed.labels], int)
        return np.where(boxed.ignored | (2 * visible < possible), IGNORED, slots) * (visible > 0)
