"""What the two sides share: the same work, timed on request."""

import sys
import time
from collections.abc import Callable

import numpy as np

CLASSES = 64
LR, MOMENTUM, WEIGHT_DECAY = 0.001, 0.9, 1e-5


def batch(size: int, images: int) -> tuple[np.ndarray, np.ndarray]:
    """Seeded uint8 images [images, size, size, 3], and their labels."""
    rng = np.random.RandomState(0)
    return rng.randint(256, size=(images, size, size, 3), dtype=np.uint8), rng.randint(
        CLASSES, size=images
    )


def serve(step: Callable[[], float]) -> None:
    """For each line of input, make one update and print its seconds and its loss."""
    for _ in sys.stdin:
        started = time.perf_counter()
        loss = step()
        print(time.perf_counter() - started, loss, flush=True)
