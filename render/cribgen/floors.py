"""Procedural floors, and the layout of objects on them. The floor is the plane z = 0."""

from collections.abc import Sequence
from functools import partial

import numpy as np
from scipy import ndimage
from scipy.spatial.transform import Rotation

from cribgen.camera import make_transform
from cribgen.catalogue import Model
from cribgen.meshes import Mesh
from cribgen.seeds import derive_rng

# Lays a prepared floor, whose top is +y, in the plane z = 0, and makes it larger than any view.
FLOOR_MATRIX = make_transform(Rotation.from_euler("x", np.pi / 2).as_matrix(), scale=40)
_TEXTURE_SIZE = 256
_TEXTURE_REPEATS = 18


def make_floor(seed: int, number: int) -> Model:
    """Return a textured square, to be placed with `FLOOR_MATRIX`.

    Args:
        seed: With `number`, it decides the colour and the grain.
        number: Successive numbers give planks, tiles and carpet in turn.
    """
    return Model(f"floor {number}", partial(_build_floor_mesh, seed, number))


def _build_floor_mesh(seed: int, number: int) -> Mesh:
    rng = derive_rng("floor", seed, number)
    shape = (_TEXTURE_SIZE, _TEXTURE_SIZE)
    y, x = np.indices(shape)

    def sample_grain(sigma_y: float, sigma_x: float) -> np.ndarray:
        blurred = ndimage.gaussian_filter(rng.normal(size=shape), (sigma_y, sigma_x), mode="wrap")
        return blurred / blurred.std()

    colour = rng.uniform(120, 200, 3)
    if number % 3 == 0:  # planks
        colour = np.array([186, 146, 104]) * rng.uniform(0.75, 1.1)
        shade = rng.uniform(0.85, 1.1, 8)[y // 32] + 0.05 * sample_grain(1, 20)
        shade[y % 32 == 0] -= 0.3  # the joints
    elif number % 3 == 1:  # tiles
        shade = np.full(shape, 1.1)
        shade[(x // 64 + y // 64) % 2 == 1] -= 0.2  # every other tile
        shade[np.minimum(x % 64, y % 64) < 2] -= 0.3  # the joints
    else:  # carpet
        shade = 0.85 + 0.07 * sample_grain(0.8, 0.8) + 0.04 * sample_grain(10, 10)
    corners = np.array([(-1, -1, 0), (1, -1, 0), (1, 1, 0), (-1, 1, 0)], float)
    faces = np.array([(0, 1, 2), (0, 2, 3)])
    texture = (shade[..., None] * colour).clip(0, 255).astype(np.uint8)
    return Mesh(corners, faces, uv=corners[faces, :2] * _TEXTURE_REPEATS / 2, texture=texture)


def scatter_objects(
    hulls: Sequence[np.ndarray],
    rng: np.random.Generator,
    *,
    grid_size: int,
    width: float,
    topple_probability: float,
) -> list[np.ndarray]:
    """Rest each object on the floor in its own cell of a grid, at a random heading and scale.

    Args:
        hulls: [N, 3] for each object, its `PreparedMesh.hull`.
        rng: The source of randomness.
        grid_size: The number of cells on a side. There must be a cell for each object.
        width: The side of the whole grid in Blender units. It is centred on the origin.
        topple_probability: The probability that an object lies on its side or back.

    Returns:
        [4, 4] for each object, from object to world coordinates.
    """
    cell_width = width / grid_size
    matrices = []
    for hull, cell in zip(hulls, rng.permutation(grid_size**2), strict=False):
        topple = np.pi / 2 if rng.random() < topple_probability else 0
        angles = [rng.uniform(0, 2 * np.pi), np.pi / 2 + topple, rng.uniform(0, 2 * np.pi)]
        rotation = Rotation.from_euler("yxz", angles).as_matrix()
        scale = cell_width * rng.uniform(0.42, 0.62)
        x, y = (np.divmod(cell, grid_size) + rng.uniform(0.38, 0.62, 2)) * cell_width - width / 2
        z = -scale * (hull @ rotation[2]).min()  # the lowest point touches the floor
        matrices.append(make_transform(rotation, scale, location=(x, y, z)))
    return matrices
