"""List the files and the images below a folder."""

from collections.abc import Iterator
from pathlib import Path

from jaxinc.data.account import Account
from jaxinc.data.records import class_name
from jaxinc.errors import UserError

_SUFFIXES = {
    *(".jpg", ".jpeg", ".jpe", ".jfif", ".mpo", ".jp2", ".png", ".webp", ".avif", ".gif"),
    *(".tif", ".tiff", ".bmp", ".ppm", ".pgm", ".pbm", ".pnm", ".heic", ".heif"),
}
_SYSTEM_FILES = {"__macosx", "thumbs.db", "desktop.ini", "@eadir", "$recycle.bin", "icon\r"}
REPORT_LIST = ".jaxinc-report"  # marks a folder of a report's figures, which are not data


def is_clutter(name: str) -> bool:
    """Return whether a file or folder is hidden, or an operating system's own."""
    return name.startswith(".") or name.lower() in _SYSTEM_FILES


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
        if not is_clutter(path.name):
            yield from walk(path, ancestors) if path.is_dir() else [path]


def is_image(path: str | Path) -> bool:
    """Return whether `path` has the suffix of an image file."""
    _, dot, suffix = str(path).rpartition(".")
    return dot + suffix.lower() in _SUFFIXES


def find_images(folder: Path, quietly: bool = False) -> list[Path]:
    """List the image files below `folder` in sorted order.

    Args:
        folder: Where to search. It is an error if it holds no image.
        quietly: Whether to omit the warning about files of other types in its subfolders.
    """
    paths = list(walk(folder))
    if not (images := list(filter(is_image, paths))):
        raise UserError(f"{folder} holds no images: check the path")
    if not quietly:
        account = Account()
        others = (path for path in paths if not is_image(path) and path.parent != folder)
        account.leave_out("file", "of other types", others)
        account.warn()
    return images
