"""Pascal VOC: an XML file for each image, in a devkit's tree or beside the images."""

from pathlib import Path
from xml.etree import ElementTree

from jaxinc.data.boxed.annotations import Annotation, AnnotationSet, Row
from jaxinc.data.boxed.files import Files, stem, xml
from jaxinc.data.boxed.label_lists import read_label_lists
from jaxinc.data.folders import left_out
from jaxinc.data.images import FileImage
from jaxinc.data.records import class_name
from jaxinc.errors import UserError


def read_voc(files: Files) -> AnnotationSet:
    paths = files.named(".xml")
    if not any(stem(path) in files.images for path in paths):
        return AnnotationSet({})
    annotations = [found for path in paths if (found := _read(files, path))]
    left_out(files.unannotated(annotations), "image", "with no XML file")
    # Main also has lists by class, as `cat_train.txt`. The art sets' `extra` has dummy boxes.
    lists = {
        path: path.parents[2]
        for path in files.named(".txt")
        if files.folders(path)[-2:] == ("ImageSets", "Main")
        and "_" not in path.stem
        and path.stem != "extra"
    }
    return AnnotationSet(files.divide(annotations, lists), read_label_lists(files, annotations))


def _read(files: Files, path: Path) -> Annotation | None:
    if (root := xml(path)).tag != "annotation":
        return None
    try:
        rows = [_row(element) for element in root.findall("object")]
        width, height = (float(_text(root, f"size/{side}") or 0) for side in ("width", "height"))
    except ValueError as error:
        raise UserError(f"{path} is not a VOC annotation ({error}): mend or remove it") from error
    return Annotation(FileImage(files.image_for(path)), str(path), rows, (width, height))


def _text(element: ElementTree.Element, path: str) -> str:
    return element.findtext(path, "").strip()


def _row(element: ElementTree.Element) -> Row:
    corners = [_text(element, f"bndbox/{key}") for key in ("xmin", "ymin", "xmax", "ymax")]
    if not (name := _text(element, "name")) or not all(corners):
        raise ValueError("an object lacks its name or its bndbox")
    (x1, x2), (y1, y2) = (sorted(map(float, corners[axis::2])) for axis in (0, 1))
    difficult = _text(element, "difficult").lower() in ("1", "true")
    return Row(class_name(name), (x1 - 1, y1 - 1, x2, y2), difficult)  # pixels from 1, inclusive
