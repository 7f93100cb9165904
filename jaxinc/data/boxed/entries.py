"""What the formats share whose files each list many images by name."""

from collections.abc import Collection, Sequence
from pathlib import Path
from typing import NamedTuple

from jaxinc.data.account import ANNOTATION_FILE, Account
from jaxinc.data.boxed.annotations import Annotation, AnnotationSet, AnnotationSplits, RawBox
from jaxinc.data.images import FileImage
from jaxinc.data.index import FileIndex
from jaxinc.data.names import names_predictions
from jaxinc.data.pairing import Reference, pair_references
from jaxinc.data.records import UNSPLIT
from jaxinc.data.splitting import (
    add_undeclared,
    assign_splits,
    is_about_splits,
    merge,
    name_split_files,
)

PREDICTIONS = "of a model's predictions"


class Entry(NamedTuple):
    """What a file says about one image. The fields after `split` are those of `Annotation`."""

    file: Path
    name: str  # the image's name or path, as the file states it
    split: str | None = None  # if the file states one for this image
    rows: Sequence[RawBox] = ()
    stated_size: tuple[float, float] = (0, 0)
    relative: bool = False
    label: str | None = None
    assumes_sizes: bool = False


def gather(
    files: FileIndex, entries: Sequence[Entry], account: Account, declared: Collection[str] = ()
) -> AnnotationSet:
    """Pair entries with their images, and group them by split.

    An entry's split is the one that it states, or that its file's name or folder tells.

    Args:
        files: The data set's files.
        entries: Those of all the files of one format.
        account: Takes what is used and what is left out.
        declared: The classes that the files list.
    """
    predicted = {file for file in {e.file for e in entries} if names_predictions(file.stem)}
    if any(entry.file not in predicted for entry in entries):
        account.leave_out(ANNOTATION_FILE, PREDICTIONS, sorted(predicted))
        entries = [entry for entry in entries if entry.file not in predicted]
    if not entries:
        return AnnotationSet({})
    own_names = {entry.file: entry.file.stem.removeprefix("instances_") for entry in entries}
    names = name_split_files(files, own_names)
    splits = [
        entry.split
        if entry.split and (is_about_splits(entry.split) or not is_about_splits(names[entry.file]))
        else names[entry.file]
        for entry in entries
    ]
    references = [
        Reference(entry.file, entry.name, split, entry.label)
        for entry, split in zip(entries, splits, strict=True)
    ]
    paths = pair_references(files, references, account)
    images = {path: FileImage(path) for path in paths if path}
    groups: AnnotationSplits = {}
    for entry, split, path in zip(entries, splits, paths, strict=True):
        if path:
            groups.setdefault(split, []).append(
                Annotation(images[path], str(entry.file), *entry[3:])
            )

    stated = {name: group for name, group in groups.items() if is_about_splits(name)}
    parts = {name: group for name, group in groups.items() if name not in stated}
    others = [annotation for group in parts.values() for annotation in group]
    if not stated or (len(groups) == 1 and len(names) == 1):
        by_split = assign_splits(files, merge(others or next(iter(groups.values()))), account)
    else:
        by_split = add_undeclared(files, stated, others, account)
        placed = {annotation.image.name for split in by_split.values() for annotation in split}
        for name, group in parts.items():  # such as `extra`, which only --split chooses
            if name != UNSPLIT and placed.isdisjoint(annotation.image.name for annotation in group):
                by_split[name] = group
    used = {annotation.source for split in by_split.values() for annotation in split}
    unused = (one.source for one in others if one.source not in used)
    account.leave_out(ANNOTATION_FILE, "beside those that give the splits", unused)
    return AnnotationSet(by_split, declared, parts if len(groups) > 1 else {})
