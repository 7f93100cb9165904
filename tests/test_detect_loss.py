"""The detector's whole loss, equations 2 and 6, against NumPy on the networks' raw outputs.

The model knows `one`, with one class, and `three`, with three. Three images and one exemplar go to
two devices, on a canvas that none of them fills, so rows, cells and slots all have padding.
"""

from dataclasses import replace
from functools import cache, partial

import detectors
import equations
import jax
import numpy as np
import pytest
import shapes
from detectors import task_data, valid_rows
from flax import nnx

from jaxinc.detect import Learner
from jaxinc.detect.methods import METHODS
from jaxinc.nn.state import get_arrays, split, with_arrays
from jaxinc.train import TrainStep, loop, parallel

PROPOSALS, SCORED, KEPT = 8, 8, 4
SETTINGS = shapes.SETTINGS | {
    "proposals": PROPOSALS,
    "rois": 64,
    "lwf_rois": [SCORED, KEPT, KEPT],
    "memory": 2,
    "epochs": 2,
}
SIZES = [(70, 64), (90, 64), (80, 64)]  # 5, 6 and 5 cells wide, on a canvas of 96 × 64
OLD = {"one": ["a"], "three": ["b", "c", "d"]}
LAMBDAS = {"lwf": 0.1, "attention": 1000}


def disturb(array):
    """Change each number by up to a fifth, whatever the shape of the array that holds it."""
    array = np.asarray(array)
    return array * (1 + np.sin(array.view(np.uint32)) / 5).astype(np.float32)


@cache
def known():
    """Its outputs are scaled up, so that a wrong head or wrong proposals give another loss."""
    settings, rng = METHODS["afd"].make_settings(SETTINGS), np.random.default_rng(0)
    model = detectors.untrained(*(task_data(*task, settings, SIZES[:2]) for task in OLD.items()))
    for task in model.tasks:
        outputs = [name for name in task.head if "scores" in name or "deltas" in name]
        head = {name: np.float32(rng.normal(0, 0.1, task.head[name].shape)) for name in outputs}
        model = model.with_task(replace(task, head=task.head | head))
    return model


REAL_STEP = TrainStep.__call__


def run_step(step, module, objective, state, batch, context):
    return REAL_STEP(step, parallel.replicate(state), batch, context)[1]


@cache
def compile_forward(structure, objective, names):
    def forward(arrays, rows, context):
        terms = objective(structure.merge(arrays), rows, context)
        return {name: term for name, term in terms.items() if name.startswith(names)}

    return jax.jit(forward)


def run_objective(step, module, objective, state, batch, context, names=""):
    """Only the forward pass, on one device, of the terms that start with `names`."""
    rows = jax.tree.map(np.concatenate, batch.rows)
    forward = compile_forward(split(module)[0], objective, names)
    terms = jax.device_get(forward(state.params | state.buffers, rows, jax.device_get(context)))
    return {name: losses[valid].mean() for name, (losses, valid) in terms.items()}


def watch(monkeypatch, learner, method, run):
    """Each update's batch, and the terms that `run` gives for a disturbed student."""
    made, updates, make_train_step = [], [], loop.make_train_step

    def make(module, objective, *arguments, **options):
        made.extend([module, objective])
        return make_train_step(module, objective, *arguments, **options)

    def update(step, state, batch, context):
        copy = jax.device_get(state)
        student = copy._replace(params=jax.tree.map(disturb, copy.params))
        terms = run(step, *made, student, batch, context)
        updates.append((batch.rows, {name: float(term) for name, term in terms.items()}))
        return state, {}

    monkeypatch.setattr(loop, "make_train_step", make)
    monkeypatch.setattr(TrainStep, "__call__", update)
    learner.fit(method())
    return updates


@partial(jax.jit, static_argnums=(0, 1))
def call(structure, name, arrays, *inputs):
    return getattr(structure.merge(arrays), name)(*inputs)


def apply(module, *inputs, name="__call__"):
    """Run one image through one part of a network."""
    structure, arrays = split(module)
    outputs = call(structure, name, arrays, *(np.float32(x)[None] for x in inputs))
    return jax.tree.map(lambda array: np.asarray(array, float)[0], outputs)


class Reference:
    """A detector as plain modules, unpadded and unstacked, with the parts that train disturbed."""

    def __init__(self, model, trained=()):
        def build(module, name):
            params = get_arrays(module, nnx.Param) if name in trained else {}
            return with_arrays(module, jax.tree.map(disturb, params))

        self.trunk = build(model.network.build("float32"), "backbone")
        heads = zip(model.names, model.module.heads, strict=True)
        self.heads = {name: build(head, name) for name, head in heads}

    def answer(self, task, pixels, size):
        features, head = apply(self.trunk, pixels, size, name="feature_map"), self.heads[task]

        def classify(regions):
            padded = np.pad(regions, ((0, PROPOSALS + 2 - len(regions)), (0, 0)))
            return [output[: len(regions)] for output in apply(head, features, padded)]

        return equations.Answers(size, features, apply(head.rpn, features), classify)


