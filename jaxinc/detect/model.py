"""A detector's whole state. It is never modified: every change makes a new one."""

from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from typing import NamedTuple

from jaxinc.config import suggest
from jaxinc.data.records import BoxedImage, class_name
from jaxinc.detect.network import without_slot
from jaxinc.detect.settings import Settings
from jaxinc.errors import UserError
from jaxinc.nn.backbone import Arrays


class Labelled(NamedTuple):
    boxed: BoxedImage
    classes: tuple[str, ...]  # those that its data set labels; others may be in view without a box


@dataclass(frozen=True, repr=False, eq=False)
class Task:
    name: str
    scale: int
    head: Arrays
    classes: tuple[str, ...] = ()  # from slot 1 on
    most: int = 0  # objects in one training image
    seen: Mapping[bytes, bytes] = field(default_factory=dict)  # an image's digest → its boxes'
    exemplars: tuple[Labelled, ...] = ()

    def with_class_renamed(self, old: str, new: str) -> "Task":
        if old in self.classes and new in self.classes:
            raise UserError(f"the name '{new}' is taken in {self.name}: choose another")

        def swap(names: tuple[str, ...]) -> tuple[str, ...]:
            return tuple(new if name == old else name for name in names)

        exemplars = [
            Labelled(b.rename_classes({old: new}), swap(names)) for b, names in self.exemplars
        ]
        return replace(self, classes=swap(self.classes), exemplars=tuple(exemplars))

    def without(self, gone: str) -> "Task":
        if gone not in self.classes:
            return self
        classes = tuple(name for name in self.classes if name != gone)
        exemplars = [
            Labelled(boxed.filter_classes(classes), names) for boxed, names in self.exemplars
        ]
        return replace(
            self,
            head=without_slot(self.head, self.classes.index(gone) + 1),
            classes=classes,
            exemplars=tuple(one for one in exemplars if one.boxed.objects),
        )


@dataclass(frozen=True, repr=False, eq=False)
class Detector:
    method: str
    settings: Settings
    fixed: Arrays
    body: Arrays
    tasks: tuple[Task, ...] = ()
    steps: int = 0

    @property
    def names(self) -> list[str]:
        return [task.name for task in self.tasks]

    @property
    def classes(self) -> list[str]:
        """Those of all tasks, each once."""
        return list(dict.fromkeys(name for task in self.tasks for name in task.classes))

    def task(self, name: str) -> Task:
        if (name := class_name(name)) not in self.names:
            raise UserError(f"the model has no task {name}: {suggest(name, self.names)}")
        return self.tasks[self.names.index(name)]

    def only(self, task: str | None) -> "Detector":
        """With just that task, if one is named."""
        return self if task is None else replace(self, tasks=(self.task(task),))

    def _holders(self, name: str, within: str | None) -> list[Task]:
        """The tasks that have the class `name`, of all or of the one called `within`."""
        tasks = self.tasks if within is None else [self.task(within)]
        if holders := [task for task in tasks if name in task.classes]:
            return holders
        known = [*self.names * (within is None), *(c for task in tasks for c in task.classes)]
        raise UserError(f"the model has no task or class {name}: {suggest(name, known)}")

    def renamed(self, old: str, new: str, within: str | None = None) -> "Detector":
        """A task; or else a class, in every task or `within` one."""
        old, new = class_name(old), class_name(new)
        whole = within is None and old in self.names
        if not new.strip() or (whole and new in self.names):
            raise UserError(f"the name '{new}' is taken or empty: choose another")
        if whole:
            tasks = [replace(task, name=new) if task.name == old else task for task in self.tasks]
        else:
            holders = self._holders(old, within)
            tasks = [t.with_class_renamed(old, new) if t in holders else t for t in self.tasks]
        return replace(self, tasks=tuple(tasks))

    def without(self, name: str, within: str | None = None) -> "Detector":
        """Without a task; or else without a class, and any task that has no other."""
        name = class_name(name)
        if within is None and name in self.names:
            if self.task(name).classes != (name,) and any(name in t.classes for t in self.tasks):
                raise UserError(
                    f"{name} is both a task and a class: pass --task to drop the class, "
                    "or rename the task to drop that"
                )
            tasks = [task for task in self.tasks if task.name != name]
        else:
            holders = self._holders(name, within)
            tasks = [task.without(name) if task in holders else task for task in self.tasks]
        return replace(self, tasks=tuple(task for task in tasks if task.classes))
