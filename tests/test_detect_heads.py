"""A step stacks its heads, so that its programs do not multiply with the old tasks."""

from dataclasses import replace
from functools import cache

import detectors
import jax
import numpy as np
import pytest
import shapes
from detectors import task_data, valid_rows

from jaxinc.detect import Learner
from jaxinc.detect.methods import METHODS
from jaxinc.nn.state import get_arrays, set_arrays

SHAPES = [(64, 64), (84, 64), (64, 96), (112, 64), (64, 150), (220, 64)]  # a canvas for each
same = np.testing.assert_array_equal


def settings(method="afd", **more):
    return METHODS[method].make_settings(shapes.SETTINGS, {"memory": 3, "batch_size": 1}, more)


@cache
def ten_tasks():
    """Task k has k + 1 classes, and its own shapes and scale. Only task 4 has no exemplars."""
    steps = [
        task_data(
            f"task{k}",
            [f"class{number}" for number in range(k + 1)],
            settings(scale=48 + 4 * k, memory=3 * (k != 4)),
            (SHAPES * 2)[k % 6 : k % 6 + 3],
        )
        for k in range(10)
    ]
    return detectors.untrained(*steps)


def count_programs(updates):
    """The trees and shapes of batches that differ. `jax.pmap` compiles one program for each."""
    trees = map(jax.tree.flatten, updates)
    return len({(tree, *((a.shape, a.dtype) for a in arrays)) for arrays, tree in trees})


@pytest.mark.parametrize(("method", "programs"), [("finetune", 2), ("afd", 2), ("lwf", 4)])
def test_ten_old_tasks_share_a_few_programs(monkeypatch, method, programs):
    """The exemplars take two canvases. `lwf` also meets an old head that does not train."""
    stages, model = detectors.skip_training(monkeypatch), ten_tasks()
    data = task_data("new", ["x", "y"], settings(method), [(64, 64)] * 90)
    Learner(model, [data]).fit(METHODS[method]())
    (updates,) = stages
    assert count_programs(updates) <= programs

    parts = [(role.exemplars, rows) for update in updates for role, rows in update.items()]
    assert len({rows.head.item(0) for exemplars, rows in parts if exemplars}) == 9
    teachers = {rows.teacher.item(0) for exemplars, rows in parts if not exemplars}
    assert len(teachers) == (10 if method == "lwf" else 1)
    for exemplars, rows in parts:  # the slots beyond a task's classes are never a target
        targets = valid_rows(rows).targets
        count = [1, 2, 3, 4, 6, 7, 8, 9, 10][rows.head.item(0)] if exemplars else 2
        assert targets.slots.max() <= count
        assert (~targets.unlabelled).sum() == count and not targets.unlabelled[0, count]


def test_new_images_of_every_shape_take_three_canvases(monkeypatch):
    stages = detectors.skip_training(monkeypatch)
    data = task_data("new", ["x"], settings(), SHAPES * 15)
    Learner(ten_tasks(), [data]).fit(METHODS["afd"]())
    assert count_programs(stages[0]) == 3 * 2


@pytest.mark.parametrize(
    ("method", "task", "trained"),
    [
        ("afd", "new", [0, 1, 2, 3, 5, 6, 7, 8, 9, 10]),
        ("lwf", "task2", [0, 1, 2, 3, 5, 6, 7, 8, 9]),
        ("finetune", "task4", range(10)),
        ("frozen", "task2", [2]),
        ("frozen", "new", [10]),
    ],
)
def test_each_head_comes_back_unpadded_and_an_idle_one_untouched(
    monkeypatch, method, task, trained
):
    def fit(module, *arguments, **options):
        """Add one to every array in training, padding included."""
        set_arrays(module, {name: array + 1 for name, array in get_arrays(module).items()})
        return {}

    monkeypatch.setattr("jaxinc.core.learner.fit", fit)
    model = ten_tasks()
    own = model.task(task).settings if task in model.names else settings(method)
    data = task_data(task, [f"class{number}" for number in range(6)], own, [(64, 64)], seed=1)
    learner = Learner(replace(model, method=method), [data])
    start = learner.model
    learner.fit(METHODS[method]())
    for index, (before, after) in enumerate(zip(start.tasks, learner.model.tasks, strict=True)):
        assert after.head["deltas.bias"].shape == (4 * (1 + len(after.classes)),)
        moved = {name: array + (index in trained) for name, array in before.head.items()}
        jax.tree.map(same, after.head, moved)
    assert (learner.model.network is model.network) == (method == "frozen")
