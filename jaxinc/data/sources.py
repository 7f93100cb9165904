"""Open whatever a caller passes as a data set or as images."""

import os
from collections.abc import Iterable, Mapping
from importlib.util import find_spec
from pathlib import Path
from typing import Any, cast

import numpy as np
import PIL.Image

from jaxinc.data.account import IMAGE, Account
from jaxinc.data.boxed.arrays import read_target
from jaxinc.data.crib import BOXES, crop_to_boxes, read_clip
from jaxinc.data.drawings import leave_out_drawings
from jaxinc.data.folders import find_images
from jaxinc.data.formats import read_path
from jaxinc.data.images import ArrayImage, FileImage, Image, Picture
from jaxinc.data.records import UNSPLIT, BoxedDataset, BoxedImage, Dataset, Example, label_text
from jaxinc.errors import UserError

type PathLike = str | os.PathLike[str]
# (images, labels), or (images, labels, negatives) with one negative patch for each image.
# For detection, each label is {"boxes": [n, 4], "labels": [n]}.
type Columns = tuple[Any, Any] | tuple[Any, Any, Any]
type Data = PathLike | Columns | Mapping[str, Columns] | Dataset | BoxedDataset
type Pictures = PathLike | np.ndarray | PIL.Image.Image | Image | Iterable[Any]


def open_dataset(data: Data, format: str | None = None) -> Dataset | BoxedDataset:
    """Open a data set of labelled images or of images with boxes, in any supported format.

    The format is detected from the files. Images are decoded only when their pixels are asked for.

    Args:
        data: One of:

            - a folder of class folders, of CRIB clips, or of images and annotation files;
            - a zip file of such a folder, or YOLO's `data.yaml`;
            - `"tfds:NAME"`, a data set of TensorFlow Datasets;
            - `(images, labels)` or `(images, labels, negatives)`, where `images` is an array
              [n, height, width, channels] or a list of arrays, PIL images or paths, and a label
              is a name, a number, or `{"boxes": [k, 4], "labels": [k]}`;
            - a mapping from split name to such a tuple;
            - a data set that is already open, which is returned as it is.
        format: Which to read of a folder that holds several: `folders`, `crib`, `voc`, `coco`,
            `cvat`, `kitti`, `yolo`, `labelme`, `label-studio`, `via`, `csv` or `jsonl`.

    Returns:
        A `Dataset` of `Example`s, which have `.image` and `.label`, or a `BoxedDataset` of
        `BoxedImage`s, which have `.image`, `.boxes` [k, 4] and `.labels`. Its `.splits` maps each
        split's name to its records. Data without splits has the one split `"all"`. Its `.account`
        tells what was left out and why, which is also logged.

    Raises:
        UserError: If `data` is none of these, or its files are damaged or ambiguous.

    Examples:
        >>> import jaxinc
        >>> import numpy as np
        >>> images = np.zeros((2, 32, 48, 3), np.uint8)
        >>> dataset = jaxinc.open_dataset({"train": (images, ["cat", "dog"])})
        >>> [example.label for example in dataset.splits["train"]]
        ['cat', 'dog']
        >>> dataset.splits["train"][0].image.pixels(16).shape
        (16, 16, 3)

        With boxes, as [x1, y1, x2, y2] in pixels:

        >>> target = {"boxes": [[4, 8, 20, 30]], "labels": ["cat"]}
        >>> dataset = jaxinc.open_dataset((images[:1], [target]))
        >>> dataset.classes, dataset.splits["all"][0].boxes.tolist()
        (('cat',), [[4.0, 8.0, 20.0, 30.0]])
    """
    is_tfds = isinstance(data, str) and data.startswith("tfds:")
    if isinstance(data, str | os.PathLike) and not is_tfds:
        return read_path(Path(data), format)
    if isinstance(data, Dataset | BoxedDataset) and format in (None, data.format):
        return data
    if format is not None:
        raise UserError(f"--format {format} chooses among a folder's files: leave it out here")
    if isinstance(data, str):
        if not (find_spec("tensorflow") and find_spec("tensorflow_datasets")):
            raise UserError(f"{data} needs TensorFlow Datasets: install tensorflow-datasets")
        from jaxinc.data.tfds import read_tfds

        return read_tfds(data.removeprefix("tfds:"))
    if isinstance(data, tuple | list):
        return _read_arrays({UNSPLIT: data})
    if isinstance(data, Mapping) and data and all(isinstance(name, str) for name in data):
        return _read_arrays(data)
    raise UserError(
        f"the data ({type(data).__name__}) is not a data set: pass a folder, tfds:NAME, "
        '(images, labels), or {"train": (images, labels)}'
    )


