"""CRIB data as a `tf.data.Dataset`. TensorFlow is imported when the function is called."""

import os
from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import Any

import numpy as np

from jaxinc.data.crib import is_crib, read_crib, read_poses
from jaxinc.data.patches import Frame, Patch
from jaxinc.data.records import Example, by_class, by_clip
from jaxinc.errors import UserError


def crib_dataset(folder: str | os.PathLike[str], split: str | None = None, size: int = 224) -> Any:
    """Build a `tf.data.Dataset` of the patches of a CRIB render, with labels, poses and boxes.

    It reads the frames where they are, so nothing is prepared or written. The elements are neither
    shuffled nor batched: they come class by class, and a clip's frames stay in order. As wherever
    jaxinc uses TensorFlow, the GPUs are hidden from it unless it is already running.

    Args:
        folder: The folder of a render, or a folder within it.
        split: `"train"`, `"test"` or `"poses"`. By default the training split, or everything if
            `folder` lies within a split.
        size: The side of the square that each patch is stretched to, in pixels.

    Returns:
        A `tf.data.Dataset` of known cardinality, with a dictionary for each frame:

        - `image`: uint8 [size, size, 3], the object's box, with the pixels that `learn` gets.
        - `label`: int64, an index into the class names.
        - `name`: string, the class name.
        - `pose`: float32 [3], elevation, azimuth and tilt in radians; NaN if none is stored.
        - `box`: int32 [4], the object's [x1, y1, x2, y2] in the frame, with x2 and y2 exclusive.
        - `negative`: uint8 [size, size, 3], a patch of background; zeros if there is no room.
        - `has_negative`: bool, whether there was room.
        - `clip`, `frame`: strings, the clip's path within its split and the frame's file name.

        Its attribute `class_names` lists the classes of all splits, sorted, so a label means the
        same in each. Read it before `batch` or `map`, whose results do not have it.

    Raises:
        UserError: If `folder` is not a sound CRIB render, or has no such split.

    Examples:
        >>> from jaxinc.data import crib_dataset
        >>> frames = crib_dataset("toys", "train", 64)
        >>> class_names = frames.class_names
        >>> batch = next(frames.shuffle(len(frames)).batch(8).as_numpy_iterator())
        >>> batch["image"].shape, batch["pose"].shape
        ((8, 64, 64, 3), (8, 3))
    """
    if not isinstance(folder, str | os.PathLike) or not is_crib(Path(folder)):
        raise UserError(f"{folder} is not CRIB data: pass a folder that `jaxinc render` wrote")
    if not isinstance(split, str | None):
        raise UserError(f'split={split} is not a name: pass one such as "train" or "test"')
    if not isinstance(size, int | np.integer) or size < 1:
        raise UserError(f"size={size} is not a number of pixels: pass a whole number from 1")
    source = read_crib(Path(folder))
    examples = source.select(split, "train")
    class_names = sorted({name for part in source.splits.values() for name in by_class(part)})
    try:
        from jaxinc.data.patch_pipeline import build_patch_pairs
        from jaxinc.data.tensorflow_cpu import tf
    except ModuleNotFoundError as error:
        raise UserError(f"reading CRIB frames needs {error.name}: install it") from error

    def merge(patches: tuple[Any, Any], fields: dict[str, Any]) -> dict[str, Any]:
        image, negative = (tf.ensure_shape(patch, (size, size, 3)) for patch in patches)
        negative = tf.where(fields["has_negative"], negative, tf.zeros_like(negative))
        return {"image": image, "negative": negative, **fields}

    frames = [example.image.frame for example in examples if isinstance(example.image, Patch)]
    annotations = tf.data.Dataset.from_tensor_slices(_annotate(examples, frames, class_names))
    dataset = tf.data.Dataset.zip(build_patch_pairs(frames, int(size)), annotations)
    dataset = dataset.map(tf.autograph.experimental.do_not_convert(merge))
    dataset.class_names = class_names
    return dataset


def _annotate(
    examples: Sequence[Example], frames: Sequence[Frame], class_names: Sequence[str]
) -> dict[str, Any]:
    """Collect every field except the pixels, each with a row for each frame."""
    indices = {name: index for index, name in enumerate(class_names)}
    names = [example.label or "" for example in examples]
    poses = [read_poses(Path(clip[0].image.name).parent, len(clip)) for clip in by_clip(examples)]
    return {
        "label": np.array([indices[name] for name in names], np.int64),
        "name": _encode(names),
        "pose": np.concatenate(poses),
        "box": np.array([frame.positive for frame in frames], np.int32),
        "has_negative": np.array([frame.negative is not None for frame in frames]),
        "clip": _encode(example.clip or "" for example in examples),
        "frame": _encode(Path(frame.file.name).name for frame in frames),
    }


def _encode(texts: Iterable[str]) -> list[bytes]:
    """Encode as UTF-8, keeping the bytes of a file name that is not valid UTF-8."""
    return [text.encode(errors="surrogateescape") for text in texts]
