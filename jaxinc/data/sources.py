"""Whatever a caller passes as data, turned into records."""

import os
from collections.abc import Iterable, Mapping
from importlib.util import find_spec
from pathlib import Path
from typing import Any, TypeAlias

import numpy as np
import PIL.Image

from jaxinc.data.boxed import read_boxed
from jaxinc.data.boxed.arrays import boxed_row
from jaxinc.data.crib import BOXES, crop_to_boxes, is_crib, read_clip, read_crib
from jaxinc.data.folders import find_images, read_class_folders, walk
from jaxinc.data.images import ArrayImage, FileImage, Picture
from jaxinc.data.records import UNSPLIT, BoxedDataset, Dataset, Example, label_text
from jaxinc.errors import UserError

PathLike: TypeAlias = str | os.PathLike[str]
# (images, labels), or (images, labels, negatives) with one negative patch for each image.
# For detection, each label is {"boxes": [n, 4], "labels": [n]}.
Columns: TypeAlias = tuple[Any, Any] | tuple[Any, Any, Any]
Data: TypeAlias = PathLike | Columns | Mapping[str, Columns]
Pictures: TypeAlias = PathLike | np.ndarray | PIL.Image.Image | Iterable[Any]


def open_dataset(data: Data) -> Dataset | BoxedDataset:
    """A folder, `tfds:NAME`, columns in memory, or a mapping from split to columns."""
    if isinstance(data, str) and data.startswith("tfds:"):
        if not (find_spec("tensorflow") and find_spec("tensorflow_datasets")):
            raise UserError(f"{data} needs TensorFlow Datasets: install tensorflow-datasets")
        from jaxinc.data.tfds import read_tfds

        return read_tfds(data.removeprefix("tfds:"))
    if isinstance(data, str | os.PathLike):
        if not Path(data).is_dir():
            raise UserError(f"{data} is not a folder: pass a data set's folder, or tfds:NAME")
        if is_crib(root := Path(data)):
            return read_crib(root)
        files = list(walk(root))
        return read_boxed(root, files) or read_class_folders(root, files)
    splits = data if isinstance(data, Mapping) else {UNSPLIT: data}
    for columns in splits.values():
        lengths = [len(column) for column in columns]
        if len(lengths) not in (2, 3) or len(set(lengths)) > 1:
            raise UserError(
                "pass (images, labels) or (images, labels, negatives), all of one length"
            )
    if any(isinstance(next(iter(columns[1]), None), Mapping) for columns in splits.values()):
        boxed = {
            name: [
                boxed_row(_image(image, f"images[{row}]"), target, f"labels[{row}]")
                for row, (image, target) in enumerate(zip(*columns[:2], strict=True))
            ]
            for name, columns in splits.items()
        }
        return BoxedDataset("the data", "arrays", boxed)
    return Dataset("the data", "arrays", {name: _rows(part) for name, part in splits.items()})


def _rows(columns: Columns) -> list[Example]:
    return [
        Example(
            _image(image, f"images[{row}]"),
            label_text(label, f"labels[{row}]"),
            _image(negative[0], f"negatives[{row}]") if negative else None,
        )
        for row, (image, label, *negative) in enumerate(zip(*columns, strict=True))
    ]


def _image(item: Any, name: str) -> Picture:
    return (
        FileImage(os.fspath(item))
        if isinstance(item, str | os.PathLike)
        else ArrayImage(item, name)
    )


def open_images(pictures: Pictures) -> list[Picture]:
    """The images in a file, a folder, an array or a PIL image, or in a sequence of those."""
    shape: tuple[int, ...] = getattr(pictures, "shape", ())
    single = len(shape) == 2 or (len(shape) == 3 and shape[2] <= 4)
    if len(shape) == 3 and not single:
        raise UserError(f"an array of shape {shape} is ambiguous: put a channel axis last")
    items: Any = pictures
    if single or isinstance(pictures, str | os.PathLike | PIL.Image.Image):
        items = [pictures]
    images: list[Picture] = []
    for row, item in enumerate(items):
        if isinstance(item, str | os.PathLike) and Path(item).is_dir():
            images += map(FileImage, find_images(Path(item)))
        else:
            images.append(_image(item, f"images[{row}]"))
    return images


def open_clip(frames: Pictures) -> list[Example]:
    """The frames of one exposure, without labels; with negatives if they have boxes."""
    if isinstance(frames, str | os.PathLike) and Path(frames).is_dir():
        folders = {path.parent for path in find_images(Path(frames), quietly=True)}
        if len(folders) > 1:
            raise UserError(
                f"{frames} has images in {len(folders)} folders: pass one clip of one object, "
                f"such as {min(folders)}"
            )
        if (min(folders) / BOXES).exists():
            return read_clip(min(folders))
    if not (images := crop_to_boxes(open_images(frames))):
        raise UserError("there are no frames: pass one clip of one object")
    return [Example(image, None) for image in images]
