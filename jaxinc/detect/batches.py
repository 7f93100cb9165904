"""Boxed images as padded batches: new images of one task, and exemplars of one old task."""

from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

import numpy as np

from jaxinc.data.loading import chunks
from jaxinc.detect.canvas import Size, paint, scaled, shared_canvases
from jaxinc.detect.matching import IGNORED, Targets
from jaxinc.detect.model import Labelled, Task
from jaxinc.detect.objective import Role
from jaxinc.detect.settings import Settings
from jaxinc.detect.views import Part
from jaxinc.engine import parallel


class Pool:
    """One task's images, grouped by canvas."""

    def __init__(self, task: Task, images: Sequence[Labelled], canvases: int) -> None:
        self.task, self.images = task, images
        sizes = [scaled(one.boxed.image.size, task.scale) for one in images]
        self.groups = shared_canvases(sizes, task.scale, canvases)
        most = max(len(one.boxed.boxes) for one in images)
        self.capacity = max(1 << (most - 1).bit_length(), 32)

    def epoch(self, size: int, rng: np.random.Generator) -> list[tuple[Size, Sequence[int]]]:
        return [
            (canvas, rows)
            for canvas, group in self.groups.items()
            for rows in chunks(rng.permutation(group).tolist(), size)
        ]

    def draw(self, size: int, rng: np.random.Generator) -> tuple[Size, Sequence[int]]:
        """A batch in which each image is as likely to come first."""
        first = int(rng.integers(len(self.images)))
        canvas, group = next(item for item in self.groups.items() if first in item[1])
        return canvas, rng.permutation(group)[:size].tolist()

    def part(self, canvas: Size, rows: Sequence[int], flip: bool, rng: np.random.Generator) -> Part:
        chosen = [self.images[row] for row in rows]
        flips = (flip & (rng.random(len(rows)) < 0.5)).tolist()
        pixels, sizes = paint([one.boxed.image for one in chosen], self.task.scale, canvas, flips)
        numbers = {name: slot for slot, name in enumerate(self.task.classes, 1)}
        boxes = np.zeros((len(rows), self.capacity, 4), np.float32)
        slots = np.zeros((len(rows), self.capacity), np.int32)
        for row, (boxed, _) in enumerate(chosen):
            own = boxed.boxes * np.tile(sizes[row] / boxed.image.size, 2)
            if flips[row]:
                own[:, ::2] = sizes[row, 0] - own[:, 2::-2]
            boxes[row, : len(own)] = own
            pairs = zip(boxed.labels, boxed.ignored, strict=True)
            slots[row, : len(own)] = [IGNORED if off else numbers[name] for name, off in pairs]
        unlabelled = [[True, *(name not in one.classes for name in numbers)] for one in chosen]
        keys = rng.integers(1 << 32, size=(len(rows), 2), dtype=np.uint32)
        return Part(pixels, sizes, Targets(boxes, slots, np.array(unlabelled)), keys)


class Feed(NamedTuple):
    settings: Settings
    new: dict[int, Pool]  # by task
    exemplars: dict[int, Pool]
    teachers: Sequence[int]  # the old tasks whose heads take turns on the new images

    @property
    def updates(self) -> int:
        groups = [group for pool in self.new.values() for group in pool.groups.values()]
        return sum(-(-len(group) // self.settings.batch_size) for group in groups)

    def epoch(self, epoch: int, rng: np.random.Generator) -> Iterator[tuple[Any, Any]]:
        # Apart, so that the new images come in the same way with exemplars and without.
        settings, (rng, rehearsal) = self.settings, rng.spawn(2)
        planned = [
            (task, *batch)
            for task, pool in self.new.items()
            for batch in pool.epoch(settings.batch_size, rng)
        ]
        for update, index in enumerate(rng.permutation(len(planned)), epoch * len(planned)):
            task, canvas, rows = planned[index]
            teacher = self.teachers[update % len(self.teachers)] if self.teachers else -1
            part = self.new[task].part(canvas, rows, settings.flip, rng)
            parts = {Role(False, task, teacher): parallel.shard(part, settings.batch_size)}
            if self.exemplars:
                old, pool = list(self.exemplars.items())[update % len(self.exemplars)]
                size = settings.exemplar_batch
                part = pool.part(*pool.draw(size, rehearsal), settings.flip, rehearsal)
                parts[Role(True, old, old if self.teachers else -1)] = parallel.shard(part, size)
            yield {r: both[0] for r, both in parts.items()}, {r: m for r, (_, m) in parts.items()}
