"""Tell the format of a folder, and read it. docs/data.md has the formats and the rules."""

import os
import re
from collections import Counter
from collections.abc import Callable
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import NamedTuple

from jaxinc.data.account import ANNOTATION_FILE, Account
from jaxinc.data.archives import unpack
from jaxinc.data.assembly import assemble
from jaxinc.data.boxed.annotations import AnnotationSet
from jaxinc.data.boxed.coco import read_coco
from jaxinc.data.boxed.cvat import read_cvat
from jaxinc.data.boxed.kitti import read_kitti
from jaxinc.data.boxed.label_studio import read_label_studio
from jaxinc.data.boxed.labelme import read_labelme
from jaxinc.data.boxed.table_labels import read_tables
from jaxinc.data.boxed.unsupported import name_unread_file, refuse_unsupported_boxes
from jaxinc.data.boxed.via import read_via
from jaxinc.data.boxed.voc import read_voc
from jaxinc.data.boxed.yolo import read_yolo
from jaxinc.data.boxed.yolo_config import find_root
from jaxinc.data.class_folders import read_class_folders
from jaxinc.data.crib import is_crib, read_crib
from jaxinc.data.drawings import leave_out_drawings
from jaxinc.data.folders import is_image, walk
from jaxinc.data.index import FileIndex
from jaxinc.data.names import IMAGE_FOLDERS, is_split_name
from jaxinc.data.pairing import NothingToReadError
from jaxinc.data.records import BoxedDataset, Dataset
from jaxinc.errors import UserError
from jaxinc.utils.config import suggest

# In order of preference: the formats that keep the most information come first.
_READERS: dict[str, Callable[[FileIndex, Account], AnnotationSet]] = {
    "voc": read_voc,
    "coco": read_coco,
    "cvat": read_cvat,
    "kitti": read_kitti,
    "yolo": read_yolo,
    "labelme": read_labelme,
    "label-studio": read_label_studio,
    "via": read_via,
    "csv": partial(read_tables, "csv"),
    "jsonl": partial(read_tables, "jsonl"),
    "folders": read_class_folders,
}
FORMATS = (*_READERS, "crib")
_TABLES = "csv", "jsonl"
_BATCH_FOLDER = re.compile(r"(?i).*(part|batch|chunk|fold|images?)[ _-]*\d+")


class _Reading(NamedTuple):
    format: str
    found: AnnotationSet
    account: Account

    @property
    def has_boxes(self) -> bool:
        return self.found.annotations[0].label is None


def read_path(path: Path, format: str | None) -> Dataset | BoxedDataset:
    """Read the data set in a folder or a zip file, or the one that a `data.yaml` describes.

    Args:
        path: The folder or the file.
        format: One of `FORMATS`, or None to tell it from the files.

    Raises:
        UserError: If the annotations are damaged, unsupported or ambiguous.
    """
    if format is not None and format not in FORMATS:
        raise UserError(f"there is no format {format}: {suggest(str(format), FORMATS)}")
    try:
        if os.path.isdir(path):
            return _read_folder(path, format)
        if os.path.isfile(path) and path.suffix.lower() == ".zip":
            return replace(_read_folder(unpack(path), format), name=str(path))
        if os.path.isfile(path) and path.suffix.lower() in (".yaml", ".yml"):
            if format not in (None, "yolo"):
                raise UserError(f"{path} describes YOLO data: for {format}, pass the folder")
            return _read_folder(find_root(path), "yolo", path)
    except OSError as error:
        problem = f"cannot read {error.filename or path} ({error.strerror})"
        raise UserError(f"{problem}: check that it exists and that you may read it") from error
    raise UserError(
        f"{path} is not a folder: pass a data set's folder, its zip file or data.yaml, or tfds:NAME"
    )


def _read_folder(
    root: Path, format: str | None, config: Path | None = None
) -> Dataset | BoxedDataset:
    if format in (None, "crib") and is_crib(root):
        return read_crib(root)
    drawings = Account()
    files = FileIndex(root, leave_out_drawings(_list_files(root), drawings), config)
    reading = _detect(files) if format is None else _read_as(format, files)
    if not reading:
        raise UserError(f"{root} has no {format} annotations: check --format, or leave it out")
    reading.account.add(drawings)
    return assemble(files, *reading)


def _list_files(root: Path) -> list[Path]:
    """List a folder's files and, if they are only annotations, the images in folders beside it."""
    paths = list(walk(root))
    if paths and not any(map(is_image, paths)):
        for folder in sorted(filter(Path.is_dir, (root / os.pardir).iterdir())):
            if folder.name.lower() in IMAGE_FOLDERS or is_split_name(folder.name):
                paths += (path for path in walk(folder) if is_image(path))
    return paths


def _read_as(format: str, files: FileIndex) -> _Reading | None:
    account = Account()
    found = _READERS[format](files, account) if format in _READERS else AnnotationSet({})
    return _Reading(format, found, account) if found.splits else None


