"""Folders of images with boxes. docs/detection-data.md has the formats and the rules."""

from collections import Counter
from pathlib import Path

from jaxinc.data.boxed.annotations import Annotation, collect_labels, measured
from jaxinc.data.boxed.coco import read_coco
from jaxinc.data.boxed.cvat import read_cvat
from jaxinc.data.boxed.files import Files
from jaxinc.data.boxed.foreign import refuse_foreign
from jaxinc.data.boxed.kitti import read_kitti
from jaxinc.data.boxed.voc import read_voc
from jaxinc.data.boxed.yolo import read_yolo
from jaxinc.data.records import UNSPLIT, BoxedDataset, LazySplits
from jaxinc.errors import UserError
from jaxinc.progress import log

# Those that say the most come first.
_READERS = {
    "voc": read_voc,
    "coco": read_coco,
    "cvat": read_cvat,
    "kitti": read_kitti,
    "yolo": read_yolo,
}


def read_boxed(root: Path, paths: list[Path]) -> BoxedDataset | None:
    """None if none of `paths`, the files below `root`, is an annotation."""
    files = Files(root, paths)
    parsed = {name: read(files) for name, read in _READERS.items()}
    found = {name: result.splits for name, result in parsed.items() if result.splits}
    if not found:
        refuse_foreign(files)
        return None
    (chosen, splits), *others = found.items()
    for name, other in others:
        if _census(other) != _census(splits):
            sources = (next(iter(each.values()))[0].source for each in (splits, other))
            raise UserError(
                f"{root} has {chosen} and {name} annotations that differ, such as "
                f"{' and '.join(sources)}: pass the folder of one kind, or remove the other"
            )
        log.info("%s has the same objects as %s and as %s: reading %s", root, chosen, name, chosen)
    if len(splits) == 1:  # exporters call everything `train`, `default` or `val`
        splits = {UNSPLIT: next(iter(splits.values()))}
    classes = {label for name in found for label in parsed[name].declared}
    for annotations in splits.values():
        classes |= collect_labels(annotations)
    lazy_splits = LazySplits(splits, lambda name: measured(splits[name]))
    return BoxedDataset(str(root), chosen, lazy_splits, tuple(classes))


def _census(splits: dict[str, list[Annotation]]) -> dict[str, Counter[str]]:
    rows = (a for split in splits.values() for a in split if a.rows)
    return {a.image.name: Counter(row.label for row in a.rows) for a in rows}
