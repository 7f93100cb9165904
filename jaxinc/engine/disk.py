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
    """Replace `path` all at once, and durably."""
    path.parent.mkdir(parents=True, exist_ok=True)
    temporary = path.with_name(f".{path.name}.new")
    temporary.unlink(missing_ok=True)  # if it were a link, writing would follow it
    temporary.write_bytes(content)
    sync(temporary)
    temporary.replace(path)
    sync(path.parent)


def write_json(path: Path, value: object) -> None:
    write_bytes(path, json.dumps(value, indent=1, allow_nan=False).encode())


def is_ours(path: Path, signature: bytes) -> bool:
    """Whether it is a file with the pattern `signature` near its start."""
    if not path.is_file():
        return False
    with path.open("rb") as file:
        return bool(re.search(signature, file.read(256)))


def require_ours(path: Path, signature: bytes, kind: str) -> None:
    """An output may replace an earlier one, and nothing else."""
    if path.exists() and not is_ours(path, signature):
        raise UserError(f"{path} exists and is not jaxinc's {kind}: choose another name")


def locked(path: Path, refusal: str) -> AbstractContextManager[object]:
    """Held until its block or the process ends. It never waits."""
    try:
        return filelock.FileLock(path).acquire(blocking=False)
    except filelock.Timeout:
        raise UserError(refusal) from None


def contents(folder: Path) -> list[Path]:
    """All that is below `folder`, which may be changing. Links are listed and not followed."""
    return [Path(top, name) for top, folders, files in os.walk(folder) for name in folders + files]


def checksums(folder: Path) -> dict[str, int]:
    files = sorted(filter(Path.is_file, contents(folder)))
    return {path.relative_to(folder).as_posix(): zlib.crc32(path.read_bytes()) for path in files}


def is_vacant(folder: Path, *own: str) -> bool:
    """Whether `folder` is absent, or holds nothing but hidden files and those named in `own`."""
    if not folder.exists():
        return True
    return folder.is_dir() and all(
        entry.name in own or (entry.name.startswith(".") and entry.is_file())
        for entry in folder.iterdir()
    )
