"""The detector as a Flax module."""

from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

import jax.numpy as jnp
from flax import nnx
from jax import Array

from jaxinc.detect.head import Detections, Limits
from jaxinc.detect.ops.boxes import RATIOS, STRIDE
from jaxinc.detect.settings import ANCHORS, StepSettings
from jaxinc.detect.task_head import TaskHead, later_stages
from jaxinc.detect.views import DetectorOutputs
from jaxinc.errors import UserError
from jaxinc.nn.backbone import Backbone, FeatureInfo
from jaxinc.nn.factory import Factory, resolve_backbone
from jaxinc.nn.norm import freeze_batch_norm
from jaxinc.nn.precision import Precision, cast
from jaxinc.nn.state import freeze
from jaxinc.utils.names import find_name, require_distinct


class TaskInfo(NamedTuple):
    """What a `FasterRCNN` knows of a task beside its head."""

    name: str
    classes: tuple[str, ...] = ()  # from slot 1 on
    limits: Limits = Limits()


def _choose_map(backbone: Backbone) -> FeatureInfo:
    """The last map whose stride is at most 16, or else the first."""
    if not backbone.feature_info:
        raise UserError(
            "a detector needs a feature map: let the backbone return one, or define feature_maps"
        )
    fine = [info for info in backbone.feature_info if info.stride <= STRIDE]
    return fine[-1] if fine else backbone.feature_info[0]


