"""Floors, and objects laid out on them. The floor is z = 0."""

from collections.abc import Sequence
from functools import partial

import numpy as np
from scipy import ndimage
from scipy.spatial.transform import Rotation

from cribgen.camera import transform
from cribgen.catalogue import Model
from cribgen.meshes import Mesh
from cribgen.seeds import generator

FLOOR = transform(Rotation.from_euler("x", np.pi / 2).as_matrix(), 40)
_TEXELS, _REPEATS = 256, 18


def floor(seed: int, number: int) -> Model:
    return Model(f"floor {number}", partial(_floor_mesh, seed, number))


def _floor_mesh(seed: int, number: int) -> Mesh:
    """Planks, tiles or carpet."""
    rng, shape = generator("floor", seed, number), (_TEXELS, _TEXELS)
    y, x = np.indices(shape)

    def grain(*lengths: float) -> np.ndarray:
        blurred = ndimage.gaussian_filter(rng.normal(size=shape), lengths, mode="wrap")
        return blurred / blurred.std()

    colour = rng.uniform(120, 200, 3)
    if number % 3 == 0:
        colour = np.array([186, 146, 104]) * rng.uniform(0.75, 1.1)
        shade = rng.uniform(0.85, 1.1, 8)[y // 32] + 0.05 * grain(1, 20) - 0.3 * (y % 32 == 0)
    elif number % 3 == 1:
        shade = 1.1 - 0.2 * ((x // 64 + y // 64) % 2) - 0.3 * (np.minimum(x % 64, y % 64) < 2)
    else:
        shade = 0.85 + 0.07 * grain(0.8, 0.8) + 0.04 * grain(10, 10)
    corners = np.array([(-1, -1, 0), (1, -1, 0), (1, 1, 0), (-1, 1, 0)], float)
    faces = np.array([(0, 1, 2), (0, 2, 3)])
    texture = (shade[..., None] * colour).clip(0, 255).astype(np.uint8)
    return Mesh(corners, faces, uv=corners[faces, :2] * _REPEATS / 2, texture=texture)


def scatter(
    hulls: Sequence[np.ndarray], side: int, width: float, lying: float, rng: np.random.Generator
) -> list[np.ndarray]:
    """A matrix for each body, resting in its own cell of a `side` × `side` grid `width` across.

    Each faces any way, and lies on its side or back with the probability `lying`.
    """
    cell, matrices = width / side, []
    for hull, place in zip(hulls, rng.permutation(side**2), strict=False):
        fall = np.pi / 2 * (rng.random() < lying)
        angles = [rng.uniform(0, 2 * np.pi), np.pi / 2 + fall, rng.uniform(0, 2 * np.pi)]
        rotation = Rotation.from_euler("yxz", angles).as_matrix()
        scale = cell * rng.uniform(0.42, 0.62)
        x, y = (np.divmod(place, side) + rng.uniform(0.38, 0.62, 2)) * cell - width / 2
        matrices.append(transform(rotation, scale, (x, y, -scale * (hull @ rotation[2]).min())))
    return matrices
