"""YOLO: a text file for each image, in fractions of its sides, and a list of the classes."""

import re
from collections.abc import Collection, Iterable
from pathlib import Path
from typing import NamedTuple

from jaxinc.data.account import IMAGE, Account
from jaxinc.data.boxed.annotations import Annotation, AnnotationSet, RawBox, enclose
from jaxinc.data.boxed.files import read_head, read_lines, stem, to_numbers
from jaxinc.data.boxed.kitti import find_kitti_files
from jaxinc.data.boxed.yolo_config import (
    Configs,
    count_keypoint_values,
    declares_names,
    read_class_names,
    read_config_splits,
    read_configs,
)
from jaxinc.data.images import FileImage
from jaxinc.data.index import FileIndex
from jaxinc.data.names import is_label_folder
from jaxinc.data.pairing import NothingToReadError, pair_files
from jaxinc.data.splitting import ImageSplits, assign_splits, read_image_lists
from jaxinc.errors import UserError

_LABEL_LINE = re.compile(rb"(?m)^\W*\d+(\.0*)?([ \t,;]+-?[01]?[.,]\d[-+\deE]*|[ \t]+[01]\b){4}")


class _Line(NamedTuple):
    where: str
    number: float  # of the class
    values: list[float]


def read_yolo(files: FileIndex, account: Account) -> AnnotationSet:
    """Read the YOLO label files among `files`. Their names are the declared classes."""
    if not (paths := _find_label_files(files)):
        return AnnotationSet({})
    configs = read_configs(files)
    if not (names := read_class_names(files, configs, account)):
        raise NothingToReadError(
            f"{paths[0].parent} has YOLO labels without names: add data.yaml or classes.txt"
        )
    images = pair_files(files, paths, account)
    lines = {path: _read_label_file(path) for path in images}
    if (keypoints := count_keypoint_values(configs)) is None:
        _refuse_undeclared_keypoints(line for some in lines.values() for line in some)
    annotations = [
        Annotation(
            FileImage(image),
            str(path),
            [_parse_box(line, names, keypoints, account) for line in lines[path]],
            relative=True,
        )
        for path, image in images.items()
    ]
    labelled = {annotation.image.name for annotation in annotations}
    declared = _read_declared_splits(files, configs, labelled, account)
    backgrounds = _find_backgrounds(files, labelled, declared)
    annotations += (Annotation(FileImage(path), str(path)) for path in backgrounds)
    return AnnotationSet(assign_splits(files, annotations, account, declared), names.values())


def _find_label_files(files: FileIndex) -> list[Path]:
    """Return the label files, which captions and notes that are named after images are not."""
    kitti = set(find_kitti_files(files))
    texts = [path for path in files.with_suffix(".txt") if path not in kitti]
    heads = {path: read_head(path, 256).strip() for path in texts}
    certain = {path for path in texts if _LABEL_LINE.search(heads[path])}
    folders = {files.place(path) for path in certain}
    if not texts or (kitti and not certain):
        return []
    has_names = not certain and declares_names(files)

    def is_label_file(path: Path) -> bool:
        place = files.place(path)
        if stem(path) not in files.current_images.by_stem:
            return path in certain or (place in folders and not heads[path])
        if place in folders or any(part.lower() == "labels" for part in place.parts):
            return True
        if certain:  # a folder of empty files, or of broken ones
            return not heads[path] or any(map(is_label_folder, place.parts))
        return has_names

    return list(filter(is_label_file, texts))


def _read_label_file(path: Path) -> list[_Line]:
    lines = []
    for number, text in read_lines(path):
        where = f"{path}, line {number},"
        if len(fields := text.split()) < 5:
            raise UserError(f"{where} is not `class x y width height`: fix it")
        first, *values = to_numbers(fields, where, "part of `class x y width height`")
        lines.append(_Line(where, first, values))
    return lines


