"""Images with boxes as padded batches."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import jax
import numpy as np

from jaxinc.data.loading import chunks
from jaxinc.data.records import BoxedImage
from jaxinc.detect.canvas import (
    Size,
    choose_canvas,
    group_by_canvas,
    resize_and_pad,
    scale_size,
    share_canvases,
)
from jaxinc.detect.matching import IGNORED, Targets
from jaxinc.detect.ops.boxes import STRIDE
from jaxinc.detect.task import TrainingImage
from jaxinc.detect.views import Batch
from jaxinc.errors import UserError
from jaxinc.train import parallel
from jaxinc.train.parallel import ShardedBatch


def box_capacity(images: Sequence[BoxedImage]) -> int:
    """Return the power of two, at least 32, that the boxes of each of `images` fit in."""
    most = max((len(image.boxes) for image in images), default=1)
    return max(1 << (most - 1).bit_length(), 32)


@dataclass(frozen=True)
class TaskDataset:
    """One task's images, and the shapes that their batches are padded to.

    Attributes:
        images: What to train on.
        classes: The task's, from slot 1 on.
        scale: The images' short side.
        groups: The indices of the images on each canvas.
        capacity: The boxes that an image is padded to.
        slots: The width that the task's head is padded to.
        blanks: Zeros for each of the extras that any image in training has.
    """

    images: Sequence[TrainingImage]
    classes: Sequence[str]
    scale: int
    groups: Mapping[Size, Sequence[int]]
    capacity: int
    slots: int
    blanks: Mapping[str, np.ndarray]

    def epoch(self, size: int, rng: np.random.Generator) -> list[tuple[Size, Sequence[int]]]:
        """Shuffle each canvas's images into batches of at most `size`."""
        return [
            (canvas, rows)
            for canvas, group in self.groups.items()
            for rows in chunks(rng.permutation(group).tolist(), size)
        ]

    def draw(self, size: int, rng: np.random.Generator) -> tuple[Size, Sequence[int]]:
        """Draw one batch, whose canvas is as likely as its share of the images."""
        first = int(rng.integers(len(self.images)))
        canvas, group = next(item for item in self.groups.items() if first in item[1])
        return canvas, rng.permutation(group)[:size].tolist()

    def reader(
        self, canvas: Size, rows: Sequence[int], size: int, flip: bool, rng: np.random.Generator
    ) -> Callable[[], ShardedBatch]:
        """Draw a whole batch's random numbers, and return a reader of this host's share."""
        flips = flip & (rng.random(len(rows)) < 0.5)
        keys = rng.integers(1 << 32, size=(len(rows), 2), dtype=np.uint32)
        own = list(parallel.host_share(range(len(rows)), size))
        chosen = [rows[index] for index in own]
        return lambda: parallel.shard(
            self.read(canvas, chosen, flips[own].tolist(), keys[own]), size
        )

    def read(self, canvas: Size, rows: Sequence[int], flips: list[bool], keys: Any) -> Batch:
        """Decode the images at `rows`, and pad them and their boxes."""
        chosen = [self.images[row] for row in rows]
        pixels, sizes = resize_and_pad(
            [one.boxed.image for one in chosen], self.scale, canvas, flips
        )
        numbers = {name: slot for slot, name in enumerate(self.classes, 1)}
        boxes = np.zeros((len(chosen), self.capacity, 4), np.float32)
        slots = np.zeros((len(chosen), self.capacity), np.int32)
        unlabelled = np.ones((len(chosen), self.slots), bool)
        for row, one in enumerate(chosen):
            own = one.boxed.boxes * np.tile(sizes[row] / one.boxed.image.size, 2)
            if flips[row]:
                own[:, ::2] = sizes[row, 0] - own[:, 2::-2]
            boxes[row, : len(own)] = own
            pairs = zip(one.boxed.labels, one.boxed.ignored, strict=True)
            slots[row, : len(own)] = [IGNORED if off else numbers[name] for name, off in pairs]
            unlabelled[row, 1 : 1 + len(numbers)] = [name not in one.classes for name in numbers]
        extras = {
            name: np.array(
                [one.extras.get(name, blank) for one in chosen],
                jax.dtypes.canonicalize_dtype(blank.dtype),
            ).reshape(len(chosen), *blank.shape)
            for name, blank in self.blanks.items()
        }
        return Batch(pixels, sizes, Targets(boxes, slots, unlabelled), keys, extras)


def make_batch(
    images: Sequence[BoxedImage],
    classes: Sequence[str],
    scale: int = 320,
    *,
    canvas: Size | None = None,
    capacity: int | None = None,
    stride: int = STRIDE,
    rng: np.random.Generator | None = None,
) -> Batch:
    """Resize and pad images and their boxes, for `FasterRCNN.outputs` and its `losses`.

    Args:
        images: Records of a data set from `jaxinc.open_dataset`. Other classes' boxes are dropped.
        classes: The task's classes, of which the first is slot 1.
        scale: The images' short side after resizing.
        canvas: The padded width and height. By default, the least of a few fixed sizes that fits.
        capacity: The boxes that each image is padded to. By default, a power of two from 32.
        stride: That of the detector's map, which a default canvas is a multiple of.
        rng: Mirrors half of the images and seeds the losses' samples. Without it, none is mirrored.

    Returns:
        A `Batch` of NumPy arrays, each with a row for every image.

    Raises:
        UserError: If there is no image, or one does not fit `canvas` or `capacity`.
    """
    if not images:
        raise UserError("a batch needs an image: pass at least one")
    records = [TrainingImage(image.filter_classes(classes), tuple(classes)) for image in images]
    canvases = share_canvases([choose_canvas(one.image.size, scale, stride) for one in images], 1)
    canvas, capacity = canvas or canvases[0], capacity or box_capacity(images)
    for boxed in (record.boxed for record in records):
        name, (width, height) = boxed.image.name, scale_size(boxed.image.size, scale)
        if width > canvas[0] or height > canvas[1]:
            raise UserError(f"{name} is {width} × {height} at this scale: pass a larger canvas")
        if len(boxed.boxes) > capacity:
            raise UserError(f"{name} has {len(boxed.boxes)} boxes: pass a larger capacity")
    dataset = TaskDataset(
        records, classes, scale, group_by_canvas(canvases), capacity, 1 + len(classes), {}
    )
    draws = rng or np.random.default_rng(0)
    flips = (rng is not None) & (draws.random(len(images)) < 0.5)
    keys = draws.integers(1 << 32, size=(len(images), 2), dtype=np.uint32)
    return dataset.read(canvas, range(len(images)), flips.tolist(), keys)
