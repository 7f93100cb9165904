"""Choosing a task's exemplars: section 4.5 of the paper."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from jaxinc.data.images import ArrayImage
from jaxinc.data.records import BoxedImage, box_classes
from jaxinc.detect.canvas import scaled
from jaxinc.detect.settings import Settings


def choose(images: Sequence[BoxedImage], settings: Settings, rng: np.random.Generator) -> list[int]:
    """Up to `memory` distinct indices, the budget shared evenly among the classes.

    A class with a share of s draws from the η × s images that have the most boxes among those that
    show it: η = 1 is hard sampling, and η = ∞ random. Rare classes go first, and pass on what they
    cannot use.
    """
    eta = {"hard": 1, "adaptive": settings.eta, "random": len(images)}[settings.sampling]
    objects = [image.objects for image in images]
    ranking = sorted(rng.permutation(len(images)).tolist(), key=lambda row: -len(objects[row]))
    showing = Counter(name for names in objects for name in set(names))
    classes = sorted(box_classes(images), key=lambda name: showing[name])
    chosen: list[int] = []
    for done, name in enumerate(classes):
        share = -(-(settings.memory - len(chosen)) // (len(classes) - done))
        taken = set(chosen)
        pool = [row for row in ranking if name in objects[row] and row not in taken][: eta * share]
        chosen += rng.permutation(pool)[:share].tolist()
    return chosen


def kept(boxed: BoxedImage, scale: int) -> BoxedImage:
    """A copy at `scale` that no longer needs its file."""
    image, size = boxed.image, scaled(boxed.image.size, scale)
    copy = ArrayImage(image.resized(*size).copy(), "exemplar", image.digest)
    return replace(boxed, image=copy, boxes=boxed.boxes * np.tile(np.divide(size, image.size), 2))
