"""Put images in splits: as the data declares them, and else as its folders are named."""

import re
from collections.abc import Collection, Iterable, Mapping, Sequence
from itertools import combinations
from pathlib import Path

from jaxinc.data.account import ANNOTATION_FILE, IMAGE, Account
from jaxinc.data.boxed.annotations import Annotation, AnnotationSet, AnnotationSplits
from jaxinc.data.boxed.files import SET_BYTES, read_head, read_lines
from jaxinc.data.index import FileIndex, ImageIndex
from jaxinc.data.names import is_split_name, split_role
from jaxinc.data.pairing import Reference, ambiguous, match_reference, two_annotations
from jaxinc.data.records import UNSPLIT
from jaxinc.errors import UserError

type ImageSplits = dict[str, set[str]]  # the paths of each split's images

_JOINED_NAMES = {"train": "train", "validation": "val", "test": "test"}


def name_split_files(files: FileIndex, names: Mapping[Path, str]) -> dict[Path, str]:
    """Return the split of each file that lists images.

    That is its own name, unless it lies in a split's folder with no file of another split: an
    exporter calls everything `train` or `default`, and people then sort its exports into folders.

    Args:
        files: The data set's files.
        names: The files, each with the name that it gives itself.
    """
    roles: dict[str | None, set[str | None]] = {}
    for path, name in names.items():
        roles.setdefault(files.place(path).split, set()).add(split_role(name))
    splits = {}
    for path, name in names.items():
        folder = files.place(path).split
        is_sorted = folder and len(roles) > 1 and len(roles[folder] - {None}) < 2
        splits[path] = folder if folder and is_sorted else name
    return splits


def _is_image_list(files: FileIndex, path: Path) -> bool:
    folders = tuple(part.lower() for part in files.place(path).parts[-2:])
    if folders[-1:] == ("imagesets",):
        return True
    if folders == ("imagesets", "main"):
        # Main also has lists by class, as `cat_train.txt`. The art sets' `extra` has dummy boxes.
        return is_split_name(path.stem) or ("_" not in path.stem and path.stem != "extra")
    is_named = is_split_name(path.stem) or path.stem == "trainval"
    return is_named and "imagesets" not in folders and path.stem not in files.current_images.by_stem


def read_image_list(
    files: FileIndex, images: ImageIndex, path: Path, split: str, account: Account
) -> set[str]:
    """Read a file with the name or the path of an image on each line.

    Args:
        files: The data set's files.
        images: The images to choose from.
        path: The file.
        split: Its split, which decides between images of one name.
        account: Takes the file, and the lines that name none of the images.

    Returns:
        The paths of the images.
    """
    folders = [part.lower() for part in files.place(path).parts]
    # A devkit's lists cover only their own year.
    scope = files.place(path).parts[: folders.index("imagesets")] if "imagesets" in folders else ()
    listed, missing = set(), []
    for number, line in read_lines(path, SET_BYTES):
        # A label or an annotation's path may follow the name.
        references = (Reference(path, name, split) for name in (line, line.split()[0]))
        matches = (match_reference(files, images, one).choices for one in references)
        choices = next(filter(None, matches), None)
        if not choices or choices.images[0][1].parts[: len(scope)] != scope:
            missing.append(f"{path}, line {number}")
        elif len(choices) > 1:
            raise ambiguous(f"{path}, line {number},", choices)
        else:
            listed.add(str(choices.images[0][0]))
    if listed:
        account.use(ANNOTATION_FILE, [path])
        account.leave_out("listed name", "with no labelled image", missing)
    else:
        account.leave_out(ANNOTATION_FILE, "listing no labelled image", [path])
    return listed


def read_image_lists(files: FileIndex, images: Iterable[Path], account: Account) -> ImageSplits:
    """Read the lists of `images` that are named after splits, such as `train.txt`."""
    texts = (path for path in files.with_suffix(".txt") if path not in account)  # not label files
    paths = [path for path in texts if _is_image_list(files, path)]
    names = name_split_files(files, {path: path.stem for path in paths if read_head(path).strip()})
    if not names:
        return {}
    index = files.index(images)
    lists = {
        path: read_image_list(files, index, path, name, account) for path, name in names.items()
    }
    splits: ImageSplits = {}
    for path, listed in lists.items():
        if listed and split_role(names[path]) == "test" and _means_other_images(files, path, lists):
            account.leave_out(ANNOTATION_FILE, "listing test images that have no labels", [path])
        elif listed:
            splits.setdefault(names[path], set()).update(listed)
    return splits


