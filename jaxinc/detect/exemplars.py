"""Choosing a task's exemplars: section 4.5 of the paper."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from jaxinc.data.images import ArrayImage
from jaxinc.data.records import BoxedImage, box_classes
from jaxinc.detect.canvas import scale_size
from jaxinc.detect.settings import Settings
from jaxinc.detect.task import Task, TrainingImage
from jaxinc.utils.arithmetic import ceil_div


def choose(
    images: Sequence[BoxedImage],
    settings: Settings,
    rng: np.random.Generator,
    old_steps: Sequence[int] = (),
) -> list[int]:
    """Choose up to `settings.memory` of `images`, sharing the budget evenly among the classes.

    A class that is to take s new images draws them from the η × s that have the most boxes among
    those that show it: η = 1 is hard sampling, and η = ∞ random. Rare classes go first, and pass on
    what they cannot use.

    Where a class has both old exemplars and new images, each group gets half of its share, as the
    CRIB supplement's section F has it for labels. The old half comes evenly from the earlier steps.

    Args:
        images: The old exemplars, and then the new images.
        settings: With `memory`, `sampling` and `eta`.
        rng: For the draws.
        old_steps: The step in which each old exemplar came.

    Returns:
        Distinct indices into `images`.
    """
    eta = {"hard": 1, "adaptive": settings.eta, "random": len(images)}[settings.sampling]
    objects = [image.objects for image in images]
    ranking = sorted(rng.permutation(len(images)).tolist(), key=lambda row: -len(objects[row]))
    showing = Counter(name for names in objects for name in set(names))
    classes = sorted(box_classes(images), key=lambda name: showing[name])
    chosen: list[int] = []
    for done, name in enumerate(classes):
        share = ceil_div(settings.memory - len(chosen), len(classes) - done)
        taken = set(chosen)
        rows = [row for row in ranking if name in objects[row] and row not in taken]
        old, new = [r for r in rows if r < len(old_steps)], [r for r in rows if r >= len(old_steps)]
        # An odd place goes to the group that has had fewer so far.
        old_is_behind = 2 * sum(row < len(old_steps) for row in chosen) <= len(chosen)
        kept = min(len(old), max((share + old_is_behind) // 2, share - len(new)))
        for _ in range(kept):
            counts = Counter(old_steps[row] for row in chosen if row < len(old_steps))
            chosen.append(min(old, key=lambda row: (counts[old_steps[row]], old_steps[row])))
            old.remove(chosen[-1])
        chosen += rng.permutation(new[: eta * (share - kept)])[: share - kept].tolist()
    return chosen


def copy_at_scale(boxed: BoxedImage, scale: int) -> BoxedImage:
    """Return a copy at `scale` that no longer needs its file."""
    image, size = boxed.image, scale_size(boxed.image.size, scale)
    copy = ArrayImage(image.resized(*size).copy(), "exemplar", image.digest)
    return replace(boxed, image=copy, boxes=boxed.boxes * np.tile(np.divide(size, image.size), 2))


def update_exemplars(task: Task, new: Sequence[TrainingImage], rng: np.random.Generator) -> Task:
    """Return `task` with exemplars chosen from those that it has and the `new` images."""
    old, candidates = len(task.exemplars), [*task.exemplars, *new]
    steps = [one.step for one in task.exemplars]
    rows = choose([one.boxed for one in candidates], task.settings, rng, steps)
    for row in rows:
        if row >= old:
            one = candidates[row]
            candidates[row] = replace(one, boxed=copy_at_scale(one.boxed, task.scale))
    return replace(task, exemplars=tuple(candidates[row] for row in rows))
