"""KITTI: a text file for each image, with 15 fields for each object."""

from pathlib import Path

from jaxinc.data.boxed.annotations import Annotation, AnnotationSet, RawBox
from jaxinc.data.boxed.files import LABEL_FOLDERS, FileIndex, read_lines
from jaxinc.data.boxed.label_lists import is_label_list, read_label_lists
from jaxinc.data.folders import warn_left_out
from jaxinc.data.images import FileImage
from jaxinc.data.records import class_name
from jaxinc.errors import UserError


def find_kitti_files(files: FileIndex) -> list[Path]:
    """Return the label files, if their first line starts with a name and has 15 fields."""
    paths = [
        p for p in files.with_suffix(".txt") if p.absolute().parent.name.lower() in LABEL_FOLDERS
    ]
    paths = [path for path in paths if not is_label_list(files, path)]
    first = next((line.split() for path in paths for _, line in read_lines(path)), [])
    return paths if len(first) >= 15 and not first[0].isdecimal() else []


def read_kitti(files: FileIndex) -> AnnotationSet:
    """Read the KITTI label files among `files`, and any class list beside them."""
    if not (paths := find_kitti_files(files)):
        return AnnotationSet({})
    annotations = [
        Annotation(
            FileImage(files.find_image(path)),
            str(path),
            [
                _parse_box(line.split(), f"{path}, line {number},")
                for number, line in read_lines(path)
            ],
        )
        for path in paths
    ]
    warn_left_out(files.find_unannotated(annotations), "image", "with no label file")
    lists = [path for path in files.with_suffix(".txt") if path.parent.name == "ImageSets"]
    splits = files.assign_splits(annotations, dict.fromkeys(lists, files.root))
    return AnnotationSet(splits, read_label_lists(files, annotations))


def _parse_box(fields: list[str], where: str) -> RawBox:
    try:
        left, top, right, bottom = map(float, fields[4:8])
    except ValueError as error:
        raise UserError(f"{where} has no box in fields 5 to 8: fix it") from error
    dont_care = fields[0] == "DontCare"
    return RawBox(
        "" if dont_care else class_name(fields[0]), (left, top, right, bottom), crowd=dont_care
    )
