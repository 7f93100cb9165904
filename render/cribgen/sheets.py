"""The contact sheet: a look at what was rendered."""

import json
from collections.abc import Sequence
from math import ceil, sqrt

import numpy as np
import PIL.Image
import PIL.ImageDraw
import PIL.ImageFont

from cribgen.clips import Clip
from cribgen.folder import SHEET, Folder
from cribgen.scenes import Scene

_TILE, _CAPTION, _GAP, _MOST = 112, 16, 6, 400

_Shot = tuple[str, list[list[float]]]  # a picture's place, and its boxes as (x1, y1, x2, y2)


def clip_sheet(clips: Sequence[Clip], folder: Folder) -> None:
    """For each object: the start, middle and end of its first exposure, and a test view."""
    strips: dict[str, list[_Shot]] = {}
    for clip in clips:
        if clip.exposure in (0, None):
            boxes = np.load(folder.root / clip.place / "bboxes.npy")[:, [0, 2, 1, 3]]
            boxes[:, 2:] += 1
            wanted = 3 if clip.exposure == 0 else 1 if clip.model.train else 4
            strips.setdefault(clip.model.place, []).extend(
                (f"{clip.place}/{folder.frame_name(index)}", [boxes[index].tolist()])
                for index in np.unique(np.linspace(0, len(boxes) - 1, wanted).astype(int))
            )
    _draw(strips, folder)


def scene_sheet(scenes: Sequence[Scene], folder: Folder) -> None:
    """The first training scenes of each task."""
    strips: dict[str, list[_Shot]] = {}
    for scene in scenes:
        if scene.split == "train" and scene.number < 4:
            objects = json.loads((folder.root / scene.place).read_bytes())["objects"]
            boxes = [[x, y, x + w, y + h] for x, y, w, h in (found["bbox"] for found in objects)]
            strips.setdefault(scene.task, []).append((scene.picture(folder), boxes))
    _draw(strips, folder)


def _draw(strips: dict[str, list[_Shot]], folder: Folder) -> None:
    from matplotlib.font_manager import findfont  # Pillow's own font has little beyond ASCII

    font = PIL.ImageFont.truetype(findfont("DejaVu Sans"), 10)
    shown = list(strips.items())[:: ceil(len(strips) / _MOST)]
    width, height = _TILE * max(len(shots) for _, shots in shown) + _GAP, _TILE + _CAPTION + _GAP
    columns = ceil(sqrt(len(shown) * height / width))
    sheet = PIL.Image.new("RGB", (columns * width, ceil(len(shown) / columns) * height), "white")
    pen = PIL.ImageDraw.Draw(sheet)
    for index, (caption, shots) in enumerate(shown):
        left, top = index % columns * width, index // columns * height + _CAPTION
        text = caption.encode(errors="replace").decode()
        pen.text((left + 2, top - _CAPTION + 2), text, "black", font)
        for x, (place, boxes) in zip(range(left, left + width, _TILE), shots, strict=False):
            picture = PIL.Image.fromarray(folder.load_picture(place))
            sheet.paste(picture.resize((_TILE, _TILE), PIL.Image.Resampling.LANCZOS), (x, top))
            for box in boxes:
                corners = np.multiply(box, _TILE / picture.width) + np.array([x, top, x, top])
                pen.rectangle(corners.tolist(), outline="yellow")
    with folder.writing(SHEET, files=True) as (path,):
        sheet.save(path)
