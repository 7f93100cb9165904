"""The VGG Image Annotator's JSON: an export or a project, with the regions of each image."""

import re
from pathlib import Path
from typing import Any

from jaxinc.data.account import Account
from jaxinc.data.boxed.annotations import (
    WITHOUT_BOX,
    AnnotationSet,
    RawBox,
    enclose,
    enclose_ellipse,
)
from jaxinc.data.boxed.entries import Entry, gather
from jaxinc.data.boxed.files import (
    SET_BYTES,
    content,
    parse_json,
    read_head,
    to_mapping,
    to_mappings,
    to_name,
    to_number,
    to_numbers,
)
from jaxinc.data.index import FileIndex
from jaxinc.errors import UserError
from jaxinc.utils.text import list_names

_SIGNATURE = re.compile(rb'"(shape_attributes|file_attributes|_via_settings)"\s*:')
_LABEL_KEYS = "label", "class", "name", "category", "type"


def read_via(files: FileIndex, account: Account) -> AnnotationSet:
    """Read the VIA JSON files among `files`."""
    paths = [p for p in files.with_suffix(".json") if _SIGNATURE.search(read_head(p, 1 << 16))]
    return gather(files, [entry for path in paths for entry in _read_file(path, account)], account)


def _read_file(path: Path, account: Account) -> list[Entry]:
    document = to_mapping(parse_json(content(path, SET_BYTES), path), str(path), "its content")
    images = to_mapping(document.get("_via_img_metadata", document), str(path), "its images")
    entries = []
    for key, value in sorted(images.items()):
        image = to_mapping(value, str(path), key)
        name, regions = (
            to_name(image.get("filename"), f"{key} in {path}", "filename"),
            image.get("regions"),
        )
        regions = list(regions.values()) if isinstance(regions, dict) else regions  # as version 1
        rows = []
        for number, region in enumerate(to_mappings(regions, f"{name} in {path}", "regions"), 1):
            where = f"region {number} of {name} in {path}"
            if box := _enclose(to_mapping(region.get("shape_attributes"), where, "shape"), where):
                rows.append(RawBox(_read_label(region, where), box))
            else:
                account.leave_out("shape", WITHOUT_BOX, [where])
        entries.append(Entry(path, name, rows=rows))
    return entries


def _read_label(region: dict[str, Any], where: str) -> str:
    """Return the attribute that has a usual name for a class, or else the only one."""
    attributes = to_mapping(region.get("region_attributes", {}), where, "region_attributes")
    keys = [key for key in attributes if key.lower() in _LABEL_KEYS] or list(attributes)
    if len(keys) != 1:
        has = f"the attributes {list_names(keys)}" if keys else "no attribute"
        raise UserError(f"{where} has {has}: give its class in just one, called label")
    if isinstance(value := attributes[keys[0]], dict):  # check boxes
        ticked = [name for name, is_ticked in value.items() if is_ticked]
        value = ticked[0] if len(ticked) == 1 else None
    return to_name(value, where, f"single {keys[0]}")


def _enclose(shape: dict[str, Any], where: str) -> tuple[float, ...] | None:
    def read_numbers(*keys: str) -> list[float]:
        return [to_number(shape.get(key), where, key) for key in keys]

    kind = to_name(shape.get("name"), where, "shape name").lower()
    if kind == "rect":
        x, y, width, height = read_numbers("x", "y", "width", "height")
        return x, y, x + width, y + height
    if kind == "polygon":
        xs = to_numbers(shape.get("all_points_x"), where, "all_points_x")
        ys = to_numbers(shape.get("all_points_y"), where, "all_points_y", len(xs))
        return enclose([value for point in zip(xs, ys, strict=False) for value in point], where)
    if kind in ("circle", "ellipse"):
        x, y, a, b = read_numbers("cx", "cy", *(("r", "r") if kind == "circle" else ("rx", "ry")))
        return enclose_ellipse(x, y, a, b, to_number(shape.get("theta") or 0, where, "theta"))
    if kind in ("point", "polyline"):
        return None
    raise UserError(f"{where} has the unknown shape {kind}: fix it")
