"""Between data and a model: choose the decoding, leave out what cannot be read, refuse the flat."""

from collections.abc import Callable, Collection, Iterable, Mapping, Sequence
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np

from jaxinc.data.account import IMAGE, UNREADABLE
from jaxinc.data.contrast import TOLERATED, Contrast, choose_decoding
from jaxinc.data.decoding import PER_IMAGE, STANDARD, Decoding, describe_decoding, fill_in
from jaxinc.data.images import Image, Picture
from jaxinc.data.records import BoxedImage, Example, LazySplits, Splits
from jaxinc.data.unreadable import (
    LenientImage,
    Unreadable,
    check_images,
    find_digest,
    is_one_colour,
    leave_out,
)
from jaxinc.errors import UserError
from jaxinc.utils.config import format_settings
from jaxinc.utils.progress import log, track
from jaxinc.utils.text import plural

type Record = Example | BoxedImage


def _list_images(record: Record) -> list[Image]:
    negative = record.negative if isinstance(record, Example) else None
    return [record.image, negative] if negative else [record.image]


def _with_decoding(record: Any, decoding: Decoding) -> Any:
    if (image := record.image.with_decoding(decoding)) is record.image:
        return record
    if isinstance(record, Example) and record.negative:
        return replace(record, image=image, negative=record.negative.with_decoding(decoding))
    return replace(record, image=image)


class Screening(NamedTuple):
    """What checking some records has found.

    Attributes:
        decoding: The one under which a model is to see them.
        failures: The images that cannot be read.
    """

    decoding: Decoding
    failures: Mapping[Image, Unreadable]

    def apply(self, records: Iterable[Any]) -> list[Any]:
        """Return `records` under `decoding`, without those that have one of the `failures`."""
        return [
            _with_decoding(record, self.decoding)
            for record in records
            if not (self.failures and any(one in self.failures for one in _list_images(record)))
        ]

    def apply_to_splits[S: Splits[Any]](self, dataset: S) -> S:
        """Return `dataset` with `apply` done to each split once that is read.

        The `failures` are entered in its account.
        """

        def apply_lazily(groups: Mapping[str, Sequence[Any]]) -> LazySplits[Any]:
            return LazySplits(groups, lambda name: self.apply(groups[name]))

        dataset.account.leave_out(IMAGE, UNREADABLE, (one.image for one in self.failures.values()))
        return replace(
            dataset, splits=apply_lazily(dataset.splits), parts=apply_lazily(dataset.parts)
        )


def _check(
    records: Sequence[Record], total: int
) -> tuple[dict[Image, Contrast], dict[Image, Unreadable]]:
    """Each image's contrast or failure. The `records` are some of `total`."""
    found = check_images([image for record in records for image in _list_images(record)])
    failures = {image: one for image, one in found.items() if isinstance(one, Unreadable)}
    # A CRIB frame has two patches, and counts once.
    leave_out(dict.fromkeys(failures.values()), total)
    return {image: one for image, one in found.items() if isinstance(one, Contrast)}, failures


def screen(
    train: Sequence[Record],
    decoding: Decoding,
    *,
    test: Sequence[Record] = (),
    is_known: Callable[[bytes], bool] | None = None,
) -> Screening:
    """Check the images that a model is about to learn, before any work is done.

    Args:
        train: The records to learn, which settle what `decoding` leaves undecided.
        decoding: The model's so far.
        test: Further records, which it will be scored on.
        is_known: Whether the model has learned an image's digest. Those are not decoded again.

    Raises:
        UserError: If over a tenth of the images cannot be read, or they decode to a flat colour.
    """
    total = len({record.image for record in (*train, *test)})
    if is_known:
        images = [record.image.with_decoding(decoding) for record in train]
        digests = track(map(find_digest, images), "hashing", len(images))
        train = [r for r, key in zip(train, digests, strict=True) if not (key and is_known(key))]
    contrasts, failures = _check([*train, *test], total)
    own = [contrasts[record.image] for record in train if record.image in contrasts]
    chosen = fill_in(decoding, choose_decoding(own))
    if news := {k: v for k, v in chosen if v not in (getattr(decoding, k), getattr(STANDARD, k))}:
        log.info("chose %s, which keeps the images' content", format_settings(news))
    screening = Screening(chosen, failures)
    _require_content(contrasts, len(contrasts), chosen)
    _require_variety(screening.apply(train))
    return screening


def keep_readable(records: Sequence[Any], others: int, decoding: Decoding) -> list[Any]:
    """Return the readable `records` under `decoding`. They come with so many `others`."""
    _, failures = _check(records, len(records) + others)
    return Screening(decoding, failures).apply(records)


def select_test(dataset: Splits[Any], split: str | None) -> Sequence[Any]:
    """Return the split that an experiment scores on, or nothing if it holds out its own."""
    named = split or dataset.find("test", "validation")
    return dataset.select(named) if named else []