class FasterRCNN(nnx.Module):
    """Faster R-CNN with one shared backbone, and an RPN and a box head for each task.

    It reads the backbone's last map whose stride is at most 16. Every BatchNorm is frozen, and so
    are a ResNet's stem and first stage: these are `jaxinc.nn.Frozen` arrays, which `nnx.Param` does
    not select. After a change to its tasks or classes, make a new `nnx.Optimizer`.

    Args:
        backbone: A name or a factory, as for `jaxinc.nn.create_backbone`, or a module to copy.
        tasks: The classes of its first tasks, by name.
        anchors: The anchors' sides in pixels, each at ratios of ½, 1 and 2.
        pretrained: Whether a backbone that is given by name loads its weights.
        precision: The type of the feature maps. Boxes, scores and losses are always float32.
        rngs: The source of random weights.

    Attributes:
        backbone: A `jaxinc.nn.Backbone`.
        feature: The name, stride and channels of the map that the heads read.
        heads: Each task's layers, in the order of `tasks`.

    Example:
        >>> import jax, numpy as np
        >>> from flax import nnx
        >>> from jaxinc.detect import FasterRCNN
        >>> rngs = nnx.Rngs(0)
        >>> model = FasterRCNN("resnet18", {"pets": ["cat", "dog"]}, rngs=rngs)
        >>> model.add_task("cars", ["car"], rngs=rngs)
        >>> pixels = np.zeros((2, 160, 224, 3), np.uint8)
        >>> jax.eval_shape(lambda x: model(x, task="pets"), pixels).boxes.shape
        (2, 100, 4)
    """

    def __init__(
        self,
        backbone: str | Factory | nnx.Module = "resnet18",
        tasks: Mapping[str, Sequence[str]] | None = None,
        *,
        anchors: Sequence[float] = ANCHORS,
        pretrained: bool = True,
        precision: Precision = "float32",
        rngs: nnx.Rngs,
    ) -> None:
        self.backbone = nnx.clone(resolve_backbone(backbone, pretrained=pretrained, rngs=rngs))
        self.feature = _choose_map(self.backbone)
        freeze_batch_norm(self.backbone)
        if stages := later_stages(self.backbone, self.feature):  # which each new head copies
            stem = [getattr(self.backbone, name) for name in ("conv1", "layer1")]
            for layers in *stem, *stages:
                freeze(layers)
        self.anchors, self.precision = tuple(map(float, anchors)), precision
        self.heads: nnx.List[TaskHead] = nnx.List()
        self.task_info: tuple[TaskInfo, ...] = ()
        for name, classes in (tasks or {}).items():
            self.add_task(name, classes, rngs=rngs)

    @property
    def tasks(self) -> dict[str, tuple[str, ...]]:
        """Each task's classes, by its name. The first class is slot 1."""
        return {info.name: info.classes for info in self.task_info}

    def feature_map(self, pixels: Array, sizes: Array | None = None) -> Array:
        """Compute the map that all heads share.

        Args:
            pixels: RGB values from 0 to 255, [n, h, w, 3], with each image at the top left.
            sizes: [n, 2], each image's width and height, if it does not fill the array.

        Returns:
            [n, h / stride, w / stride, channels].
        """
        images = self.backbone.normalize(jnp.asarray(pixels))
        if sizes is not None:
            down, across = (
                jnp.arange(pixels.shape[2 - k])[None] < sizes[:, k, None] for k in (1, 0)
            )
            images = jnp.where(down[:, :, None, None] & across[:, None, :, None], images, 0)
        return self._encode(images)

    def _encode(self, images: Array) -> Array:
        return self.backbone.feature_map(cast(images, self.precision), self.feature.name)

    def outputs(
        self,
        pixels: Array,
        sizes: Array | None = None,
        task: str | None = None,
        settings: StepSettings | None = None,
    ) -> DetectorOutputs:
        """Run the backbone, and return the outputs from which a task's losses are computed.

        Args:
            pixels: As for `feature_map`, like `sizes`.
            sizes: [n, 2].
            task: Whose head to use. By default, the last one's.
            settings: Of the proposals and the losses. By default, `StepSettings()`.
        """
        features = self.feature_map(pixels, sizes)
        if sizes is None:
            sizes = jnp.tile(jnp.float32(pixels.shape[2:0:-1]), (len(pixels), 1))
        return self._view(self.heads[self._find(task)], features, jnp.asarray(sizes), settings)

    def _view(
        self, head: TaskHead, features: Array, sizes: Array, settings: StepSettings | None
    ) -> DetectorOutputs:
        return DetectorOutputs(head, features, sizes, self.anchors, settings or StepSettings())

    def __call__(
        self,
        pixels: Array,
        sizes: Array | None = None,
        task: str | None = None,
        limits: Limits | None = None,
    ) -> Detections:
        """Detect one task's classes.

        Args:
            pixels: As for `outputs`, like `sizes` and `task`. They are not resized.
            sizes: [n, 2].
            task: By default, the last.
            limits: How many boxes each stage keeps. By default, the task's own.

        Returns:
            `boxes` [n, count, 4], `slots` [n, count] and `scores` [n, count], the best first.
        """
        limits = limits or self.task_info[self._find(task)].limits
        return self.outputs(pixels, sizes, task).detect(limits)

    def make_head(self, rngs: nnx.Rngs) -> TaskHead:
        """Return a new head for this backbone, with no class."""
        return TaskHead(self.backbone, self.feature, len(self.anchors) * len(RATIOS), rngs=rngs)

    def add_task(self, name: str, classes: Sequence[str], *, rngs: nnx.Rngs) -> None:
        """Append a head for `classes`, in place. A C4 RPN starts as the last task's."""
        require_distinct([*self.tasks, name])
        require_distinct(classes)
        head = self.make_head(rngs)
        if self.heads and self.anchors:
            head.rpn = nnx.clone(self.heads[-1].rpn)
        self.heads.append(head)
        self.task_info = (*self.task_info, TaskInfo(name))
        self.add_classes(classes, name, rngs=rngs)

    def remove_task(self, name: str) -> None:
        """Drop a task and its head, in place."""
        index = self._find(name)
        self.heads = nnx.List([head for k, head in enumerate(self.heads) if k != index])
        self.task_info = self.task_info[:index] + self.task_info[index + 1 :]

    def rename_task(self, old: str, new: str) -> None:
        """Give a task another name, in place."""
        require_distinct([new if name == old else name for name in self.tasks])
        self._update(self._find(old), name=new)

    def add_classes(self, names: Sequence[str], task: str | None = None, *, rngs: nnx.Rngs) -> None:
        """Append a slot for each of `names` to a task's head, by default the last, in place."""
        index = self._find(task)
        classes = *self.task_info[index].classes, *require_distinct(names)
        self._update(index, classes=require_distinct(classes))
        if names:
            self.heads[index].add_slots(len(names), rngs=rngs)

    def remove_class(self, name: str, task: str | None = None) -> None:
        """Drop a class from a task's head, in place. The later slots move down."""
        index = self._find(task)
        classes = self.task_info[index].classes
        slot = 1 + find_name(classes, name, "class")
        self.heads[index].remove_slot(slot)
        self._update(index, classes=classes[: slot - 1] + classes[slot:])

    def rename_class(self, old: str, new: str, task: str | None = None) -> None:
        """Give one of a task's classes another name, in place."""
        classes = self.task_info[index := self._find(task)].classes
        find_name(classes, old, "class")
        self._update(index, classes=require_distinct([new if c == old else c for c in classes]))

    def _find(self, task: str | None) -> int:
        if not self.task_info:
            raise UserError("the model has no task yet: call add_task")
        return (
            len(self.task_info) - 1 if task is None else find_name(list(self.tasks), task, "task")
        )

    def _update(self, index: int, **changes: Any) -> None:
        info = self.task_info
        self.task_info = (*info[:index], info[index]._replace(**changes), *info[index + 1 :])
