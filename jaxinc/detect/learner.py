"""What a detection method works with during one step: new or continued heads, and equation 2."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import jax
import numpy as np
from flax import nnx

from jaxinc.core import learner as base
from jaxinc.core.state import TracedState, collect_state
from jaxinc.data.records import BoxedImage
from jaxinc.detect import exemplars
from jaxinc.detect.inference import detect
from jaxinc.detect.loader import Loader
from jaxinc.detect.model import DetectorModel
from jaxinc.detect.objective import NEW, OLD, TEACHER, DetectorObjective, Teacher
from jaxinc.detect.settings import Settings
from jaxinc.detect.task import CODEC, Task, TrainingImage
from jaxinc.errors import UserError
from jaxinc.metrics.precision import ScoredBoxes, overlaps
from jaxinc.nn.state import add_prefix, freeze, get_arrays
from jaxinc.utils.progress import log
from jaxinc.utils.text import plural

_PRESENT = 0.3  # the score from which an unlabelled object of a known class counts as there


@dataclass(frozen=True)
class TaskData:
    """What one task learns in a step.

    Attributes:
        task: Its name.
        settings: Its settings from now on.
        images: The new images.
        classes: Those that its head is to have a slot for.
        labelled: Those that the images' data set labels, so that no box means no object.
        known: The data's other images, which the task has learned as they are.
        validation: The data's validation split, which may be empty. None asks for no score.
    """

    task: str
    settings: Settings
    images: Sequence[BoxedImage]
    classes: tuple[str, ...]
    labelled: tuple[str, ...]
    known: Sequence[BoxedImage] = ()
    validation: Sequence[BoxedImage] | None = None


def add_pseudo_labels(
    images: Sequence[BoxedImage], found: Sequence[ScoredBoxes], absent: Sequence[str]
) -> list[BoxedImage]:
    """Return `images` with what was `found` of the `absent` classes, which they do not label."""
    completed, added = list(images), 0
    for row, detections in enumerate(found):
        for box, label, score in zip(*detections, strict=True):
            taken = overlaps(box[None], completed[row].boxes)[0].max(initial=0) > 0.3
            if label in absent and score >= _PRESENT and not taken:
                completed[row], added = completed[row].add_box(box, label), added + 1
    log.warning(
        "the data does not label %s, so the model supplied %s of its own. "
        "If the images are fully labelled, list all their classes with --classes",
        ", ".join(absent),
        plural(added, "box"),
    )
    return completed


class Learner(base.Learner[DetectorModel]):
    """A working copy of a detector that already has a head and slots for all that the step shows.

    Attributes:
        data: What each task learns. There are several only for a method that is not incremental.
        model: The detector as it now stands.
    """

    transient = TaskData, DetectorModel

    def __init__(
        self, model: DetectorModel, data: Sequence[TaskData], scratch: Path | None = None
    ) -> None:
        super().__init__(model, scratch)
        self.data, self.model = data, model
        self.settings = data[0].settings
        for one in data:
            self.model = self.model.with_task(self._prepare_task(one))
        self._untrained = self.model.tasks  # the teacher's heads, however often a method fits

    def _add_classes(self, data: TaskData) -> Task:
        """The task, new or known, with a slot for each of the data's classes."""
        module = self.model.build(None)
        rngs = self.settings.make_rngs("head", self.step, data.task)
        if data.task in self.model.names:
            task = self.model.task(data.task)
            added = [name for name in data.classes if name not in task.classes]
            module.add_classes(added, task.name, rngs=rngs)
        else:
            task = Task(data.task, data.settings, head={})
            module.add_task(task.name, data.classes, rngs=rngs)
        head = get_arrays(module.heads[list(module.tasks).index(task.name)])
        return replace(task, head=jax.device_get(head), classes=module.tasks[task.name])

    def _prepare_task(self, data: TaskData) -> Task:
        """The task with the data's classes and settings, and with its images as learned."""
        task = self._add_classes(data)
        if task.name in self.before.names:
            # A class may have been forgotten, and its old images must not pass for learned.
            added = task.classes[len(self.before.task(task.name).classes) :]
            fresh = {name: f"{name}\0{self.step}" for name in added}
            task = replace(task, first_names={**task.first_names, **fresh})
        seen = {boxed.image.digest: task.hash_boxes(boxed) for boxed in data.images}
        return replace(
            task,
            settings=data.settings,
            max_objects=max(task.max_objects, *(len(boxed.objects) for boxed in data.images)),
            seen={**task.seen, **seen},
            # An exemplar whose boxes for the same classes have been corrected is out of date.
            exemplars=tuple(
                one
                for one in task.exemplars
                if one.boxed.image.digest not in seen or not set(one.classes) & set(data.labelled)
            ),
        )

    def _add_pseudo_labels(self, data: TaskData) -> list[TrainingImage]:
        """Where a known task's data leaves some classes unlabelled, the model supplies boxes."""
        images = list(data.images)
        task = self.before.task(data.task) if data.task in self.before.names else None
        if task and (absent := [name for name in task.classes if name not in data.labelled]):
            results = detect(self.before.network, [boxed.image for boxed in images], [task])
            images = add_pseudo_labels(images, results[task.name], absent)
        classes = (*data.labelled, *(task.classes if task else ()))
        return [TrainingImage(boxed, classes, self.step) for boxed in images]

    def _make_teacher(self, loader: Loader, state: list[Any]) -> Teacher:
        slots = {task.name: 1 + len(task.classes) for task in self.before.tasks}
        names = [self.model.names[index] for index in loader.stacks[TEACHER]]
        return Teacher(
            params=add_prefix(self.before.network.trained, "backbone."),
            heads=loader.stack_heads(TEACHER, self._untrained),
            state=state,
            slots=np.array([slots.get(name, 0) for name in names], np.int32),
        )

    def fit(self, method: Any) -> None:
        """Train on equation 2, with `method.distil` as its last term and a fresh optimiser."""
        model, settings, network = self.model, self.settings, self.model.network
        new = {model.names.index(data.task): self._add_pseudo_labels(data) for data in self.data}
        shared = not (method.frozen and self.before.tasks)  # whether the backbone trains
        # A head with nothing to train on stays out, so that no decay or momentum reaches it.
        rehearsed = [
            k for k, task in enumerate(model.tasks) if task.exemplars and (shared or k in new)
        ]
        known = range(len(self.before.tasks) if shared and method.distils() else 0)
        teachers = known if method.every_head else [k for k in new if k in known] or known[-1:]
        loader = Loader(model.tasks, new, rehearsed, teachers, settings, network.stride)

        module = network.build(settings.precision)
        if not shared:
            freeze(module.backbone)
        stacks = [stack for stack in (NEW, OLD) if loader.stacks[stack]]
        module.heads = nnx.List(
            [network.head_structure.merge(loader.stack_heads(k)) for k in stacks]
        )
        state = collect_state(method, CODEC, (base.Learner, *self.transient)) if teachers else {}
        static, arrays = TracedState.split(state)
        own = settings if teachers and method.reads_own_settings() else None
        recipe = type(method) if teachers else None
        self._train(
            module,
            DetectorObjective(settings.step_settings(), recipe, own, static),
            loader.epoch,
            self._make_teacher(loader, arrays) if teachers else None,
            lr=settings.lr,
            epochs=settings.count_epochs(loader.updates),
            updates_per_epoch=loader.updates,
        )

        tasks = list(model.tasks)
        for stack in stacks:
            trained = jax.device_get(get_arrays(module.heads[stack]))
            for index, head in loader.unstack_heads(stack, trained).items():
                tasks[index] = replace(tasks[index], head=head)
        network = network.update(module) if shared else network
        self.model = replace(model, network=network, tasks=tuple(tasks))

    def update_exemplars(self) -> None:
        """Choose the exemplars of each task in `data`, from its old ones and its new images."""
        for data in self.data:
            new = [TrainingImage(boxed, data.labelled, self.step) for boxed in data.images]
            task, rng = self.model.task(data.task), self.rng("exemplars", self.step)
            self.model = self.model.with_task(exemplars.update_exemplars(task, new, rng))

    @property
    def exemplars(self) -> list[TrainingImage]:
        """Those of all tasks, each with the arrays that were attached to it as its `extras`."""
        return [one for task in self.model.tasks for one in task.exemplars]

    def attach(self, exemplars: Sequence[TrainingImage], **arrays: Sequence[Any]) -> None:
        """Keep arrays with some of `self.exemplars`. A loss sees them as `pair.part.extras`.

        Args:
            exemplars: n exemplars.
            **arrays: For each name, n arrays of one shape. They stay as they are under a flip.
        """
        updated = {
            one: replace(
                one, extras=CODEC.copy({**one.extras, **dict(zip(arrays, own, strict=True))})
            )
            for one, *own in zip(exemplars, *arrays.values(), strict=True)
        }
        for task in self.model.tasks:
            kept = tuple(updated.get(one, one) for one in task.exemplars)
            self.model = self.model.with_task(replace(task, exemplars=kept))
        for name in arrays:
            shapes = {np.shape(one.extras[name]) for one in self.exemplars if name in one.extras}
            if len(shapes) > 1:
                raise UserError(
                    f"the exemplars' {name} has the shapes {min(shapes)} and {max(shapes)}: "
                    "pad it to one shape for all tasks"
                )

    def run(self, method: Any) -> DetectorModel:
        method.learn(self)
        return self.model
