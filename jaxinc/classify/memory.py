"""The exemplar memory: a fixed budget of images, chosen by herding."""

from collections.abc import Callable, Sequence

import numpy as np

from jaxinc.classify.classifiers import NearestMean, l2_normalize
from jaxinc.data.images import Image
from jaxinc.data.loading import copy_to_memory
from jaxinc.errors import UserError

Features = Callable[..., np.ndarray]  # `Learner.features`
Memory = dict[str, list[Image]]  # by class, the most representative first


def quota(budget: int, classes: int) -> int:
    """Return each class's share of `budget`, which must be at least one."""
    if budget < classes:
        raise UserError(
            f"memory={budget} cannot hold an exemplar for each of {classes} classes: "
            f"set memory={classes} or more"
        )
    return budget // classes


def herd(features: np.ndarray, target: np.ndarray, count: int) -> list[int]:
    """Choose exemplars by iCaRL's algorithm 4: each next row brings their mean closest to `target`.

    Args:
        features: [n, d], each of unit length. Means are compared at unit length too.
        target: [d], the class's mean.
        count: How many rows to choose. No row is taken twice.

    Returns:
        The rows' indices, in the order in which they were chosen.
    """
    chosen: list[int] = []
    total = np.zeros(features.shape[1])
    alignment, lengths = features @ target, np.square(features).sum(1)
    for _ in range(min(count, len(features))):
        length = np.sqrt((total @ total + 2 * features @ total + lengths).clip(1e-24))
        cosine = (total @ target + alignment) / length
        cosine[chosen] = -np.inf
        chosen.append(int(cosine.argmax()))
        total += features[chosen[-1]]
    return chosen


def select(
    new: Sequence[Image], old: Sequence[Image], count: int, features: Features
) -> list[Image]:
    """Herd a class's exemplars from its `new` images and its `old` exemplars, without copies."""
    candidates = {image.digest: image for image in (*new, *old)}
    row = {digest: index for index, digest in enumerate(candidates)}
    vectors = l2_normalize(features(list(candidates.values())))
    # Section F weighs each group's images by the size of the other, so the groups count equally.
    means = [
        vectors[[row[image.digest] for image in group]].mean(0) for group in (new, old) if group
    ]
    images = list(candidates.values())
    return [images[index] for index in herd(vectors, l2_normalize(np.sum(means, 0)), count)]


def rebuild(
    memory: Memory, shown: Memory, count: int, features: Features, image_size: int
) -> Memory:
    """Cut every class's exemplars to `count`, and herd those of the `shown` classes again."""
    result = {name: images[:count] for name, images in memory.items()}
    for name, images in shown.items():
        result[name] = copy_to_memory(
            select(images, result.get(name, []), count, features), image_size
        )
    return result


def mean_of_exemplars(memory: Memory, classes: Sequence[str], features: Features) -> NearestMean:
    """Build iCaRL's classifier from the exemplars and their mirror images."""
    images = [image for name in classes for image in memory[name]]
    vectors = l2_normalize(features(images)) + l2_normalize(features(images, mirror=True))
    starts = np.cumsum([0] + [len(memory[name]) for name in classes[:-1]])
    return NearestMean(np.add.reduceat(vectors, starts))
