"""COCO: a JSON file for each split or scene."""

import re
from pathlib import Path
from typing import Any

from jaxinc.data.account import ANNOTATION_FILE, Account
from jaxinc.data.boxed.annotations import WITHOUT_BOX, AnnotationSet, RawBox, enclose
from jaxinc.data.boxed.entries import Entry, gather
from jaxinc.data.boxed.files import (
    SET_BYTES,
    content,
    is_name,
    parse_json,
    read_head,
    to_flag,
    to_mappings,
    to_name,
    to_number,
    to_numbers,
)
from jaxinc.data.index import FileIndex
from jaxinc.data.names import split_role
from jaxinc.data.pairing import NO_IMAGE, require_most_paired
from jaxinc.errors import UserError
from jaxinc.utils.text import list_names

# Matches in UTF-8 and in UTF-16, both of which `json` reads.
_KEYS = re.compile(
    b"|".join(rb"\0?".join(re.findall(b".", key)) for key in (b'"annotations"', b'"category_id"'))
)
_OTHER_TASKS = r"(captions|person_keypoints|stuff|panoptic)_"


def read_coco(files: FileIndex, account: Account) -> AnnotationSet:
    """Read the COCO JSON files among `files`. Their categories are the declared classes."""
    paths = files.with_suffix(".json")
    if any(path.name.startswith("instances_") for path in paths):
        others = {path: None for path in paths if re.match(_OTHER_TASKS, path.name)}
        account.leave_out(ANNOTATION_FILE, "for COCO's other tasks", others)
        paths = [path for path in paths if path not in others]
    entries: list[Entry] = []
    classes: dict[Path, list[str]] = {}
    for path in paths:
        if not (coco := _parse(path)):
            continue
        if not coco["annotations"] and "test" in (split_role(path.stem), files.place(path).role):
            account.leave_out(ANNOTATION_FILE, "listing test images that have no labels", [path])
            continue
        names = _read_categories(path, coco)
        classes[path] = list(names.values())
        entries += _read_entries(path, coco, names, account)
    found = gather(files, entries, account)
    used = {Path(source) for source in {annotation.source for annotation in found.annotations}}
    return found._replace(declared={name for path in used for name in classes[path]})


def _parse(path: Path) -> dict[str, Any] | None:
    """Parse a file, or return None if it is other JSON, such as captions or a model's results."""
    if re.match(rb"[^{\[]*\[", read_head(path)) or not _KEYS.search(
        text := content(path, SET_BYTES)
    ):
        return None
    coco = parse_json(text, path)
    if not (isinstance(coco, dict) and {"images", "annotations"} <= coco.keys()):
        return None
    objects = to_mappings(coco["annotations"], str(path), "annotations")
    if objects and not any({"bbox", "segmentation"} & one.keys() for one in objects):
        return None
    return coco if objects or "categories" in coco else None


def _read_categories(path: Path, coco: dict[str, Any]) -> dict[str, str]:
    categories = to_mappings(coco.get("categories"), str(path), "categories")
    ids = [to_name(category.get("id"), f"a category in {path}", "id") for category in categories]
    unnamed = [id for id, one in zip(ids, categories, strict=True) if not is_name(one.get("name"))]
    if unnamed:
        noun = "category" if len(unnamed) == 1 else "categories"
        raise UserError(f"{path} has no name for {noun} {list_names(unnamed)}: name each")
    names: dict[str, str] = {}
    for id, category in zip(ids, categories, strict=True):
        name = to_name(category["name"], str(path), "name")
        if names.setdefault(id, name) != name:
            raise UserError(f"{path} has two categories with the id {id}: renumber one")
    return names


def _read_entries(
    path: Path, coco: dict[str, Any], names: dict[str, str], account: Account
) -> list[Entry]:
    entries: dict[str, Entry] = {}
    rows: dict[str, list[RawBox]] = {}
    for image in to_mappings(coco["images"], str(path), "images"):
        if (id := to_name(image.get("id"), f"an image in {path}", "id")) in entries:
            raise UserError(f"{path} has two images with the id {id}: renumber one")
        where, rows[id] = f"image {id} in {path}", []
        name = to_name(image.get("file_name") or image.get("coco_url"), where, "file_name")
        width, height = (to_number(image.get(k) or 0, where, k) for k in ("width", "height"))
        entries[id] = Entry(path, name, rows=rows[id], stated_size=(width, height))

    strays = []
    for number, one in enumerate(coco["annotations"], 1):
        where = f"annotation {one.get('id', f'number {number}')} in {path}"
        if (image_id := to_name(one.get("image_id"), where, "image_id")) not in entries:
            strays.append(f"{where} has the image_id {image_id}, which no image has")
        elif (category := to_name(one.get("category_id"), where, "category_id")) not in names:
            raise UserError(f"{where} has the category_id {category}: add it to the categories")
        elif one.get("keypoints") and not (one.get("bbox") or one.get("segmentation")):
            account.leave_out("shape", WITHOUT_BOX, [where])
        else:
            rows[image_id].append(_read_box(one, names[category], where, account))
    account.leave_out("annotation", NO_IMAGE, strays)
    require_most_paired(len(coco["annotations"]) - len(strays), strays)
    return list(entries.values())


def _read_box(annotation: dict[str, Any], label: str, where: str, account: Account) -> RawBox:
    outline, bbox = annotation.get("segmentation"), annotation.get("bbox")
    if bbox in (None, [], [0, 0, 0, 0]) and outline and isinstance(outline, list):
        polygons = outline if isinstance(outline[0], list) else [outline]
        box = enclose(
            [x for one in polygons for x in to_numbers(one, where, "segmentation")], where
        )
    else:
        x, y, width, height = to_numbers(bbox, where, "bbox", 4)
        box = x, y, x + width, y + height
    crowd = to_flag(annotation.get("iscrowd"), where, "iscrowd")
    attributes = annotation.get("attributes")
    if (
        crowd
        and isinstance(outline, dict)
        and isinstance(attributes, dict)
        and "occluded" in attributes
    ):
        account.note("mask", "marked as a crowd by CVAT's export, and read as an object", [where])
        crowd = False
    return RawBox(
        label, box, crowd=crowd, area=to_number(annotation.get("area") or 0, where, "area")
    )
