"""KITTI: a text file for each image, with 15 fields for each object."""

from pathlib import Path

from jaxinc.data.boxed.annotations import Annotation, AnnotationSet, Row
from jaxinc.data.boxed.files import LABEL_FOLDERS, Files, lines
from jaxinc.data.boxed.label_lists import is_label_list, read_label_lists
from jaxinc.data.folders import left_out
from jaxinc.data.images import FileImage
from jaxinc.data.records import class_name
from jaxinc.errors import UserError


def kitti_files(files: Files) -> list[Path]:
    """Empty unless the first line among the label files starts with a name and has 15 fields."""
    paths = [p for p in files.named(".txt") if p.absolute().parent.name.lower() in LABEL_FOLDERS]
    paths = [path for path in paths if not is_label_list(files, path)]
    first = next((line.split() for path in paths for _, line in lines(path)), [])
    return paths if len(first) >= 15 and not first[0].isdecimal() else []


def read_kitti(files: Files) -> AnnotationSet:
    if not (paths := kitti_files(files)):
        return AnnotationSet({})
    annotations = [
        Annotation(
            FileImage(files.image_for(path)),
            str(path),
            [_row(line.split(), f"{path}, line {number},") for number, line in lines(path)],
        )
        for path in paths
    ]
    left_out(files.unannotated(annotations), "image", "with no label file")
    lists = [path for path in files.named(".txt") if path.parent.name == "ImageSets"]
    splits = files.divide(annotations, dict.fromkeys(lists, files.root))
    return AnnotationSet(splits, read_label_lists(files, annotations))


def _row(fields: list[str], where: str) -> Row:
    try:
        left, top, right, bottom = map(float, fields[4:8])
    except ValueError as error:
        raise UserError(f"{where} has no box in fields 5 to 8: mend it") from error
    region = fields[0] == "DontCare"
    return Row("" if region else class_name(fields[0]), (left, top, right, bottom), crowd=region)
