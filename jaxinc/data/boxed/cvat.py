"""CVAT's own XML for images: one file for a task or a project."""

import math
from xml.etree.ElementTree import Element

from jaxinc.data.boxed.annotations import Annotation, AnnotationSet, RawBox
from jaxinc.data.boxed.files import SET_BYTES, FileIndex, read_head, read_xml, stem
from jaxinc.data.images import FileImage
from jaxinc.data.records import class_name
from jaxinc.errors import UserError

_WITHOUT_BOX = "tag", "points"


def read_cvat(files: FileIndex) -> AnnotationSet:
    """Read the CVAT XML files among `files`. Their labels are the declared classes."""
    splits: dict[str, list[Annotation]] = {}
    declared: set[str] = set()
    for path in (path for path in files.with_suffix(".xml") if stem(path) not in files.image_stems):
        if b"<annotations" not in read_head(path):
            continue
        if (root := read_xml(path, SET_BYTES)).find("track") is not None:
            raise UserError(f"{path} has tracks: export it as CVAT for images")
        for label in root.findall("meta/*/labels/label"):
            if label.findtext("type", "").strip() not in _WITHOUT_BOX:
                declared.add(class_name(label.findtext("name", "").strip()))
        for image in root.findall("image"):
            split = image.get("subset") or files.infer_split(path)
            try:
                rows = [_read_box(shape) for shape in image if shape.tag not in _WITHOUT_BOX]
                size = float(image.get("width", 0)), float(image.get("height", 0))
                image_path = files.find_image(path, image.attrib["name"], split)
            except (KeyError, ValueError) as error:
                raise UserError(f"{path} is not CVAT's XML ({error!r}): export it again") from error
            splits.setdefault(split, []).append(
                Annotation(FileImage(image_path), str(path), rows, size)
            )
    has_boxes = any(annotation.rows for split in splits.values() for annotation in split)
    return AnnotationSet(splits if has_boxes else {}, declared)


def _read_box(shape: Element) -> RawBox:
    """Return the axis-aligned bounding box of a shape."""

    def read_numbers(*keys: str) -> list[float]:
        return [float(shape.attrib[key]) for key in keys]

    label, rotation = class_name(shape.attrib["label"].strip()), float(shape.get("rotation", 0))
    cos, sin = abs(math.cos(math.radians(rotation))), abs(math.sin(math.radians(rotation)))
    if shape.tag == "box":
        x1, y1, x2, y2 = read_numbers("xtl", "ytl", "xbr", "ybr")
        x, y, half_width, half_height = (x1 + x2) / 2, (y1 + y2) / 2, (x2 - x1) / 2, (y2 - y1) / 2
        half_width, half_height = (
            half_width * cos + half_height * sin,
            half_width * sin + half_height * cos,
        )
    elif shape.tag == "ellipse":
        x, y, half_width, half_height = read_numbers("cx", "cy", "rx", "ry")
        half_width, half_height = (
            math.hypot(half_width * cos, half_height * sin),
            math.hypot(half_width * sin, half_height * cos),
        )
    elif shape.tag == "mask":
        x, y, width, height = read_numbers("left", "top", "width", "height")
        return RawBox(label, (x, y, x + width, y + height))
    elif shape.tag == "polygon":
        points = (map(float, point.split(",")) for point in shape.attrib["points"].split(";"))
        xs, ys = zip(*points, strict=True)
        return RawBox(label, (min(xs), min(ys), max(xs), max(ys)))
    else:
        raise ValueError(f"a {shape.tag} has no box")
    return RawBox(label, (x - half_width, y - half_height, x + half_width, y + half_height))
