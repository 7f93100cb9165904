"""The protocol of an experiment: which classes and images arrive at each step."""

from collections import Counter
from collections.abc import Mapping, Sequence
from itertools import chain
from pathlib import Path
from typing import Annotated

import numpy as np
from pydantic import Field, PositiveInt

from jaxinc.data.records import Example, by_clip, class_name
from jaxinc.errors import UserError
from jaxinc.utils.config import Config, suggest
from jaxinc.utils.seeds import make_rng
from jaxinc.utils.text import plural

_Names = Annotated[tuple[str, ...], Field(min_length=1)]
_MAX_COUNT = 1_000_000  # more draws or repeats than this can only exhaust memory


class Stream(Config):
    """The `stream.*` settings of a classification experiment: which data each step shows."""

    order: _Names | str = Field(
        default="random",
        description="The order of the classes: `random` (by the seed), `sorted`, `icarl`, a list "
        "such as `[cat, dog]`, or a UTF-8 file with a class on each line. A list or file also "
        "selects the classes.",
    )
    classes: PositiveInt | None = Field(
        default=None,
        description="Use at most this many classes, from the start of the order. By default, all.",
    )
    base: PositiveInt | None = Field(
        default=None,
        description="The number of classes in the first step. By default, `per_step`.",
    )
    per_step: PositiveInt = Field(
        default=1, description="The number of classes in each later step."
    )
    repeats: PositiveInt = Field(
        default=1,
        le=_MAX_COUNT,
        description="The number of exposures of each step. All exposures are shuffled together, "
        "and first appearances keep the order.",
    )
    steps: Annotated[tuple[_Names, ...], Field(min_length=1)] | str | None = Field(
        default=None,
        description="The steps written out, in place of `order`, `classes`, `base`, `per_step` and "
        "`repeats`. Give lists such as `[[cat, dog], [fox], [cat]]`, or a UTF-8 file with each "
        "exposure's class on a line.",
    )
    images: PositiveInt | None = Field(
        default=None,
        le=_MAX_COUNT,
        description="The number of images drawn with replacement for each class of an exposure. "
        "By default, all are shown.",
    )
    validation: float = Field(
        default=0,
        ge=0,
        lt=1,
        description="Hold out this share of each class's training images and score on it, "
        "leaving the test split unread.",
    )
    holdout: float = Field(
        default=0.2,
        gt=0,
        lt=1,
        description="The share of each class held out as a test set where the data has none.",
    )
    unsupervised: bool = Field(default=False, description="Give the learner no labels.")
    calibrate: bool = Field(
        default=False,
        description="Run with labels, and also find a `threshold` for runs without labels on "
        "other objects.",
    )

    def schedule(self, available: Sequence[str], seed: int) -> list[list[str]]:
        """Decide which classes each step teaches. This depends on the seed, never on the method.

        Args:
            available: The class names in the data.
            seed: The experiment's seed.

        Returns:
            The class names of each step.
        """
        if isinstance(self.steps, str):
            lines = _read_names(self.steps, "steps", "[[a, list], [of], [lists]]")
            return [_check_names([line], available, self.steps) for line in lines]
        if self.steps is not None:
            return [_check_names(step, available, "stream.steps") for step in self.steps]
        order = self._order_classes(sorted(available), seed)[: self.classes]
        if self.base and self.base > len(order):
            raise UserError(f"stream.base={self.base} is over the {len(order)} classes: lower it")
        base = self.base or self.per_step
        later = range(base, len(order), self.per_step)
        groups = [order[:base], *(order[start : start + self.per_step] for start in later)]

        # Shuffle all exposures together, then relabel so that groups first appear in order.
        draws = make_rng(seed, "repeats").permutation(len(groups) * self.repeats) % len(groups)
        rank = {draw: index for index, draw in enumerate(dict.fromkeys(draws))}
        return [groups[rank[draw]] for draw in draws]

    def _order_classes(self, names: list[str], seed: int) -> list[str]:
        if not isinstance(self.order, str):
            return _check_names(self.order, names, "stream.order")
        if self.order == "sorted":
            return names
        if self.order == "random":
            return [names[i] for i in make_rng(seed, "order").permutation(len(names))]
        if self.order == "icarl":  # the shuffle in iCaRL's CIFAR-100 script
            return [names[i] for i in np.random.RandomState(1993).permutation(len(names))]
        lines = _read_names(self.order, "order", "random, sorted, icarl, [a, list]")
        return _check_names(lines, names, self.order)

    def exposures(
        self, pool: Mapping[str, Sequence[Example]], schedule: Sequence[Sequence[str]], seed: int
    ) -> list[list[Example]]:
        """Decide which examples each step shows. A class that has clips shows its next clip.

        Args:
            pool: The training examples of each class.
            schedule: The class names of each step, from `schedule`.
            seed: The experiment's seed.

        Returns:
            The examples of each step.
        """
        clips = {name: by_clip(examples) for name, examples in pool.items()}
        for name, count in Counter(chain(*schedule)).items():
            if 0 < len(clips[name]) < count:
                raise UserError(
                    f"the stream shows {name} {count} times, but it has only "
                    f"{plural(len(clips[name]), 'clip')} to train on: "
                    "render more --exposures, or lower stream.repeats"
                )

        def select_examples(name: str, step: int) -> Sequence[Example]:
            candidates = clips[name].pop(0) if clips[name] else pool[name]
            if self.images is None:
                return candidates
            draws = make_rng(seed, "draw", step, name).choice(len(candidates), self.images)
            return [candidates[index] for index in draws]

        return [
            [example for name in names for example in select_examples(name, step)]
            for step, names in enumerate(schedule)
        ]


def _read_names(path: str, key: str, alternatives: str) -> list[str]:
    try:
        lines = Path(path).read_text(encoding="utf-8-sig").splitlines()
    except (OSError, UnicodeError) as error:
        raise UserError(
            f"stream.{key}={path} ({getattr(error, 'strerror', error)}): use {alternatives}, "
            "or a UTF-8 file with a class on each line"
        ) from error
    if not (names := [line.strip() for line in lines if line.strip()]):
        raise UserError(f"{path} names no class: write one on each line")
    return names


def _check_names(given: Sequence[str], available: Sequence[str], origin: str) -> list[str]:
    names = Counter(map(class_name, given))
    for name, count in names.items():
        if name not in available:
            raise UserError(f"{origin}: the data has no class {name}: {suggest(name, available)}")
        if count > 1:
            raise UserError(f"{origin} names {name} twice: to repeat a class, use stream.steps")
    return list(names)
