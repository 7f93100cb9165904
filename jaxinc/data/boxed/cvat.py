"""CVAT's own XML for images: one file for a task or a project."""

import math
import re
from pathlib import Path
from xml.etree.ElementTree import Element

from jaxinc.data.account import Account
from jaxinc.data.boxed.annotations import (
    WITHOUT_BOX,
    AnnotationSet,
    RawBox,
    enclose,
    enclose_ellipse,
)
from jaxinc.data.boxed.entries import Entry, gather
from jaxinc.data.boxed.files import SET_BYTES, read_head, read_xml, to_name, to_number, to_numbers
from jaxinc.data.index import FileIndex
from jaxinc.data.records import class_name
from jaxinc.errors import UserError

_WITH_BOX = "box", "ellipse", "mask", "polygon"
_TYPES_WITHOUT_BOX = "tag", "points", "polyline", "skeleton", "cuboid"


def is_cvat(path: Path) -> bool:
    """Return whether an XML file starts as CVAT's do."""
    return bool(re.search(rb"<annotations[\s>]", read_head(path).partition(b"<annotation>")[0]))


def read_cvat(files: FileIndex, account: Account) -> AnnotationSet:
    """Read the CVAT XML files among `files`. Their labels are the declared classes."""
    entries: list[Entry] = []
    declared: set[str] = set()
    for path in filter(is_cvat, files.with_suffix(".xml")):
        if (root := read_xml(path, SET_BYTES)).find("track") is not None:
            raise UserError(f"{path} has tracks: export it as CVAT for images")
        for label in root.findall("meta/*/labels/label"):
            if label.findtext("type", "").strip() not in _TYPES_WITHOUT_BOX:
                declared.add(class_name(label.findtext("name", "").strip()))
        entries += (_read_entry(path, image, account) for image in root.findall("image"))
    has_boxes = any(entry.rows for entry in entries)
    return gather(files, entries if has_boxes else [], account, declared)


def _read_entry(path: Path, image: Element, account: Account) -> Entry:
    name = to_name(image.get("name"), f"image {image.get('id', 'without id')} in {path}", "name")
    rows = []
    for number, shape in enumerate(image, 1):
        where = f"{shape.tag} {number} of {name} in {path}"
        if shape.tag in _WITH_BOX:
            rows.append(RawBox(to_name(shape.get("label"), where, "label"), _enclose(shape, where)))
        else:
            account.leave_out(shape.tag if shape.tag != "points" else "shape", WITHOUT_BOX, [where])
    width, height = (
        to_number(image.get(side) or 0, f"{name} in {path}", side) for side in ("width", "height")
    )
    return Entry(path, name, image.get("subset", "").strip(), rows, (width, height))


def _enclose(shape: Element, where: str) -> tuple[float, ...]:
    """Return the axis-aligned bounding box of a shape."""

    def read_numbers(*keys: str) -> list[float]:
        return [to_number(shape.get(key), where, key) for key in keys]

    if shape.tag == "mask":
        x, y, width, height = read_numbers("left", "top", "width", "height")
        return x, y, x + width, y + height
    if shape.tag == "polygon":
        return enclose(
            to_numbers(re.split("[,;]", shape.get("points", "")), where, "points"), where
        )
    rotation = math.radians(to_number(shape.get("rotation") or 0, where, "rotation"))
    if shape.tag == "ellipse":
        x, y, a, b = read_numbers("cx", "cy", "rx", "ry")
        return enclose_ellipse(x, y, a, b, rotation)
    cos, sin = abs(math.cos(rotation)), abs(math.sin(rotation))
    x1, y1, x2, y2 = read_numbers("xtl", "ytl", "xbr", "ybr")
    x, y, a, b = (x1 + x2) / 2, (y1 + y2) / 2, (x2 - x1) / 2, (y2 - y1) / 2
    half_width, half_height = a * cos + b * sin, a * sin + b * cos
    return x - half_width, y - half_height, x + half_width, y + half_height
