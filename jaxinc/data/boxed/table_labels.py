"""Labels in CSV and JSON Lines files: a class for each image, or its boxes."""

import re
from collections.abc import Callable, Iterable
from pathlib import Path
from typing import Any

from jaxinc.data.account import ANNOTATION_FILE, Account
from jaxinc.data.boxed.annotations import AnnotationSet, RawBox
from jaxinc.data.boxed.entries import PREDICTIONS, Entry, gather
from jaxinc.data.boxed.files import is_name, read_head, to_name, to_number
from jaxinc.data.boxed.table_boxes import find_box_columns, gives_fractions, gives_sizes, read_boxes
from jaxinc.data.boxed.tables import SUFFIXES, Table, read_table
from jaxinc.data.index import FileIndex
from jaxinc.data.names import find_lookalikes, is_split_name, names_predictions, split_role
from jaxinc.data.pairing import NothingToReadError
from jaxinc.errors import UserError
from jaxinc.utils.text import list_names

# Names before numbers, for a table that has both.
_LABEL_COLUMNS = (
    *("classname", "labelname", "categoryname", "label", "labels", "class", "category"),
    *("breed", "species", "diagnosis", "target", "classid", "classindex", "labelid", "categoryid"),
)
_SPLIT_COLUMNS = "split", "set", "subset", "dataset", "usage", "partition"
_SCORE_COLUMNS = "score", "confidence", "conf", "probability"
_MISSING = re.compile(r"(?i)|nan|n/?a|null|#[a-z/0]+[!?]|#n/a")
_FLAGS = {"0": False, "0.0": False, "false": False, "1": True, "1.0": True, "true": True}

type _LabelReader = Callable[[dict[str, Any], str], list[str]]  # (row, where) → its classes


def read_tables(kind: str, files: FileIndex, account: Account) -> AnnotationSet:
    """Read the tables among `files` that label images.

    Args:
        kind: `csv` or `jsonl`.
        files: The data set's files.
        account: Takes what is used and what is left out.

    Raises:
        NothingToReadError: If tables list the images, but none has a column that is clearly labels.
    """
    paths = files.with_suffix(*SUFFIXES[kind])
    tables = _read_ground_truth(files, paths, account)
    entries = [entry for table in tables for entry in _read_boxed(table, account)]
    is_guess = not entries and not any(map(_names_its_classes, tables))
    if not entries:
        labelled = tables if is_guess else filter(_names_its_classes, tables)
        entries = [entry for table in labelled for entry in _read_labelled(table, account)]
    if not entries and kind == "csv":
        _refuse_boxes_without_images(path for path in paths if path not in account)
    labelled_files = {entry.file for entry in entries}
    _require_training_labels(files, tables, labelled_files)
    _refuse_lookalikes(entries)
    without_labels = {table.path for table in tables} - labelled_files
    account.leave_out(ANNOTATION_FILE, "listing images without labels", sorted(without_labels))
    return gather(files, entries, account)._replace(is_guess=is_guess)


def _read_ground_truth(files: FileIndex, paths: list[Path], account: Account) -> list[Table]:
    """Parse the tables that list images, except for those of predictions."""
    account.leave_out(ANNOTATION_FILE, PREDICTIONS, (p for p in paths if names_predictions(p.stem)))
    tables = [table for path in paths if path not in account and (table := read_table(files, path))]
    account.leave_out(
        ANNOTATION_FILE, PREDICTIONS, (one.path for one in tables if _has_scores(one))
    )
    if tables and all(table.path in account for table in tables):
        raise NothingToReadError(
            f"{tables[0].path} has scores, as predictions do: remove them if it is to be learned"
        )
    return [table for table in tables if table.path not in account]


def _refuse_boxes_without_images(paths: Iterable[Path]) -> None:
    for path in paths:
        if re.match(rb"(?i)[^\n]*x_?min", read_head(path)):
            raise UserError(f"{path} is a CSV file of boxes that names no image: add their names")


def _require_training_labels(files: FileIndex, tables: list[Table], labelled: set[Path]) -> None:
    """Refuse tables of which none has labels, or only those of the splits to score on."""

    def is_for_scoring(path: Path) -> bool:
        return (split_role(path.stem) or files.place(path).role) in ("validation", "test")

    needed = [table for table in tables if not is_for_scoring(table.path)] or tables
    if needed and labelled.isdisjoint(table.path for table in needed):
        table = max(needed, key=lambda table: len(table.titles))
        raise NothingToReadError(
            f"{table.path} lists images but no classes among its columns "
            f"({list_names(list(table.titles.values()))}): put them in one called label"
        )


def _refuse_lookalikes(entries: list[Entry]) -> None:
    """Refuse classes that differ as typing errors do, since people type tables by hand."""
    first: dict[str, Entry] = {}
    for entry in entries:
        for label in [entry.label] if entry.label else [row.label for row in entry.rows]:
            first.setdefault(label, entry)
    for group in find_lookalikes(first):
        uses = (f"{name!r} for {first[name].name} in {first[name].file}" for name in group[:2])
        raise UserError(f"there are the classes {' and '.join(uses)}: spell them alike, or apart")


def _names_its_classes(table: Table) -> bool:
    """Return whether a table says which of its columns are classes."""
    return _is_roboflows(table) or bool(table.find(_LABEL_COLUMNS))


def _is_roboflows(table: Table) -> bool:
    return table.path.name.lower() == "_classes.csv"


