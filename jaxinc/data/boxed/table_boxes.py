"""Boxes in a table: a row for each box, or Hugging Face's `objects` in a row for each image."""

import re
from typing import Any

from jaxinc.data.boxed.annotations import RawBox
from jaxinc.data.boxed.files import to_flag, to_mapping, to_mappings, to_name, to_numbers
from jaxinc.data.boxed.tables import Table, column_key
from jaxinc.errors import UserError

_CORNERS = (
    ("xmin", "ymin", "xmax", "ymax"),
    ("x1", "y1", "x2", "y2"),
    ("left", "top", "right", "bottom"),
)
_CENTRES = ("xcenter", "ycenter", "width", "height"), ("cx", "cy", "w", "h")
_SIZES = (
    ("bboxx", "bboxy", "bboxwidth", "bboxheight"),
    *((*corner, "w", "h") for corner in (("x", "y"), ("xmin", "ymin"))),
    *((*corner, "width", "height") for corner in (("x", "y"), ("left", "top"))),
    ("bbox",),
    ("objects",),
)
_OBJECT_LABELS = "category", "categories", "label", "labels", "class", "name", "categoryid"


def find_box_columns(table: Table) -> tuple[str, ...]:
    """Return the keys of the columns that hold boxes, or () if the table has no boxes."""
    for keys in *_CORNERS, *_CENTRES, *_SIZES:
        if len(table.find(keys)) == len(keys):
            return keys
    if partial := [
        key for key in table.titles if re.fullmatch("[xy](min|max).*|b?box(es)?.*", key)
    ]:
        raise UserError(
            f"{table.path} has the column {table.titles[partial[0]]} but no whole box: "
            "name four columns xmin, ymin, xmax and ymax"
        )
    return ()


def gives_sizes(columns: tuple[str, ...]) -> bool:
    """Return whether box columns are taken for a top left corner, a width and a height."""
    return columns in _SIZES


def gives_fractions(columns: tuple[str, ...], boxes: list[RawBox]) -> bool:
    """Return whether a table's boxes are in fractions of the images' sides, as Open Images' are."""
    return not gives_sizes(columns) and all(max(row.box) <= 1.001 for row in boxes)


def read_boxes(
    table: Table, row: dict[str, Any], columns: tuple[str, ...], label: str | None, where: str
) -> list[RawBox]:
    """Return the boxes of a row, which has none for a background image.

    Args:
        table: The table.
        row: One of its rows.
        columns: The result of `find_box_columns`.
        label: The row's class, if it has one.
        where: What to call the row in an error.
    """
    if columns == ("objects",):
        return _read_objects(row.get("objects") or [], where)
    values: Any = [row.get(key, "") for key in columns]
    if not any(values) and label is None:
        return []
    if columns == ("bbox",):
        values = (
            re.split(r"[\s,]+", one.strip("[]() ")) if isinstance(one := values[0], str) else one
        )
    elif table.has_decimal_commas:
        values = [value.replace(",", ".") for value in values]
    a, b, c, d = to_numbers(values, where, "a box's coordinate" if len(columns) > 1 else "bbox", 4)
    if columns in _CENTRES:
        a, b = a - c / 2, b - d / 2
    box = (a, b, c, d) if columns in _CORNERS else (a, b, a + c, b + d)
    difficult = to_flag(row.get("difficult"), where, "difficult")
    crowd = to_flag(row.get("iscrowd", row.get("isgroupof")), where, "iscrowd")
    return [RawBox(to_name(label, where, "class"), box, difficult, crowd)]


def _read_objects(objects: Any, where: str) -> list[RawBox]:
    """Read `{"bbox": [[x, y, width, height], …], "category": […]}`, or a list of such objects."""
    if not isinstance(objects, list):
        lists = {
            k: v for k, v in to_mapping(objects, where, "objects").items() if isinstance(v, list)
        }
        if len(set(map(len, lists.values()))) != 1:
            raise UserError(f"{where} needs lists of one length in its objects: fix them")
        objects = [dict(zip(lists, one, strict=True)) for one in zip(*lists.values(), strict=True)]
    rows = []
    for number, given in enumerate(to_mappings(objects, where, "objects"), 1):
        one = {column_key(key): value for key, value in given.items()}
        place = f"{where} object {number},"
        x, y, width, height = to_numbers(one.get("bbox"), place, "bbox", 4)
        label = to_name(next((one[k] for k in _OBJECT_LABELS if k in one), None), place, "category")
        crowd = to_flag(one.get("iscrowd"), place, "iscrowd")
        rows.append(RawBox(label, (x, y, x + width, y + height), crowd=crowd))
    return rows
