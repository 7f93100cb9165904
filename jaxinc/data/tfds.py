"""TensorFlow Datasets with an image, and a class label or boxes. TensorFlow loads with this module.

TFDS's records can only be read in sequence, while training shuffles and draws. So a `tf.data`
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
from jaxinc.data.boxed.annotations import Annotation, Row, measured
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
from jaxinc.progress import track

_IGNORED = "is_difficult", "is_crowd"


class _Spool:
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


def _records(builder: Any, image: str, key: str, split: str) -> Iterator[tuple[EncodedImage, Any]]:
    """Each record's image, and its feature `key`."""
    info, spool = builder.info, _Spool()
    decoders = {image: tfds.decode.SkipDecoding()}
    config = tfds.ReadConfig(try_autocache=False)
    records = builder.as_dataset(split, decoders=decoders, read_config=config)
    records = records.map(lambda row: {name: row[name] for name in (image, key)})
    rows = track(records.as_numpy_iterator(), "reading", info.splits[split].num_examples)
    for index, row in enumerate(rows):
        yield _SpooledImage(spool, row[image], f"tfds:{info.name}/{split}[{index}]"), row[key]


def _labelled(builder: Any, image: str, label: str, split: str) -> list[Example]:
    names = [class_name(name) for name in builder.info.features[label].names]
    rows = _records(builder, image, label, split)
    # -1 marks a label that the publisher withholds.
    return [Example(picture, names[slot]) for picture, slot in rows if slot >= 0]


def _boxed(builder: Any, image: str, label: str, split: str) -> list[BoxedImage]:
    names = [class_name(name) for name in builder.info.features["objects"][label].names]

    def row(objects: dict[str, Any], index: int) -> Row:
        y1, x1, y2, x2 = map(float, objects["bbox"][index])
        if builder.info.name == "kitti":  # its builder counts from the bottom edge
            y1, y2 = 1 - y2, 1 - y1
        flags = (key in objects and bool(objects[key][index]) for key in _IGNORED)
        return Row(names[objects[label][index]], (x1, y1, x2, y2), *flags)

    annotations = [
        Annotation(p, p.name, [row(found, i) for i in range(len(found["bbox"]))], relative=True)
        for p, found in _records(builder, image, "objects", split)
    ]
    # A split without any box is one whose boxes the publisher withholds.
    return measured(annotations) if any(a.rows for a in annotations) else []


def _feature(info: Any, features: Any, kind: type, usual: str) -> str:
    keys = [key for key, feature in dict(features).items() if isinstance(feature, kind)]
    preferred = [key for key in (*(info.supervised_keys or ()), usual) if key in keys]
    if not preferred and len(keys) != 1:
        raise UserError(f"tfds:{info.name} has no single {usual}: choose another data set")
    return str((preferred or keys)[0])


def read_tfds(name: str) -> Dataset | BoxedDataset:
    """The data set `name`, prepared in TFDS_DATA_DIR if it is not there yet."""
    try:
        builder = tfds.builder(name)
        info, objects = builder.info, dict(builder.info.features).get("objects")
        boxed = objects is not None and "bbox" in objects
        image = _feature(info, info.features, tfds.features.Image, "image")
        holder = objects.feature if objects is not None and boxed else info.features
        label = _feature(info, holder, tfds.features.ClassLabel, "label")
        with contextlib.redirect_stdout(sys.stderr):
            builder.download_and_prepare()
    except UserError:
        raise
    except Exception as error:  # each builder and downloader has errors of its own
        reason = str(error).strip().partition("\n")[0][:200]
        raise UserError(
            f"cannot load tfds:{name} ({reason}): check the name, the connection and TFDS_DATA_DIR"
        ) from error
    splits = list(map(str, info.splits))
    if boxed:
        read = partial(_boxed, builder, image, label)
        classes = tuple(map(class_name, holder[label].names))
        return BoxedDataset(f"tfds:{name}", "tfds", LazySplits(splits, read), classes)
    return Dataset(
        f"tfds:{name}", "tfds", LazySplits(splits, partial(_labelled, builder, image, label))
    )
