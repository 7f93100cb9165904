"""COCO: a JSON file for each split."""

import json
import re
from pathlib import Path
from typing import Any

from jaxinc.data.boxed.annotations import Annotation, AnnotationSet, Row
from jaxinc.data.boxed.files import SET_BYTES, Files, content, stem
from jaxinc.data.images import FileImage
from jaxinc.data.records import UNSPLIT, class_name
from jaxinc.errors import UserError

_KEY = b"\\0?".join(re.findall(b".", b'"annotations"'))  # in UTF-8 or UTF-16, which json both reads


def read_coco(files: Files) -> AnnotationSet:
    paths = [path for path in files.named(".json") if stem(path) not in files.own_stems]
    # The official folder also has captions and key points.
    paths = [path for path in paths if path.name.startswith("instances_")] or paths
    splits: dict[str, list[Annotation]] = {}
    declared: set[str] = set()
    for path in paths:
        if (split := files.split_of(path)) == UNSPLIT:
            split = path.stem.removeprefix("instances_")
        text = content(path, SET_BYTES)
        try:
            coco = json.loads(text) if re.search(_KEY, text) else None
            if isinstance(coco, dict) and {"images", "annotations", "categories"} <= set(coco):
                names = _read_categories(coco)
                declared.update(names.values())
                splits.setdefault(split, []).extend(_read(files, path, split, coco, names))
        except (ValueError, KeyError, TypeError, RecursionError) as error:
            raise UserError(f"{path} is not COCO JSON ({error!r}): mend or remove it") from error
    return AnnotationSet({name: split for name, split in splits.items() if split}, declared)


def _read_categories(coco: dict[str, Any]) -> dict[Any, str]:
    names = {one["id"]: class_name(one["name"]).strip() for one in coco["categories"]}
    if len({(one["id"], one["name"]) for one in coco["categories"]}) > len(names):
        raise ValueError("two categories have one id")
    return names


def _read(
    files: Files, path: Path, split: str, coco: dict[str, Any], names: dict[Any, str]
) -> list[Annotation]:
    rows: dict[Any, list[Row]] = {image["id"]: [] for image in coco["images"]}
    if len(rows) < len(coco["images"]):
        raise ValueError("two images have one id")
    for found in coco["annotations"]:
        x, y, width, height = map(float, found["bbox"])
        box, crowd = (x, y, x + width, y + height), bool(int(found.get("iscrowd") or 0))
        row = Row(names[found["category_id"]], box, crowd=crowd, area=float(found.get("area") or 0))
        rows[found["image_id"]].append(row)
    return [
        Annotation(
            FileImage(files.image_for(path, image["file_name"], split)),
            str(path),
            rows[image["id"]],
            (float(image.get("width") or 0), float(image.get("height") or 0)),
        )
        for image in coco["images"]
    ]