def _has_scores(table: Table) -> bool:
    """Return whether a table has confidences other than 1, which ground truth does not."""
    values = (str(row.get(key)) for key in table.find(_SCORE_COLUMNS) for _, row in table.rows)
    return any(re.fullmatch(r"0[.,]\d*[1-9].*", value) for value in values)


def _read_cell(value: object, where: str) -> list[str]:
    """Return the classes in a cell. A spreadsheet's `3.0` is the class `3`."""
    values = value if isinstance(value, list) else [value]
    names = [to_name(one, where, "label") for one in values if is_name(one)]
    return [re.sub(r"^(\d+)[.,]0+$", r"\1", name) for name in names if not _MISSING.fullmatch(name)]


def _find_label_column(table: Table) -> str | None:
    """Return the column of classes, refusing two that do not tell the same."""
    if not (keys := [key for key in table.find(_LABEL_COLUMNS) if key != table.image]):
        return None
    for other in keys[1:]:
        pairs = {(str(row.get(keys[0])), str(row.get(other))) for _, row in table.rows}
        if any(len(set(side)) < len(pairs) for side in zip(*pairs, strict=True)):
            raise UserError(
                f"{table.path} has classes in both {table.titles[keys[0]]} and "
                f"{table.titles[other]}: rename the column that is not to be learned"
            )
    return keys[0]


def _choose_label_reader(table: Table) -> _LabelReader | None:
    """Find the classes: in a column named so, in one-hot columns, or in the only other column."""
    others = [k for k in table.titles if k != table.image and k not in _list_split_columns(table)]
    flags = [
        key
        for key in others
        if 2 * sum(str(row.get(key)).lower() in _FLAGS for _, row in table.rows) > len(table.rows)
    ]

    def read_flags(row: dict[str, Any], where: str) -> list[str]:
        for key in flags:
            if str(row.get(key) or 0).lower() not in _FLAGS:
                raise UserError(f"{where} needs 0 or 1 under {table.titles[key]}: fix it")
        chosen = [key for key in flags if _FLAGS[str(row.get(key) or 0).lower()]]
        return [to_name(table.titles[key], where, "class") for key in chosen if key != "unlabeled"]

    if _is_roboflows(table) and flags:  # whose classes may be called anything
        return read_flags
    if not (column := _find_label_column(table)):
        if len(flags) > 1:
            return read_flags
        values = {str(row.get(key)) for key in others[:1] for _, row in table.rows}
        if len(others) != 1 or len(values) == len(table.rows):  # captions never repeat
            return None
        column = others[0]
    return lambda row, where: _read_cell(row.get(column), where)


def _list_split_columns(table: Table) -> list[str]:
    keys = table.find(_SPLIT_COLUMNS)
    return [key for key in keys if any(is_split_name(str(row.get(key))) for _, row in table.rows)]


def _group_rows(
    table: Table, account: Account
) -> dict[tuple[str, str | None], list[tuple[str, dict[str, Any]]]]:
    """Group the rows by image name and split, each with what to call it in an error."""
    groups: dict[tuple[str, str | None], list[tuple[str, dict[str, Any]]]] = {}
    split_columns = _list_split_columns(table)
    for number, row in table.rows:
        where = f"{table.path}, line {number}"
        if is_name(name := row.get(table.image)):
            split = str(row.get(split_columns[0], "")).lower() if split_columns else None
            groups.setdefault((str(name), split), []).append((f"{where},", row))
        else:
            account.leave_out("row", "without an image's name", [where])
    return groups


def _read_labelled(table: Table, account: Account) -> list[Entry]:
    if not (read_labels := _choose_label_reader(table)):
        return []
    entries: list[Entry] = []
    unlabelled: list[str] = []
    ambiguous: list[str] = []
    for (name, split), rows in _group_rows(table, account).items():
        labels = {label for where, row in rows for label in read_labels(row, where)}
        if len(labels) == 1:
            entries.append(Entry(table.path, name, split, label=labels.pop()))
        else:
            (ambiguous if labels else unlabelled).append(f"{name} in {table.path}")
    if len(ambiguous) > len(entries):
        raise NothingToReadError(f"{ambiguous[0]} has several classes, as most do: give each one")
    account.leave_out("annotation", "without a class", unlabelled)
    account.leave_out("annotation", "with several classes", ambiguous)
    return entries


def _read_boxed(table: Table, account: Account) -> list[Entry]:
    if not (columns := find_box_columns(table)):
        return []
    label_column = _find_label_column(table) or next(iter(table.find(["name"])), None)
    if label_column in (None, table.image) and columns != ("objects",):
        raise UserError(
            f"{table.path} has boxes without classes: put those in a column called label"
        )
    entries = []
    for (name, split), rows in _group_rows(table, account).items():
        boxes: list[RawBox] = []
        for where, row in rows:
            labels = _read_cell(row.get(label_column or ""), where)
            boxes += read_boxes(table, row, columns, labels[0] if labels else None, where)
        size = _read_size(table, columns, *rows[0])
        entries.append(
            Entry(table.path, name, split, boxes, size, assumes_sizes=gives_sizes(columns))
        )
    relative = gives_fractions(columns, [box for entry in entries for box in entry.rows])
    return [entry._replace(relative=relative) for entry in entries]


def _read_size(
    table: Table, box_columns: tuple[str, ...], where: str, row: dict[str, Any]
) -> tuple[float, float]:
    """Return the image's width and height as a row states them, or zeros."""
    for keys in ("imagewidth", "imageheight"), ("width", "height"):
        if len(table.find(keys)) == 2 and keys[0] not in box_columns:
            width, height = (to_number(row.get(key) or 0, where, key) for key in keys)
            return width, height
    return 0, 0
