"""Pascal VOC: an XML file for each image, in a devkit's tree or beside the images."""

import re
from pathlib import Path
from xml.etree.ElementTree import Element

from jaxinc.data.account import Account
from jaxinc.data.boxed.annotations import Annotation, AnnotationSet, RawBox
from jaxinc.data.boxed.cvat import is_cvat
from jaxinc.data.boxed.files import read_head, read_xml, stem, to_flag, to_name, to_number
from jaxinc.data.boxed.label_lists import read_label_lists
from jaxinc.data.images import FileImage
from jaxinc.data.index import FileIndex
from jaxinc.data.pairing import pair_files
from jaxinc.data.splitting import assign_splits
from jaxinc.errors import UserError


def read_voc(files: FileIndex, account: Account) -> AnnotationSet:
    """Read the VOC XML files among `files`, and any class list beside them."""
    paths = [path for path in files.with_suffix(".xml") if _is_voc(files, path)]
    annotations = [
        _read_annotation(path, image) for path, image in pair_files(files, paths, account).items()
    ]
    if not annotations:
        return AnnotationSet({})
    splits = assign_splits(files, annotations, account)
    return AnnotationSet(splits, read_label_lists(files, annotations, account))


def _is_voc(files: FileIndex, path: Path) -> bool:
    """Return whether a file is VOC's. One that is named after an image must at least be XML."""
    first_tag = re.search(rb"<(\w+)[\s/>]", read_head(path))
    if first_tag and first_tag[1].lower() == b"annotation":
        return True
    is_named = stem(path) in files.current_images.by_stem
    return is_named and not is_cvat(path) and read_xml(path).tag == "annotation"


def _read_annotation(path: Path, image: Path) -> Annotation:
    root = read_xml(path)
    objects = root.findall("object")
    if not objects and any(element.tag.lower() == "bndbox" for element in root.iter()):
        raise UserError(f"{path} has boxes outside <annotation><object>: write it as VOC does")
    rows = [_read_box(one, f"object {number} in {path}") for number, one in enumerate(objects, 1)]
    width, height = (
        to_number(root.findtext(f"size/{side}", "").strip() or 0, str(path), side)
        for side in ("width", "height")
    )
    return Annotation(FileImage(image), str(path), rows, (width, height))


def _read_box(element: Element, where: str) -> RawBox:
    name = to_name(element.findtext("name"), where, "name")
    corners = [
        to_number(element.findtext(f"bndbox/{key}"), where, f"bndbox/{key}")
        for key in ("xmin", "ymin", "xmax", "ymax")
    ]
    (x1, x2), (y1, y2) = (sorted(corners[axis::2]) for axis in (0, 1))
    difficult = to_flag(element.findtext("difficult"), where, "difficult")
    return RawBox(name, (x1 - 1, y1 - 1, x2, y2), difficult)  # pixels from 1, inclusive
