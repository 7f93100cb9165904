"""Unpack a zip file into jaxinc's cache, to read it as a folder."""

import hashlib
import lzma
import shutil
import tempfile
import zipfile
import zlib
from pathlib import Path, PurePosixPath, PureWindowsPath

from platformdirs import user_cache_path

from jaxinc.data.folders import is_clutter
from jaxinc.errors import UserError
from jaxinc.utils.progress import track

_MAX_GROWTH = 100  # times the zip file's size
_ALWAYS_ALLOWED = 64 << 20  # bytes
_BLOCK = 4096  # the least that a file or a folder takes on disk
_REMEDY = "unpack it yourself, and pass the folder"


def unpack(path: Path) -> Path:
    """Unpack a zip file, unless the cache has its content already.

    Only plain files are written, and only below the cache's folder `unpacked`.

    Args:
        path: The zip file.

    Returns:
        The data's folder, which is the archive's top folder if that wraps everything.

    Raises:
        UserError: If the file is damaged or encrypted, has a path that leads out of it, or would
            take too much room.
    """
    try:
        with zipfile.ZipFile(path, metadata_encoding="utf-8") as archive:
            members = _list_members(path, archive)
            listing = [(str(name), one.CRC, one.file_size) for name, one in members.items()]
            digest = hashlib.sha256(ascii(listing).encode()).hexdigest()[:20]
            folder = user_cache_path("jaxinc") / "unpacked" / digest
            if not folder.exists():
                _extract(path, archive, members, folder)
    except UnicodeDecodeError as error:
        raise UserError(f"{path} has names that are not UTF-8: {_REMEDY}") from error
    except RuntimeError as error:
        raise UserError(f"{path} is encrypted or unusually compressed: {_REMEDY}") from error
    except (zipfile.BadZipFile, zlib.error, lzma.LZMAError, EOFError, ValueError) as error:
        raise UserError(f"{path} is damaged, or not a zip file: get it again") from error
    except OSError as error:
        raise UserError(f"cannot unpack {path} ({error.strerror or error}): {_REMEDY}") from error
    tops = {name.parts[0] for name in members}
    wrapped = len(tops) == 1 and any(len(name.parts) > 2 for name in members)
    return folder / tops.pop() if wrapped else folder


def _list_members(path: Path, archive: zipfile.ZipFile) -> dict[PurePosixPath, zipfile.ZipInfo]:
    members: dict[PurePosixPath, zipfile.ZipInfo] = {}
    for member in archive.infolist():
        name = PureWindowsPath(member.filename)  # which takes either kind of slash
        if name.anchor or any(part == ".." or PureWindowsPath(part).drive for part in name.parts):
            raise UserError(f"{path} has a path that leads out of it, {member.filename}: remove it")
        is_folder = not name.parts or member.filename.endswith(("/", "\\"))
        if is_folder or any(map(is_clutter, name.parts)):
            continue
        if members.setdefault(PurePosixPath(*name.parts), member) is not member:
            raise UserError(f"{path} holds {member.filename} twice: {_REMEDY}")
    if not members:
        raise UserError(f"{path} holds no files: check the path")
    return members


def _extract(
    path: Path,
    archive: zipfile.ZipFile,
    members: dict[PurePosixPath, zipfile.ZipInfo],
    folder: Path,
) -> None:
    """Write the members to `folder`, which appears only once it is complete."""
    # `zipfile` never returns more of a member than its stated size.
    size = sum(member.file_size + _BLOCK * len(name.parts) for name, member in members.items())
    if size > max(_MAX_GROWTH * path.stat().st_size, _ALWAYS_ALLOWED):
        raise UserError(
            f"{path} would grow over {_MAX_GROWTH} times, to {size >> 20} MB: {_REMEDY}"
        )
    folder.parent.mkdir(parents=True, exist_ok=True)
    if size > 0.9 * shutil.disk_usage(folder.parent).free:
        raise UserError(f"{folder.parent} has no room for {size >> 20} MB of {path}: {_REMEDY}")
    with tempfile.TemporaryDirectory(prefix="unfinished-", dir=folder.parent) as scratch:
        unfinished = Path(scratch, "data")
        for name, member in track(members.items(), "unpacking", len(members)):
            (unfinished / name).parent.mkdir(parents=True, exist_ok=True)
            with archive.open(member) as source, (unfinished / name).open("xb") as target:
                shutil.copyfileobj(source, target)
        try:
            unfinished.rename(folder)
        except OSError:
            if not folder.exists():  # else another process has just unpacked the same
                raise
