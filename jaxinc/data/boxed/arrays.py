"""Boxes that a Python caller passes in memory."""

from collections.abc import Mapping
from typing import Any

import numpy as np

from jaxinc.data.account import Account
from jaxinc.data.boxed.annotations import Annotation, RawBox, resolve
from jaxinc.data.images import Picture
from jaxinc.data.records import BoxedImage, label_text
from jaxinc.errors import UserError


def read_target(image: Picture, target: Mapping[str, Any], where: str) -> BoxedImage:
    """Check one image's boxes and convert them to a record.

    Args:
        image: The image.
        target: `boxes` [n, 4] as [x1, y1, x2, y2] in pixels, `labels` [n], and optionally the
            flags `difficult` [n] and `crowd` [n].
        where: What to call the target in an error, such as `labels[4]`.
    """
    try:
        labels = [label_text(label, where) for label in target["labels"]]
        boxes = np.asarray(target["boxes"], float).reshape(len(labels), 4)
        flags = (target.get(key, [False] * len(labels)) for key in ("difficult", "crowd"))
        rows = [RawBox(*row) for row in zip(labels, map(tuple, boxes), *flags, strict=True)]
    except (KeyError, TypeError, ValueError, IndexError) as error:
        raise UserError(f'{where} is not {{"boxes": [n, 4], "labels": [n]}}: fix it') from error
    boxed = resolve(Annotation(image, where, rows), Account())
    if len(boxed.boxes) < len(rows) or (boxes[:, 2:] < boxes[:, :2]).any():
        raise UserError(f"{where} has a box that covers no pixel: give [x1, y1, x2, y2] in pixels")
    return boxed
