"""Read class folders: `CLASS/image.jpg`, or `SPLIT/CLASS/image.jpg`."""

from collections.abc import Iterable, Iterator
from pathlib import Path

from jaxinc.data.images import FileImage
from jaxinc.data.records import UNSPLIT, Dataset, Example, class_name, split_role
from jaxinc.errors import UserError
from jaxinc.utils.progress import log
from jaxinc.utils.text import plural

# HEIC counts as an image so that it gets an error that names it, and is not skipped.
_SUFFIXES = {
    *(".jpg", ".jpeg", ".jpe", ".jfif", ".mpo", ".jp2", ".png", ".webp", ".avif", ".gif"),
    *(".tif", ".tiff", ".bmp", ".ppm", ".pgm", ".pbm", ".pnm", ".heic", ".heif"),
}
_SYSTEM_FILES = {"__macosx", "thumbs.db", "desktop.ini", "@eadir", "$recycle.bin", "icon\r"}
IMAGE_FOLDERS = {"images", "jpegimages", "image_2"}  # as detection data sets name them
REPORT_LIST = ".jaxinc-report"  # marks a folder of a report's figures, which are not data

_Tree = dict[str, list[Path]]  # a folder's subfolders, each with all the images below it


def walk(folder: Path, ancestors: frozenset[Path] = frozenset()) -> Iterator[Path]:
    """Yield the files below `folder` in sorted order, following links.

    Hidden files, operating systems' own files and a report's figures are skipped.

    Args:
        folder: Where to start.
        ancestors: The resolved folders above it in the recursion, to detect a cycle of links.
    """
    if folder.resolve() in ancestors or (folder / REPORT_LIST).exists():
        return
    ancestors |= {folder.resolve()}
    for path in sorted(folder.iterdir(), key=lambda path: class_name(path.name)):
        if not path.name.startswith(".") and path.name.lower() not in _SYSTEM_FILES:
            yield from walk(path, ancestors) if path.is_dir() else [path]


def is_image(path: Path) -> bool:
    """Return whether `path` has the suffix of an image file."""
    return path.suffix.lower() in _SUFFIXES


def _separate_images(folder: Path, files: Iterable[Path]) -> tuple[list[Path], list[Path]]:
    """Return the images among a folder's `files`, and the other files in its subfolders."""
    images: list[Path] = []
    others: list[Path] = []
    for path in files:
        (images if is_image(path) else others).append(path)
    if not images:
        raise UserError(f"{folder} holds no images: check the path")
    return images, [path for path in others if path.parent != folder]


def warn_left_out(paths: list[Path], noun: str, reason: str) -> None:
    """Log a warning such as "left out 3 images in no split", unless `paths` is empty."""
    if paths:
        log.warning("left out %s %s, such as %s", plural(len(paths), noun), reason, paths[0])


def find_images(folder: Path, quietly: bool = False) -> list[Path]:
    """List the image files below `folder` in sorted order.

    Args:
        folder: Where to search. It is an error if it holds no image.
        quietly: Whether to omit the warning about files of other types.
    """
    images, others = _separate_images(folder, walk(folder))
    warn_left_out([] if quietly else others, "file", "of other types")
    return images


def _group_by_subfolder(folder: Path, images: list[Path]) -> tuple[list[Path], _Tree]:
    """Return the images that lie in `folder` itself, and the others by subfolder."""
    loose: list[Path] = []
    tree: _Tree = {}
    depth = len(folder.parts)
    for path in images:
        inside = path.parts[depth:]
        (loose if len(inside) == 1 else tree.setdefault(inside[0], [])).append(path)
    return loose, tree


def _read_classes(folder: Path, images: list[Path]) -> list[Example]:
    _, classes = _group_by_subfolder(folder, images)
    for name, paths in classes.items():
        if name.lower() in IMAGE_FOLDERS:
            raise UserError(
                f"{folder / name} is not named after a class: pass it as DATA if it holds "
                "class folders, or add its VOC, COCO, YOLO or KITTI annotations"
            )
        if (
            len(
                {split_role(inner) for inner in _group_by_subfolder(folder / name, paths)[1]}
                - {None}
            )
            > 1
        ):
            raise UserError(
                f"{folder / name} holds splits: pass it as DATA, or arrange SPLIT/CLASS/image"
            )
    return [
        Example(FileImage(path), class_name(name))
        for name, paths in classes.items()
        for path in paths
    ]


def read_class_folders(root: Path, files: list[Path]) -> Dataset:
    """Read a classification data set that has a folder for each class, with or without splits.

    Args:
        root: The data set's folder.
        files: The files below it, from `walk`.
    """
    images, others = _separate_images(root, files)
    if any(name.lower() == "annotations" for name in _group_by_subfolder(root, others)[1]):
        raise UserError(
            f"{root} has annotations of an unknown kind: export them as VOC, COCO, YOLO or KITTI"
        )
    splits = _read_splits(root, images)
    used = {example.image.name for examples in splits.values() for example in examples}
    unused = [path for path in images if str(path) not in used]
    warn_left_out(
        unused, "image", "in no class folder" if UNSPLIT in splits else "not in SPLIT/CLASS"
    )
    warn_left_out(others, "file", "of other types")
    return Dataset(str(root), "folders", splits)


def _read_splits(root: Path, images: list[Path]) -> dict[str, list[Example]]:
    """Group the images by split and class, refusing a layout that is ambiguous."""
    _, tree = _group_by_subfolder(root, images)
    if not tree:
        raise UserError(
            f"{root} has images but no class folders: put them in a folder per class, "
            "and pass the folder above those"
        )
    # A folder is nested if most of its images are in subfolders, so a stray image is tolerated.
    nested = set()
    for name, paths in tree.items():
        loose, _ = _group_by_subfolder(root / name, paths)
        if len(loose) < len(paths) / 2:
            nested.add(name)
    splits = [name for name in tree if split_role(name)]
    # "train" is also a vehicle, so a split must hold class folders or lie beside another split.
    if len(splits) < 2 and not nested.intersection(splits):
        if len(tree) == 1 and nested:
            raise UserError(
                f"{root / min(nested)} could be one class or a folder of classes: "
                "pass it as DATA, or move the class's images directly into it"
            )
        return {UNSPLIT: _read_classes(root, images)}

    if len(splits) == 1 and len(tree) > 1:
        raise UserError(
            f"{root / splits[0]} could be a split or a class: pass it as DATA, "
            "or move the class's images directly into it"
        )
    labelled = {name: _read_classes(root / name, tree[name]) for name in splits}
    if not any(labelled.values()):
        raise UserError(f"{root / splits[0]} has no class folders: arrange SPLIT/CLASS/image")
    return {name: examples for name, examples in labelled.items() if examples}
