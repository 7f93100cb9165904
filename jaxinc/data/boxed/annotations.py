"""Annotations as the files state them, and their conversion to boxes on the upright image."""

from collections.abc import Collection, Iterable, Sequence
from typing import NamedTuple

import numpy as np

from jaxinc.data.images import Picture, threads
from jaxinc.data.records import BoxedImage
from jaxinc.errors import UserError
from jaxinc.utils.progress import log, track
from jaxinc.utils.text import plural

MAX_BOXES = 16384  # in one image


class RawBox(NamedTuple):
    """A box as an annotation file gives it, before it is scaled, rotated or clipped."""

    label: str
    box: tuple[float, ...]  # two opposite corners, as x, y, x, y
    difficult: bool = False
    crowd: bool = False
    area: float | None = None


class Annotation(NamedTuple):
    """The raw boxes of one image."""

    image: Picture
    source: str  # where it was read, for messages
    rows: Sequence[RawBox]
    stated_size: tuple[float, float] = (0, 0)  # the width and height that it claims, if any
    relative: bool = False  # whether its boxes are in fractions of the image's sides


class AnnotationSet(NamedTuple):
    """What a format's reader finds, before any image is opened."""

    splits: dict[str, list[Annotation]]  # empty if the files are not in this format
    declared: Collection[str] = ()  # the classes that the files list, with or without boxes


def collect_labels(annotations: Iterable[Annotation]) -> set[str]:
    """Return the label of every box in `annotations`, ignored boxes included."""
    return {row.label for annotation in annotations for row in annotation.rows}


def resolve_all(annotations: Sequence[Annotation]) -> list[BoxedImage]:
    """Apply `resolve` to each annotation in parallel, and warn if any box was dropped."""
    images = list(track(threads().map(resolve, annotations), "measuring", len(annotations)))
    sources = [
        annotation.source
        for annotation, image in zip(annotations, images, strict=True)
        if len(image.boxes) < len(annotation.rows)
    ]
    if sources:
        count = plural(len(sources), "image")
        log.warning("left out boxes that cover no pixel from %s, such as in %s", count, sources[0])
    return images


def resolve(annotation: Annotation) -> BoxedImage:
    """Convert raw boxes to [x1, y1, x2, y2] in the upright image's pixels, reading its size.

    Boxes are clipped to the image, and those that then have no area are dropped.
    """
    image, source, rows, stated_size, relative = annotation
    if len(rows) > MAX_BOXES:
        raise UserError(f"{source} has over {MAX_BOXES} boxes in an image: cut it into tiles")
    size = np.array([[image.size]], float)
    corners = np.array([row.box for row in rows], float).reshape(-1, 2, 2)
    if relative:
        corners *= size
    if not np.isfinite(corners).all():
        raise UserError(f"{source} has a box that is not made of numbers: fix it")
    if image.orientation in (5, 6, 7, 8) and image.size != stated_size == image.size[::-1]:
        # The boxes refer to the stored pixels. These orientations are a transpose, then flips.
        flips = [image.orientation in (6, 7), image.orientation in (7, 8)]
        corners = np.where(flips, size - corners[..., ::-1], corners[..., ::-1])
    elif all(stated_size) and stated_size != image.size and (corners > size + 1).any():
        claimed, actual = (f"{width:g} × {height:g}" for width, height in (stated_size, image.size))
        raise UserError(
            f"{source} is for {claimed} pixels, but {image.name} has {actual}: "
            "use the image that was labelled"
        )
    corners = np.sort(corners, axis=1).clip(0, size)
    areas = np.diff(corners, axis=1).prod((1, 2))
    kept = [(row, area) for row, area in zip(rows, areas, strict=True) if area > 0]
    return BoxedImage(
        image,
        corners[areas > 0].reshape(-1, 4),
        tuple(row.label for row, _ in kept),
        np.array([row.difficult for row, _ in kept], bool),
        np.array([row.crowd for row, _ in kept], bool),
        np.array([row.area or area for row, area in kept], float),
    )
