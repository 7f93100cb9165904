"""What an annotation says, and how that becomes boxes on the upright, measured image."""

from collections.abc import Collection, Iterable, Sequence
from typing import NamedTuple

import numpy as np

from jaxinc.data.images import Picture, threads
from jaxinc.data.records import BoxedImage
from jaxinc.errors import UserError
from jaxinc.progress import log, track
from jaxinc.text import plural

MOST_BOXES = 16384  # in one image


class Row(NamedTuple):
    label: str
    box: tuple[float, ...]  # two opposite corners, as x, y, x, y
    difficult: bool = False
    crowd: bool = False
    area: float | None = None


class Annotation(NamedTuple):
    image: Picture
    source: str  # where it was read, for messages
    rows: Sequence[Row]
    stated: tuple[float, float] = (0, 0)  # the width and height that it claims, if any
    relative: bool = False  # whether its boxes are in fractions of the image's sides


class AnnotationSet(NamedTuple):
    """What a format's reader finds, before any image is opened."""

    splits: dict[str, list[Annotation]]  # empty if the files are not in this format
    declared: Collection[str] = ()  # the classes that the files list, with or without boxes


def collect_labels(annotations: Iterable[Annotation]) -> set[str]:
    """Return the label of every box in `annotations`, ignored boxes included."""
    return {row.label for annotation in annotations for row in annotation.rows}


def measured(annotations: Sequence[Annotation]) -> list[BoxedImage]:
    images = list(track(threads().map(place, annotations), "measuring", len(annotations)))
    lost = [a for a, i in zip(annotations, images, strict=True) if len(i.boxes) < len(a.rows)]
    if lost:
        count, first = plural(len(lost), "image"), lost[0].source
        log.warning("left out boxes that cover no pixel from %s, such as in %s", count, first)
    return images


def place(annotation: Annotation) -> BoxedImage:
    image, source, rows, stated, relative = annotation
    if len(rows) > MOST_BOXES:
        raise UserError(f"{source} has over {MOST_BOXES} boxes in an image: cut it into tiles")
    size = np.array([[image.size]], float)
    corners = np.array([row.box for row in rows], float).reshape(-1, 2, 2) * size**relative
    if not np.isfinite(corners).all():
        raise UserError(f"{source} has a box that is not made of numbers: mend it")
    if image.orientation in (5, 6, 7, 8) and image.size != stated == image.size[::-1]:
        # Drawn on the pixels as they are stored. Each of these turns is a transpose, then flips.
        flips = [image.orientation in (6, 7), image.orientation in (7, 8)]
        corners = np.where(flips, size - corners[..., ::-1], corners[..., ::-1])
    elif all(stated) and stated != image.size and (corners > size + 1).any():
        claimed, actual = (f"{width:g} × {height:g}" for width, height in (stated, image.size))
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
