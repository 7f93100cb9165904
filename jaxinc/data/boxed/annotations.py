"""Annotations as the files state them, and their conversion to boxes on the upright image."""

import math
from collections.abc import Collection, Iterable, Mapping, Sequence
from typing import NamedTuple

import numpy as np

from jaxinc.data.account import IMAGE, UNREADABLE, Account
from jaxinc.data.images import Picture, threads
from jaxinc.data.records import BoxedImage
from jaxinc.errors import UserError
from jaxinc.utils.progress import track

MAX_BOXES = 16384  # in one image
WITHOUT_BOX = "that cannot be a box"  # why a line or a point is left out


class RawBox(NamedTuple):
    """A box as an annotation file gives it, before it is scaled, rotated or clipped."""

    label: str
    box: tuple[float, ...]  # two opposite corners, as x, y, x, y
    difficult: bool = False
    crowd: bool = False
    area: float | None = None


class Annotation(NamedTuple):
    """The raw boxes of one image, or its class."""

    image: Picture
    source: str  # where it was read, for messages
    rows: Sequence[RawBox] = ()
    stated_size: tuple[float, float] = (0, 0)  # the width and height that it claims, if any
    relative: bool = False  # whether its boxes are in fractions of the image's sides
    label: str | None = None  # the class of the whole image, in data without boxes
    assumes_sizes: bool = False  # whether only custom says that its boxes were x, y, width, height


type AnnotationSplits = dict[str, list[Annotation]]


class AnnotationSet(NamedTuple):
    """What a format's reader finds, before any image is opened."""

    splits: AnnotationSplits  # empty if the files are not in this format
    declared: Collection[str] = ()  # the classes that the files list, with or without boxes
    parts: Mapping[str, list[Annotation]] = {}  # named groups of images, other than the splits
    is_guess: bool = False  # whether nothing in the files says that these are the classes

    @property
    def annotations(self) -> list[Annotation]:
        """The annotations of all splits."""
        return [annotation for split in self.splits.values() for annotation in split]


def enclose(coordinates: Sequence[float], where: str) -> tuple[float, ...]:
    """Return the box around points that are given as x, y, x, y, …, calling them `where`."""
    if len(coordinates) < 4 or len(coordinates) % 2:
        raise UserError(f"{where} needs two or more points, each with x and y: fix it")
    xs, ys = coordinates[::2], coordinates[1::2]
    return min(xs), min(ys), max(xs), max(ys)


def enclose_ellipse(x: float, y: float, a: float, b: float, angle: float) -> tuple[float, ...]:
    """Return the box around an ellipse at (x, y) with the radii `a` and `b`, turned in radians."""
    cos, sin = math.cos(angle), math.sin(angle)
    half_width, half_height = math.hypot(a * cos, b * sin), math.hypot(a * sin, b * cos)
    return x - half_width, y - half_height, x + half_width, y + half_height


def collect_labels(annotations: Iterable[Annotation]) -> set[str]:
    """Return the label of every box in `annotations`, ignored boxes included."""
    return {row.label for annotation in annotations for row in annotation.rows}


def resolve_all(annotations: Sequence[Annotation], account: Account) -> list[BoxedImage]:
    """Apply `resolve` to each annotation whose image has a header that can be read.

    Args:
        annotations: Those of one split.
        account: Lists the data set's images as used. It takes what is left out or changed here.

    Raises:
        UserError: If over a tenth of the data set's images cannot be read.
    """
    measured = track(threads().map(_try_measuring, annotations), "measuring", len(annotations))
    errors = {a.image.name: e for a, e in zip(annotations, list(measured), strict=True) if e}
    account.leave_out(IMAGE, UNREADABLE, errors)
    unreadable = account.find_left_out(UNREADABLE)
    if errors and 9 * len(unreadable) > account.count_used(IMAGE):
        if len(unreadable) == 1:
            raise errors[unreadable[0]]
        raise UserError(
            f"over a tenth of the images cannot be read: replace or remove {', '.join(unreadable)}"
        )
    readable = [annotation for annotation in annotations if annotation.image.name not in errors]
    _require_sizes_to_fit([annotation for annotation in readable if annotation.assumes_sizes])
    images = [resolve(annotation, account) for annotation in readable]
    account.warn()
    return images


