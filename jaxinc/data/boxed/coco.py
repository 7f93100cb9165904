"""COCO: a JSON file for each split."""

import json
from pathlib import Path
from typing import Any

from jaxinc.data.boxed.annotations import Annotation, Row
from jaxinc.data.boxed.files import Files, stem
from jaxinc.data.images import FileImage
from jaxinc.data.records import UNSPLIT, class_name
from jaxinc.errors import UserError


def read_coco(files: Files) -> dict[str, list[Annotation]]:
    paths = [path for path in files.named(".json") if stem(path) not in files.own_stems]
    # The official folder also has captions and key points.
    paths = [path for path in paths if path.name.startswith("instances_")] or paths
    splits: dict[str, list[Annotation]] = {}
    for path in paths:
        if (split := files.split_of(path)) == UNSPLIT:
            split = path.stem.removeprefix("instances_")
        content = path.read_bytes()
        try:
            coco = json.loads(content) if b'"annotations"' in content else None
            if isinstance(coco, dict) and {"images", "annotations", "categories"} <= set(coco):
                splits.setdefault(split, []).extend(_read(files, path, split, coco))
        except (ValueError, KeyError, TypeError) as error:
            raise UserError(f"{path} is not COCO JSON ({error!r}): mend or remove it") from error
    return {name: annotations for name, annotations in splits.items() if annotations}


def _read(files: Files, path: Path, split: str, coco: dict[str, Any]) -> list[Annotation]:
    names = {category["id"]: class_name(category["name"]) for category in coco["categories"]}
    rows: dict[Any, list[Row]] = {image["id"]: [] for image in coco["images"]}
    if len(rows) < len(coco["images"]):
        raise ValueError("two images have one id")
    for found in coco["annotations"]:
        x, y, width, height = map(float, found["bbox"])
        box, crowd = (x, y, x + width, y + height), bool(int(found.get("iscrowd") or 0))
        row = Row(names[found["category_id"]], box, crowd=crowd, area=found.get("area"))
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