def _fits(box: list[float]) -> bool:
    """Return whether a box, as its centre and size, lies within the image."""
    x, y, width, height = box
    return abs(x - 0.5) + width / 2 <= 0.51 and abs(y - 0.5) + height / 2 <= 0.51


def _has_visibility_flags(values: list[float]) -> bool:
    """Return whether a box is followed by key points as x, y and a visibility of 0, 1 or 2."""
    flags = set(values[6::3])
    is_no_polygon = 2 in flags or len(values) % 2 == 1
    return len(values) % 3 == 1 and bool(flags) and flags <= {0, 1, 2} and is_no_polygon


def _refuse_undeclared_keypoints(lines: Iterable[_Line]) -> None:
    """Refuse polygons that mostly make more sense as a box with key points in it."""

    def looks_like_pose(values: list[float]) -> bool:
        x, y, width, height = values[:4]
        inside = [
            abs(px - x) <= 0.51 * width and abs(py - y) <= 0.51 * height
            for px, py in zip(values[2::2], values[3::2], strict=True)
            if px or py  # a hidden key point is 0 0
        ]
        return _fits(values[:4]) and len(inside) > 1 and not inside[0] and all(inside[1:])

    long = [line for line in lines if len(line.values) > 5 and len(line.values) % 2 == 0]
    long = [line for line in long if not _has_visibility_flags(line.values)]
    poses = [line for line in long if looks_like_pose(line.values)]
    if 2 * len(poses) > len(long):
        raise UserError(
            f"{poses[0].where} seems to be a box with key points, not a polygon: "
            "add kpt_shape to data.yaml"
        )


def _parse_box(
    line: _Line, names: dict[str, str], keypoints: int | None, account: Account
) -> RawBox:
    where, number, values = line
    extra = len(values) - 4 - (keypoints or 0)
    if extra == 1:
        if not (0 <= values[-1] <= 1 or (values[-1] > 0 and values[-1].is_integer())):
            raise UserError(f"{where} has a last field that is no score or track number: remove it")
        if len(values) == 5 and _fits(values[1:]) and not _fits(values[:4]):
            raise UserError(f"{where} seems to have a score before its box: move it to the end")
        account.note("line", "with a last field that is not used", [where.rstrip(",")])
    elif keypoints is not None and extra != 0 and len(values) != 4:
        raise UserError(f"{where} does not have the {keypoints} values of kpt_shape: fix either")
    if keypoints is not None or len(values) <= 5 or _has_visibility_flags(values):
        x, y, width, height = values = values[:4]
        box: tuple[float, ...] = x - width / 2, y - height / 2, x + width / 2, y + height / 2
    else:
        box = enclose(values, where)
    if max(values) > 1.5:
        raise UserError(f"{where} seems to be in pixels: give fractions of the image's sides")
    if (key := f"{number:g}") not in names:
        raise UserError(f"{where} has class {key}, which has no name: add it to the names")
    return RawBox(names[key], box)


def _read_declared_splits(
    files: FileIndex, configs: Configs, labelled: set[str], account: Account
) -> ImageSplits:
    """Return the splits of `data.yaml`, or else of the lists of images, that have label files."""
    declared = read_config_splits(files, configs, account) if configs else {}
    if len(declared) < 2:
        images = (path for path in files.images if not files.place(path).is_backup)
        declared = max(declared, read_image_lists(files, images, account), key=len)
    unlabelled = [name for name, images in declared.items() if images.isdisjoint(labelled)]
    for name in unlabelled:
        account.leave_out(IMAGE, "in a split without labels", sorted(declared.pop(name)))
    return declared


def _find_backgrounds(
    files: FileIndex, labelled: Collection[str], declared: ImageSplits
) -> list[Path]:
    """Return the unlabelled images that are in a declared split, or beside labelled ones."""
    folders = {files.place(image) for image in labelled}
    listed = set().union(*declared.values())
    return [
        path
        for named in files.current_images.by_stem.values()
        for path, place in named.images
        if str(path) not in labelled and (place in folders or str(path) in listed)
    ]