def _detect(files: FileIndex) -> _Reading:
    """Read the one format that a folder holds, or the first of several that agree."""
    readings: list[_Reading] = []
    problems: dict[str, UserError] = {}
    for format in _READERS:
        try:
            if format != "folders" and (reading := _read_as(format, files)):
                readings.append(reading)
        except NothingToReadError as error:
            problems[format] = error
        except UserError as error:
            if format not in _TABLES:
                raise
            problems[format] = error  # a table beside another format is only a listing of it
    if not readings or not readings[0].has_boxes:
        readings = _weigh_class_folders(files, readings, problems)
    chosen, *others = sorted(readings, key=lambda reading: not reading.has_boxes)
    for other in others:
        _require_agreement(files, chosen, other)
        reason = f"in the {other.format} format, beside the {chosen.format} that is read"
        sources = (path for path in files.others if path in other.account)
        chosen.account.leave_out(
            ANNOTATION_FILE, reason, [p for p in sources if p not in chosen.account]
        )
    for format, problem in problems.items():
        chosen.account.leave_out(
            "format", f"beside the {chosen.format} that is read", [f"{format} ({problem})"]
        )
    return chosen


def _weigh_class_folders(
    files: FileIndex, readings: list[_Reading], problems: dict[str, UserError]
) -> list[_Reading]:
    """Return the class folders if no file declares other classes, and else `readings`."""
    if not readings:
        refuse_unsupported_boxes(files)
    try:
        folders = _read_as("folders", files)
    except UserError as error:
        if readings:
            return readings
        raise next(iter(problems.values()), name_unread_file(files) or error) from None
    assert folders
    classes = {a.image.name: a.label or "" for a in folders.found.annotations}
    names = set(classes.values())
    are_classes = len(names) > 1 and not all(map(_BATCH_FOLDER.fullmatch, names))
    if readings:
        prefers_folders = are_classes and _prefers_folders(readings[0], folders, classes)
        return [folders, *readings] if prefers_folders else readings

    # Only a table without labels may lie beside class folders.
    doubts = [
        problem
        for format, problem in problems.items()
        if not (are_classes and format in _TABLES and isinstance(problem, NothingToReadError))
    ]
    if not are_classes and (unread := name_unread_file(files)):
        doubts.append(unread)
    if any("/".join(files.place(path).parts[:1]).lower() == "annotations" for path in files.others):
        unknown = "has annotations of an unknown kind: export them as VOC, COCO or YOLO"
        doubts.append(UserError(f"{files.root} {unknown}"))
    if doubts:
        raise UserError(f"{doubts[0]}, or pass --format folders if the folders are classes")
    return [folders]


def _prefers_folders(listed: _Reading, folders: _Reading, classes: dict[str, str]) -> bool:
    """Decide between a file of labels and class folders, which give each image its `classes`."""
    annotations = listed.found.annotations
    pairs = {(a.label, classes[a.image.name]) for a in annotations if a.image.name in classes}
    labels, names = {label for label, _ in pairs}, {name for _, name in pairs}
    agrees = len(labels) == len(names) == len(pairs)
    is_partial = 2 * len(annotations) < len(classes)
    adds_nothing = len(listed.found.splits) <= len(folders.found.splits) and all(
        annotation.image.name in classes for annotation in annotations
    )
    if listed.found.is_guess or (agrees and (adds_nothing or is_partial)):
        return True
    # Folders that have nothing to do with the labels, such as one for each day, are no classes.
    if not agrees and (is_partial or len(names) == len(pairs) or not labels.isdisjoint(names)):
        raise UserError(
            f"{annotations[0].source} and the folders give the images different classes: "
            f"pass --format {listed.format} or --format folders"
        )
    return False


def _count_labels(reading: _Reading, with_ignored: bool) -> dict[str, Counter[str]]:
    """Count the labels of each class in each image that has any."""
    counts = {
        annotation.image.name: Counter(
            [annotation.label]
            if annotation.label
            else (
                r.label
                for r in annotation.rows
                if r.label and (with_ignored or not (r.difficult or r.crowd))
            )
        )
        for annotation in reading.found.annotations
    }
    return {image: count for image, count in counts.items() if count}


def _require_agreement(files: FileIndex, chosen: _Reading, other: _Reading) -> None:
    """Refuse two formats that label the images differently."""
    if chosen.format == "folders":
        return
    ours, theirs = _count_labels(chosen, True), _count_labels(other, True)
    if other.format in _TABLES and chosen.format not in _TABLES:
        if 2 * len(ours.keys() & theirs.keys()) >= len(theirs):  # it was made from the other
            return
    elif theirs in (ours, _count_labels(chosen, False)):  # converters drop ignored boxes
        return
    differing = {
        image for image in ours.keys() | theirs.keys() if ours.get(image) != theirs.get(image)
    }
    first, second = (
        min(reading.found.annotations, key=lambda one: one.image.name not in differing).source
        for reading in (chosen, other)
    )
    raise UserError(
        f"{files.root} has {chosen.format} and {other.format} annotations that differ, such as "
        f"{first} and {second}: pass --format {chosen.format} or --format {other.format}"
    )
