"""Boxed images as padded batches: new images of one task, and exemplars of one old task."""

from collections.abc import Iterator, Sequence
from functools import partial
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
from jaxinc.engine.training import Loader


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

    def loader(
        self, canvas: Size, rows: Sequence[int], size: int, flip: bool, rng: np.random.Generator
    ) -> Loader:
        """Every host draws the whole batch's random numbers, and reads its own share."""
        flips = flip & (rng.random(len(rows)) < 0.5)
        keys = rng.integers(1 << 32, size=(len(rows), 2), dtype=np.uint32)
        own = list(parallel.share(range(len(rows)), size))
        chosen = [self.images[rows[index]] for index in own]
        return lambda: parallel.shard(
            self._part(canvas, chosen, flips[own].tolist(), keys[own]), size
        )

    def _part(self, canvas: Size, chosen: list[Labelled], flips: list[bool], keys: Any) -> Part:
        pixels, sizes = paint([one.boxed.image for one in chosen], self.task.scale, canvas, flips)
        numbers = {name: slot for slot, name in enumerate(self.task.classes, 1)}
        boxes = np.zeros((len(chosen), self.capacity, 4), np.float32)
        slots = np.zeros((len(chosen), self.capacity), np.int32)
        unlabelled = np.ones((len(chosen), 1 + len(numbers)), bool)
        for row, (boxed, labelled) in enumerate(chosen):
            own = boxed.boxes * np.tile(sizes[row] / boxed.image.size, 2)
            if flips[row]:
                own[:, ::2] = sizes[row, 0] - own[:, 2::-2]
            boxes[row, : len(own)] = own
            pairs = zip(boxed.labels, boxed.ignored, strict=True)
            slots[row, : len(own)] = [IGNORED if off else numbers[name] for name, off in pairs]
            unlabelled[row, 1:] = [name not in labelled for name in numbers]
        return Part(pixels, sizes, Targets(boxes, slots, unlabelled), keys)


class Feed(NamedTuple):
    settings: Settings
    new: dict[int, Pool]  # by task
    exemplars: dict[int, Pool]
    teachers: Sequence[int]  # the old tasks whose heads take turns on the new images

    @property
    def updates(self) -> int:
        groups = [group for pool in self.new.values() for group in pool.groups.values()]
        return sum(-(-len(group) // self.settings.batch_size) for group in groups)

    def epoch(self, epoch: int, rng: np.random.Generator) -> Iterator[Loader]:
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
            load = self.new[task].loader(canvas, rows, settings.batch_size, settings.flip, rng)
            parts = {Role(False, task, teacher): load}
            if self.exemplars:
                old, pool = list(self.exemplars.items())[update % len(self.exemplars)]
                size = settings.exemplar_batch
                load = pool.loader(*pool.draw(size, rehearsal), size, settings.flip, rehearsal)
                parts[Role(True, old, old if self.teachers else -1)] = load
            yield partial(_together, parts)


def _together(loaders: dict[Role, Loader]) -> tuple[Any, Any]:
    parts, masks = zip(*(load() for load in loaders.values()), strict=True)
    return dict(zip(loaders, parts, strict=True)), dict(zip(loaders, masks, strict=True))
