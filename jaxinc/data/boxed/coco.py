"""COCO: a JSON file for each split."""

import json
import re
from pathlib import Path
from typing import Any

from jaxinc.data.boxed.annotations import Annotation, AnnotationSet, RawBox
from jaxinc.data.boxed.files import SET_BYTES, FileIndex, content, stem
from jaxinc.data.images import FileImage
from jaxinc.data.records import UNSPLIT, class_name
from jaxinc.errors import UserError

# Matches in UTF-8 and in UTF-16, both of which `json` reads.
_ANNOTATIONS_KEY = rb"\0?".join(re.findall(b".", b'"annotations"'))


def read_coco(files: FileIndex) -> AnnotationSet:
    """Read the COCO JSON files among `files`. Their categories are the declared classes."""
    paths = [path for path in files.with_suffix(".json") if stem(path) not in files.image_stems]
    # The official folder also has captions and key points.
    paths = [path for path in paths if path.name.startswith("instances_")] or paths
    splits: dict[str, list[Annotation]] = {}
    declared: set[str] = set()
    for path in paths:
        if (split := files.infer_split(path)) == UNSPLIT:
            split = path.stem.removeprefix("instances_")
        text = content(path, SET_BYTES)
        try:
            coco = json.loads(text) if re.search(_ANNOTATIONS_KEY, text) else None
            if isinstance(coco, dict) and {"images", "annotations", "categories"} <= set(coco):
                names = _read_categories(coco)
                declared.update(names.values())
                splits.setdefault(split, []).extend(
                    _read_annotations(files, path, split, coco, names)
                )
        except (ValueError, KeyError, TypeError, RecursionError) as error:
            raise UserError(f"{path} is not COCO JSON ({error!r}): fix or remove it") from error
    return AnnotationSet({name: split for name, split in splits.items() if split}, declared)


def _read_categories(coco: dict[str, Any]) -> dict[Any, str]:
    names = {
        category["id"]: class_name(category["name"]).strip() for category in coco["categories"]
    }
    if len({(category["id"], category["name"]) for category in coco["categories"]}) > len(names):
        raise ValueError("two categories have one id")
    return names


def _read_annotations(
    files: FileIndex, path: Path, split: str, coco: dict[str, Any], names: dict[Any, str]
) -> list[Annotation]:
    rows: dict[Any, list[RawBox]] = {image["id"]: [] for image in coco["images"]}
    if len(rows) < len(coco["images"]):
        raise ValueError("two images have one id")
    for entry in coco["annotations"]:
        x, y, width, height = map(float, entry["bbox"])
        box, crowd = (x, y, x + width, y + height), bool(int(entry.get("iscrowd") or 0))
        row = RawBox(
            names[entry["category_id"]], box, crowd=crowd, area=float(entry.get("area") or 0)
        )
        rows[entry["image_id"]].append(row)
    return [
        Annotation(
            FileImage(files.find_image(path, image["file_name"], split)),
            str(path),
            rows[image["id"]],
            (float(image.get("width") or 0), float(image.get("height") or 0)),
        )
        for image in coco["images"]
    ]
