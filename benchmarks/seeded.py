"""Seeded weights and images, so that the benchmark needs no network.

`seeded.py JOB` writes the job's weights in PyTorch's layout: a ResNet under timm's names, and for a
detector each task's head under `taskN.`, a `teacher.`, and the `draws.` that choose its samples.
"""

import json
import re
import sys
from collections.abc import Callable, Iterable
from pathlib import Path
from typing import Any

import jax
import numpy as np
import PIL.Image
import work
from flax import nnx
from safetensors.numpy import load_file, save_file
from work import Job

from jaxinc.classify import ImageClassifier
from jaxinc.detect import Batch, FasterRCNN, Targets
from jaxinc.nn import ARCHITECTURES, get_arrays, with_arrays

Arrays = dict[str, Any]

BOX_CAPACITY = 32  # as the product pads them


def make_classifier(job: Job) -> ImageClassifier:
    rngs = nnx.Rngs(0)
    backbone = ARCHITECTURES[job.backbone].build(rngs)
    return ImageClassifier(backbone, work.CLASSES, precision=job.precision, rngs=rngs)


def make_detector(job: Job) -> FasterRCNN:
    rngs, classes = nnx.Rngs(0), list(map(str, range(work.BOX_CLASSES)))
    backbone = ARCHITECTURES[job.backbone].build(rngs)
    tasks = {str(index): classes for index in range(job.tasks)}
    return FasterRCNN(backbone, tasks, anchors=work.ANCHORS, precision=job.precision, rngs=rngs)


def detector_batch(job: Job) -> Batch:
    pixels, boxes, slots = work.boxed(job)
    spare = (0, 0), (0, BOX_CAPACITY - work.BOXES)
    unlabelled = np.tile(np.arange(1 + work.BOX_CLASSES) == 0, (job.images, 1))
    targets = Targets(np.pad(boxes, (*spare, (0, 0))), np.pad(slots, spare), unlabelled)
    keys = np.random.default_rng(0).integers(1 << 32, size=(job.images, 2), dtype=np.uint32)
    return Batch(pixels, np.tile(np.float32(work.CANVAS), (job.images, 1)), targets, keys)


def _torch_name(path: str) -> str:
    name = re.sub(r"^heads\.", "task", path.removeprefix("backbone."))
    return name.replace("roi_layers", "layer4").replace("head.weights", "fc.weight")


def _transpose(name: str, array: np.ndarray, kernel_axes: tuple[int, ...]) -> np.ndarray:
    if array.ndim == 4:
        return array.transpose(kernel_axes)
    return array if name == "fc.weight" else array.T  # both have a row for each class


def to_torch(arrays: Arrays) -> Arrays:
    """Return a module's arrays under the file's names, and in its layout."""
    named = {_torch_name(path): np.asarray(array) for path, array in arrays.items()}
    return {k: np.ascontiguousarray(_transpose(k, v, (3, 2, 0, 1))) for k, v in named.items()}


def read(file: str, paths: Iterable[str], teacher: bool = False) -> Arrays:
    """Return the arrays for those of a module's `paths`: its own, or its teacher's."""
    arrays, prefix = load_file(file), "teacher." if teacher else ""
    names = {path: prefix + _torch_name(path) for path in paths}
    return {path: _transpose(k, arrays[k], (2, 3, 1, 0)) for path, k in names.items()}


def load[M: nnx.Module](make: Callable[[], M], file: str) -> M:
    """Return the module that `make` builds, with the file's arrays."""
    blank = nnx.eval_shape(make)
    return with_arrays(blank, read(file, get_arrays(blank)))


def _draw(name: str, shape: tuple[int, ...], rng: np.random.Generator) -> np.ndarray:
    """The first value of an array, as the modules would draw it but with no compiling."""
    if len(shape) == 1:
        return np.full(shape, name.endswith(("weight", "running_var")), np.float32)
    if name == "fc.weight":
        deviation = 0.02
    elif name.startswith("task"):
        deviation = 0.001 if re.fullmatch(r"task\d+\.deltas\.weight", name) else 0.01
    else:
        deviation = (2 / shape[0] / shape[1] / shape[3]) ** 0.5
    return rng.normal(0, deviation, shape).astype(np.float32)


def _sampling_draws(job: Job) -> Arrays:
    """The numbers by which jaxinc ranks each image's anchors and regions to sample them."""
    cells = np.prod(work.CANVAS) // work.STRIDE**2
    counts = {"anchors": cells * 3 * len(work.ANCHORS), "regions": work.PROPOSALS + BOX_CAPACITY}
    batch = detector_batch(job)
    return {
        f"draws.{name}": np.stack([jax.random.uniform(key, (n,)) for key in batch.random(purpose)])
        for purpose, (name, n) in enumerate(counts.items())
    }


def write(job: Job) -> None:
    rng, is_detector = np.random.default_rng(0), job.kind in ("train_detector", "distil", "detect")
    blank = nnx.eval_shape(lambda: (make_detector if is_detector else make_classifier)(job))
    last = "bn3.weight" if ARCHITECTURES[job.backbone].bottleneck else "bn2.weight"
    arrays: Arrays = {}
    for path, array in get_arrays(blank).items():
        if ".layer4." in (name := _torch_name(path)):  # a head starts from the backbone's
            arrays[name] = arrays[name.partition(".")[2]]
            continue
        # Weak residual branches and a strong stem keep maps near unit size under fixed statistics.
        gain = 6 if name == "conv1.weight" else 0.3 if name.endswith(last) else 1
        arrays[name] = np.float32(gain) * _draw(name, array.shape, rng)
        if is_detector and name.startswith(("layer2", "layer3")) and array.ndim == 4:
            arrays[f"teacher.{name}"] = arrays[name] * rng.normal(1, 0.5, array.shape).astype("f")
    save_file(to_torch(arrays) | (_sampling_draws(job) if is_detector else {}), job.weights)


def class_folders(root: Path, train: int = 500) -> Path:
    """20 noisy patterns at 32 pixels, with `train` images of each and a fifth as many to test."""
    rng = np.random.default_rng(0)
    for label in range(20):
        pattern = np.kron(rng.normal(128, 40, (4, 4, 3)), np.ones((8, 8, 1)))
        for split, count in ("train", train), ("test", train // 5):
            (folder := root / split / f"pattern-{label}").mkdir(parents=True)
            for index, image in enumerate(rng.normal(pattern, 60, (count, 32, 32, 3))):
                PIL.Image.fromarray(image.clip(0, 255).astype("B")).save(folder / f"{index}.png")
    return root


if __name__ == "__main__":
    write(Job(*json.loads(sys.argv[1])))
