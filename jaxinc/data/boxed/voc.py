"""Pascal VOC: an XML file for each image, in a devkit's tree or beside the images."""

from pathlib import Path
from xml.etree import ElementTree

from jaxinc.data.boxed.annotations import Annotation, AnnotationSet, RawBox
from jaxinc.data.boxed.files import FileIndex, read_xml, stem
from jaxinc.data.boxed.label_lists import read_label_lists
from jaxinc.data.folders import warn_left_out
from jaxinc.data.images import FileImage
from jaxinc.data.records import class_name
from jaxinc.errors import UserError


def read_voc(files: FileIndex) -> AnnotationSet:
    """Read the VOC XML files among `files`, and any class list beside them."""
    paths = files.with_suffix(".xml")
    if not any(stem(path) in files.images for path in paths):
        return AnnotationSet({})
    annotations = [found for path in paths if (found := _read_annotation(files, path))]
    warn_left_out(files.find_unannotated(annotations), "image", "with no XML file")
    # Main also has lists by class, as `cat_train.txt`. The art sets' `extra` has dummy boxes.
    lists = {
        path: path.parents[2]
        for path in files.with_suffix(".txt")
        if files.folders(path)[-2:] == ("ImageSets", "Main")
        and "_" not in path.stem
        and path.stem != "extra"
    }
    return AnnotationSet(
        files.assign_splits(annotations, lists), read_label_lists(files, annotations)
    )


def _read_annotation(files: FileIndex, path: Path) -> Annotation | None:
    if (root := read_xml(path)).tag != "annotation":
        return None
    try:
        rows = [_read_box(element) for element in root.findall("object")]
        width, height = (
            float(_find_text(root, f"size/{side}") or 0) for side in ("width", "height")
        )
    except ValueError as error:
        raise UserError(f"{path} is not a VOC annotation ({error}): fix or remove it") from error
    return Annotation(FileImage(files.find_image(path)), str(path), rows, (width, height))


def _find_text(element: ElementTree.Element, path: str) -> str:
    return element.findtext(path, "").strip()


def _read_box(element: ElementTree.Element) -> RawBox:
    corners = [_find_text(element, f"bndbox/{key}") for key in ("xmin", "ymin", "xmax", "ymax")]
    if not (name := _find_text(element, "name")) or not all(corners):
        raise ValueError("an object lacks its name or its bndbox")
    (x1, x2), (y1, y2) = (sorted(map(float, corners[axis::2])) for axis in (0, 1))
    difficult = _find_text(element, "difficult").lower() in ("1", "true")
    return RawBox(class_name(name), (x1 - 1, y1 - 1, x2, y2), difficult)  # pixels from 1, inclusive
