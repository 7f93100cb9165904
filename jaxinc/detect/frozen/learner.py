"""One lesson on a frozen backbone: a new head for new classes, and old heads that learn on."""

from collections import Counter
from collections.abc import Sequence
from contextlib import closing
from dataclasses import replace
from functools import partial
from math import prod
from pathlib import Path
from typing import Any

import jax
import numpy as np

from jaxinc.core import learner as base
from jaxinc.core.state import TracedState, collect_state
from jaxinc.data.holdout import hold_out
from jaxinc.data.records import BoxedImage
from jaxinc.detect.evaluation import score_detections
from jaxinc.detect.frozen import inference, tiling
from jaxinc.detect.frozen.features import FeatureCache
from jaxinc.detect.frozen.gate import Statistics
from jaxinc.detect.frozen.head import LightHead, count_columns
from jaxinc.detect.frozen.objective import HeadObjective, OldHead
from jaxinc.detect.frozen.task import UNLABELLED, FrozenTask, Group, checksum_columns
from jaxinc.detect.frozen.training import HeadTraining
from jaxinc.detect.inference import MIN_SCORE
from jaxinc.detect.learner import Learner, TaskData, add_pseudo_labels
from jaxinc.detect.model import DetectorModel
from jaxinc.detect.task import CODEC
from jaxinc.nn.state import get_arrays
from jaxinc.utils.progress import log
from jaxinc.utils.text import list_names

_MIRRORED_CELLS = 200 * 24 * 32  # mirror images are added while all maps have fewer cells
_HELD_OUT, _LEAST_TO_HOLD_OUT, _MOST_SCORED = 0.1, 30, 200  # a share, and numbers of images
_COMMON = 5  # a class with fewer images has none of them held out
_CATCH_UP_EPOCHS, _CATCH_UP_LR = 3, 0.2  # for the images that were held out
_AFRESH = 0.25  # the share of changed images from which a head that has all its data starts again


