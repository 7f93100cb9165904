"""Read annotation files within limits, and check their values."""

import json
import math
import re
from pathlib import Path, PureWindowsPath
from typing import Any
from xml.etree import ElementTree

from jaxinc.data.records import class_name
from jaxinc.errors import UserError

IMAGE_BYTES = 16 << 20  # the limit for one image's annotation file
SET_BYTES = 8 << 30  # the limit for a whole split's annotation file


def content(path: Path, most: int) -> bytes:
    """Read a file's bytes, refusing one of more than `most` bytes."""
    if path.stat().st_size > most:
        raise UserError(f"{path} is over the limit of {most >> 20} MB: split or remove it")
    return path.read_bytes()


def read_head(path: Path, size: int = 4096) -> bytes:
    """Read a file's first `size` bytes without NULs, so ASCII patterns also match UTF-16."""
    if not path.is_file():  # a broken link, or a pipe
        raise UserError(f"{path} is not a plain file: restore or remove it")
    with path.open("rb") as file:
        return file.read(size).replace(b"\0", b"")


def read_text(path: Path, max_bytes: int = IMAGE_BYTES) -> str:
    """Read a UTF-8 file of at most `max_bytes`."""
    try:
        return content(path, max_bytes).decode("utf-8-sig")
    except UnicodeDecodeError as error:
        raise UserError(f"{path} is not UTF-8 text: save it as that") from error


def read_lines(path: Path, max_bytes: int = IMAGE_BYTES) -> list[tuple[int, str]]:
    """Read a UTF-8 file's non-blank lines, stripped, as (line number from 1, text)."""
    lines = re.split(r"\r\n|\r|\n", read_text(path, max_bytes))
    return [(number, line.strip()) for number, line in enumerate(lines, 1) if line.strip()]


def read_xml(path: Path, max_bytes: int = IMAGE_BYTES) -> ElementTree.Element:
    """Parse an XML file. The parser loads no external entity, and bounds entity expansion."""
    try:
        return ElementTree.fromstring(content(path, max_bytes).lstrip())
    except (ElementTree.ParseError, ValueError, LookupError) as error:
        raise UserError(f"{path} is not XML in UTF-8 ({error}): fix or remove it") from error


def parse_json(text: str | bytes, where: object) -> Any:
    """Parse JSON, calling it `where` in an error."""
    try:
        return json.loads(text)
    except UnicodeDecodeError as error:
        raise UserError(f"{where} is not UTF-8 text: save it as that") from error
    except json.JSONDecodeError as error:
        place = f"line {error.lineno}, column {error.colno}"
        raise UserError(f"{where} is not valid JSON at {place}: fix or remove it") from error
    except (ValueError, RecursionError) as error:
        raise UserError(f"{where} is not valid JSON: fix or remove it") from error


def stem(name: str | Path) -> str:
    """Return the normalised file name without its suffix, of a POSIX or Windows path."""
    return class_name(PureWindowsPath(name).stem)


def to_number(value: object, where: str, what: str) -> float:
    """Convert text or a JSON value to a finite number.

    Args:
        value: The value.
        where: The annotation that has it, for an error.
        what: The name of its field.
    """
    try:
        if not isinstance(value, bool) and math.isfinite(number := float(value)):  # type: ignore[arg-type]
            return number
    except (TypeError, ValueError, OverflowError):
        pass
    if value in (None, ""):
        raise UserError(f"{where} has no {what}: add it")
    raise UserError(f"{where} has {str(value)[:40]!r} as {what}, which is not a number: fix it")


def to_numbers(values: object, where: str, what: str, count: int | None = None) -> list[float]:
    """Convert a list of `count` values, or of any number, as `to_number` does."""
    if not isinstance(values, list) or count not in (None, len(values)):
        raise UserError(f"{where} needs {count or 'a list of'} numbers as {what}: fix it")
    return [to_number(value, where, what) for value in values]


def is_name(value: object) -> bool:
    """Return whether a value is a number, or text that is not blank."""
    return isinstance(value, str | int | float) and bool(str(value).strip())


def to_name(value: object, where: str, what: str) -> str:
    """Convert text or a number to the name of a class or a file, with `to_number`'s arguments."""
    if not is_name(value):
        raise UserError(f"{where} has no {what}: add it")
    is_whole = isinstance(value, float) and value.is_integer()
    return class_name(f"{value:.0f}" if is_whole else value).strip()


def to_flag(value: object, where: str, what: str) -> bool:
    """Convert a flag such as `1`, `true` or nothing, with the arguments of `to_number`."""
    if (text := str(value).strip().lower()) in ("", "none", "unspecified", "false", "no"):
        return False
    return text in ("true", "yes") or bool(to_number(value, where, what))


def to_mapping(value: object, where: str, what: str) -> dict[str, Any]:
    """Check that a JSON value is an object, with the arguments of `to_number`."""
    if not isinstance(value, dict):
        raise UserError(f"{where} needs an object as {what}: fix it")
    return value


def to_mappings(values: object, where: str, what: str) -> list[dict[str, Any]]:
    """Check that a JSON value is a list of objects, with the arguments of `to_number`."""
    if not isinstance(values, list) or not all(isinstance(value, dict) for value in values):
        raise UserError(f"{where} needs a list of objects as {what}: fix it")
    return values
