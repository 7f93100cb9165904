"""Turn what a format's reader found into a data set, and account for every file that it left."""

from collections.abc import Iterable, Mapping

from jaxinc.data.account import ANNOTATION_FILE, IMAGE, Account
from jaxinc.data.boxed.annotations import Annotation, AnnotationSet, collect_labels, resolve_all
from jaxinc.data.index import FileIndex
from jaxinc.data.names import find_lookalikes
from jaxinc.data.records import BoxedDataset, BoxedImage, Dataset, Example, LazySplits
from jaxinc.data.splitting import join_splits
from jaxinc.errors import UserError

_ANNOTATION_SUFFIXES = {
    *(".csv", ".tsv", ".json", ".jsonl", ".ndjson", ".txt", ".xml", ".yaml", ".yml"),
    *(".names", ".labels", ".pbtxt", ".xlsx", ".xls", ".ods", ".parquet", ".mat"),
}
_BACKUP = "in a backup or among a tool's outputs"


def assemble(
    files: FileIndex, format: str, found: AnnotationSet, account: Account
) -> Dataset | BoxedDataset:
    """Build a data set, whose account then has every image and annotation file, and log that.

    Args:
        files: The data set's files.
        format: The name of the format that was read.
        found: The result of its reader.
        account: What the reader recorded.
    """
    found = join_splits(_unify_names(found, account), account)
    annotations = found.annotations
    account.use(IMAGE, (annotation.image.name for annotation in annotations))
    _account_for_the_rest(files, format, account)
    name = str(files.root)
    if annotations[0].label is not None:
        splits, parts = (
            {key: [Example(one.image, one.label) for one in group] for key, group in groups.items()}
            for groups in (found.splits, found.parts)
        )
        account.warn()
        return Dataset(name, format, splits, account=account, parts=parts)

    def resolve_lazily(groups: Mapping[str, list[Annotation]]) -> LazySplits[BoxedImage]:
        return LazySplits(groups, lambda key: resolve_all(groups[key], account))

    _require_pixels(annotations)
    labels = collect_labels(annotations) - {""}
    learned = {r.label for one in annotations for r in one.rows if not (r.difficult or r.crowd)}
    remark = (
        "with only difficult or crowd boxes, which are not learned until those flags are cleared"
    )
    account.note("class", remark, sorted(labels - learned))
    account.warn()
    classes = (*found.declared, *labels)
    boxes = resolve_lazily(found.splits)
    return BoxedDataset(
        name, format, boxes, classes, account=account, parts=resolve_lazily(found.parts)
    )


def _account_for_the_rest(files: FileIndex, format: str, account: Account) -> None:
    for path in files.images:
        if path not in account:
            reason = _BACKUP if files.place(path).is_backup else "without an annotation"
            account.leave_out(IMAGE, reason, [path])
    for path in files.others:
        if path in account:
            continue
        if _ANNOTATION_SUFFIXES.isdisjoint(map(str.lower, path.suffixes)):
            if files.place(path).parts:
                account.leave_out("file", "of other types", [path])
        elif path in files.copies:
            account.leave_out(ANNOTATION_FILE, _BACKUP, [path])
        else:
            account.leave_out("file", f"that the {format} format does not use", [path])


def _require_pixels(annotations: Iterable[Annotation]) -> None:
    """Refuse boxes that should be in pixels, if all of them lie within the first two."""
    boxed = [one for one in annotations if one.rows and not one.relative]
    values = [value for one in boxed for row in one.rows for value in row.box]
    if values and max(values) <= 2 and any(value % 1 for value in values):
        raise UserError(f"{boxed[0].source} seems to have fractions as boxes: give them in pixels")


def _strip_spacing(name: str) -> str:
    """Reduce any run of spaces to a plain one, and drop the invisible zero-width space and BOM."""
    return " ".join(name.replace("\u200b", "").replace("\ufeff", "").split())


def _unify_names(found: AnnotationSet, account: Account) -> AnnotationSet:
    """Join the classes whose names differ only in spacing, and note those that differ in case."""
    annotations = found.annotations
    names = {*found.declared, *collect_labels(annotations), *(a.label or "" for a in annotations)}
    spellings: dict[str, list[str]] = {}
    for name in sorted(names):
        spellings.setdefault(_strip_spacing(name), []).append(name)
    renames = {
        name: plain for plain, group in spellings.items() if len(group) > 1 for name in group
    }
    account.note(
        "class", "spelled with different spaces, and read as one", dict.fromkeys(renames.values())
    )
    twins = map(" and ".join, find_lookalikes(spellings))
    account.note("name", "spelled in several ways, each of which is a class", twins)
    if not renames:
        return found

    def rename(annotation: Annotation) -> Annotation:
        rows = [row._replace(label=renames.get(row.label, row.label)) for row in annotation.rows]
        return annotation._replace(
            rows=rows, label=renames.get(annotation.label or "", annotation.label)
        )

    splits, parts = (
        {key: list(map(rename, group)) for key, group in groups.items()}
        for groups in (found.splits, found.parts)
    )
    return AnnotationSet(splits, [renames.get(name, name) for name in found.declared], parts)