def _try_measuring(annotation: Annotation) -> UserError | None:
    try:
        _ = annotation.image.size
    except UserError as error:
        return error
    return None


def _require_sizes_to_fit(annotations: Sequence[Annotation]) -> None:
    """Refuse boxes that were taken for x, y, width, height, if many then leave their images."""
    outside = [
        annotation.source
        for annotation in annotations
        for row in annotation.rows
        if (np.array(row.box[2:]) > 1.05 * np.array(annotation.image.size)).any()
    ]
    if 10 * len(outside) > sum(len(annotation.rows) for annotation in annotations):
        raise UserError(
            f"{outside[0]} has a box that leaves its image, like many others: "
            "give each as left, top, width and height, or name columns xmin, ymin, xmax and ymax"
        )


def resolve(annotation: Annotation, account: Account) -> BoxedImage:
    """Convert raw boxes to [x1, y1, x2, y2] in the upright image's pixels, reading its size.

    Args:
        annotation: One image's boxes. They are clipped to it, and dropped if no area is left.
        account: Takes the boxes that are dropped, and a size that is not the one stated.
    """
    image, source, rows = annotation[:3]
    if len(rows) > MAX_BOXES:
        raise UserError(f"{source} has over {MAX_BOXES} boxes in an image: cut it into tiles")
    size = np.array(image.size, float)
    corners = np.array([row.box for row in rows], float).reshape(-1, 2, 2)
    if not (abs(corners) < 1e15).all():
        raise UserError(f"{source} has a box that is not made of numbers: fix it")
    scale = np.ones(2)
    if annotation.relative:
        corners *= size
    elif rows and min(annotation.stated_size) >= 1 and annotation.stated_size != image.size:
        corners, scale = _fit_stated_size(annotation, corners, account)
    corners = np.sort(corners * scale, axis=1).clip(0, size)
    areas = np.diff(corners, axis=1).prod((1, 2))
    empty = (f"box {row + 1} of {image.name} in {source}" for row in np.flatnonzero(areas <= 0))
    account.leave_out("box", "without a pixel in the image", empty)
    kept = [(row, area) for row, area in zip(rows, areas, strict=True) if area > 0]
    return BoxedImage(
        image,
        corners[areas > 0].reshape(-1, 4),
        tuple(row.label for row, _ in kept),
        np.array([row.difficult for row, _ in kept], bool),
        np.array([row.crowd for row, _ in kept], bool),
        np.array([row.area * scale.prod() if row.area else area for row, area in kept], float),
    )


def _fit_stated_size(
    annotation: Annotation, corners: np.ndarray, account: Account
) -> tuple[np.ndarray, np.ndarray]:
    """Return the corners on the upright image and their scale, where another size is stated."""
    image, stated = annotation.image, np.array(annotation.stated_size, float)
    size = np.array(image.size, float)
    if image.orientation in (5, 6, 7, 8) and annotation.stated_size == image.size[::-1]:
        # The boxes refer to the stored pixels. These orientations are a transpose, then flips.
        flips = [image.orientation in (6, 7), image.orientation in (7, 8)]
        return np.where(flips, size - corners[..., ::-1], corners[..., ::-1]), np.ones(2)
    claimed, actual = (f"{width:g} × {height:g}" for width, height in (stated, size))
    mismatch = f"{annotation.source} is for {claimed} pixels, but {image.name} has {actual}"
    scale = size / stated
    # A resized image has the stated shape to within a pixel's rounding on each side.
    has_same_shape = abs(scale[0] / scale[1] - 1) <= (1 / np.minimum(size, stated)).sum()
    if has_same_shape and abs(size - stated).max() > 1 and (corners <= stated + 1).all():
        account.note(IMAGE, "resized since labelling, with the boxes now scaled to fit", [mismatch])
        return corners, scale
    if (corners > size + 1).any():
        raise UserError(f"{mismatch}: use the image that was labelled")
    account.note(IMAGE, "of another size than stated, with the boxes taken as they are", [mismatch])
    return corners, np.ones(2)
