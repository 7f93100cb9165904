"""A detector's whole state, and its stored form."""

from collections.abc import Sequence
from dataclasses import asdict, dataclass, field, replace
from functools import cached_property, reduce
from typing import Any, Self

import jax
import numpy as np

from jaxinc.core.model import Model
from jaxinc.core.names import FormerNames, record_removal, record_rename
from jaxinc.core.state import Codec
from jaxinc.data.decoding import fill_in
from jaxinc.data.images import Picture
from jaxinc.data.records import class_name
from jaxinc.data.sources import Pictures
from jaxinc.detect import inference
from jaxinc.detect.frozen import inference as frozen
from jaxinc.detect.frozen.network import FrozenNetwork
from jaxinc.detect.frozen.task import FrozenTask
from jaxinc.detect.module import FasterRCNN, TaskInfo
from jaxinc.detect.network import Network
from jaxinc.detect.results import Detected
from jaxinc.detect.settings import Settings
from jaxinc.detect.task import CODEC, Task
from jaxinc.errors import UserError
from jaxinc.metrics.precision import ScoredBoxes
from jaxinc.nn.factory import BackboneConfig
from jaxinc.nn.precision import Precision
from jaxinc.store.checkpoints import hash_arrays
from jaxinc.store.generations import Groups
from jaxinc.utils.config import suggest
from jaxinc.utils.names import find_name, require_distinct

DESIGNS: dict[str, tuple[type[Network], type[Task]]] = {
    "c4": (Network, Task),
    "frozen": (FrozenNetwork, FrozenTask),
}
# Fixed settings that only say where the first weights came from. Merged tasks can differ in these.
_SOURCE_KEYS = "backbone", "pretrained", "weights", "seed"


