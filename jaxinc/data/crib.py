"""Read CRIB data: clips of frames beside a `bboxes.npy`. See docs/crib-data.md for the tree."""

import json
import os
import re
from collections.abc import Iterable
from dataclasses import replace
from functools import cache
from pathlib import Path

import numpy as np
import PIL.ExifTags
import PIL.Image

from jaxinc.data.account import ANNOTATION_FILE, IMAGE, Account
from jaxinc.data.folders import is_image, walk
from jaxinc.data.images import FileImage, Image
from jaxinc.data.patches import Box, Frame, Patch, negative_box
from jaxinc.data.records import UNSPLIT, Dataset, Example, class_name
from jaxinc.errors import UserError
from jaxinc.utils.seeds import make_rng
from jaxinc.utils.text import plural

FORMAT = 1
BOXES = "bboxes.npy"
_MANIFEST = "crib.json"
_SPLITS = {
    "train_data": "train",
    "render_data": "train",
    "test_data": "test",
    "pose_list_data": "poses",
}
_SUFFIXES = ".png", ".jpg", ".jpeg"
_MAX_DEPTH = 4  # split, category, object, exposure


def is_crib(root: Path) -> bool:
    """Return whether `root` holds a CRIB manifest, or a clip's boxes at any usual depth."""
    patterns = _MANIFEST, *("[!.]*/" * depth + BOXES for depth in range(_MAX_DEPTH + 1))
    return any(any(root.glob(pattern)) for pattern in patterns)


def read_crib(root: Path) -> Dataset:
    """Read a whole CRIB tree, or any folder in one: a split, an object or a single clip.

    Returns:
        A data set with an example for each frame. A folder within a split gives unsplit data.
    """
    splits, account = _read_splits(root), Account()
    frames = {example.image.name for examples in splits.values() for example in examples}
    paths = list(walk(root))
    account.leave_out(IMAGE, "in no clip", (path for path in paths if is_image(path)))
    account.use(IMAGE, frames)
    clips = {Path(frame).parent for frame in frames}
    account.leave_out(ANNOTATION_FILE, "in no clip", (path for path in paths if path.name == BOXES))
    account.use(ANNOTATION_FILE, (clip / BOXES for clip in clips))
    account.warn()
    return Dataset(str(root), "crib", splits, account=account)


def _read_splits(root: Path) -> dict[str, list[Example]]:
    folders = [root / name for name in _SPLITS if (root / name).is_dir()]
    _check_manifest(root)
    if folders:
        splits = {_SPLITS[folder.name]: _read_clips(folder, ()) for folder in folders}
        if len(splits) < len(folders):
            raise UserError(f"{root} has both train_data and render_data: pass one of them as DATA")
        return splits

    full = Path(os.path.abspath(root))
    split = next(
        (parent for parent in (full, *full.parents)[:_MAX_DEPTH] if parent.name in _SPLITS), full
    )
    if (split / BOXES).exists():
        raise UserError(
            f"{root} is a clip without a class: arrange CLASS/CLIP/frames and pass the folder "
            "above the classes, or learn it with --unsupervised"
        )
    _check_manifest(split.parent)
    return {UNSPLIT: _read_clips(root, full.relative_to(split).parts)}


def _check_manifest(root: Path) -> None:
    """Refuse a render that cannot be read. The original generator writes no manifest."""
    if not (path := root / _MANIFEST).exists():
        return
    try:
        manifest = json.loads(path.read_bytes())
        if manifest["crib"] > FORMAT:
            raise UserError(f"{root} has format {manifest['crib']}: upgrade jaxinc to read it")
        if manifest["settings"]["scenes"]:
            raise UserError(f"{root} holds tasks for detection: pass one, such as set1-photo")
        if not manifest["finished"]:
            raise UserError(f"{root} is not finished: run its `jaxinc render` command again")
    except (ValueError, KeyError, TypeError) as error:
        raise UserError(f"{path} is damaged: restore it, or render the data again") from error


def _natural_sort_key(name: str) -> list[str | int]:
    """Return a key that sorts numbers by value, so 2 comes before 10."""
    parts = re.split(r"(\d+)", class_name(name))
    return [int(part) if index % 2 else part for index, part in enumerate(parts)]


def _read_clips(folder: Path, prefix: tuple[str, ...]) -> list[Example]:
    """Read the frames below `folder`, whose path within its split is `prefix`.

    A class's clips come in the order in which to show them: every instance's first exposure, then
    every instance's second.
    """
    clips = {
        (*prefix, *path.parent.relative_to(folder).parts): path.parent
        for path in walk(folder)
        if path.name == BOXES or path.suffix.lower() in _SUFFIXES
    }
    clips.pop((), None)  # an image beside the class folders has no class

    def exposure_order(parts: tuple[str, ...]) -> tuple[str, list[str | int], list[str | int]]:
        return (
            class_name(parts[0]),
            _natural_sort_key(parts[-1]),
            _natural_sort_key("/".join(parts)),
        )

    return [
        example
        for parts in sorted(clips, key=exposure_order)
        for example in read_clip(clips[parts], class_name(parts[0]), "/".join(parts))
    ]


