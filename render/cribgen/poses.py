"""Sample and load object poses: rows of (azimuth, elevation, tilt, scale), angles in radians."""

import json
from pathlib import Path

import numpy as np

from cribgen.camera import MAX_SCALE
from cribgen.errors import RenderError
from cribgen.settings import Settings


def interpolate_poses(key_frames: np.ndarray, key_poses: np.ndarray, num_frames: int) -> np.ndarray:
    """Interpolate each column linearly, as Blender animates: with no slerp and no wrap-around.

    Args:
        key_frames: [K], increasing frame indices.
        key_poses: [K, 4], the pose at each of them.
        num_frames: The length of the clip.

    Returns:
        [num_frames, 4], a pose for each frame.
    """
    frames = np.arange(num_frames)
    return np.stack([np.interp(frames, key_frames, column) for column in key_poses.T], 1)


def sample_trajectory(rng: np.random.Generator, settings: Settings) -> np.ndarray:
    """Sample the motion of an exposure, through random poses at random key frames.

    Args:
        rng: The source of randomness.
        settings: Its `frames`, `key_frames` and `turn_frames` are used.

    Returns:
        [settings.frames, 4], a pose for each frame.
    """
    inner_frames = rng.permutation(np.arange(1, settings.frames - 1))[: settings.key_frames - 2]
    key_frames = np.unique([0, *inner_frames, settings.frames - 1])
    num_keys = len(key_frames)
    angles = rng.uniform([-np.pi, -np.pi, 0], [np.pi, np.pi, 2 * np.pi], (num_keys, 3))
    base_scale = rng.uniform(0.6, MAX_SCALE / 1.5)
    scales = base_scale * (1 + rng.integers(-49, 50, num_keys) / 100)
    key_poses = np.column_stack([angles, scales])
    # Limit the speed: a key that follows the previous one closely gets only part of the way.
    for index, gap in enumerate(np.diff(key_frames), 1):
        fraction = min(gap / settings.turn_frames, 1)
        previous = key_poses[index - 1]
        key_poses[index] = previous + fraction * (key_poses[index] - previous)
    return interpolate_poses(key_frames, key_poses, settings.frames)


def sample_test_poses(rng: np.random.Generator, num_poses: int) -> np.ndarray:
    """Sample independent poses for test views.

    Args:
        rng: The source of randomness.
        num_poses: How many to sample.

    Returns:
        [num_poses, 4], uniform over rotations, and over scales from 0.3 to `MAX_SCALE`.
    """
    azimuth, tilt = rng.uniform(0, 2 * np.pi, (2, num_poses))
    elevation = np.arcsin(rng.uniform(-1, 1, num_poses))
    scale = rng.uniform(0.3, MAX_SCALE, num_poses)
    return np.column_stack([azimuth, elevation, tilt, scale])


def load_trajectory(path: str, num_frames: int) -> np.ndarray:
    """Read key poses from a file, spread them evenly over a clip, and interpolate between them.

    Args:
        path: A JSON file with `{"pose_list": [[azimuth, elevation, tilt, scale], …]}`, or with
            that list alone.
        num_frames: The length of the clip.

    Returns:
        [num_frames, 4], a pose for each frame.

    Raises:
        RenderError: If the file is unreadable, a scale is out of range, or there are more poses
            than frames.
    """
    try:
        contents = json.loads(Path(path).read_bytes())
        rows = contents["pose_list"] if isinstance(contents, dict) else contents
        key_poses = np.array(rows, float)
        if key_poses.shape[1:] != (4,) or not np.isfinite(key_poses).all():
            raise ValueError("a row is not four numbers")
    except (OSError, ValueError, KeyError, TypeError) as error:
        raise RenderError(
            f"cannot read poses={path} ({error}): "
            'write {"pose_list": [[azimuth, elevation, tilt, scale], …]}'
        ) from error
    scales = key_poses[:, 3]
    if not ((scales > 0) & (scales <= MAX_SCALE)).all():
        raise RenderError(
            f"{path}: keep each scale above 0 and at most {MAX_SCALE}, which fills the frame"
        )
    num_keys = len(key_poses)
    if num_keys > num_frames:
        raise RenderError(f"{path} has {num_keys} poses: set --frames {num_keys} or more")
    key_frames = np.linspace(0, num_frames - 1, num_keys).round()
    return interpolate_poses(key_frames, key_poses, num_frames)
