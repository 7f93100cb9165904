"""Detectors that several test files share, and a way to see a step's batches without training."""

import shutil
from dataclasses import replace
from functools import cache

import jax
import numpy as np
import shapes
import yaml

import jaxinc
from jaxinc.detect import Learner
from jaxinc.detect.learner import TaskData
from jaxinc.detect.problem import DETECTION

WARM, COOL = ["red", "yellow"], ["blue", "green"]
TERMS = "rpn_class", "rpn_box", "head_class", "head_box"


@cache
def trained(root):
    """A folder in which `one` has learned the task warm, and `two` cool too, once warm was gone."""
    home = root / "trained detectors"
    jaxinc.learn(home / "one", shapes.folder(home / "warm", WARM), settings=shapes.settings())
    shutil.rmtree(home / "warm")
    shutil.copytree(home / "one", home / "two")
    jaxinc.learn(home / "two", shapes.folder(home / "cool", COOL, seed=1))
    shapes.folder(home / "warm", WARM)
    preset = shapes.SETTINGS | {"epochs": 2, "memory": 0, "balance": True}
    (home / "tiny.yaml").write_text(yaml.safe_dump(preset))
    return home


def skip_training(monkeypatch):
    """Leave every module as it is. The list returned gets each stage's first epoch of batches."""
    stages = []

    def fit(module, loss_fn, optimizer, batches, **options):
        stages.append([read().rows for read in batches(0)])
        return {}

    monkeypatch.setattr("jaxinc.core.learner.fit", fit)
    return stages


def valid_rows(rows):
    """The `Batch` of one part of an update, without its padding and its axis of devices."""
    return jax.tree.map(lambda array: array[rows.valid], rows.batch)


def task_data(name, classes, settings, sizes, seed=0):
    """Noise of each of `sizes` with two boxes, labelled with `classes` in turn."""
    rng, images, targets = np.random.default_rng([seed, *name.encode()]), [], []
    for row, (width, height) in enumerate(sizes):
        images.append(rng.integers(256, size=(height, width, 3), dtype=np.uint8))
        starts = rng.uniform(0, 1, (2, 2)) * [[width - 32, height - 32]]
        boxes = np.hstack([starts, starts + rng.uniform(20, 32, (2, 2))])
        labels = [classes[(2 * row + k) % len(classes)] for k in (0, 1)]
        targets.append({"boxes": boxes, "labels": labels})
    records = jaxinc.open_dataset((images, targets)).select(None)
    return TaskData(name, settings, records, tuple(classes), tuple(classes))


def untrained(*steps):
    """A model in memory with random weights, which has a task and exemplars for each `TaskData`."""
    model = DETECTION.create("afd", steps[0].settings)
    for data in steps:
        learner = Learner(model, [data])
        learner.update_exemplars()
        model = replace(learner.model, steps=learner.step)
    return model
