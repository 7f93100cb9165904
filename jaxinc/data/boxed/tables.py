"""Parse CSV and JSON Lines files into rows, as tools and spreadsheets save them."""

import csv
import io
import json
import re
import unicodedata
from collections.abc import Iterable
from itertools import islice
from pathlib import Path
from typing import Any, NamedTuple

from jaxinc.data.boxed.files import (
    SET_BYTES,
    parse_json,
    read_head,
    read_lines,
    read_text,
    to_mapping,
)
from jaxinc.data.folders import is_image
from jaxinc.data.index import FileIndex, split_path
from jaxinc.errors import UserError

SUFFIXES = {"csv": (".csv", ".tsv"), "jsonl": (".jsonl", ".ndjson")}
_IMAGE_COLUMNS = (
    *("filepath", "filepaths", "imagepath", "imgpath", "path", "filename", "imagefilename", "file"),
    *("image", "img", "imagename", "imgname", "imagefile", "imageid", "imgid", "id", "name"),
)
_HEADER_ROWS = 20  # how far down a header is looked for, below any title
_SAMPLE_ROWS = 200


class Table(NamedTuple):
    """A file that has a row for each image or box.

    Attributes:
        path: The file.
        titles: The title of each column as written, by its key: its letters and digits, lowered.
        rows: Each row's values by key, after its line number.
        image: The key of the column that names the images.
        has_decimal_commas: Whether a comma in a number is its decimal mark.
    """

    path: Path
    titles: dict[str, str]
    rows: list[tuple[int, dict[str, Any]]]
    image: str = ""
    has_decimal_commas: bool = False

    def find(self, keys: Iterable[str]) -> list[str]:
        """Return those of `keys` that are columns."""
        return [key for key in keys if key in self.titles]


def column_key(title: str) -> str:
    """Reduce a column's title to a key, which is the same for `File Name` and `file_name`."""
    return re.sub(r"[\W_]", "", unicodedata.normalize("NFKC", title).lower())


def read_table(files: FileIndex, path: Path) -> Table | None:
    """Parse a file, or return None if none of its columns names images."""
    is_jsonl = path.suffix.lower() in SUFFIXES["jsonl"]
    if not _mentions_images(files, path):
        return None
    table = _parse_jsonl(path) if is_jsonl else _parse_csv(files, path)
    if not table or not (image := _find_image_column(files, table)):
        return None
    return table._replace(image=image)


def _names_image(files: FileIndex, value: object, needs_suffix: bool = False) -> bool:
    """Return whether a value is an image file's name, or the stem of one that is there."""
    *_, name = split_path(str(value).strip()) or ("",)
    return is_image(name) or (not needs_suffix and any(files.current_images.find(name)))


def _mentions_images(files: FileIndex, path: Path) -> bool:
    """Return whether a file's start could name an image, so that others need not be well formed."""
    cells = re.split(r'[,;\t"\r\n]', read_head(path, 1 << 16).decode(errors="replace"))
    return any(_names_image(files, cell) for cell in cells[:5000] if cell.strip())


def _find_image_column(files: FileIndex, table: Table) -> str | None:
    sample = [row for _, row in table.rows[:: len(table.rows) // _SAMPLE_ROWS + 1]]
    usual = table.find(_IMAGE_COLUMNS)
    named = [key for key in table.titles if re.search("id$|^id|name|file|image|img", key)]
    for keys, needs_suffix in ([*usual, *table.titles], True), ([*usual, *named], False):
        for key in keys:
            if any(_names_image(files, row.get(key) or "", needs_suffix) for row in sample):
                return key
    return None


def _parse_jsonl(path: Path) -> Table:
    rows = []
    titles: dict[str, str] = {}
    for number, line in read_lines(path, SET_BYTES):
        where = f"{path}, line {number},"
        record = to_mapping(parse_json(line, where), where, "its content")
        keys = {column_key(title): title for title in record}
        titles |= keys
        rows.append((number, {key: _to_text(record[title]) for key, title in keys.items()}))
    return Table(path, titles, rows)


def _to_text(value: Any) -> Any:
    """Write a single value as a CSV file would have it, and leave lists and objects as they are."""
    if isinstance(value, str):
        return value.strip()
    return value if isinstance(value, list | dict) else "" if value is None else json.dumps(value)


def _parse_csv(files: FileIndex, path: Path) -> Table | None:
    text = read_text(path, SET_BYTES)

    def parse(separator: str, limit: int | None = None) -> list[tuple[int, list[str]]]:
        reader = csv.reader(
            io.StringIO(text, newline=""), delimiter=separator, skipinitialspace=True
        )
        try:
            rows = [(reader.line_num, [c.strip() for c in row]) for row in islice(reader, limit)]
        except csv.Error as error:
            raise UserError(
                f"{path}, line {reader.line_num}, has an unclosed quote: fix it"
            ) from error
        return [(n, row) for n, row in rows if any(row) and not row[0].startswith(("# ", "sep="))]

    def count_full_rows(separator: str) -> int:
        return sum(len(row) > 1 for _, row in parse(separator, _HEADER_ROWS))

    separator = max("\t;,", key=count_full_rows)
    rows = parse(separator)
    if (top := _find_header(files, [row for _, row in rows[:_HEADER_ROWS]])) is None:
        return None
    header = rows[top][1] if top >= 0 else _name_columns(files, rows[0][1])
    keys: dict[str, int] = {}
    for column, title in enumerate(header):
        # The classes of a one-hot table may differ only in what a key drops, as C and C++ do.
        key = column_key(title) if column_key(title) not in keys else f" {title}"
        if title and (title in header[:column] or keys.setdefault(key, column) != column):
            raise UserError(f"{path} has two columns called {title}: rename one")
    for number, row in rows[top + 1 :]:
        if any(row[len(header) :]):
            raise UserError(f"{path}, line {number}, has more fields than its header: fix it")
    records = [
        (number, {key: row[column] if column < len(row) else "" for key, column in keys.items()})
        for number, row in rows[top + 1 :]
        if row != header  # files that were concatenated repeat it
    ]
    titles = {key: header[column] for key, column in keys.items()}
    return Table(path, titles, records, has_decimal_commas=separator != ",")


def _find_header(files: FileIndex, rows: list[list[str]]) -> int | None:
    """Return the index of the header among the first rows, -1 if there is none, or None."""
    for index, row in enumerate(rows):
        if any(_names_image(files, cell, needs_suffix=True) for cell in row):
            return index - 1
        if sum(map(bool, row)) > 1 and any(column_key(cell) in _IMAGE_COLUMNS for cell in row):
            return index
    data = (i for i, row in enumerate(rows) if any(_names_image(files, c) for c in row if c))
    return first - 1 if (first := next(data, None)) is not None else None


def _name_columns(files: FileIndex, row: list[str]) -> list[str]:
    """Name the columns of a table without a header: an image and its class, or RetinaNet's."""
    if _names_image(files, row[0]) and len(row) == 6 and not row[5].replace(".", "").isdecimal():
        return ["image", "xmin", "ymin", "xmax", "ymax", "label"]
    return ["image", *(f"column {number}" for number in range(2, len(row) + 1))]
