"""Read class folders: `CLASS/image.jpg`, or `SPLIT/CLASS/image.jpg`."""

from pathlib import Path

from jaxinc.data.account import IMAGE, Account
from jaxinc.data.boxed.annotations import Annotation, AnnotationSet, AnnotationSplits
from jaxinc.data.images import FileImage
from jaxinc.data.index import FileIndex
from jaxinc.data.names import IMAGE_FOLDERS, is_split_name, name_splits, split_role
from jaxinc.data.records import UNSPLIT, class_name
from jaxinc.data.splitting import assign_splits, read_image_lists
from jaxinc.errors import UserError

_ALSO_CLASSES = {"train", "valid"}  # a vehicle, and the opposite of `invalid`

type _Tree = dict[str, list[Path]]  # a folder's subfolders, each with all the images below it


def read_class_folders(files: FileIndex, account: Account) -> AnnotationSet:
    """Read a classification data set that has a folder for each class, with or without splits.

    Args:
        files: The data set's files.
        account: Takes the images that are in no class.

    Raises:
        UserError: If the layout could mean two things.
    """
    images = [path for path in files.images if ".." not in path.parts[len(files.root.parts) :]]
    if not images:
        raise UserError(f"{files.root} holds no images: check the path")
    splits = _read_splits(files.root, images)
    annotations = [annotation for split in splits.values() for annotation in split]
    used = {annotation.image.name for annotation in annotations}
    reason = "in no class folder" if UNSPLIT in splits else "not in SPLIT/CLASS"
    account.leave_out(IMAGE, reason, (path for path in images if str(path) not in used))
    if lists := read_image_lists(files, (path for path in images if str(path) in used), account):
        splits = assign_splits(files, annotations, account, lists)
    return AnnotationSet(splits)


def _group_by_subfolder(folder: Path, images: list[Path]) -> _Tree:
    """Group the images by subfolder, without those that lie in `folder` itself."""
    tree: _Tree = {}
    depth = len(folder.parts)
    for path in images:
        if len(inside := path.parts[depth:]) > 1:
            tree.setdefault(inside[0], []).append(path)
    return tree


def _is_nested(folder: Path, images: list[Path]) -> bool:
    """Return whether most of a folder's images are in subfolders, so a stray one is tolerated."""
    return 2 * sum(map(len, _group_by_subfolder(folder, images).values())) > len(images)


def _read_classes(folder: Path, images: list[Path], is_split: bool = False) -> list[Annotation]:
    classes = _group_by_subfolder(folder, images)
    for name, paths in classes.items():
        if name.lower() in IMAGE_FOLDERS:
            raise UserError(
                f"{folder / name} is not named after a class: pass it as DATA if it holds "
                "class folders, or add its labels, such as a CSV, VOC, COCO or YOLO file"
            )
        inner = name_splits(_group_by_subfolder(folder / name, paths), lenient=False)
        if len(set(map(split_role, inner))) > 1:
            raise UserError(
                f"{folder / name} holds splits: pass it as DATA, or arrange SPLIT/CLASS/image"
            )
        is_among_classes = is_split and len(classes) > 1 and not _is_nested(folder / name, paths)
        if is_split_name(name) and name.lower() not in _ALSO_CLASSES and not is_among_classes:
            raise UserError(
                f"{folder / name} is named like a split but lies where a class does: "
                "arrange SPLIT/CLASS/image, add a CSV file of labels, or rename it"
            )
    return [
        Annotation(FileImage(path), str(folder / name), label=class_name(name))
        for name, paths in classes.items()
        for path in paths
    ]


def _read_split(folder: Path, images: list[Path]) -> list[Annotation]:
    """Read a split's classes, within any wrapper such as the inner `seg_train/seg_train`."""
    while len(tree := _group_by_subfolder(folder, images)) == 1:
        ((name, paths),) = tree.items()
        is_wrapper = name == folder.name or is_split_name(name) or name.lower() in IMAGE_FOLDERS
        if is_wrapper and _is_nested(folder / name, paths):
            folder, images = folder / name, paths
        elif name == folder.name and name.lower() not in _ALSO_CLASSES:
            return []  # unlabelled, as in `test/test`
        else:
            break
    return _read_classes(folder, images, is_split=True)


def _split_or_class(folder: Path) -> UserError:
    return UserError(
        f"{folder} could be a split or a class: pass it as DATA, "
        "or move the class's images directly into it"
    )


def _read_splits(root: Path, images: list[Path]) -> AnnotationSplits:
    """Group the images by split and class, refusing a layout that is ambiguous."""
    if not (tree := _group_by_subfolder(root, images)):
        raise UserError(
            f"{root} has images but no class folders: put them in a folder per class, "
            "and pass the folder above those, or add a CSV file of labels"
        )
    nested = {name for name, paths in tree.items() if _is_nested(root / name, paths)}
    names = name_splits(tree, lenient=False)
    names |= name_splits(nested)
    # "train" is also a vehicle, so a split must hold class folders or lie beside another split.
    if len(names) < 2 and nested.isdisjoint(names):
        if len(tree) == 1 and nested:
            raise UserError(
                f"{root / min(nested)} could be one class or a folder of classes: "
                "pass it as DATA, or move the class's images directly into it"
            )
        for name in sorted(filter(split_role, nested)):
            raise _split_or_class(root / name)
        return {UNSPLIT: _read_classes(root, images)}

    first = root / min(names)
    if len(names) == 1 and len(tree) > 1:
        raise _split_or_class(first)
    splits: AnnotationSplits = {}
    for folder in filter(names.__contains__, tree):
        if annotations := _read_split(root / folder, tree[folder]):
            splits.setdefault(names[folder], []).extend(annotations)
    if not splits:
        raise UserError(
            f"{first} has no class folders: arrange SPLIT/CLASS/image, or add a CSV file of labels"
        )
    return splits
