"""The updates of a detector's step: new images of one task, and exemplars of one task."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from functools import partial

import numpy as np

from jaxinc.detect.batches import TaskDataset, box_capacity
from jaxinc.detect.canvas import Size, choose_canvas, group_by_canvas, share_canvases
from jaxinc.detect.objective import NEW, OLD, TEACHER, Role, Rows
from jaxinc.detect.settings import Settings
from jaxinc.detect.task import Task, TrainingImage
from jaxinc.detect.task_head import resize_slots
from jaxinc.nn.state import Arrays
from jaxinc.train.parallel import ShardedBatch
from jaxinc.utils.arithmetic import ceil_div

Reader = Callable[[], ShardedBatch]

_NEW_CANVASES, _EXEMPLAR_CANVASES = 3, 2  # each pair of them is a compiled program


class Loader:
    """Plans which heads a step stacks, and yields the batches that index them.

    Args:
        tasks: All of the model's, of which the other arguments hold indices.
        new: The new images of each task that has some.
        rehearsed: The tasks whose exemplars take turns in the updates.
        teachers: The tasks whose old heads take turns on the new images. Empty for no teacher.
        settings: The step's.
        stride: That of the backbone's map.

    Attributes:
        stacks: The tasks in each stack of heads.
    """

    def __init__(
        self,
        tasks: Sequence[Task],
        new: Mapping[int, Sequence[TrainingImage]],
        rehearsed: Sequence[int],
        teachers: Sequence[int],
        settings: Settings,
        stride: int,
    ) -> None:
        self._tasks, self._teachers, self._settings = tasks, teachers, settings
        self.stacks = {
            NEW: list(new),
            OLD: [task for task in rehearsed if task not in new],
            TEACHER: sorted({*teachers, *rehearsed}) if teachers else [],
        }
        # Stacks that share a task have one width, so that a loss can compare their outputs.
        old = {*self.stacks[OLD], *self.stacks[TEACHER]}
        groups = [old | set(new)] * 2 if old & set(new) else [set(new), old]
        narrow, wide = (1 + max((len(tasks[k].classes) for k in g), default=0) for g in groups)
        self._slots = {NEW: narrow, OLD: wide, TEACHER: wide}

        exemplars = {task: tasks[task].exemplars for task in rehearsed}
        extras = (item for own in exemplars.values() for one in own for item in one.extras.items())
        self._blanks = {name: np.zeros_like(array) for name, array in extras}

        def choose_canvases(task: int, images: Sequence[TrainingImage]) -> list[Size]:
            return [
                choose_canvas(one.boxed.image.size, tasks[task].scale, stride) for one in images
            ]

        apart = [share_canvases(choose_canvases(*item), _NEW_CANVASES) for item in new.items()]
        self._new = self._make_datasets(new, [canvas for own in apart for canvas in own])
        together = [canvas for item in exemplars.items() for canvas in choose_canvases(*item)]
        self._exemplars = self._make_datasets(
            exemplars, share_canvases(together, _EXEMPLAR_CANVASES)
        )

    def _make_datasets(
        self, images: Mapping[int, Sequence[TrainingImage]], canvases: Sequence[Size]
    ) -> dict[int, TaskDataset]:
        capacity = box_capacity([one.boxed for own in images.values() for one in own])
        datasets = {}
        for index, own in images.items():
            task, groups = self._tasks[index], group_by_canvas(canvases[: len(own)])
            shapes = groups, capacity, self._slots[self._locate(index)[0]], self._blanks
            datasets[index] = TaskDataset(own, task.classes, task.scale, *shapes)
            canvases = canvases[len(own) :]
        return datasets

    def _locate(self, task: int) -> tuple[int, int]:
        """The first stack that holds a task's head, and its place there."""
        return next((key, own.index(task)) for key, own in self.stacks.items() if task in own)

    def stack_heads(self, stack: int, tasks: Sequence[Task] = ()) -> Arrays:
        """Return the arrays of a stack's heads, padded to one width and stacked on a new axis.

        Args:
            stack: Which one.
            tasks: Another version of the tasks, to take the heads from.
        """
        tasks = tasks or self._tasks
        heads = [resize_slots(tasks[k].head, self._slots[stack]) for k in self.stacks[stack]]
        return {name: np.stack([head[name] for head in heads]) for name in heads[0]}

    def unstack_heads(self, stack: int, arrays: Arrays) -> dict[int, Arrays]:
        """Return each task's head from the arrays of a stack: the inverse of `stack_heads`."""
        return {
            task: resize_slots(
                {name: array[place] for name, array in arrays.items()},
                1 + len(self._tasks[task].classes),
            )
            for place, task in enumerate(self.stacks[stack])
        }

    @property
    def updates(self) -> int:
        """The batches in an epoch."""
        groups = [group for dataset in self._new.values() for group in dataset.groups.values()]
        return sum(ceil_div(len(group), self._settings.batch_size) for group in groups)

    def epoch(self, rng: np.random.Generator, epoch: int) -> Iterator[Reader]:
        """Yield a function that reads each update's batch."""
        # Apart, so that the new images come in the same way with exemplars and without.
        settings, (rng, rehearsal) = self._settings, rng.spawn(2)
        planned = [
            (task, *batch)
            for task, dataset in self._new.items()
            for batch in dataset.epoch(settings.batch_size, rng)
        ]
        for update, index in enumerate(rng.permutation(len(planned)), epoch * len(planned)):
            task, canvas, rows = planned[index]
            teacher = self._teachers[update % len(self._teachers)] if self._teachers else task
            read = self._new[task].reader(canvas, rows, settings.batch_size, settings.flip, rng)
            parts = [(False, task, teacher, read)]
            if self._exemplars:
                old, dataset = list(self._exemplars.items())[update % len(self._exemplars)]
                size = settings.exemplar_batch
                read = dataset.reader(
                    *dataset.draw(size, rehearsal), size, settings.flip, rehearsal
                )
                parts.append((True, old, old, read))
            yield partial(self._read, parts)

    def _read(self, parts: Sequence[tuple[bool, int, int, Reader]]) -> ShardedBatch:
        rows = {}
        for exemplars, task, teacher, read in parts:
            (stack, head), (rehearsed_stack, rehearsed) = map(self._locate, (task, teacher))
            place = self.stacks[TEACHER].index(teacher) if self._teachers else 0
            batch, valid = read()
            indices = (np.full(valid.shape, k, np.int32) for k in (head, rehearsed, place))
            rows[Role(exemplars, stack, rehearsed_stack)] = Rows(batch, valid, *indices)
        return ShardedBatch(rows, valid=None)  # each part has its own mask
