"""What the compiled step computes for a detector: equation 2.

Heads are stacked, and a batch says by an index which it needs. So one program serves any number of
old tasks. The module in training has the stack of the tasks that get new images as `heads[NEW]`,
and that of the other tasks with exemplars, if there are any, as `heads[OLD]`.
"""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from flax import nnx
from jax import Array, lax

from jaxinc.core.state import TracedState, instantiate
from jaxinc.detect.losses import distillation_weight
from jaxinc.detect.module import FasterRCNN
from jaxinc.detect.settings import Settings, StepSettings
from jaxinc.detect.task_head import TaskHead
from jaxinc.detect.views import Batch, DetectorOutputs, Pair
from jaxinc.nn.state import Arrays, get_arrays, split, with_arrays
from jaxinc.train.step import Term

NEW, OLD, TEACHER = range(3)  # the stacks


class Role(NamedTuple):
    """A part's key in an update's batch. Being a key, it is static."""

    exemplars: bool
    stack: int  # that holds the head of the images' task
    rehearsed_stack: int  # that holds the student's version of the teacher's head


class Rows(NamedTuple):
    """One part of an update's batch. Each index is the same for all the valid rows."""

    batch: Batch
    valid: Any  # bool [n]
    head: Any  # int [n]: into `Role.stack`
    rehearsed: Any  # into `Role.rehearsed_stack`
    teacher: Any  # into the teacher's stack


class Teacher(NamedTuple):
    """The model before this step, and the method's state."""

    params: Arrays  # the backbone's
    heads: Arrays  # stacked
    state: list[Any]  # the arrays of a `TracedState`
    slots: Any  # int, for each head: the background, and the classes that it had learned


def _select(stack: TaskHead, indices: Array) -> TaskHead:
    return jax.tree.map(lambda array: lax.dynamic_index_in_dim(array, indices[0], 0, False), stack)


def weigh_distillation(method: Any, pair: Pair) -> dict[str, Array]:
    """Return each of the method's distillation losses times λ, [n], by the name of its term."""
    if (losses := method.distil(pair)) is None:
        return {}
    settings, cells = pair.student.settings, pair.student.cells
    weight: Array | float | None = settings.distil
    if weight is None:
        weight = distillation_weight(pair.teacher.map, cells, settings.distil_relative)
    named = (
        {f"distillation/{k}": v for k, v in losses.items()}
        if isinstance(losses, Mapping)
        else {"distillation": losses}
    )
    return {name: jnp.broadcast_to(weight * loss, len(cells)) for name, loss in named.items()}


@dataclass(frozen=True)
class DetectorObjective:
    """A loss function for `jaxinc.train.fit`. Equal ones share a compiled step."""

    settings: StepSettings
    method: type[Any] | None  # None without a teacher, so that all methods are equal
    method_settings: Settings | None  # None if it reads only `settings`, so that more are equal
    state: TracedState

    def __call__(
        self, module: FasterRCNN, parts: Mapping[Role, Rows], teacher: Teacher | None = None
    ) -> dict[str, Term]:
        terms: dict[str, Term] = {}
        distilled: dict[str, list[tuple[Array, Array]]] = {}
        for role, rows in parts.items():
            batch = rows.batch
            head = _select(module.heads[role.stack], rows.head)
            features = module.feature_map(batch.pixels, batch.sizes)
            student = DetectorOutputs(head, features, batch.sizes, module.anchors, self.settings)
            prefix = "exemplars/" if role.exemplars else ""
            terms |= {prefix + k: (loss, rows.valid) for k, loss in student.losses(batch).items()}
            if teacher is not None:
                for name, loss in self._distil(module, student, role, rows, teacher).items():
                    distilled.setdefault(name, []).append((loss, rows.valid))
        # Distillation is one mean over both parts, where the detection losses have one for each.
        for name, pairs in distilled.items():
            losses, valid = zip(*pairs, strict=True)
            terms[name] = jnp.concatenate(losses), jnp.concatenate(valid)
        return terms

    def _distil(
        self, module: FasterRCNN, student: DetectorOutputs, role: Role, rows: Rows, teacher: Teacher
    ) -> dict[str, Array]:
        """Each image's distillation losses, times λ."""
        before = with_arrays(module, teacher.params)  # it shares the frozen layers, which run once
        before.eval()
        stacks = {
            **dict(enumerate(module.heads)),
            TEACHER: split(student.head)[0].merge(teacher.heads),
        }
        features = before.feature_map(rows.batch.pixels, rows.batch.sizes)
        pair = Pair(
            student=student,
            rehearsed=replace(student, head=_select(stacks[role.rehearsed_stack], rows.rehearsed)),
            teacher=replace(
                student,
                head=_select(stacks[TEACHER], rows.teacher),
                features=features,
                learned_slots=teacher.slots[rows.teacher[0]],
            ),
            part=rows.batch,
            params={k: v for k, v in get_arrays(module, nnx.Param).items() if k in teacher.params},
            teacher_params=teacher.params,
        )
        assert self.method is not None
        method = instantiate(self.method, self.method_settings, self.state.merge(teacher.state))
        return weigh_distillation(method, pair)