class FrozenLearner(Learner):
    """A `Learner` for the detector on a frozen backbone. It changes only the lesson's task."""

    def __init__(
        self, model: DetectorModel, data: Sequence[TaskData], scratch: Path | None = None
    ) -> None:
        (one,), stride = data, model.network.stride
        scale = one.settings.scale or tiling.choose_scale(one.images, stride)
        if tiny := tiling.find_tiny_classes(one.images, scale, stride):
            log.warning(
                "%s cannot be learned at scale=%d, where most are under %d pixels: "
                "teach a new task with a larger scale, or cut the images into parts",
                *(list_names(tiny), scale, stride // 2),
            )
        settings = one.settings.model_copy(update={"scale": scale})
        super().__init__(model, [replace(one, settings=settings)], scratch)

    def _add_classes(self, data: TaskData) -> FrozenTask:
        known = data.task in self.model.names
        task = self.model.task(data.task) if known else FrozenTask(data.task, self.settings, {})
        assert isinstance(task, FrozenTask)
        added = [name for name in data.classes if name not in task.classes]
        return replace(task, classes=(*task.classes, *added), evaluation=None, scored_on=None)

    @property
    def _task(self) -> Any:
        return self.model.task(self.data[0].task)

    def _start_group(self, slots: np.ndarray) -> Group:
        """A group with random weights for the columns that have these `slots`."""
        module: Any = self.model.network.build(None)
        count = int(np.flatnonzero(slots)[-1]) + 1
        slots = np.pad(slots[:count], (0, count_columns(count) - count)).astype(np.int32)
        head = LightHead(module.feature.channels, count, rngs=self.settings.make_rngs("head"))
        statistics = Statistics.empty(len(slots), module.descriptor_width)
        return Group(jax.device_get(get_arrays(head)), statistics, slots)

    def _plan(self, cache: FeatureCache) -> dict[int, HeadTraining]:
        """The heads that have something to learn, by their groups' places."""
        (data,), task = self.data, self._task
        every, groups = [*data.images, *data.known], list(task.groups)
        taught = {name for group in groups for name in task.name_columns(group)}
        # In the order in which they come, so that their names decide nothing.
        added = dict.fromkeys(n for one in data.images for n in one.objects if n not in taught)
        if added:
            groups.append(self._start_group(np.array([task.classes.index(n) + 1 for n in added])))

        trainings = {}
        for place, group in enumerate(groups):
            names = task.name_columns(group)
            labelled = np.array([name in data.labelled for name in names])
            checksums = {one.image.digest: checksum_columns(one, names) for one in every}
            changed = []
            for one in every:
                before = group.seen.get(digest := one.image.digest, UNLABELLED)
                differs = labelled & (checksums[digest] != before)
                checksums[digest] = np.where(labelled, checksums[digest], before).astype(np.uint32)
                if differs.any():
                    changed.append(one)
            # A lesson of new classes says nothing of old ones that it has no new box of.
            if not changed or (added and not any(set(x.objects) & set(names) for x in changed)):
                continue
            whole = labelled[group.slots > 0].all() and group.seen.keys() <= checksums.keys()
            if group.seen and whole and len(changed) >= _AFRESH * len(every):
                group, changed = self._start_group(group.slots), every
                names, width = task.name_columns(group), len(group.slots)
                checksums = {digest: row[:width] for digest, row in checksums.items()}
            own = [name for name in names if name]
            images = [one.filter_classes(own) for one in changed]
            if absent := [name for name in own if name not in data.labelled]:
                found = self._detect(cache, replace(task, groups=(group,)), images)
                images = add_pseudo_labels(images, found, absent)
            exemplars = [
                one.boxed.filter_classes(own)
                for one in task.exemplars
                if group.seen and set(own) <= set(one.classes)
            ]
            trainings[place] = HeadTraining(
                group, names, images, checksums, exemplars, cache, self.settings
            )
            cache.add([one.image for one in (*images, *exemplars)])
        return trainings

    def _detect(self, cache: FeatureCache, task: FrozenTask, images: Sequence[BoxedImage]) -> Any:
        cache.add(pictures := [one.image for one in images])
        return inference.detect(self.model.network, pictures, [task], cache.read)[task.name]

    def _add_mirrors(self, cache: FeatureCache, images: Sequence[BoxedImage]) -> None:
        """A mirror image costs as much as another image, and helps only where there are few."""
        cells = np.cumsum([prod(cache.measure(one.image)) for one in images])
        count = (cells[-1] + cells <= _MIRRORED_CELLS).sum()
        cache.add([one.image for one in images[:count]], mirrored=True)

    def _choose_scored(self) -> tuple[Sequence[BoxedImage], str, bool]:
        """The images to score on, those in words, and whether training must hold them out."""
        (data,), seed = self.data, self.settings.seed
        if data.validation is None:
            return [], "", False
        if images := [one for one in data.validation if one.image.digest not in self._task.seen]:
            if len(images) > _MOST_SCORED:
                _, images = hold_out(images, _MOST_SCORED / len(images), seed, "validation")
            return images, "the validation split", False
        showing = Counter(name for one in data.images for name in set(one.objects))
        spare = [one for one in data.images if all(showing[n] >= _COMMON for n in one.objects)]
        if len(spare) < _LEAST_TO_HOLD_OUT:
            return data.images[:_MOST_SCORED], "training images, for lack of any to spare", False
        _, images = hold_out(spare, min(_HELD_OUT, _MOST_SCORED / len(spare)), seed, "validation")
        return images, "held-out images, which it has learned since", True

    def _make_fit(self, method: Any, training: HeadTraining) -> Any:
        """`_train` with the objective for a head, whose old self teaches if it has learned."""
        state = collect_state(method, CODEC, (base.Learner, *self.transient))
        static, arrays = TracedState.split(state)
        own = self.settings if method.reads_own_settings() else None
        objective = HeadObjective(self.settings.step_settings(), type(method), own, static)
        group = training.group
        old = OldHead(group.head, training.old_moments, arrays) if group.seen else None

        def fit(head: LightHead, batches: Any, **schedule: Any) -> None:
            self._train(head, objective, batches, old, **schedule)

        return fit

    def fit(self, method: Any) -> None:
        """Compute the features, train each head that the lesson concerns, and score the task."""
        settings, task = self.settings, self._task
        cache = FeatureCache(self.model.network, task.scale, settings.precision, self._scratch)
        with closing(cache):
            trainings, (scored, words, held_out) = self._plan(cache), self._choose_scored()
            held = {one.image.digest for one in scored} if held_out else set()
            kept = {
                place: [one for one in training.images if one.image.digest not in held]
                or training.images
                for place, training in trainings.items()
            }
            for place, training in trainings.items():
                if settings.flip:
                    self._add_mirrors(cache, training.images)
                training.train(self._make_fit(method, training), kept[place], settings.lr)
            after = _with_groups(
                task, {k: one.finish(kept[k], not held_out) for k, one in trainings.items()}
            )
            outcome = {"evaluation": self._score(cache, after, scored, held), "scored_on": words}

            if held_out:
                for place, training in trainings.items():
                    if late := [one for one in training.images if one.image.digest in held]:
                        train = partial(training.train, self._make_fit(method, training))
                        images = [*late, *training.draw(kept[place], 2 * len(late))]
                        train(images, _CATCH_UP_LR * settings.lr, _CATCH_UP_EPOCHS)
                after = _with_groups(task, {k: x.finish(x.images) for k, x in trainings.items()})
        self.model = self.model.with_task(replace(after, **outcome) if scored else after)

    def _score(
        self, cache: FeatureCache, task: FrozenTask, images: Sequence[BoxedImage], held: set[bytes]
    ) -> Any:
        """The task's score, with no other task beside it, on the classes that the data labels."""
        if not images:
            return None
        classes = [name for name in task.classes if name in self.data[0].labelled]
        return score_detections(
            task.name,
            classes,
            images,
            self._detect(cache, task, images),
            ap_kind=self.settings.ap,
            min_score=MIN_SCORE,
            trained_on=len({one.image.digest for one in images} & task.seen.keys() - held),
        )


def _with_groups(task: FrozenTask, groups: dict[int, Group]) -> FrozenTask:
    return replace(task, groups=tuple((dict(enumerate(task.groups)) | groups).values()))