def _means_other_images(files: FileIndex, path: Path, lists: Mapping[Path, set[str]]) -> bool:
    """Return whether a test list has found the training images that its own are numbered like.

    KITTI numbers `training/` and `testing/` from 0, and has labels only for the first.
    """
    listed, roles = lists[path], {files.place(image).role for image in lists[path]}
    if roles != {"train"} and (roles != {None} or path.parent.name.lower() != "imagesets"):
        return False
    has_test_images = any(files.place(image).role == "test" for image in files.images)
    rivals = ("train", "validation") if has_test_images else ("train",)
    others = {image for one in lists if split_role(one.stem) in rivals for image in lists[one]}
    return 2 * len(listed & others) > min(len(listed), len(others)) if others else has_test_images


def assign_splits(
    files: FileIndex,
    annotations: Sequence[Annotation],
    account: Account,
    declared: ImageSplits | None = None,
) -> AnnotationSplits:
    """Group annotations by split, keeping their order.

    Args:
        files: The data set's files.
        annotations: One for each image.
        account: Takes the images that are in no split.
        declared: The splits that the data declares. By default those of its lists of images.
    """
    if declared is None:
        declared = read_image_lists(files, (Path(a.image.name) for a in annotations), account)
    folder_roles = {files.place(image).role for images in declared.values() for image in images}
    if len(declared) == 1 and len(folder_roles - {None}) > 1:  # it only lists everything
        declared = {}
    splits = {
        name: [annotation for annotation in annotations if annotation.image.name in images]
        for name, images in declared.items()
    }
    return add_undeclared(files, splits, annotations, account)


def add_undeclared(
    files: FileIndex,
    declared: AnnotationSplits,
    annotations: Iterable[Annotation],
    account: Account,
) -> AnnotationSplits:
    """Add to the `declared` splits those `annotations` whose images are in none of them.

    Folder names give the splits of the roles that are not declared. What remains is for training
    if only splits to score on are known, and else goes to `account`.
    """
    splits = {name: split for name, split in declared.items() if split}
    placed = {annotation.image.name for split in splits.values() for annotation in split}
    taken = {*map(split_role, splits), *(files.place(image).role for image in placed)}
    remaining: list[Annotation] = []
    for annotation in annotations:
        if annotation.image.name not in placed:
            place = files.place(annotation.image.name)
            is_new = place.split and place.role not in taken
            (splits.setdefault(place.split or "", []) if is_new else remaining).append(annotation)
    if remaining and all(split_role(name) in ("validation", "test") for name in splits):
        return {"train" if splits else UNSPLIT: remaining} | splits
    account.leave_out(IMAGE, "in no split", (annotation.image.name for annotation in remaining))
    return splits


def is_about_splits(name: str) -> bool:
    """Return whether a name is a split's, counting those of no one role, such as `minival`."""
    return bool(split_role(name) or re.search(r"(?i)train[ _+-]?val|minival|minitrain", name))


def merge(annotations: Iterable[Annotation]) -> list[Annotation]:
    """Keep one annotation of each image, refusing one that is labelled in two ways."""
    first: dict[str, Annotation] = {}
    for annotation in annotations:
        kept = first.setdefault(name := annotation.image.name, annotation)
        if kept is annotation or _summarise(kept) == _summarise(annotation):
            continue
        if kept.source != annotation.source:
            raise two_annotations(name, kept.source, annotation.source)
        if bool(kept.rows) == bool(annotation.rows):
            raise UserError(f"{kept.source} lists {name} twice, with other labels: keep one entry")
        first[name] = kept if kept.rows else annotation
    return list(first.values())


def _summarise(annotation: Annotation) -> object:
    return annotation.label, sorted(row[:4] for row in annotation.rows)


def join_splits(found: AnnotationSet, account: Account) -> AnnotationSet:
    """Join the splits of each role, and note any images that are in splits of two roles.

    Splits that are joined stay available as parts. Folds, whose images recur in other roles, are
    not joined. Data with just one split becomes unsplit, as exporters call everything `train`.
    """
    by_role: dict[str, list[str]] = {}
    for name in found.splits:
        if role := split_role(name):
            by_role.setdefault(role, []).append(name)
    images = {
        role: dict.fromkeys(a.image.name for name in names for a in found.splits[name])
        for role, names in by_role.items()
    }
    folds: set[str] = set()
    for first, second in combinations(images, 2):
        if shared := [image for image in images[first] if image in images[second]]:
            account.note(IMAGE, f"in both the {first} and the {second} split", shared)
            if "train" in (first, second):
                folds |= {first, second}

    splits: AnnotationSplits = {}
    parts = dict(found.parts)
    for name, annotations in found.splits.items():
        if (role := split_role(name)) and len(by_role[role]) > 1 and role not in folds:
            parts[name] = annotations
            splits.setdefault(_JOINED_NAMES[role], []).extend(annotations)
        else:
            splits[name] = annotations
    names: Collection[str] = [UNSPLIT] if len(splits) == 1 else splits
    joined = dict(zip(names, map(merge, splits.values()), strict=True))
    return AnnotationSet(joined, found.declared, parts)