def _read_arrays(splits: Mapping[str, Columns]) -> Dataset | BoxedDataset:
    if not all(map(_are_columns, splits.values())):
        raise UserError("pass (images, labels) or (images, labels, negatives), all of one length")
    account = Account()
    for name, columns in splits.items():
        account.use(IMAGE, (f"{name}[{row}]" for row in range(len(columns[0]))))
    if any(isinstance(next(iter(columns[1]), None), Mapping) for columns in splits.values()):
        boxed = {name: _read_boxed_images(columns) for name, columns in splits.items()}
        return BoxedDataset("the data", "arrays", boxed, account=account)
    labelled = {name: _read_examples(columns) for name, columns in splits.items()}
    return Dataset("the data", "arrays", labelled, account=account)


def _are_columns(columns: object) -> bool:
    """Return whether `columns` is two or three sequences of one length."""
    if not isinstance(columns, tuple | list) or len(columns) not in (2, 3):
        return False
    if any(isinstance(column, str | bytes | Mapping) for column in columns):
        return False
    try:
        return all(map(np.iterable, columns)) and len(set(map(len, columns))) == 1
    except TypeError:  # an iterator has no length
        return False


def _read_examples(columns: Columns) -> list[Example]:
    return [
        Example(
            _open_image(image, f"images[{row}]"),
            label_text(label, f"labels[{row}]"),
            _open_image(negative[0], f"negatives[{row}]") if negative else None,
        )
        for row, (image, label, *negative) in enumerate(zip(*columns, strict=True))
    ]


def _read_boxed_images(columns: Columns) -> list[BoxedImage]:
    records = []
    for row, (item, target) in enumerate(zip(*columns[:2], strict=True)):
        image = _open_image(item, f"images[{row}]")
        if not isinstance(image, Picture):
            raise UserError(f"images[{row}] is a patch, which has no boxes: pass the whole image")
        records.append(read_target(image, target, f"labels[{row}]"))
    return records


def _open_image(item: Any, name: str) -> Image:
    if isinstance(item, Image):
        return item
    if isinstance(item, str | os.PathLike):
        return FileImage(os.fspath(item))
    return ArrayImage(item, name)


def open_images(pictures: Pictures) -> list[Picture]:
    """Open unlabelled images without decoding them.

    Args:
        pictures: A file, a folder, a PIL image, an `Image`, an array [height, width] or
            [height, width, channels], an array of several images, or an iterable of any of these
            single images and folders.

    Returns:
        The images in order, a folder's sorted by path. An `Image` is returned as it is, so a CRIB
        patch that is passed in stays a patch, which is not a `Picture`.

    Raises:
        UserError: If `pictures`, or an item of it, is not an image.
    """
    shape = getattr(pictures, "shape", None)
    shape = tuple(shape) if isinstance(shape, Iterable) else ()
    single = len(shape) == 2 or (len(shape) == 3 and shape[2] in range(5))
    if len(shape) == 3 and not single:
        raise UserError(f"an array of shape {shape} is ambiguous: put a channel axis last")
    items: Any = pictures
    if single or isinstance(pictures, str | os.PathLike | PIL.Image.Image | Image):
        items = [pictures]
    elif isinstance(pictures, bytes | Mapping) or not np.iterable(pictures):
        raise UserError(
            f"the input ({type(pictures).__name__}) is not an image: "
            "pass a file, a folder, an array, a PIL image, or a list of those"
        )
    images: list[Image] = []
    for row, item in enumerate(items):
        if isinstance(item, str | os.PathLike) and Path(item).is_dir():
            images += map(FileImage, find_images(Path(item)))
        else:
            images.append(_open_image(item, f"images[{row}]"))
    return cast(list[Picture], images)


def open_clip(frames: Pictures) -> list[Example]:
    """Open the frames of one exposure as unlabelled examples.

    Args:
        frames: The folder of one clip, or anything else that `open_images` takes. CRIB frames are
            cropped to their boxes, and those of a whole clip also get their negatives.
    """
    if isinstance(frames, str | os.PathLike) and Path(frames).is_dir():
        account = Account()
        paths = leave_out_drawings(find_images(Path(frames), quietly=True), account)
        account.warn()
        folders = {path.parent for path in paths}
        if len(folders) > 1:
            raise UserError(
                f"{frames} has images in {len(folders)} folders: pass one clip of one object, "
                f"such as {min(folders)}"
            )
        if (min(folders) / BOXES).exists():
            return read_clip(min(folders))
        frames = paths
    if not (images := crop_to_boxes(open_images(frames))):
        raise UserError("there are no frames: pass one clip of one object")
    return [Example(image, None) for image in images]
