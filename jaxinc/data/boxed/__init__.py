"""Read folders of images with boxes. See docs/detection-data.md for the formats and rules."""

from collections import Counter
from pathlib import Path

from jaxinc.data.boxed.annotations import Annotation, collect_labels, resolve_all
from jaxinc.data.boxed.coco import read_coco
from jaxinc.data.boxed.cvat import read_cvat
from jaxinc.data.boxed.files import FileIndex
from jaxinc.data.boxed.kitti import read_kitti
from jaxinc.data.boxed.unsupported import refuse_unsupported
from jaxinc.data.boxed.voc import read_voc
from jaxinc.data.boxed.yolo import read_yolo
from jaxinc.data.records import UNSPLIT, BoxedDataset, LazySplits
from jaxinc.errors import UserError
from jaxinc.utils.progress import log

# In order of preference: the formats that keep the most information come first.
_READERS = {
    "voc": read_voc,
    "coco": read_coco,
    "cvat": read_cvat,
    "kitti": read_kitti,
    "yolo": read_yolo,
}


def read_boxed(root: Path, paths: list[Path]) -> BoxedDataset | None:
    """Detect the annotation format of a folder, and read it. A split's images open on first use.

    Args:
        root: The data set's folder.
        paths: The files below it, from `walk`.

    Returns:
        The data set, or None if none of the files is an annotation.

    Raises:
        UserError: If the annotations are damaged or unsupported, or two formats disagree.
    """
    files = FileIndex(root, paths)
    parsed = {name: read(files) for name, read in _READERS.items()}
    found = {name: result.splits for name, result in parsed.items() if result.splits}
    if not found:
        refuse_unsupported(files)
        return None
    (chosen, splits), *others = found.items()
    for name, other in others:
        if _count_labels(other) != _count_labels(splits):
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
    lazy_splits = LazySplits(splits, lambda name: resolve_all(splits[name]))
    return BoxedDataset(str(root), chosen, lazy_splits, tuple(classes))


def _count_labels(splits: dict[str, list[Annotation]]) -> dict[str, Counter[str]]:
    """Count the boxes of each class in each image that has any."""
    return {
        annotation.image.name: Counter(row.label for row in annotation.rows)
        for split in splits.values()
        for annotation in split
        if annotation.rows
    }
