"""One head's part in a lesson: which images it learns, its training, and the group that results."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from functools import cached_property
from itertools import islice
from typing import Any

import jax
import numpy as np

from jaxinc.data.records import BoxedImage
from jaxinc.detect.frozen.features import FeatureCache
from jaxinc.detect.frozen.gate import describe_regions
from jaxinc.detect.frozen.moments import measure_moments, scale_moments
from jaxinc.detect.frozen.settings import FrozenSettings
from jaxinc.detect.frozen.task import Group, head_structure
from jaxinc.detect.frozen.windows import Windows
from jaxinc.nn.state import get_arrays
from jaxinc.utils.arithmetic import ceil_div
from jaxinc.utils.seeds import make_rng

_MOMENT_BATCHES = 12
# The old images outweigh a lesson by their number, but only so far that corrections take effect.
_MOST_OLD_WEIGHT = 20
_LEAST_UPDATES = 200


class HeadTraining:
    """A head in training. Nothing in it depends on the model's other tasks, or on any name.

    Args:
        group: As it was before the lesson. A new one has random weights and has seen nothing.
        names: The class of each of its columns.
        images: What it is to learn, with only its classes' boxes.
        checksums: What `Group.seen` is to hold for each of those.
        exemplars: Old images that it trains on too.
        cache: The maps of all those images, by the time that it trains.
        settings: The task's.
    """

    def __init__(
        self,
        group: Group,
        names: Sequence[str],
        images: Sequence[BoxedImage],
        checksums: Mapping[bytes, np.ndarray],
        exemplars: Sequence[BoxedImage],
        cache: FeatureCache,
        settings: FrozenSettings,
    ) -> None:
        self.group, self.images, self._exemplars = group, images, exemplars
        self._names, self._checksums = list(names), checksums
        self._cache, self._settings = cache, settings
        self._windows = Windows(cache, [*images, *exemplars], names, settings.batch_size)
        self._head = head_structure().merge(group.head)
        # The images that it has learned, without those that this lesson corrects.
        self._earlier = len(group.seen.keys() - {one.image.digest for one in images})
        self._stages = 0

    def _make_rng(self, *purpose: int | str) -> np.random.Generator:
        return make_rng(self._settings.seed, len(self.group.seen), self._stages, *purpose)

    def train(
        self,
        fit: Callable[..., None],
        images: Sequence[BoxedImage],
        lr: float,
        epochs: int | None = None,
    ) -> None:
        """Train on `images` and the exemplars for one more stage, by `fit(head, batches, …)`."""
        self._stages += 1
        images = [*images, *self._exemplars]
        updates = self._windows.count_updates(images)
        if not (epochs := epochs or self._settings.epochs):
            pace = 2 * updates if self.group.seen else updates  # an old head needs half as long
            epochs = max(self._settings.count_epochs(pace), ceil_div(_LEAST_UPDATES, pace))
        fit(
            self._head,
            lambda _, epoch: self._windows.epoch(images, self._make_rng("epoch", epoch)),
            lr=lr,
            epochs=epochs,
            updates_per_epoch=updates,
        )

    @cached_property
    def old_moments(self) -> dict[str, tuple[Any, Any]]:
        """The old images' moments for `drift_loss`, weighted against the lesson's images."""
        ratio = min(self._earlier / len(self.images), _MOST_OLD_WEIGHT)
        return scale_moments(self.group.head, self.group.moments, self._settings.distil_old * ratio)

    def draw(self, images: Sequence[BoxedImage], count: int) -> list[BoxedImage]:
        """Return up to `count` of `images`, at random."""
        return [images[row] for row in self._make_rng("draw").permutation(len(images))[:count]]

    def finish(self, images: Sequence[BoxedImage], to_keep: bool = True) -> Group:
        """Return the group that has learned `images`, with the head as it has trained so far.

        Args:
            images: Those that it has trained on.
            to_keep: If false, it gets no moments, which only a later lesson needs.
        """
        old, head = self.group, jax.device_get(get_arrays(self._head))
        seen = {one.image.digest: self._checksums[one.image.digest] for one in images}
        moments: Any = {}
        if to_keep:
            batches = self._windows.epoch(images, self._make_rng("moments"))
            moments = measure_moments(
                head, islice(batches, _MOMENT_BATCHES), self._settings.batch_size
            )
        if old.seen:
            share = len(seen) / (self._earlier + len(seen))
            moments = {k: (1 - share) * old.moments[k] + share * x for k, x in moments.items()}
        descriptors, columns = zip(*map(self._describe, images), strict=True)
        statistics = old.statistics.update(descriptors, columns)
        return replace(
            old, head=head, statistics=statistics, moments=moments, seen={**old.seen, **seen}
        )

    def _describe(self, boxed: BoxedImage) -> tuple[np.ndarray, np.ndarray]:
        """The descriptors of an image's objects, and their columns."""
        width = len(self.group.statistics.covariance)
        features = self._cache.read(boxed.image)[..., -width:].astype(np.float32)
        boxes = self._windows.locate(boxed)[~boxed.ignored].astype(np.float32)
        columns = np.array([self._names.index(name) for name in boxed.objects], int)
        return describe_regions(features, boxes), columns
