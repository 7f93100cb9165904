"""Label Studio's JSON and JSON-MIN exports: a list of tasks, each with boxes or with a class."""

import math
import re
from pathlib import Path
from typing import Any
from urllib.parse import unquote

from jaxinc.data.account import Account
from jaxinc.data.boxed.annotations import WITHOUT_BOX, AnnotationSet, RawBox, enclose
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
from jaxinc.data.folders import is_image
from jaxinc.data.index import FileIndex
from jaxinc.errors import UserError

_SIGNATURE = re.compile(
    rb'(?s)[^{\[]*\[.*"(result|completed_by|annotation_id|rectanglelabels|polygonlabels)"\s*:'
)
_LABEL_KEYS = "rectanglelabels", "polygonlabels", "ellipselabels", "labels"
_CHOICE_KEYS = "choice", "choices", "label"  # the usual names of the control, in JSON-MIN


def read_label_studio(files: FileIndex, account: Account) -> AnnotationSet:
    """Read the Label Studio exports among `files`: their boxes if they have any, else choices."""
    entries: list[Entry] = []
    for path in files.with_suffix(".json"):
        if _SIGNATURE.match(read_head(path, 1 << 16)):
            entries += _read_export(path, account)
    if any(entry.rows for entry in entries):
        return gather(files, [entry._replace(label=None) for entry in entries], account)
    unlabelled = (f"{entry.name} in {entry.file}" for entry in entries if entry.label is None)
    account.leave_out("task", "without exactly one class", unlabelled)
    return gather(files, [entry for entry in entries if entry.label is not None], account)


def _read_export(path: Path, account: Account) -> list[Entry]:
    entries = []
    tasks = to_mappings(parse_json(content(path, SET_BYTES), path), str(path), "its content")
    for number, task in enumerate(tasks, 1):
        where = f"task {task.get('id', f'number {number}')} in {path}"
        if (regions := _list_regions(task, where, account)) is None:
            account.leave_out("task", "that nobody has annotated", [where])
            continue
        rows, choices = [], []
        for index, region in enumerate(regions, 1):
            place = f"region {region.get('id', f'number {index}')} of {where}"
            if "choices" in region:
                choices += chosen if isinstance(chosen := region["choices"], list) else [chosen]
            elif box := _read_box(region, place):
                rows.append(box)
            else:
                account.leave_out("shape", WITHOUT_BOX, [place])
        label = to_name(choices[0], where, "choice") if len(choices) == 1 else None
        entries.append(Entry(path, _find_name(task, where), rows=rows, relative=True, label=label))
    return entries


def _find_name(task: dict[str, Any], where: str) -> str:
    """Return the path in a task's URL, such as `/data/local-files/?d=photos/a%20b.jpg`."""
    for value in to_mapping(task.get("data", task), where, "data").values():
        if is_image(name := unquote(str(value).split("?d=")[-1].partition("?")[0]).strip()):
            return name
    raise UserError(f"{where} names no image file: add its path to the task's data")


def _list_regions(
    task: dict[str, Any], where: str, account: Account
) -> list[dict[str, Any]] | None:
    """Return a task's regions, each with its `value` merged in. None if it has no annotation."""
    if "data" not in task:  # JSON-MIN has the values of each control beside the data
        lists = (value for value in task.values() if isinstance(value, list))
        regions = [one for value in lists for one in value if isinstance(one, dict)]
        for key in _CHOICE_KEYS:
            if isinstance(value := task.get(key), str | dict):
                regions.append(value if isinstance(value, dict) else {"choices": value})
        return regions if regions or "annotation_id" in task else None
    given = to_mappings(task.get("annotations", task.get("completions", [])), where, "annotations")
    if not (done := [one for one in given if not one.get("was_cancelled")]):
        return None
    accepted = [one for one in done if one.get("ground_truth")] or done
    if len(accepted) > 1:
        account.note("task", "with several annotations, of which the latest is read", [where])
    latest = max(reversed(accepted), key=lambda one: str(one.get("updated_at", "")))
    by_id: dict[object, dict[str, Any]] = {}  # a shape and its labels may be two results of one id
    for index, result in enumerate(to_mappings(latest.get("result"), where, "result")):
        region = by_id.setdefault(str(result["id"]) if "id" in result else index, {})
        value = to_mapping(result.get("value", {}), where, "value")
        region |= result | {
            key: one for key, one in value.items() if key != "choices" or "x" not in value
        }
    return list(by_id.values())


def _read_box(region: dict[str, Any], where: str) -> RawBox | None:
    """Return a region's box in fractions of the image's sides, or None if it has no area."""

    def read_numbers(*keys: str) -> list[float]:
        return [to_number(region.get(key), where, key) / 100 for key in keys]

    if "points" in region:
        points = region["points"] if isinstance(region["points"], list) else [None]
        outline = [value / 100 for one in points for value in to_numbers(one, where, "a point", 2)]
    elif "radiusX" in region:
        x, y, a, b = read_numbers("x", "y", "radiusX", "radiusY")
        angles = [math.radians(degrees) for degrees in range(0, 360, 5)]
        outline = _rotate(region, where, x, y, [(a * math.cos(t), b * math.sin(t)) for t in angles])
    elif "height" in region or "rectanglelabels" in region:
        x, y, width, height = read_numbers("x", "y", "width", "height")
        outline = _rotate(region, where, x, y, [(0, 0), (width, 0), (0, height), (width, height)])
    else:
        return None
    labels = next((region[key] for key in _LABEL_KEYS if key in region), None)
    if not isinstance(labels, list) or len(labels) != 1:
        raise UserError(f"{where} needs exactly one label: fix it")
    return RawBox(to_name(labels[0], where, "label"), enclose(outline, where))


def _rotate(
    region: dict[str, Any], where: str, x: float, y: float, offsets: list[tuple[float, float]]
) -> list[float]:
    """Return the points at `offsets` from (x, y), turned clockwise about it by the rotation."""
    angle, aspect = math.radians(to_number(region.get("rotation") or 0, where, "rotation")), 1.0
    if angle:
        keys = "original_width", "original_height"
        width, height = (max(to_number(region.get(key), where, key), 1) for key in keys)
        aspect = width / height
    cos, sin = math.cos(angle), math.sin(angle)
    return [
        value
        for dx, dy in offsets
        for value in (x + dx * cos - dy * sin / aspect, y + dx * sin * aspect + dy * cos)
    ]
