"""TensorFlow Datasets with an image and a class label. TensorFlow loads with this module.

TFDS's records can only be read in sequence, while training shuffles and draws. So a `tf.data`
pipeline copies each split's still-encoded images to a temporary file, to be read by offset.
"""

import contextlib
import sys
import tempfile
import threading
import weakref
from collections.abc import Iterator, Mapping
from typing import Any

import tensorflow_datasets as tfds

import jaxinc.data.crib_tfds
import jaxinc.data.tensorflow_cpu  # noqa: F401
from jaxinc.data.images import EncodedImage
from jaxinc.data.records import Dataset, Example, class_name
from jaxinc.errors import UserError
from jaxinc.progress import track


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


class _Splits(Mapping[str, list[Example]]):
    def __init__(self, builder: Any, image: str, label: str) -> None:
        self.builder, self.image, self.label = builder, image, label
        self.loaded: dict[str, list[Example]] = {}

    def __iter__(self) -> Iterator[str]:
        return map(str, self.builder.info.splits)

    def __len__(self) -> int:
        return len(self.builder.info.splits)

    def __contains__(self, split: object) -> bool:
        return split in list(self)

    def __getitem__(self, split: str) -> list[Example]:
        if split not in self.loaded:
            self.loaded[split] = self._read(split)
        return self.loaded[split]

    def _read(self, split: str) -> list[Example]:
        info, spool = self.builder.info, _Spool()
        names = [class_name(name) for name in info.features[self.label].names]
        decoders = {self.image: tfds.decode.SkipDecoding()}
        config = tfds.ReadConfig(try_autocache=False)
        records = self.builder.as_dataset(split, decoders=decoders, read_config=config)
        records = records.map(lambda row: {key: row[key] for key in (self.image, self.label)})
        rows = track(records.as_numpy_iterator(), "reading", info.splits[split].num_examples)
        return [
            Example(
                _SpooledImage(spool, row[self.image], f"tfds:{info.name}/{split}[{index}]"),
                names[row[self.label]],
            )
            for index, row in enumerate(rows)
            if row[self.label] >= 0  # -1 marks a label that the publisher withholds
        ]


def _feature(info: Any, kind: type, usual: str) -> str:
    keys = [key for key, feature in dict(info.features).items() if isinstance(feature, kind)]
    preferred = [key for key in (*(info.supervised_keys or ()), usual) if key in keys]
    if not preferred and len(keys) != 1:
        raise UserError(f"tfds:{info.name} has no single {usual}: choose a classification set")
    return str((preferred or keys)[0])


def read_tfds(name: str) -> Dataset:
    """The data set `name`, prepared in TFDS_DATA_DIR if it is not there yet."""
    try:
        builder = tfds.builder(name)
        image = _feature(builder.info, tfds.features.Image, "image")
        label = _feature(builder.info, tfds.features.ClassLabel, "label")
        with contextlib.redirect_stdout(sys.stderr):
            builder.download_and_prepare()
    except UserError:
        raise
    except Exception as error:  # each builder and downloader has errors of its own
        reason = str(error).strip().partition("\n")[0][:200]
        raise UserError(
            f"cannot load tfds:{name} ({reason}): check the name, the connection and TFDS_DATA_DIR"
        ) from error
    return Dataset(f"tfds:{name}", "tfds", _Splits(builder, image, label))
