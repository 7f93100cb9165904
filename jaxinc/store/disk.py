"""Files that are whole or absent, even after a power cut."""

import json
import os
import re
import zlib
from contextlib import AbstractContextManager
from pathlib import Path

import filelock

from jaxinc.errors import UserError


def sync(path: Path) -> None:
    """Wait until a file's content, or a folder's list of names, is on the disk."""
    if os.name == "posix":
        descriptor = os.open(path, os.O_RDONLY)
        try:
            os.fsync(descriptor)
        finally:
            os.close(descriptor)


def write_bytes(path: Path, content: bytes) -> None:
    """Replace `path` all at once, and durably. A failure leaves no other file behind."""
    path.parent.mkdir(parents=True, exist_ok=True)
    temporary = path.with_name(f".{path.name}.new")
    temporary.unlink(missing_ok=True)  # if it were a link, writing would follow it
    try:
        temporary.write_bytes(content)
        sync(temporary)
        temporary.replace(path)
    finally:
        temporary.unlink(missing_ok=True)
    sync(path.parent)


def write_json(path: Path, value: object) -> None:
    """Replace `path` with `value` as JSON, all at once."""
    write_bytes(path, json.dumps(value, indent=1, allow_nan=False).encode())


def is_ours(path: Path, signature: bytes) -> bool:
    """Return whether `path` is a file with the pattern `signature` near its start."""
    if not path.is_file():
        return False
    with path.open("rb") as file:
        return bool(re.search(signature, file.read(256)))


def require_ours(path: Path, signature: bytes, kind: str) -> None:
    """Refuse an output `path` that exists and is not an earlier output of this `kind`."""
    if path.exists() and not is_ours(path, signature):
        raise UserError(f"{path} exists and is not jaxinc's {kind}: choose another name")


def lock(path: Path, refusal: str) -> AbstractContextManager[object]:
    """Lock `path` until the block or the process ends, or raise `refusal` without waiting."""
    try:
        return filelock.FileLock(path).acquire(blocking=False)
    except filelock.Timeout:
        raise UserError(refusal) from None


def list_tree(folder: Path) -> list[Path]:
    """List all that is below `folder`, which may be changing. Links are listed and not followed."""
    return [Path(top, name) for top, folders, files in os.walk(folder) for name in folders + files]


def compute_checksums(folder: Path) -> dict[str, int]:
    """Return the CRC-32 of each file below `folder`, by its relative path."""
    files = sorted(filter(Path.is_file, list_tree(folder)))
    return {path.relative_to(folder).as_posix(): zlib.crc32(path.read_bytes()) for path in files}


def is_vacant(folder: Path, *own: str) -> bool:
    """Return whether `folder` is absent, or holds only hidden files and those named in `own`."""
    if not folder.exists():
        return True
    return folder.is_dir() and all(
        entry.name in own or (entry.name.startswith(".") and entry.is_file())
        for entry in folder.iterdir()
    )
