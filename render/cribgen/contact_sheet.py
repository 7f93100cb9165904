"""The contact sheet: one image of sample frames with their boxes, for checking a render by eye."""

import json
from collections.abc import Sequence
from math import ceil, sqrt
from typing import NamedTuple

import numpy as np
import PIL.Image
import PIL.ImageDraw
import PIL.ImageFont

from cribgen.clips import Clip
from cribgen.output import CONTACT_SHEET_FILE, OutputFolder
from cribgen.scenes import Scene

_TILE_SIZE = 112  # pixels, as are the next two
_CAPTION_HEIGHT = 16
_GAP = 6
_MAX_STRIPS = 400
_TILES_PER_STRIP = 4


class _Tile(NamedTuple):
    path: str  # of the image, relative to the output folder
    boxes: list[list[float]]  # (x1, y1, x2, y2), in the image's own pixels


def write_clip_sheet(clips: Sequence[Clip], output: OutputFolder) -> None:
    """Write a contact sheet with a strip of frames for each object.

    A strip has the start, middle and end of the first exposure, and a test view. A test instance,
    which has no exposures, gets four test views.

    Args:
        clips: The clips, all of which must have been rendered.
        output: The output folder, which must be open for writing.
    """
    strips: dict[str, list[_Tile]] = {}
    for clip in clips:
        if clip.exposure == 0:
            num_tiles = _TILES_PER_STRIP - 1
        elif clip.exposure is None:
            num_tiles = 1 if clip.model.train else _TILES_PER_STRIP
        else:
            continue
        x_min, x_max, y_min, y_max = np.load(output.root / clip.path / "bboxes.npy").T
        boxes = np.column_stack([x_min, y_min, x_max + 1, y_max + 1])
        strips.setdefault(clip.model.path, []).extend(
            _Tile(f"{clip.path}/{output.format_frame_name(index)}", [boxes[index].tolist()])
            for index in np.unique(np.linspace(0, len(boxes) - 1, num_tiles).astype(int))
        )
    _write_sheet(strips, output)


def write_scene_sheet(scenes: Sequence[Scene], output: OutputFolder) -> None:
    """Write a contact sheet with the first four training scenes of each task.

    Args:
        scenes: The scenes, all of which must have been rendered.
        output: The output folder, which must be open for writing.
    """
    strips: dict[str, list[_Tile]] = {}
    for scene in scenes:
        if scene.split == "train" and scene.index < _TILES_PER_STRIP:
            annotations = json.loads((output.root / scene.path).read_bytes())["objects"]
            coco_boxes = [annotation["bbox"] for annotation in annotations]
            boxes = [[x, y, x + width, y + height] for x, y, width, height in coco_boxes]
            strips.setdefault(scene.task, []).append(_Tile(scene.get_image_path(output), boxes))
    _write_sheet(strips, output)


def _write_sheet(strips: dict[str, list[_Tile]], output: OutputFolder) -> None:
    """Draw the strips, which are keyed by their captions, in a roughly square grid."""
    from matplotlib.font_manager import findfont  # Pillow's own font has little beyond ASCII

    font = PIL.ImageFont.truetype(findfont("DejaVu Sans"), 10)
    step = ceil(len(strips) / _MAX_STRIPS)
    shown = list(strips.items())[::step]
    strip_width = _TILE_SIZE * max(len(tiles) for _, tiles in shown) + _GAP
    strip_height = _TILE_SIZE + _CAPTION_HEIGHT + _GAP
    num_columns = ceil(sqrt(len(shown) * strip_height / strip_width))
    num_rows = ceil(len(shown) / num_columns)
    sheet = PIL.Image.new("RGB", (num_columns * strip_width, num_rows * strip_height), "white")
    draw = PIL.ImageDraw.Draw(sheet)
    for index, (caption, tiles) in enumerate(shown):
        row, column = divmod(index, num_columns)
        left, top = column * strip_width, row * strip_height
        text = caption.encode(errors="replace").decode()  # a file name need not be valid UTF-8
        draw.text((left + 2, top + 2), text, "black", font)
        for position, tile in enumerate(tiles):
            x, y = left + position * _TILE_SIZE, top + _CAPTION_HEIGHT
            image = PIL.Image.fromarray(output.load_image(tile.path))
            thumbnail = image.resize((_TILE_SIZE, _TILE_SIZE), PIL.Image.Resampling.LANCZOS)
            sheet.paste(thumbnail, (x, y))
            for box in tile.boxes:
                corners = np.multiply(box, _TILE_SIZE / image.width) + np.array([x, y, x, y])
                draw.rectangle(corners.tolist(), outline="yellow")
    with output.stage_files(CONTACT_SHEET_FILE) as (path,):
        sheet.save(path)
