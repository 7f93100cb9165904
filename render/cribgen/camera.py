"""Camera and object transforms, and the projection to pixels.

A prepared mesh has its centre of mass at the origin and fits the unit sphere; +y is its top and +z
its front. A camera looks down its own −z axis. Matrices are 4 × 4, from local to world coordinates.
Lengths are in Blender units, angles are in radians, and images are square.
"""

import numpy as np
from scipy.spatial.transform import Rotation

CAMERA_DISTANCE = 4.0  # from the object, in exposures and test views
TAN_HALF_FOV = 0.3  # the tangent of half the field of view
MAX_SCALE = 1.1  # the pose scale at which the unit sphere fills the frame
MARGIN = 3  # pixels: Cycles' filter reaches 1.5 beyond an outline, and one more stays transparent


def make_transform(
    rotation: np.ndarray | None = None,
    scale: float = 1,
    location: np.ndarray | tuple[float, float, float] = (0, 0, 0),
) -> np.ndarray:
    """Build the matrix that scales, rotates and then translates.

    Args:
        rotation: [3, 3], or None for no rotation.
        scale: A factor for all three axes.
        location: [3], the translation.

    Returns:
        [4, 4], from local to world coordinates.
    """
    matrix = np.eye(4)
    matrix[:3, :3] = scale * (np.eye(3) if rotation is None else rotation)
    matrix[:3, 3] = location
    return matrix


# The fixed camera of exposures and test views, in which the object turns at the origin.
CLIP_CAMERA = make_transform(location=(0, 0, CAMERA_DISTANCE))


def convert_pose_to_matrix(pose: np.ndarray, size: int) -> np.ndarray:
    """Return the matrix that puts a prepared mesh in a pose before `CLIP_CAMERA`.

    Args:
        pose: [4], (azimuth, elevation, tilt, scale). The angles turn the object about the world's
            y, x and z axes, in that order. At `MAX_SCALE`, the unit sphere fills the frame except
            for `MARGIN` pixels.
        size: The image's side in pixels.

    Returns:
        [4, 4], from object to world coordinates.
    """
    max_half_angle = np.arctan(TAN_HALF_FOV * (1 - 2 * MARGIN / size))
    rotation = Rotation.from_euler("yxz", pose[:3]).as_matrix()
    return make_transform(rotation, pose[3] / MAX_SCALE * CAMERA_DISTANCE * np.sin(max_half_angle))


def look_at(target: np.ndarray, azimuth: float, elevation: float, distance: float) -> np.ndarray:
    """Return the matrix of a camera that faces `target` without roll, in a world whose z is up.

    Args:
        target: [3], the point at the centre of the image.
        azimuth: The angle about the z axis. At 0, the camera is on the target's −y side.
        elevation: The camera's angle above the horizon, as seen from the target.
        distance: From the target to the camera.

    Returns:
        [4, 4], from camera to world coordinates.
    """
    rotation = Rotation.from_euler("xz", [np.pi / 2 - elevation, azimuth]).as_matrix()
    return make_transform(rotation, location=target + distance * rotation[:, 2])


def project_points(
    points: np.ndarray, object_matrix: np.ndarray, camera_matrix: np.ndarray, size: int
) -> np.ndarray:
    """Project an object's points into the image.

    Args:
        points: [N, 3], in object coordinates.
        object_matrix: [4, 4], from object to world coordinates.
        camera_matrix: [4, 4], from camera to world coordinates.
        size: The image's side in pixels.

    Returns:
        [N, 2], continuous pixel coordinates (x, y) from the top left corner.
    """
    model_view = np.linalg.solve(camera_matrix, object_matrix)
    x, y, z = (points @ model_view[:3, :3].T + model_view[None, :3, 3]).T
    return (np.stack([x, -y], 1) / (-z[:, None] * TAN_HALF_FOV) + 1) * size / 2


def compute_render_region(points: np.ndarray, size: int) -> list[int]:
    """Return the part of the image that an object can affect.

    Args:
        points: [N, 2], the pixel coordinates of the object's convex hull.
        size: The image's side in pixels.

    Returns:
        [left, top, right, bottom] in pixels: the points' bounding box, padded by `MARGIN` and
        clipped to the image.
    """
    corners = np.concatenate([np.floor(points.min(0)) - MARGIN, np.ceil(points.max(0)) + MARGIN])
    return corners.clip(0, size).astype(int).tolist()
