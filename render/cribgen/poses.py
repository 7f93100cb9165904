"""Poses, as rows of (azimuth, elevation, tilt, scale) in radians."""

import json
from pathlib import Path

import numpy as np

from cribgen.camera import MAX_SCALE
from cribgen.errors import RenderError
from cribgen.settings import Settings


def interpolate(times: np.ndarray, keys: np.ndarray, frames: int) -> np.ndarray:
    """Each number on its own and linearly, as Blender animates: no slerp and no wrap-around."""
    return np.stack([np.interp(np.arange(frames), times, column) for column in keys.T], 1)


def random_motion(rng: np.random.Generator, settings: Settings) -> np.ndarray:
    inner = rng.permutation(np.arange(1, settings.frames - 1))[: settings.key_frames - 2]
    times = np.unique([0, *inner, settings.frames - 1])
    angles = rng.uniform([-np.pi, -np.pi, 0], [np.pi, np.pi, 2 * np.pi], (len(times), 3))
    scales = rng.uniform(0.6, MAX_SCALE / 1.5) * (1 + rng.integers(-49, 50, len(times)) / 100)
    keys = np.column_stack([angles, scales])
    for index, gap in enumerate(np.diff(times), 1):  # a close key gets only part of the way
        share = min(gap / settings.turn_frames, 1)
        keys[index] = keys[index - 1] + share * (keys[index] - keys[index - 1])
    return interpolate(times, keys, settings.frames)


def independent_views(rng: np.random.Generator, count: int) -> np.ndarray:
    """Uniform over rotations."""
    azimuth, tilt = rng.uniform(0, 2 * np.pi, (2, count))
    elevation = np.arcsin(rng.uniform(-1, 1, count))
    return np.column_stack([azimuth, elevation, tilt, rng.uniform(0.3, MAX_SCALE, count)])


def listed_motion(path: str, frames: int) -> np.ndarray:
    """The motion through the poses in a JSON file, which are spread evenly over the frames."""
    try:
        listed = json.loads(Path(path).read_bytes())
        keys = np.array(listed["pose_list"] if isinstance(listed, dict) else listed, float)
        if keys.shape[1:] != (4,) or not np.isfinite(keys).all():
            raise ValueError("a row is not four numbers")
    except (OSError, ValueError, KeyError, TypeError) as error:
        raise RenderError(
            f"cannot read poses={path} ({error}): "
            'write {"pose_list": [[azimuth, elevation, tilt, scale], …]}'
        ) from error
    if not ((keys[:, 3] > 0) & (keys[:, 3] <= MAX_SCALE)).all():
        raise RenderError(f"{path}: keep each scale above 0 and at most {MAX_SCALE}, a full frame")
    if len(keys) > frames:
        raise RenderError(f"{path} has {len(keys)} poses: set --frames {len(keys)} or more")
    return interpolate(np.linspace(0, frames - 1, len(keys)).round(), keys, frames)
