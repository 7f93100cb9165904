"""YOLO: a text file for each image, in fractions of its sides, and a list of the classes."""

import re
from pathlib import Path, PureWindowsPath
from typing import Any

from jaxinc.data.boxed.annotations import Annotation, AnnotationSet, RawBox
from jaxinc.data.boxed.files import (
    IMAGE_BYTES,
    SET_BYTES,
    FileIndex,
    content,
    read_head,
    read_lines,
    stem,
)
from jaxinc.data.boxed.kitti import find_kitti_files
from jaxinc.data.folders import warn_left_out
from jaxinc.data.images import FileImage
from jaxinc.data.records import class_name, split_role
from jaxinc.errors import UserError
from jaxinc.utils.config import parse_yaml


def read_yolo(files: FileIndex) -> AnnotationSet:
    """Read the YOLO label files among `files`. Their names are the declared classes."""
    texts = files.with_suffix(".txt")
    paths = [path for path in texts if stem(path) in files.images]
    if not paths or find_kitti_files(files):
        return AnnotationSet({})
    configs = _read_configs(files)
    names = _read_class_names(files, configs)
    if names is None:
        label_line = re.compile(rb"\W*\d+( +0?\.\d+){4}\s")
        if not any(
            "labels" in files.folders(p) or label_line.match(read_head(p) + b" ") for p in paths
        ):
            return AnnotationSet({})  # captions or notes
        raise UserError(f"{files.root} has YOLO labels without names: add data.yaml or classes.txt")
    annotations = [
        Annotation(
            FileImage(files.find_image(path)),
            str(path),
            [
                _parse_box(line.split(), names, f"{path}, line {number},")
                for number, line in read_lines(path)
            ],
            relative=True,
        )
        for path in paths
    ]
    annotations += [
        Annotation(FileImage(p), str(p), []) for p in files.find_unannotated(annotations)
    ]
    lists = [path for path in texts if split_role(path.stem) and path not in paths]
    splits = files.assign_splits(annotations, dict.fromkeys(lists, files.root))
    if len(splits) <= 1:
        splits = _read_config_splits(files, next(iter(configs.values()), {}), annotations) or splits
    return AnnotationSet(splits, names.values())


def _read_configs(files: FileIndex) -> dict[Path, dict[str, Any]]:
    """Parse each YAML file that has `names`, as Ultralytics' `data.yaml` does."""
    paths = files.with_suffix(".yaml", ".yml")
    parsed = {path: parse_yaml(content(path, IMAGE_BYTES), str(path)) for path in paths}
    return {
        path: config
        for path, config in parsed.items()
        if isinstance(config, dict) and "names" in config
    }


def _read_config_splits(
    files: FileIndex, config: dict[str, Any], annotations: list[Annotation]
) -> dict[str, list[Annotation]]:
    """Read the splits of a `data.yaml`, for folders and lists that are not named after them.

    Its paths are often another machine's, so only their ends are compared with those found here.
    """
    by_folder: dict[Path, list[Annotation]] = {}
    for annotation in annotations:
        for folder in Path(annotation.image.name).relative_to(files.root).parents:
            by_folder.setdefault(folder, []).append(annotation)
    known_paths = [
        *by_folder,
        *(path.relative_to(files.root) for path in files.with_suffix(".txt")),
    ]

    def find_annotations(entry: str) -> list[Annotation]:
        parts = PureWindowsPath(entry.strip()).parts
        ends = (Path(*parts[index:]) for index in range(len(parts)))
        place = next((end for end in ends if end in known_paths), None)
        if place is None or place in by_folder:
            return by_folder[place] if place else []
        listed = {
            PureWindowsPath(line).parts[-2:]
            for _, line in read_lines(files.root / place, SET_BYTES)
        }
        tails = ((annotation, Path(annotation.image.name).parts[-2:]) for annotation in annotations)
        return [annotation for annotation, tail in tails if tail in listed or tail[1:] in listed]

    splits = {}
    for name in "train", "val", "test":
        entries = config.get(name) or []
        entries = entries if isinstance(entries, list) else [entries]
        splits[name] = [
            annotation
            for entry in entries
            if isinstance(entry, str)
            for annotation in find_annotations(entry)
        ]
    if not (splits["train"] and splits["val"]) or splits["train"] == splits["val"]:
        return {}  # one folder given for both has no splits: scoring on it would be a leak
    used = {annotation.image.name for split in splits.values() for annotation in split}
    unused = [
        Path(annotation.image.name)
        for annotation in annotations
        if annotation.image.name not in used
    ]
    warn_left_out(unused, "image", "in no split")
    return {name: split for name, split in splits.items() if split}


def _read_class_names(
    files: FileIndex, configs: dict[Path, dict[str, Any]]
) -> dict[str, str] | None:
    """Map each class number, as text, to its name. Return None if no file lists the names."""
    listed: dict[Path, Any] = {path: config["names"] for path, config in configs.items()}
    for path in files.with_suffix(".names", ".labels", ".txt"):
        if path.suffix.lower() != ".txt" or path.name == "classes.txt":
            listed[path] = [line for _, line in read_lines(path)]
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


def _parse_box(fields: list[str], names: dict[str, str], where: str) -> RawBox:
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
        raise UserError(f"{where} is not `class x y width height`: fix it") from None
    if max(values) > 1.5:
        raise UserError(f"{where} seems to be in pixels: give fractions of the image's sides")
    if (key := f"{number:g}") not in names:
        raise UserError(f"{where} has class {key}, which has no name: add it to the names")
    return RawBox(names[key], box)
