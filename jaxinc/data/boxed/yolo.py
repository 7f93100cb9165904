"""YOLO: a text file for each image, in fractions of its sides, and a list of the classes."""

import re
from pathlib import Path, PureWindowsPath
from typing import Any

from jaxinc.config import parse_yaml
from jaxinc.data.boxed.annotations import Annotation, AnnotationSet, Row
from jaxinc.data.boxed.files import IMAGE_BYTES, SET_BYTES, Files, content, lines, start, stem
from jaxinc.data.boxed.kitti import kitti_files
from jaxinc.data.folders import left_out
from jaxinc.data.images import FileImage
from jaxinc.data.records import class_name, split_role
from jaxinc.errors import UserError


def read_yolo(files: Files) -> AnnotationSet:
    texts = files.named(".txt")
    paths = [path for path in texts if stem(path) in files.images]
    if not paths or kitti_files(files):
        return AnnotationSet({})
    described = _described(files)
    names = _names(files, described)
    if names is None:
        numbers = re.compile(rb"\W*\d+( +0?\.\d+){4}\s")
        if not any("labels" in files.folders(p) or numbers.match(start(p) + b" ") for p in paths):
            return AnnotationSet({})  # captions or notes
        raise UserError(f"{files.root} has YOLO labels without names: add data.yaml or classes.txt")
    annotations = [
        Annotation(
            FileImage(files.image_for(path)),
            str(path),
            [_row(line.split(), names, f"{path}, line {number},") for number, line in lines(path)],
            relative=True,
        )
        for path in paths
    ]
    annotations += [Annotation(FileImage(p), str(p), []) for p in files.unannotated(annotations)]
    lists = [path for path in texts if split_role(path.stem) and path not in paths]
    splits = files.divide(annotations, dict.fromkeys(lists, files.root))
    if len(splits) <= 1:
        splits = _declared(files, next(iter(described.values()), {}), annotations) or splits
    return AnnotationSet(splits, names.values())


def _described(files: Files) -> dict[Path, dict[str, Any]]:
    """Ultralytics' `data.yaml`, under any name."""
    paths = files.named(".yaml", ".yml")
    parsed = {path: parse_yaml(content(path, IMAGE_BYTES), str(path)) for path in paths}
    return {path: one for path, one in parsed.items() if isinstance(one, dict) and "names" in one}


def _declared(
    files: Files, described: dict[str, Any], annotations: list[Annotation]
) -> dict[str, list[Annotation]]:
    """The splits of a `data.yaml`, for folders and lists that are not named after them.

    Its paths are often another machine's, so only their ends are compared with those found here.
    """
    holders: dict[Path, list[Annotation]] = {}
    for annotation in annotations:
        for folder in Path(annotation.image.name).relative_to(files.root).parents:
            holders.setdefault(folder, []).append(annotation)
    places = [*holders, *(path.relative_to(files.root) for path in files.named(".txt"))]

    def named_by(entry: str) -> list[Annotation]:
        parts = PureWindowsPath(entry.strip()).parts
        ends = (Path(*parts[index:]) for index in range(len(parts)))
        place = next((end for end in ends if end in places), None)
        if place is None or place in holders:
            return holders[place] if place else []
        listed = {
            PureWindowsPath(line).parts[-2:] for _, line in lines(files.root / place, SET_BYTES)
        }
        tails = ((one, Path(one.image.name).parts[-2:]) for one in annotations)
        return [one for one, tail in tails if tail in listed or tail[1:] in listed]

    splits = {}
    for name in "train", "val", "test":
        entries = described.get(name) or []
        entries = entries if isinstance(entries, list) else [entries]
        splits[name] = [
            one for entry in entries if isinstance(entry, str) for one in named_by(entry)
        ]
    if not (splits["train"] and splits["val"]) or splits["train"] == splits["val"]:
        return {}  # one folder given for both has no splits: scoring on it would be a leak
    taken = {one.image.name for split in splits.values() for one in split}
    spare = [Path(one.image.name) for one in annotations if one.image.name not in taken]
    left_out(spare, "image", "in no split")
    return {name: split for name, split in splits.items() if split}


def _names(files: Files, described: dict[Path, dict[str, Any]]) -> dict[str, str] | None:
    """Each class's name, by its number as text."""
    listed: dict[Path, Any] = {path: one["names"] for path, one in described.items()}
    for path in files.named(".names", ".labels", ".txt"):
        if path.suffix.lower() != ".txt" or path.name == "classes.txt":
            listed[path] = [line for _, line in lines(path)]
    tables: dict[Path, dict[str, str]] = {}
    for path, names in listed.items():
        if isinstance(names, list | dict):
            table = names if isinstance(names, dict) else dict(enumerate(names))
            if not all(isinstance(name, str) for name in table.values()):
                raise UserError(f"{path} has a name that is not text: put it in quotes")
            tables[path] = {str(number): class_name(name).strip() for number, name in table.items()}
    first = next(iter(tables), None)
    for path, table in tables.items():
        if first and table != tables[first]:
            raise UserError(f"{first} and {path} name the classes differently: remove one")
    return tables[first] if first else None


def _row(fields: list[str], names: dict[str, str], where: str) -> Row:
    try:
        number, *values = map(float, fields)
        if len(values) == 4:
            x, y, width, height = values
            box = x - width / 2, y - height / 2, x + width / 2, y + height / 2
        elif len(values) > 4 and len(values) % 2 == 0:  # a polygon
            box = min(values[::2]), min(values[1::2]), max(values[::2]), max(values[1::2])
        else:
            raise ValueError
    except ValueError:
        raise UserError(f"{where} is not `class x y width height`: mend it") from None
    if max(values) > 1.5:
        raise UserError(f"{where} seems to be in pixels: give fractions of the image's sides")
    if (key := f"{number:g}") not in names:
        raise UserError(f"{where} has class {key}, which has no name: add it to the names")
    return Row(names[key], box)
