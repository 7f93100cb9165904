"""Read TFDS data sets with an image, and a label or boxes. Importing this imports TensorFlow.

TFDS's records can only be read in sequence, while training needs random access. So a `tf.data`
pipeline copies each split's still-encoded images to a temporary file, to be read by offset.
"""

import contextlib
import sys
import tempfile
import threading
import weakref
from collections.abc import Iterator
from functools import partial
from typing import Any

import tensorflow_datasets as tfds

import jaxinc.data.crib_tfds
import jaxinc.data.tensorflow_cpu  # noqa: F401
from jaxinc.data.account import IMAGE, Account
from jaxinc.data.boxed.annotations import Annotation, RawBox, resolve_all
from jaxinc.data.images import EncodedImage
from jaxinc.data.records import (
    BoxedDataset,
    BoxedImage,
    Dataset,
    Example,
    LazySplits,
    class_name,
)
from jaxinc.errors import UserError
from jaxinc.utils.progress import track

_IGNORE_FLAGS = "is_difficult", "is_crowd"
_WITHHELD = "whose labels the publisher withholds"


class _Spool:
    """A temporary file of encoded images, and the lock that guards its position."""

    def __init__(self) -> None:
        self.file = tempfile.TemporaryFile()  # noqa: SIM115 (it lives as long as its images)
        self.lock = threading.Lock()
        weakref.finalize(self, self.file.close)


class _SpooledImage(EncodedImage):
    def __init__(self, spool: _Spool, content: bytes, name: str) -> None:
        self.spool, self.name = spool, name
        self.offset, self.length = spool.file.tell(), spool.file.write(content)

    def _content(self) -> bytes:
        with self.spool.lock:
            self.spool.file.seek(self.offset)
            return self.spool.file.read(self.length)


def _read_records(
    builder: Any, image: str, key: str, split: str
) -> Iterator[tuple[EncodedImage, Any]]:
    """Yield each record's image and its feature `key`."""
    info, spool = builder.info, _Spool()
    decoders = {image: tfds.decode.SkipDecoding()}
    config = tfds.ReadConfig(try_autocache=False)
    records = builder.as_dataset(split, decoders=decoders, read_config=config)
    records = records.map(lambda row: {name: row[name] for name in (image, key)})
    rows = track(records.as_numpy_iterator(), "reading", info.splits[split].num_examples)
    for index, row in enumerate(rows):
        yield _SpooledImage(spool, row[image], f"tfds:{info.name}/{split}[{index}]"), row[key]


def _read_examples(
    builder: Any, image: str, label: str, account: Account, split: str
) -> list[Example]:
    names = [class_name(name) for name in builder.info.features[label].names]
    rows = list(_read_records(builder, image, label, split))
    account.use(IMAGE, (picture.name for picture, _ in rows))
    account.leave_out(IMAGE, _WITHHELD, (picture.name for picture, index in rows if index < 0))
    account.warn()
    return [Example(picture, names[index]) for picture, index in rows if index >= 0]


def _read_boxed_images(
    builder: Any, image: str, label: str, account: Account, split: str
) -> list[BoxedImage]:
    names = [class_name(name) for name in builder.info.features["objects"][label].names]

    def read_box(objects: dict[str, Any], index: int) -> RawBox:
        y1, x1, y2, x2 = map(float, objects["bbox"][index])
        if builder.info.name == "kitti":  # its builder counts from the bottom edge
            y1, y2 = 1 - y2, 1 - y1
        flags = (key in objects and bool(objects[key][index]) for key in _IGNORE_FLAGS)
        return RawBox(names[objects[label][index]], (x1, y1, x2, y2), *flags)

    annotations = [
        Annotation(
            picture,
            picture.name,
            [read_box(objects, i) for i in range(len(objects["bbox"]))],
            relative=True,
        )
        for picture, objects in _read_records(builder, image, "objects", split)
    ]
    pictures = [annotation.image.name for annotation in annotations]
    if any(annotation.rows for annotation in annotations):
        account.use(IMAGE, pictures)
        return resolve_all(annotations, account)
    account.leave_out(IMAGE, _WITHHELD, pictures)
    account.warn()
    return []


def _list_features(features: Any, kind: type) -> list[str]:
    return [key for key, feature in dict(features).items() if isinstance(feature, kind)]


def _find_feature(info: Any, features: Any, kind: type, *usual_keys: str) -> str:
    keys = _list_features(features, kind)
    preferred = [key for key in (*(info.supervised_keys or ()), *usual_keys) if key in keys]
    if not preferred and len(keys) != 1:
        raise UserError(f"tfds:{info.name} has no single {usual_keys[0]}: choose another data set")
    return str((preferred or keys)[0])


def read_tfds(name: str) -> Dataset | BoxedDataset:
    """Open the TFDS data set `name`, preparing it in `TFDS_DATA_DIR` if it is not there yet."""
    try:
        builder = tfds.builder(name)
        info, objects = builder.info, dict(builder.info.features).get("objects")
        # Boxes without classes of their own, as in `stanford_dogs`, leave the image's label.
        boxed = (
            objects is not None
            and "bbox" in objects
            and bool(_list_features(objects.feature, tfds.features.ClassLabel))
        )
        image = _find_feature(info, info.features, tfds.features.Image, "image")
        label_features = objects.feature if objects is not None and boxed else info.features
        label = _find_feature(info, label_features, tfds.features.ClassLabel, "label", "type")
        with contextlib.redirect_stdout(sys.stderr):
            builder.download_and_prepare()
    except UserError:
        raise
    except Exception as error:  # each builder and downloader has errors of its own
        reason = str(error).strip().partition("\n")[0][:200]
        raise UserError(
            f"cannot load tfds:{name} ({reason}): check the name, the connection and TFDS_DATA_DIR"
        ) from error
    splits, account = list(map(str, builder.info.splits)), Account()
    if boxed:
        boxes = LazySplits(splits, partial(_read_boxed_images, builder, image, label, account))
        classes = tuple(map(class_name, label_features[label].names))
        return BoxedDataset(f"tfds:{name}", "tfds", boxes, classes, account=account)
    examples = LazySplits(splits, partial(_read_examples, builder, image, label, account))
    return Dataset(f"tfds:{name}", "tfds", examples, account=account)
