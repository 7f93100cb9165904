"""Choose what an experiment scores on: a split, or a seeded share of the training images."""

from collections.abc import Callable, Sequence

import numpy as np

from jaxinc.data.records import BoxedImage, Example, Splits, by_class, by_clip
from jaxinc.utils.seeds import make_rng

# (records, share, seed, purpose) → those to keep, and those held out
type Chooser[T] = Callable[[Sequence[T], float, int, str], tuple[list[T], list[T]]]


def _split_randomly[T](
    units: Sequence[T], share: float, rng: np.random.Generator
) -> tuple[list[T], list[T]]:
    count = min(max(round(share * len(units)), 1), len(units) - 1)  # at least one on each side
    ranked = list(zip(rng.permutation(len(units)), units, strict=True))
    kept = [unit for rank, unit in ranked if rank >= count]
    held_out = [unit for rank, unit in ranked if rank < count]
    return kept, held_out


def hold_out[T](
    records: Sequence[T], share: float, seed: int, purpose: str
) -> tuple[list[T], list[T]]:
    """Hold out a seeded random share of `records`.

    Args:
        records: What to divide.
        share: The fraction to hold out. Of two or more records, each side gets at least one.
        seed: The experiment's seed.
        purpose: Names the random stream, so that test and validation draws are independent.

    Returns:
        The records that are kept and those that are held out, both in their original order.
    """
    return _split_randomly(records, share, make_rng(seed, purpose))


def hold_out_by_class(
    examples: Sequence[Example], share: float, seed: int, purpose: str
) -> tuple[list[Example], list[Example]]:
    """Hold out a share of each class, with the arguments and result of `hold_out`.

    A clip stays whole, because neighbouring frames are nearly identical.
    """
    parts: tuple[list[Example], list[Example]] = [], []
    for name, members in by_class(examples).items():
        units = by_clip(members) or [[example] for example in members]
        drawn = _split_randomly(units, share, make_rng(seed, purpose, name))
        for part, chosen in zip(parts, drawn, strict=True):
            part.extend(example for unit in chosen for example in unit)
    return parts


def split_for_scoring[Record: (Example, BoxedImage)](
    dataset: Splits[Record],
    train: list[Record],
    split: str | None,
    choose: Chooser[Record],
    *,
    holdout: float,
    validation: float,
    seed: int,
) -> tuple[list[Record], Sequence[Record], str]:
    """Decide which records an experiment trains on and which it scores on.

    Args:
        dataset: The data set.
        train: Its training records.
        split: The split to score on. By default the test split, else the validation split.
        choose: Holds out a share, as `hold_out` and `hold_out_by_class` do.
        holdout: The share of `train` to hold out as a test set if there is no split to score on.
        validation: If not 0, score on this share of the training records and not on the test set.
        seed: The experiment's seed.

    Returns:
        The records to train on, the records to score on, and a description of the latter.
    """
    named = split or dataset.find("test", "validation")
    if named and named in dataset.parts and named not in dataset.splits:
        # It was joined with others, so the training records may hold it.
        scored = {record.image.name for record in dataset.parts[named]}
        train = [record for record in train if record.image.name not in scored]
    if named and not validation:
        return train, dataset.select(named), f"the {named} split"
    if not named:
        train, held = choose(train, holdout, seed, "test")
        scored_on = f"a seeded {holdout:.0%} of the images, held out for lack of a test split"
    if validation:
        train, held = choose(train, validation, seed, "validation")
        scored_on = f"a seeded {validation:.0%} of the training images, held out to validate"
    return train, held, scored_on