def distil(method, student, rehearsed, teacher, boxes, slots, settings):
    """One image's last term of equation 2, with its λ."""
    attended = partial(equations.attended, student, teacher)
    energies = [equations.equation_4(network) for network in (student, teacher)]
    around = [equations.top_down_map(net, boxes, PROPOSALS) for net in (student, teacher)]
    bottom_up = attended(*energies)
    top_down = attended(around[0], around[settings.top_down == "own"])
    losses = {
        "afd": bottom_up + top_down,
        "afd-bu": bottom_up,
        "afd-td": top_down,
        "feature": ((student.map - teacher.map) ** 2).sum(2).mean() / 2,
        "attention": np.square(np.subtract(*map(equations.unit, energies))).mean(),
        "lwf": equations.shmelkov(rehearsed, teacher, SCORED, KEPT, slots),
    }
    return losses[method] * (settings.distil or 1.5 / energies[1].mean())


def find_source(pixels, images):
    """The task and the record of the image that `pixels` show, mirrored or not."""
    for task, boxed in images:
        own = boxed.image.resized(*boxed.image.size)
        if any(np.array_equal(pixels[:, : own.shape[1]], view) for view in (own, own[:, ::-1])):
            return task, boxed
    raise AssertionError("the batch has an image from nowhere")


def check(monkeypatch, name, run, continued=False, only="", **more):
    method, model = METHODS[name], known()
    settings = method.make_settings(SETTINGS, more)
    assert settings.distil == more.get("distil", LAMBDAS.get(name))
    data = [task_data("one", ["a", "z"], settings, SIZES, seed=1)] if continued else []
    data = data or [task_data("new", ["x", "y"], settings, SIZES)]
    if name == "joint":
        model = replace(model, tasks=())
        data.append(task_data("more", ["u", "v", "w"], settings, SIZES))
    learner = Learner(model, data)
    start = learner.model
    old = [] if name == "frozen" else ["backbone", *OLD]
    student = Reference(start, [*old, *(one.task for one in data)])
    teacher = Reference(start)
    images = [(one.task, boxed) for one in data for boxed in one.images]
    exemplars = [(task.name, one.boxed) for task in model.tasks for one in task.exemplars]

    shown = set()
    for number, (parts, got) in enumerate(watch(monkeypatch, learner, method, run)):
        want = {}
        for role, rows in parts.items():
            batch = valid_rows(rows)
            assert len(batch.pixels) == (1 if role.exemplars else 3) < rows.valid.size
            for pixels, size, boxes in zip(*batch[:2], batch.targets.boxes, strict=True):
                task, boxed = find_source(pixels, exemplars if role.exemplars else images)
                shown.add((role.exemplars, task))
                classes, boxes = start.task(task).classes, boxes[:2].astype(float)
                slots = 1 + np.array([classes.index(label) for label in boxed.labels])
                later = [2] if continued and role.exemplars and task == "one" else []
                answers = student.answer(task, pixels, size)
                terms = equations.detection_losses(answers, boxes, slots, [0, *later], PROPOSALS)
                terms = {"exemplars/" * role.exemplars + key: terms[key] for key in terms}
                if name not in ("finetune", "frozen", "joint"):
                    # An old task's images meet its own old head, and a new task's the last one.
                    head = task if task in OLD else "three"
                    if name == "lwf" and not role.exemplars:
                        head = list(OLD)[number]
                    pair = (network.answer(head, pixels, size) for network in (student, teacher))
                    terms["distillation"] = distil(
                        name, answers, *pair, boxes, 1 + len(OLD[head]), settings
                    )
                for key, loss in terms.items():
                    want.setdefault(key, []).append(loss)
        want = {key: np.mean(losses) for key, losses in want.items() if key.startswith(only)}
        assert min(want.values()) > 1e-4
        assert got == pytest.approx(want, rel=5e-4)
    rehearsed = [] if name in ("frozen", "joint") else OLD
    assert shown == {*((False, one.task) for one in data), *((True, task) for task in rehearsed)}


@pytest.mark.numerics
@pytest.mark.slow
@pytest.mark.parametrize("method", ["afd", "lwf"])
def test_the_compiled_step_computes_equation_2(monkeypatch, method):
    check(monkeypatch, method, run_step)


@pytest.mark.slow
@pytest.mark.parametrize("method", [name for name in METHODS if METHODS[name].design == "c4"])
def test_every_methods_compiled_step_computes_equation_2(monkeypatch, method):
    check(monkeypatch, method, run_step)


@pytest.mark.parametrize("method", ["finetune", "frozen", "joint"])
def test_a_method_without_a_teacher_has_only_detection_losses(monkeypatch, method):
    check(monkeypatch, method, run_objective, continued=method == "finetune")


@pytest.mark.parametrize(
    ("method", "options"),
    [
        ("feature", {"distil": 0.02}),
        ("attention", {}),
        ("afd-bu", {}),
        ("afd-td", {"top_down": "own"}),
        ("afd", {}),
        ("lwf", {"continued": True}),
    ],
)
def test_a_methods_objective_has_its_distillation_term(monkeypatch, method, options):
    run = partial(run_objective, names="distillation")
    check(monkeypatch, method, run, only="distillation", **options)