@dataclass(frozen=True, repr=False, eq=False, kw_only=True)
class DetectorModel(Model):
    """A detector, as `jaxinc.load` returns it.

    Attributes:
        settings: Those with which it was created, from which each new task starts.
        network: The backbone.
        tasks: Each with its head, its settings and its exemplars.
        former_names: What its tasks were called before they were renamed.
    """

    kind = "detector"
    settings: Settings
    network: Network
    tasks: tuple[Task, ...] = ()
    former_names: FormerNames = field(default_factory=dict)

    @property
    def names(self) -> list[str]:
        """Those of its tasks."""
        return [task.name for task in self.tasks]

    @property
    def classes(self) -> list[str]:
        """Those of all tasks, each once."""
        return list(dict.fromkeys(name for task in self.tasks for name in task.classes))

    def build(self, precision: Precision) -> FasterRCNN:
        """Return a module in training mode around its arrays, with all its tasks."""
        module = self.network.build(precision)
        module.heads.extend([self.network.build_head(task) for task in self.tasks])
        module.task_info = tuple(TaskInfo(t.name, t.classes, t.limits) for t in self.tasks)
        return module

    @cached_property
    def module(self) -> FasterRCNN:
        """A `FasterRCNN` in evaluation mode. It takes images that are at a task's scale already.

        It is a copy, so training it leaves the model alone.
        """
        module = self.build(self.settings.precision)
        module.eval()
        return jax.tree.map(jax.numpy.asarray, module)

    @property
    def codec(self) -> Codec:
        return CODEC

    def features(self, images: Pictures) -> np.ndarray:
        """Return the mean of the map that the heads read, for each of `images`: [n, channels]."""
        pool = (frozen if self.is_frozen else inference).pool_features
        return pool(self.network, self.open_images(images), self.settings)

    def has_learned(self, digest: bytes) -> bool:
        return any(digest in task.seen for task in self.tasks)

    @property
    def is_frozen(self) -> bool:
        """Whether it is the configuration on a frozen backbone, and not the paper's C4."""
        return isinstance(self.network, FrozenNetwork)

    def detect(self, images: Sequence[Picture], task: str) -> list[ScoredBoxes]:
        """Return one task's detections in each image, at all scores, as `predict` finds them."""
        model = self if self.is_frozen else self.only(task)
        return model._detect_all(self.open_images(images))[task]

    def _detect_all(self, images: Sequence[Picture]) -> dict[str, list[ScoredBoxes]]:
        detect = (frozen if self.is_frozen else inference).detect
        return detect(self.network, images, self.tasks)

    def predict(self, images: Pictures, min_score: float = inference.MIN_SCORE) -> list[Detected]:
        """Return the detections from `min_score` up in each of `images`, given as to `predict`."""
        pictures = self.open_images(images)
        return inference.join_tasks(self._detect_all(pictures), pictures, self.tasks, min_score)

    def task(self, name: str) -> Task:
        """Return the task that is called `name`, or else that once was."""
        if (name := class_name(name)) not in self.names:
            name = self.former_names.get(name, name)
        return self.tasks[find_name(self.names, name, "task")]

    def only(self, task: str | None) -> Self:
        """Return it with just that task, if one is named."""
        return self if task is None else replace(self, tasks=(self.task(task),))

    def with_task(self, task: Task) -> Self:
        """Return it with `task` in place of the one of that name, or else after the others."""
        tasks = {other.name: other for other in (*self.tasks, task)}
        return replace(self, tasks=tuple(tasks.values()))

    def _find_holders(self, name: str, within: str | None) -> list[Task]:
        """The tasks that have the class `name`, of all or of the one called `within`."""
        tasks = self.only(within).tasks
        if holders := [task for task in tasks if name in task.classes]:
            return holders
        known = [*(self.names if within is None else ()), *self.only(within).classes]
        raise UserError(f"the model has no task or class {name}: {suggest(name, known)}")

    def rename(self, old: str, new: str, task: str | None = None) -> Self:
        """Return it with a task renamed; or else a class, in every task or within `task`."""
        old, new = class_name(old), class_name(new)
        if task is None and old in self.names:
            require_distinct([*self.names, new])
            tasks = tuple(replace(t, name=new) if t.name == old else t for t in self.tasks)
            return replace(
                self, tasks=tasks, former_names=record_rename(self.former_names, old, new)
            )
        require_distinct([new])
        holders = self._find_holders(old, task)
        return replace(
            self, tasks=tuple(t.rename_class(old, new) if t in holders else t for t in self.tasks)
        )

    def forget(self, name: str, task: str | None = None) -> Self:
        """Return it without a task; or else without a class, and any task that has no other."""
        name = class_name(name)
        tasks: Sequence[Task]
        if task is None and name in self.names:
            if self.task(name).classes != (name,) and name in self.classes:
                raise UserError(
                    f"{name} is both a task and a class: pass --task to drop the class, "
                    "or rename the task to drop that"
                )
            tasks = [other for other in self.tasks if other.name != name]
        else:
            holders = self._find_holders(name, task)
            tasks = [t.remove_class(name) if t in holders else t for t in self.tasks]
        if not (tasks := tuple(other for other in tasks if other.classes)):
            raise UserError(f"{name} is all that the model knows: delete its folder instead")
        former_names = self.former_names
        for gone in set(self.names) - {other.name for other in tasks}:
            former_names = record_removal(former_names, gone)
        return replace(self, tasks=tasks, former_names=former_names)

    def merge(self, others: Sequence[Model]) -> Self:
        """Return it with the tasks of `others` after its own, each exactly as it is.

        Args:
            others: Detectors with its method and its backbone, bit for bit.

        Returns:
            A model with its settings, and the sum of all their steps.
        """
        models, owners = [self], dict.fromkeys(self.names, self)
        for other in others:
            for earlier in models:
                earlier._require_alike(other)
            assert isinstance(other, type(self))
            self._require_same_network(other)
            if name := next((name for name in other.names if name in owners), None):
                raise UserError(
                    f"{owners[name].title} and {other.title} both have a task called {name}: "
                    "give one another name with `jaxinc rename`"
                )
            models.append(other)
            owners |= dict.fromkeys(other.names, other)
        # A former name stays unless it is another model's task, or would lead to two tasks.
        heirs: dict[str, list[str]] = {}
        for model in models:
            for former, present in model.former_names.items():
                if owners.get(former, model) is model:
                    heirs.setdefault(former, []).append(present)
        return replace(
            self,
            tasks=tuple(task for model in models for task in model.tasks),
            former_names={former: names[0] for former, names in heirs.items() if len(names) == 1},
            decoding=reduce(fill_in, (model.decoding for model in models)),
            steps=sum(model.steps for model in models),
        )

    def _require_same_network(self, other: Self) -> None:
        """Refuse a detector whose heads would read other features or anchors under this one."""

        def identify(model: DetectorModel) -> object:
            manifest, groups = replace(model, tasks=(), former_names={}).pack()
            return manifest, {name: hash_arrays(arrays) for name, arrays in groups.items()}

        for key in self.settings.fixed:
            ours, theirs = getattr(self.settings, key), getattr(other.settings, key)
            if key not in _SOURCE_KEYS and ours != theirs:
                raise UserError(
                    f"{self.title} was made with {key}={ours} and {other.title} with "
                    f"{key}={theirs}: merge models that agree in it"
                )
        if identify(self) != identify(other):
            raise UserError(
                f"the backbones of {self.title} and {other.title} differ or have trained apart, "
                "and a task works only on its own: teach one model the other's data instead"
            )

    def describe(self) -> dict[str, Any]:
        shared = self.settings.model_dump(mode="json")

        def describe_task(task: Task) -> dict[str, Any]:
            own = task.settings.model_dump(mode="json").items()
            return {
                "classes": list(task.classes),
                "scale": task.scale,
                "images": len(task.seen),
                "exemplars": len(task.exemplars),
                "former_names": dict(task.former_names),
                "settings": {key: value for key, value in own if value != shared.get(key)},
            }

        return {
            "method": self.method,
            "steps": self.steps,
            "images": sum(len(task.seen) for task in self.tasks),
            "exemplars": sum(len(task.exemplars) for task in self.tasks),
            "tasks": {task.name: describe_task(task) for task in self.tasks},
            "former_names": dict(self.former_names),
            "settings": shared,
        }

    def pack(self) -> tuple[dict[str, Any], Groups]:
        arrays, entries = {"frozen": self.network.frozen, "backbone": self.network.trained}, []
        for index, task in enumerate(self.tasks):
            entry, groups = task.pack(f"task{index}")
            entries.append(entry)
            arrays |= groups
        config, former_names = asdict(self.network.config), dict(self.former_names)
        manifest = {"design": self.network.design, "backbone": config, "tasks": entries}
        return manifest | {"former_names": former_names}, arrays

    @classmethod
    def unpack(cls, manifest: dict[str, Any], arrays: Groups) -> Self:
        settings = Settings.restore(manifest["settings"])
        config, entries = BackboneConfig.from_json(manifest["backbone"]), manifest["tasks"]
        backbone = arrays.get("frozen", {}), arrays.get("backbone", {})
        network, task = DESIGNS[manifest["design"]]
        return cls(
            method=manifest["method"],
            settings=settings,
            steps=manifest["steps"],
            network=network(config, settings.anchors, *backbone),
            tasks=tuple(task.unpack(entry, arrays, f"task{k}") for k, entry in enumerate(entries)),
            former_names=dict(manifest["former_names"]),
        )
