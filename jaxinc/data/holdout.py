"""What an experiment scores on: a split of the data, or a seeded share of its training images."""

from collections.abc import Callable, Sequence
from typing import TypeVar

import numpy as np

from jaxinc.data.records import Example, Record, Splits, by_class, by_clip
from jaxinc.seeds import make_rng

T = TypeVar("T")
# (records, share, seed, purpose) → those to keep, and those held out
Chooser = Callable[[Sequence[T], float, int, str], tuple[list[T], list[T]]]


def _draw(units: Sequence[T], share: float, rng: np.random.Generator) -> tuple[list[T], list[T]]:
    count = min(max(round(share * len(units)), 1), len(units) - 1)  # one on each side
    pairs = list(zip(rng.permutation(len(units)), units, strict=True))
    return [u for rank, u in pairs if rank >= count], [u for rank, u in pairs if rank < count]


def hold_out(
    records: Sequence[T], share: float, seed: int, purpose: str
) -> tuple[list[T], list[T]]:
    return _draw(records, share, make_rng(seed, purpose))


def hold_out_by_class(
    examples: Sequence[Example], share: float, seed: int, purpose: str
) -> tuple[list[Example], list[Example]]:
    """A clip stays whole, since neighbouring frames are all but the same picture."""
    parts: tuple[list[Example], list[Example]] = [], []
    for name, members in by_class(examples).items():
        units = by_clip(members) or [[example] for example in members]
        drawn = _draw(units, share, make_rng(seed, purpose, name))
        for part, chosen in zip(parts, drawn, strict=True):
            part.extend(example for unit in chosen for example in unit)
    return parts


def split_for_scoring(
    dataset: Splits[Record],
    train: list[Record],
    split: str | None,
    choose: Chooser[Record],
    *,
    holdout: float,
    validation: float,
    seed: int,
) -> tuple[list[Record], Sequence[Record], str]:
    """What is left of `train`, the records to score on, and what those are, in words."""
    named = split or dataset.find("test", "validation")
    if named and not validation:
        return train, dataset.select(named), f"the {named} split"
    if not named:
        train, held = choose(train, holdout, seed, "test")
        scored_on = f"a seeded {holdout:.0%} of the images, held out for lack of a test split"
    if validation:
        train, held = choose(train, validation, seed, "validation")
        scored_on = f"a seeded {validation:.0%} of the training images, held out to validate"
    return train, held, scored_on
