"""CVAT's own XML for images: one file for a task or a project."""

import math
from xml.etree.ElementTree import Element

from jaxinc.data.boxed.annotations import Annotation, AnnotationSet, Row
from jaxinc.data.boxed.files import SET_BYTES, Files, start, stem, xml
from jaxinc.data.images import FileImage
from jaxinc.data.records import class_name
from jaxinc.errors import UserError

_WITHOUT_BOX = "tag", "points"


def read_cvat(files: Files) -> AnnotationSet:
    splits: dict[str, list[Annotation]] = {}
    declared: set[str] = set()
    for path in (path for path in files.named(".xml") if stem(path) not in files.own_stems):
        if b"<annotations" not in start(path):
            continue
        if (root := xml(path, SET_BYTES)).find("track") is not None:
            raise UserError(f"{path} has tracks: export it as CVAT for images")
        for label in root.findall("meta/*/labels/label"):
            if label.findtext("type", "").strip() not in _WITHOUT_BOX:
                declared.add(class_name(label.findtext("name", "").strip()))
        for image in root.findall("image"):
            split = image.get("subset") or files.split_of(path)
            try:
                rows = [_row(shape) for shape in image if shape.tag not in _WITHOUT_BOX]
                size = float(image.get("width", 0)), float(image.get("height", 0))
                found = files.image_for(path, image.attrib["name"], split)
            except (KeyError, ValueError) as error:
                raise UserError(f"{path} is not CVAT's XML ({error!r}): export it again") from error
            splits.setdefault(split, []).append(Annotation(FileImage(found), str(path), rows, size))
    has_boxes = any(annotation.rows for split in splits.values() for annotation in split)
    return AnnotationSet(splits if has_boxes else {}, declared)


def _row(shape: Element) -> Row:
    """The upright box around a shape."""

    def numbers(*keys: str) -> list[float]:
        return [float(shape.attrib[key]) for key in keys]

    label, turn = class_name(shape.attrib["label"].strip()), float(shape.get("rotation", 0))
    cos, sin = abs(math.cos(math.radians(turn))), abs(math.sin(math.radians(turn)))
    if shape.tag == "box":
        x1, y1, x2, y2 = numbers("xtl", "ytl", "xbr", "ybr")
        x, y, a, b = (x1 + x2) / 2, (y1 + y2) / 2, (x2 - x1) / 2, (y2 - y1) / 2
        a, b = a * cos + b * sin, a * sin + b * cos
    elif shape.tag == "ellipse":
        x, y, a, b = numbers("cx", "cy", "rx", "ry")
        a, b = math.hypot(a * cos, b * sin), math.hypot(a * sin, b * cos)
    elif shape.tag == "mask":
        x, y, width, height = numbers("left", "top", "width", "height")
        return Row(label, (x, y, x + width, y + height))
    elif shape.tag == "polygon":
        points = (map(float, point.split(",")) for point in shape.attrib["points"].split(";"))
        across, down = zip(*points, strict=True)
        return Row(label, (min(across), min(down), max(across), max(down)))
    else:
        raise ValueError(f"a {shape.tag} has no box")
    return Row(label, (x - a, y - b, x + a, y + b))