def read_clip(folder: Path, label: str | None = None, clip: str | None = None) -> list[Example]:
    """Read one clip, without decoding its frames.

    Args:
        folder: The folder of the frames and their `bboxes.npy`.
        label: The class name to give the examples.
        clip: The clip name to give them.

    Returns:
        An example for each frame, in order: the object's patch, and its negative if it has one.
    """
    return [
        Example(Patch(frame), label, frame.negative and Patch(frame, negative=True), clip)
        for frame in _read_frames(folder)
    ]


def _read_frames(folder: Path) -> list[Frame]:
    paths = [
        path for path in walk(folder) if path.parent == folder and path.suffix.lower() in _SUFFIXES
    ]
    paths.sort(key=lambda path: _natural_sort_key(path.name))
    frames = []
    for index, (path, box) in enumerate(zip(paths, _read_boxes(folder, len(paths)), strict=True)):
        width, height = _read_size(path)
        if box.right > width or box.bottom > height:
            raise UserError(
                f"row {index} of {folder / BOXES} reaches outside {path.name}, which is {width} × "
                f"{height}: write x_min, x_max, y_min, y_max in pixels from 0, the maxima included"
            )
        negative = negative_box(box, width, height, make_rng(0, "negative", index, *box))
        frames.append(Frame(FileImage(path), box, negative))
    return frames


def _read_boxes(folder: Path, num_frames: int) -> list[Box]:
    path = folder / BOXES
    try:
        rows = np.load(path).astype(float)
    except (OSError, ValueError, EOFError, AttributeError) as error:
        problem = "damaged" if path.exists() else "missing"
        raise UserError(f"{path} is {problem}: restore it, or render the clip again") from error
    if rows.shape != (num_frames, 4) or not num_frames:
        raise UserError(
            f"{path} has shape {rows.shape} for {plural(num_frames, 'frame')}: "
            "it needs a row of 4 numbers for each PNG or JPEG beside it"
        )
    if not (nonzero := rows.any(1)).all():
        raise UserError(
            f"{path} has all-zero boxes, from row {nonzero.argmin()}, as the original generator "
            "wrote before November 2020: render the clip again"
        )
    valid = np.isfinite(rows).all(1) & (rows >= 0).all(1) & (rows[:, ::2] <= rows[:, 1::2]).all(1)
    if not valid.all():
        raise UserError(
            f"row {valid.argmin()} of {path} is not a box: write x_min, x_max, y_min, y_max"
        )
    return [Box(int(x1), int(y1), int(x2) + 1, int(y2) + 1) for x1, x2, y1, y2 in rows]


def _read_size(path: Path) -> tuple[int, int]:
    try:
        with PIL.Image.open(path, formats=("PNG", "JPEG")) as picture:
            exif = picture.getexif() if "exif" in picture.info else {}
            if exif.get(PIL.ExifTags.Base.Orientation, 1) > 1:
                raise UserError(f"{path} has an EXIF rotation, unlike its box: save it upright")
            return picture.size
    except (OSError, PIL.Image.DecompressionBombError) as error:
        raise UserError(f"{path} is damaged, or not PNG or JPEG: replace it") from error


def read_poses(folder: Path, num_frames: int) -> np.ndarray:
    """Read the object's pose in each frame of the clip in `folder`.

    Returns:
        Elevation, azimuth and tilt in radians, float32 [num_frames, 3]. NaN if the clip has no
        `metadata.json`, or that has no `obj_pose`.
    """
    path = folder / "metadata.json"
    try:
        rows = json.loads(path.read_bytes()).get("obj_pose") if path.exists() else None
        poses = np.array(np.full((num_frames, 3), np.nan) if rows is None else rows, np.float32)
    except (OSError, ValueError, TypeError, AttributeError) as error:
        raise UserError(f"{path} is damaged: restore it, or render the clip again") from error
    if poses.shape != (num_frames, 3):
        raise UserError(
            f"{path} has an obj_pose of shape {poses.shape} for {plural(num_frames, 'frame')}: "
            "it needs a row of 3 angles for each"
        )
    return poses


def crop_to_boxes(images: Iterable[Image]) -> list[Image]:
    """Replace each file that is a CRIB frame by the object's patch, as in training.

    A file is a frame if a `bboxes.npy` lies beside it. Other images are returned as they are.
    """

    @cache
    def index_frames(folder: Path) -> dict[str, Frame]:
        clip = _read_frames(folder) if (folder / BOXES).exists() else []
        return {Path(frame.file.name).name: frame for frame in clip}

    def crop(file: FileImage) -> Image:
        frame = index_frames(Path(file.name).parent).get(Path(file.name).name)
        return Patch(replace(frame, file=file)) if frame else file

    return [crop(image) if isinstance(image, FileImage) else image for image in images]
