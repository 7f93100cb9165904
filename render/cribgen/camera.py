"""The studio's geometry.

A prepared object has its centre of mass at the origin and fits the unit sphere; +y is its top and
+z its front. A camera looks down its own −z axis. Matrices are 4 × 4, from local to world.
"""

import numpy as np
from scipy.spatial.transform import Rotation

DISTANCE = 4.0
HALF_VIEW = 0.3  # the tangent of half the field of view
MAX_SCALE = 1.1
MARGIN = 3  # pixels: Cycles' pixel filter reaches 1.5 beyond an outline, and one stays clear


def transform(
    rotation: np.ndarray | None = None,
    scale: float = 1,
    location: np.ndarray | tuple[float, float, float] = (0, 0, 0),
) -> np.ndarray:
    matrix = np.eye(4)
    matrix[:3, :3] = scale * (np.eye(3) if rotation is None else rotation)
    matrix[:3, 3] = location
    return matrix


STUDIO_CAMERA = transform(location=(0, 0, DISTANCE))


def posed(pose: np.ndarray, size: int) -> np.ndarray:
    """The matrix for (azimuth, elevation, tilt, scale). At MAX_SCALE the unit sphere just fits."""
    widest = np.arctan(HALF_VIEW * (1 - 2 * MARGIN / size))
    rotation = Rotation.from_euler("yxz", pose[:3]).as_matrix()
    return transform(rotation, pose[3] / MAX_SCALE * DISTANCE * np.sin(widest))


def looking_at(target: np.ndarray, bearing: float, pitch: float, distance: float) -> np.ndarray:
    """A level camera in a world whose z is up, `pitch` above the horizon as seen from `target`."""
    rotation = Rotation.from_euler("xz", [np.pi / 2 - pitch, bearing]).as_matrix()
    return transform(rotation, location=target + distance * rotation[:, 2])


def project(points: np.ndarray, matrix: np.ndarray, camera: np.ndarray, size: int) -> np.ndarray:
    """An object's `points` as continuous pixel coordinates (x, y) from the top left."""
    view = np.linalg.solve(camera, matrix)
    x, y, z = (points @ view[:3, :3].T + view[None, :3, 3]).T
    return (np.stack([x, -y], 1) / (-z[:, None] * HALF_VIEW) + 1) * size / 2


def window(pixels: np.ndarray, size: int) -> list[int]:
    """The rectangle [left, top, right, bottom] outside which these points colour nothing."""
    corners = np.concatenate([np.floor(pixels.min(0)) - MARGIN, np.ceil(pixels.max(0)) + MARGIN])
    return corners.clip(0, size).astype(int).tolist()