def inspect_images(records: Sequence[Record]) -> tuple[Screening, dict[str, Any]]:
    """Check `records` as `screen` does, for `inspect`.

    Returns:
        What was found, and the entries that `inspect` shows of it if they are not empty: the errors
        of the `unreadable` images by name, and the `decoding` that a new model would choose.
    """
    contrasts, failures = _check(records, len({record.image for record in records}))
    facts = describe_decoding(decoding := choose_decoding(list(contrasts.values())))
    if failures:
        facts["unreadable"] = {one.image: one.error for one in failures.values()}
    return Screening(decoding, failures), facts


def _describe_loss(
    contrasts: Mapping[Image, Contrast], decoding: Decoding
) -> tuple[int, str] | None:
    """How many images lose their content under `decoding`, and that in words with its remedy."""
    lost = {image: key for image, one in contrasts.items() if (key := one.find_loss(decoding))}
    if not lost:
        return None
    image, key = next(iter(lost.items()))
    present = format_settings({key: getattr(fill_in(decoding), key)})
    better = f"{key}={PER_IMAGE if key == 'pixel_range' else 'grey'}"
    if present == better:
        better = f"{key}=black"
    return len(lost), (
        f"one flat colour under {present} is all that is left of {plural(len(lost), 'image')}, "
        f"such as {image.name}: save them as opaque 8-bit images, or teach a new model {better}"
    )


def _require_content(contrasts: Mapping[Image, Contrast], total: int, decoding: Decoding) -> None:
    """Refuse data if over a tenth of its `total` images turn flat, and name any fewer."""
    if loss := _describe_loss(contrasts, decoding):
        if loss[0] > TOLERATED * total:
            raise UserError(loss[1])
        log.warning("%s", loss[1])
    elif clipped := [image for image, one in contrasts.items() if one.is_clipped(decoding)]:
        log.warning(
            "%s cuts off most of the values of %s, such as %s",
            format_settings({"pixel_range": decoding.pixel_range}),
            *(plural(len(clipped), "image"), clipped[0].name),
        )


def _require_variety(records: Sequence[Record]) -> None:
    """Refuse records with boxes or several classes whose images are all the same flat colour."""
    labels = {record.label for record in records if isinstance(record, Example)}
    if len(labels) < 2 and not any(isinstance(r, BoxedImage) and r.objects for r in records):
        return
    if not (pictures := [r.image for r in records if isinstance(r.image, Picture)]):
        return
    for whole in False, True:  # a thumbnail is quick, but can hide a small object
        ends = np.zeros((0, 3), np.uint8)
        for picture in pictures:
            pixels = picture.resized(*picture.size) if whole else picture.pixels(8)
            ends = np.vstack([ends, pixels.min((0, 1)), pixels.max((0, 1))])
            if not is_one_colour(ends := np.stack([ends.min(0), ends.max(0)])):
                return
    raise UserError(
        f"every image decodes to the same flat colour, such as {pictures[0].name}: "
        "save them as opaque 8-bit images whose contrast can be seen"
    )


def _measure_flat(images: Collection[LenientImage]) -> dict[Image, Contrast]:
    """Only an image that came out flat can have lost its content, so no other is read again."""
    found = check_images([one.source for one in images if one.is_flat and not one.failure])
    return {image: one for image, one in found.items() if isinstance(one, Contrast)}


def predict_readable[T](
    predict: Callable[[Sequence[Picture]], Sequence[T]], images: Sequence[Image], decoding: Decoding
) -> list[T | Unreadable]:
    """Return what `predict` gives for each of `images` under `decoding`, or else its failure."""
    lenient = [LenientImage(image.with_decoding(decoding)) for image in images]
    results = predict(lenient)
    if loss := _describe_loss(_measure_flat(lenient), decoding):
        log.warning("%s", loss[1])
    return [one.failure or result for one, result in zip(lenient, results, strict=True)]


def score_readable[R: (Example, BoxedImage), T](
    predict: Callable[[Sequence[Picture]], Sequence[T]], records: Sequence[R], decoding: Decoding
) -> tuple[list[R], list[T]]:
    """Run `predict` on the images of `records`, and check them as `screen` does in the same pass.

    Returns:
        The readable records under `decoding`, and the result of each.
    """
    bound = [_with_decoding(record, decoding) for record in records]
    lenient = [LenientImage(record.image) for record in bound]
    results = predict(lenient)
    leave_out([one.failure for one in lenient if one.failure], len(records))
    rows = [row for row, one in enumerate(lenient) if not one.failure]
    _require_content(_measure_flat(lenient), len(rows), decoding)
    if all(lenient[row].is_flat for row in rows):
        _require_variety([bound[row] for row in rows])
    return [bound[row] for row in rows], [results[row] for row in rows]
