"""The class lists that annotation tools write beside VOC and KITTI annotations."""

import re
from collections.abc import Callable, Iterable
from pathlib import Path

from jaxinc.data.account import ANNOTATION_FILE, Account
from jaxinc.data.boxed.annotations import Annotation, collect_labels
from jaxinc.data.boxed.files import read_lines, stem
from jaxinc.data.index import FileIndex
from jaxinc.data.records import class_name
from jaxinc.errors import UserError

_NOT_CLASSES = {"background", "_background_", "__background__", "__ignore__", "dontcare"}


def _parse_labelmap(line: str) -> list[str]:
    """Parse a line of CVAT's VOC export, `name:r,g,b:parts:actions`, or a bare name."""
    return [] if line.startswith("#") else [line.rsplit(":", 3)[0]]


def _parse_label_colors(line: str) -> list[str]:
    """Parse a line of CVAT's KITTI export, `r g b name`."""
    return [] if line.startswith("#") else [re.sub(r"^(\d+\s+){3}", "", line)]


def _parse_pbtxt(line: str) -> list[str]:
    """Parse a line of a TensorFlow Object Detection label map, `name: "cat"`."""
    if line.startswith("#"):
        return []
    return [name for _, name in re.findall(r"""\bname\s*:\s*(["'])(.*?)\1""", line)]


def _parse_name(line: str) -> list[str]:
    return [line]


_PARSERS: dict[str, Callable[[str], list[str]]] = {
    "labelmap.txt": _parse_labelmap,
    "label_colors.txt": _parse_label_colors,
    "label_map.pbtxt": _parse_pbtxt,
    "labelmap.pbtxt": _parse_pbtxt,
    "classes.txt": _parse_name,
    "class_names.txt": _parse_name,
    "labels.txt": _parse_name,
    "label_list.txt": _parse_name,
}


def is_label_list(files: FileIndex, path: Path) -> bool:
    """Return whether `path` has the usual name of a class list, and no image has that name."""
    return path.name.lower() in _PARSERS and stem(path) not in files.current_images.by_stem


def read_label_lists(
    files: FileIndex, annotations: Iterable[Annotation], account: Account
) -> set[str]:
    """Return the classes in the data set's class lists, without entries such as `background`.

    A list that names none of the labels in `annotations` is about something else, and is skipped.
    So is an unreadable one, because the boxes can be read without it. `account` takes both.
    """
    labels = collect_labels(annotations) - {""}
    declared: set[str] = set()
    for path in files.with_suffix(".txt", ".pbtxt"):
        if not is_label_list(files, path):
            continue
        parse = _PARSERS[path.name.lower()]
        try:
            names = {
                class_name(name).strip() for _, line in read_lines(path) for name in parse(line)
            }
        except UserError:
            account.leave_out(ANNOTATION_FILE, "of class names, too large or not UTF-8", [path])
            continue
        if not labels or names & labels:
            account.use(ANNOTATION_FILE, [path])
            declared |= {name for name in names if name.lower() not in _NOT_CLASSES}
    return declared
