"""LabelMe: a JSON file for each image, with its shapes."""

import math
import re
from pathlib import Path
from typing import Any

from jaxinc.data.account import Account
from jaxinc.data.boxed.annotations import WITHOUT_BOX, Annotation, AnnotationSet, RawBox, enclose
from jaxinc.data.boxed.files import (
    SET_BYTES,
    content,
    parse_json,
    read_head,
    to_flag,
    to_mapping,
    to_mappings,
    to_name,
    to_number,
    to_numbers,
)
from jaxinc.data.boxed.label_lists import read_label_lists
from jaxinc.data.images import FileImage
from jaxinc.data.index import FileIndex
from jaxinc.data.pairing import NothingToReadError, pair_files
from jaxinc.data.splitting import assign_splits
from jaxinc.errors import UserError

_SIGNATURE = re.compile(rb'"(shapes|imagePath|imageData)"\s*:')
_WITHOUT_BOX = "point", "points", "line", "linestrip"


def read_labelme(files: FileIndex, account: Account) -> AnnotationSet:
    """Read the LabelMe JSON files among `files`, and any class list beside them."""
    paths = [path for path in files.with_suffix(".json") if _SIGNATURE.search(read_head(path))]
    annotations = [
        _read_annotation(path, image, account)
        for path, image in pair_files(files, paths, account).items()
    ]
    if not annotations:
        return AnnotationSet({})
    if not any(annotation.rows for annotation in annotations):
        raise NothingToReadError(
            f"{annotations[0].source} and all other LabelMe files have no shape with a box: "
            "draw some, or pass --format folders if the folders are classes"
        )
    splits = assign_splits(files, annotations, account)
    return AnnotationSet(splits, read_label_lists(files, annotations, account))


def _read_annotation(path: Path, image: Path, account: Account) -> Annotation:
    # The file may hold a copy of its image, so the limit for one image's labels is too low.
    document = to_mapping(parse_json(content(path, SET_BYTES), path), str(path), "its content")
    rows: list[RawBox] = []
    groups: dict[tuple[str, str], int] = {}  # the row of each object that is drawn in pieces
    for number, shape in enumerate(to_mappings(document.get("shapes"), str(path), "shapes"), 1):
        where, kind = f"shape {number} in {path}", str(shape.get("shape_type")).strip().lower()
        if kind in _WITHOUT_BOX:
            account.leave_out("shape", WITHOUT_BOX, [where])
            continue
        label, box = to_name(shape.get("label"), where, "label"), _enclose(shape, kind, where)
        row = len(rows)
        if kind == "polygon" and shape.get("group_id") is not None:
            row = groups.setdefault((label, str(shape["group_id"])), row)
        if row < len(rows):
            rows[row] = rows[row]._replace(box=enclose(rows[row].box + box, where))
        elif label == "__ignore__":
            rows.append(RawBox("", box, crowd=True))
        else:
            rows.append(RawBox(label, box, to_flag(shape.get("difficult"), where, "difficult")))
    width, height = (
        to_number(document.get(key) or 0, str(path), key) for key in ("imageWidth", "imageHeight")
    )
    return Annotation(FileImage(image), str(path), rows, (width, height))


def _enclose(shape: dict[str, Any], kind: str, where: str) -> tuple[float, ...]:
    if not isinstance(points := shape.get("points"), list):
        raise UserError(f"{where} has no points: add them")
    coordinates = [value for point in points for value in to_numbers(point, where, "a point", 2)]
    if kind == "circle":  # its centre, and a point on it
        x, y, *edge = to_numbers(coordinates, where, "a circle's points", 4)
        radius = math.dist((x, y), edge)
        return x - radius, y - radius, x + radius, y + radius
    return enclose(coordinates, where)
