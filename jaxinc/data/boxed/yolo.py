"""YOLO: a text file for each image, in fractions of its sides, and a list of the classes."""

from pathlib import Path

from jaxinc.config import parse_yaml
from jaxinc.data.boxed.annotations import Annotation, Row
from jaxinc.data.boxed.files import Files, lines, stem
from jaxinc.data.boxed.kitti import kitti_files
from jaxinc.data.images import FileImage
from jaxinc.data.records import class_name, split_role
from jaxinc.errors import UserError


def read_yolo(files: Files) -> dict[str, list[Annotation]]:
    texts = files.named(".txt")
    paths = [path for path in texts if stem(path) in files.images]
    if not paths or kitti_files(files):
        return {}
    names = _names(files)
    if names is None:
        if not any("labels" in files.folders(path) for path in paths):
            return {}  # captions or notes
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
    return files.divide(annotations, dict.fromkeys(lists, files.root))


def _names(files: Files) -> dict[str, str] | None:
    """Each class's name, by its number as text."""
    tables: dict[Path, dict[str, str]] = {}
    for path in files.named(".yaml", ".yml", ".names", ".txt"):
        names = None
        if path.suffix.lower() in (".yaml", ".yml"):
            values = parse_yaml(path.read_bytes(), str(path))
            names = values.get("names") if isinstance(values, dict) else None
        elif path.suffix.lower() == ".names" or path.name == "classes.txt":
            names = [line for _, line in lines(path)]
        if isinstance(names, list | dict):
            pairs = names.items() if isinstance(names, dict) else enumerate(names)
            tables[path] = {str(number): class_name(name) for number, name in pairs}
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
