"""What the two sides share: the same inputs, and a way to be timed on request. Only NumPy."""

import json
import resource
import sys
import time
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

CLASSES = 64
LR, MOMENTUM, WEIGHT_DECAY = 0.001, 0.9, 1e-5
MEAN, DEVIATION = (123.675, 116.28, 103.53), (58.395, 57.12, 57.375)

# A detector at jaxinc's default settings, on photos of 4 to 3.
CANVAS, STRIDE, BOXES, BOX_CLASSES = (432, 320), 16, 5, 6
ANCHORS, CANDIDATES, PROPOSALS, ROIS, CLIP = (24, 48, 96, 192), 2000, 300, 64, 10
DISTIL = 1.5
BEST = 5  # detections of each task and image whose scores are compared

Step = Callable[[], Any]  # does the work once, waits for it, and returns numbers to compare


class Work(NamedTuple):
    step: Step
    # SGD's momentum, named as in `Job.weights`. After one step it is the update over the learning
    # rate, and unlike a difference of parameters it is not rounded to their precision.
    momentum: Callable[[], dict[str, Any]] = dict


class Job(NamedTuple):
    kind: str  # the name of a function on each side
    backbone: str
    images: int
    size: int = 0  # of a classifier's images
    tasks: int = 1
    weights: str = ""  # a safetensors file in PyTorch's layout
    precision: str = "float32"
    compiled: bool = False  # for PyTorch


def labelled(job: Job) -> tuple[np.ndarray, np.ndarray]:
    """Seeded uint8 images [n, size, size, 3], and their labels."""
    rng = np.random.RandomState(0)
    shape = job.images, job.size, job.size, 3
    return rng.randint(256, size=shape, dtype=np.uint8), rng.randint(CLASSES, size=job.images)


def boxed(job: Job) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Seeded images of coloured rectangles on noise, their boxes, and their labels from 1."""
    rng = np.random.RandomState(0)
    pixels = rng.randint(64, 192, (job.images, *CANVAS[::-1], 3), np.uint8)
    sides = rng.uniform(30, 150, (job.images, BOXES, 2))
    starts = rng.uniform(0, np.subtract(CANVAS, sides))
    boxes = np.concatenate([starts, starts + sides], -1).astype(np.float32)
    for image, own in zip(pixels, boxes.astype(int), strict=True):
        for left, top, right, bottom in own:
            image[top:bottom, left:right] //= 2
            image[top:bottom, left:right] += rng.randint(128, size=3, dtype=np.uint8)
    return pixels, boxes, 1 + rng.randint(BOX_CLASSES, size=(job.images, BOXES))


def serve(
    kinds: dict[str, Callable[[Job], Work]], count: Callable[[Step], int] | None = None
) -> None:
    """For each line of input, do the job once and print a line of JSON about it.

    The line `count` asks instead for the job's floating-point operations, and `save FILE` for its
    momentum as it now is, in that .npz file.
    """
    job = Job(*json.loads(sys.argv[1]))
    step, momentum = kinds[job.kind](job)
    for request in sys.stdin:
        if count and request.strip() == "count":
            print(count(step), flush=True)
            continue
        if request.startswith("save "):
            np.savez(request.removeprefix("save ").rstrip("\n"), **momentum())
            print(flush=True)
            continue
        started = time.perf_counter()
        result = step()
        seconds = time.perf_counter() - started
        memory = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1e6
        check = np.asarray(result, float).ravel()[:1024].tolist()
        print(json.dumps({"seconds": seconds, "check": check, "memory": memory}), flush=True)
