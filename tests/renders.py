"""Small renders, and ways to look at them."""

import json
from pathlib import Path

import numpy as np
import PIL.Image

import jaxinc

# One frame of each model, upright and from the front, in even white light on plain grey.
PORTRAIT = {
    "size": 48,
    "frames": 1,
    "test_frames": 0,
    "background": "blank",
    "noise": 0,
    "lights": "points",
    "point_watts": (400, 401),
    "kelvin": (6500, 6501),
}


def picture(path):
    return np.asarray(PIL.Image.open(path))


def portraits(meshes, out, poses=((0, 0, 0, 1),), blender=None, **settings):
    """Each model's frames as (pixels, mask), and what `render` returned."""
    (listed := Path(f"{out}.json")).write_text(json.dumps(poses))
    settings = PORTRAIT | {"poses": listed, "frames": len(poses)} | settings
    done = jaxinc.render(meshes, out, settings=settings, blender=blender)
    return {clip.parent.name: frames(out, clip) for clip in Path(out).glob("train_data/*/0")}, done


def frames(root, clip):
    masks = Path(root, "masks", clip.relative_to(root))
    return [(picture(p), picture(masks / p.name) > 0) for p in sorted(clip.glob("*.png"))]


def colour(frame):
    pixels, mask = frame
    return np.median(pixels[mask], 0)


def check_boxes(root):
    """Every box is its mask's extent, clear of the edge. Returns the number of frames."""
    count = 0
    for path in Path(root).glob("t*_data/**/bboxes.npy"):
        for (_, mask), box in zip(frames(root, path.parent), np.load(path), strict=True):
            left, top, right, bottom = PIL.Image.fromarray(mask).getbbox()
            assert box.tolist() == [left, right - 1, top, bottom - 1], path
            assert min(left, top) > 0 and max(right, bottom) < len(mask), path
            count += 1
    return count


def files(root):
    found = (path for path in Path(root).rglob("*") if path.is_file() and path.name[0] != ".")
    return {str(path.relative_to(root)): path.read_bytes() for path in found}
