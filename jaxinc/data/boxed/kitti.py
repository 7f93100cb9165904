"""KITTI: a text file for each image, with a name and 14 numbers for each object."""

import re
from pathlib import Path

from jaxinc.data.account import Account
from jaxinc.data.boxed.annotations import Annotation, AnnotationSet, RawBox
from jaxinc.data.boxed.files import read_head, read_lines, to_numbers
from jaxinc.data.boxed.label_lists import is_label_list, read_label_lists
from jaxinc.data.images import FileImage
from jaxinc.data.index import FileIndex, Place
from jaxinc.data.pairing import pair_files
from jaxinc.data.records import class_name
from jaxinc.data.splitting import assign_splits
from jaxinc.errors import UserError

_NUMBER = r"[-+]?[.,]?\d[-+.,\deE]*"
_LINE = re.compile(rf"(?m)^(?!\W*{_NUMBER}\s)[^\n:]{{1,200}}?([ \t]+{_NUMBER}){{14}}".encode())


def find_kitti_files(files: FileIndex) -> list[Path]:
    """Return the text files of the folders in which one of the first has a line of KITTI's."""
    folders: dict[Place, list[Path]] = {}
    for path in files.with_suffix(".txt"):
        if not is_label_list(files, path):
            folders.setdefault(files.place(path), []).append(path)
    found = []
    for paths in folders.values():
        heads = filter(None, (read_head(path, 512).strip() for path in paths))
        if any(_LINE.search(head) for _, head in zip(range(5), heads, strict=False)):
            found += paths
    return found


def read_kitti(files: FileIndex, account: Account) -> AnnotationSet:
    """Read the KITTI label files among `files`, and any class list beside them."""
    annotations = [
        Annotation(
            FileImage(image),
            str(path),
            [_parse_box(line.split(), f"{path}, line {n},") for n, line in read_lines(path)],
        )
        for path, image in pair_files(files, find_kitti_files(files), account).items()
    ]
    if not annotations:
        return AnnotationSet({})
    splits = assign_splits(files, annotations, account)
    return AnnotationSet(splits, read_label_lists(files, annotations, account))


def _parse_box(fields: list[str], where: str) -> RawBox:
    """Parse a line, whose name may have spaces, and which may end with a score."""
    numeric = (index for index in range(1, len(fields)) if re.fullmatch(_NUMBER, fields[index]))
    words = next(numeric, len(fields))
    # Either the name ends in a number, as in `zone 2`, or the line in a score. After the name come
    # the truncation, which is at most 1, and the occlusion, which is a whole number.
    if len(fields) - words == 15 and fields[words].isdecimal():
        first, second, third = fields[words : words + 3]
        if first not in ("0", "1") or ("." in second and "." not in third):
            words += 1
    count = len(fields) - words
    if count not in (14, 15) and not (words == 1 and (count == 7 or count > 15)):
        raise UserError(f"{where} is not a name and 14 numbers: fix it")
    name, box = class_name(" ".join(fields[:words])), fields[words + 3 : words + 7]
    dont_care = name.lower() == "dontcare"
    return RawBox(
        "" if dont_care else name, tuple(to_numbers(box, where, "a corner")), crowd=dont_care
    )
