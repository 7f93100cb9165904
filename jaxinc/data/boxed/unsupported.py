"""Recognise annotation formats that are not read, to name them."""

import re

from jaxinc.data.boxed.files import read_head
from jaxinc.data.index import FileIndex
from jaxinc.errors import UserError

_FILES_TO_TRY = 100  # of each suffix
# Boxes, whose images must not pass for class folders.
_BOXES = {
    "CreateML": (".json", rb'"annotations?"\s*:\s*\[\s*\{\s*"(label|coordinates)"'),
    "Supervisely": (".json", rb'"classTitle"\s*:'),
    "BDD100K": (".json", rb'"box2d"\s*:'),
    "Datumaro": (".json", rb'(?s)"categories"\s*:\s*\{\s*"label"'),
    "VoTT": (".json", rb'"boundingBox"\s*:'),
    "Labelbox": (".ndjson", rb'"data_row"\s*:'),
    "SageMaker manifest": (".manifest", rb'"source-ref"\s*:'),
    "CrowdHuman": (".odgt", rb'"gtboxes"\s*:'),
    "VIA CSV": (".csv", rb"\A[^\n]*region_shape_attributes"),
    "dlib XML": (".xml", rb"<box\s+top="),
    "Keras YOLO": (".txt", rb"\A\S+\.\w+ \d+,\d+,\d+,\d+,\d+"),
    "DOTA": (".txt", rb"(?m)^(-?[\d.]+ ){8}[A-Za-z]\S* \d\s*$"),
    "WIDER FACE": (".txt", rb"\A\S+\.jpg\s+\d+\s+(\d+ ){4}"),
    "VisDrone or MOT": (".txt", rb"\A(-?[\d.]+,){7,9}-?[\d.]+,?\s"),
}
# Files that may hold the labels, or anything else.
_CONTAINERS = {
    "spreadsheet": (".xlsx", ".xls", ".ods"),
    "Parquet": (".parquet",),
    "Arrow": (".arrow",),
    "TFRecord": (".tfrecord", ".tfrecords", ".record"),
    "MATLAB": (".mat",),
    "HDF5": (".h5", ".hdf5"),
}
_ANY_LABELS = re.compile(rb'(?i)["<](b?box(es)?|x_?min|polygons?|points|labels?)[">]')


def refuse_unsupported_boxes(files: FileIndex) -> None:
    """Raise a `UserError` that names the format, if `files` has boxes in one that is not read."""
    suffixes = {suffix for suffix, _ in _BOXES.values()}
    paths = {suffix: files.with_suffix(suffix)[:_FILES_TO_TRY] for suffix in suffixes}
    for name, (suffix, signature) in _BOXES.items():
        for path in paths[suffix]:
            if re.search(signature, read_head(path)):
                raise UserError(
                    f"{path} has boxes in the {name} format, which is not read: export them as "
                    "VOC, COCO or YOLO, or pass --format folders if the folders are classes"
                )


def name_unread_file(files: FileIndex) -> UserError | None:
    """Return an error that names a file which is not read and may hold the labels, if any does."""
    remedy = "give the images as files, and their labels as CSV, VOC, COCO or YOLO"
    for name, suffixes in _CONTAINERS.items():
        for path in files.with_suffix(*suffixes):
            return UserError(f"{path} is a {name} file, which is not read: {remedy}")
    for path in files.with_suffix(".json", ".xml")[:_FILES_TO_TRY]:
        if _ANY_LABELS.search(read_head(path)):
            return UserError(f"{path} has labels in a format that is not read: {remedy}")
    return None
