"""Build a toy's mesh from primitives."""

from collections.abc import Iterable, Sequence

import numpy as np
from scipy.interpolate import PchipInterpolator
from scipy.spatial.transform import Rotation

from cribgen.meshes import Mesh
from cribgen.toys.textures import Swatch, compute_uv

type Point = Sequence[float] | np.ndarray

_RING_ANGLES = np.linspace(0, 2 * np.pi, 24, endpoint=False)


class ToyBuilder:
    """Collects the parts of one toy.

    A toy faces +x with z up, and is about two units long. Its size does not matter, since every
    mesh is normalised before it is rendered.

    Args:
        rng: Decides the toy's proportions. `jitter` and `sample_index` draw from it, so the order
            of their calls decides the shape.
    """

    def __init__(self, rng: np.random.Generator) -> None:
        self._rng = rng
        self._vertices: list[np.ndarray] = []
        self._faces: list[np.ndarray] = []
        self._uv: list[np.ndarray] = []

    def jitter(self, value: float, spread: float = 0.2) -> float:
        """Return `value` times a random factor between `1 - spread` and `1 + spread`."""
        return value * self._rng.uniform(1 - spread, 1 + spread)

    def sample_index(self, count: int) -> int:
        """Return a random integer from 0 to `count - 1`, to choose among variants of a part."""
        return int(self._rng.integers(count))

    def add_ellipsoid(
        self,
        centre: Point,
        radii: float | Point,
        swatch: Swatch,
        *,
        rotation: Point = (0, 0, 0),
        exponent: float = 2,
        mirror: bool = False,
    ) -> None:
        """Add an ellipsoid, or a superellipsoid.

        Args:
            centre: (x, y, z).
            radii: One radius, or the semi-axes along x, y and z before the rotation.
            swatch: Its colour or pattern.
            rotation: Euler angles about x, y and z, in degrees.
            exponent: 2 gives an ellipsoid, and higher values approach a box.
            mirror: Whether to add its mirror image in the plane y = 0 too.
        """
        size = np.broadcast_to(radii, 3)
        polar = np.linspace(0, np.pi, 17)[:, None]
        sphere = np.stack(
            np.broadcast_arrays(
                np.sin(polar) * np.cos(_RING_ANGLES),
                np.sin(polar) * np.sin(_RING_ANGLES),
                -np.cos(polar),
            ),
            -1,
        )
        # A pattern's hoops go round the longest axis.
        sphere = np.roll(sphere, 3 - int(size[::-1].argmax()), -1)
        grid = size * sphere / np.linalg.norm(sphere, exponent, axis=-1, keepdims=True)
        matrix = Rotation.from_euler("xyz", rotation, degrees=True).as_matrix()
        self._add_surface(grid @ matrix.T + np.asarray(centre), swatch, mirror)

    def add_box(
        self,
        centre: Point,
        radii: Point,
        swatch: Swatch,
        *,
        rotation: Point = (0, 0, 0),
        mirror: bool = False,
    ) -> None:
        """Add a rounded box with the half-extents `radii`. See `add_ellipsoid` for the rest."""
        self.add_ellipsoid(centre, radii, swatch, rotation=rotation, exponent=8, mirror=mirror)

    def add_cylinder(
        self,
        start: Point,
        end: Point,
        radii: float | Sequence[float],
        swatch: Swatch,
        *,
        mirror: bool = False,
    ) -> None:
        """Add a cylinder, a cone or another surface of revolution, with flat ends.

        Args:
            start: (x, y, z), the centre of one end.
            end: (x, y, z), the centre of the other.
            radii: One radius, or several that are spaced evenly from `start` to `end`.
            swatch: Its colour or pattern.
            mirror: Whether to add its mirror image in the plane y = 0 too.
        """
        self.add_tube([start, end], radii, swatch, mirror=mirror, flat_ends=True)

    def add_tube(
        self,
        path: Sequence[Point],
        radii: float | Sequence[float],
        swatch: Swatch,
        *,
        mirror: bool = False,
        flat_ends: bool = False,
    ) -> None:
        """Add a tube along a smooth curve.

        Args:
            path: Two or more points (x, y, z) that the curve passes through.
            radii: One radius, or several that are spaced evenly along the curve.
            swatch: Its colour or pattern. The ends are never patterned.
            mirror: Whether to add its mirror image in the plane y = 0 too.
            flat_ends: Whether to close the ends with discs instead of spheres.
        """
        steps = np.linspace(0, 1, 17)

        def resample(values: np.ndarray) -> np.ndarray:
            return PchipInterpolator(np.linspace(0, 1, len(values)), values)(steps)

        centres = resample(np.array(path, float))
        ring_radii = resample(
            np.full(2, radii) if isinstance(radii, int | float) else np.array(radii)
        )
        rings = _sweep_circles(centres, np.gradient(centres, axis=0), ring_radii)
        self._add_surface(rings, swatch, mirror)
        for end in 0, -1:
            if flat_ends:
                cap = np.stack([np.broadcast_to(centres[end], rings[end].shape), rings[end]])
                self._add_surface(cap[::-1] if end == -1 else cap, _remove_pattern(swatch), mirror)
            else:
                self.add_ellipsoid(
                    centres[end], ring_radii[end], _remove_pattern(swatch), mirror=mirror
                )

    def add_torus(
        self,
        centre: Point,
        radius: float,
        thickness: float,
        swatch: Swatch,
        *,
        rotation: Point = (0, 0, 0),
    ) -> None:
        """Add a torus, whose axis is z before the rotation.

        Args:
            centre: (x, y, z).
            radius: The major radius.
            thickness: The minor radius.
            swatch: Its colour or pattern.
            rotation: Euler angles about x, y and z, in degrees.
        """
        angles = np.linspace(0, 2 * np.pi, 33)
        outward = np.stack([np.cos(angles), np.sin(angles), np.zeros_like(angles)], 1)
        rings = _sweep_circles(
            radius * outward, np.cross([0, 0, 1], outward), np.full(33, thickness)
        )
        matrix = Rotation.from_euler("xyz", rotation, degrees=True).as_matrix()
        self._add_surface(rings @ matrix.T + np.asarray(centre), swatch, mirror=False)

    def add_eyes(self, head: Point, radius: float, azimuth: float = 26) -> None:
        """Add two eyes to a spherical head.

        Args:
            head: (x, y, z), the head's centre.
            radius: The head's radius.
            azimuth: How far each eye is to the side of +x, in degrees.
        """
        gaze = Rotation.from_euler("yz", [-18, azimuth], degrees=True).apply([radius, 0, 0])
        self.add_ellipsoid(np.add(head, 0.88 * gaze), 0.23 * radius, Swatch.WHITE, mirror=True)
        self.add_ellipsoid(np.add(head, 1.02 * gaze), 0.13 * radius, Swatch.DARK, mirror=True)

    def add_wheels(self, axles: Iterable[float], y: float, radius: float) -> None:
        """Add a pair of wheels on each axle.

        Args:
            axles: The x of each axle. All are at z = 0.
            y: The distance of the wheels from the plane y = 0.
            radius: The wheels' radius.
        """
        for x in axles:
            tyre = [0.85 * radius, radius, radius, 0.85 * radius]
            self.add_cylinder((x, y - 0.1, 0), (x, y + 0.12, 0), tyre, Swatch.TRIM, mirror=True)
            self.add_ellipsoid(
                (x, y + 0.12, 0), (radius / 2, 0.06, radius / 2), Swatch.WHITE, mirror=True
            )

    def to_mesh(self, texture: np.ndarray) -> Mesh:
        """Join the parts into one mesh that faces −y, which is Blender's front.

        Args:
            texture: uint8 [H, W, 3], the atlas from `make_texture`.

        Returns:
            The smooth-shaded, textured mesh.
        """
        x, y, z = np.concatenate(self._vertices).T
        faces, uv = np.concatenate(self._faces), np.concatenate(self._uv)
        return Mesh(np.stack([y, -x, z], 1), faces, smooth=True, uv=uv, texture=texture)

    def _add_surface(self, grid: np.ndarray, swatch: Swatch, mirror: bool) -> None:
        """Triangulate the surface through the closed rings of `grid` [rings, points, 3]."""
        num_rings, num_points, _ = grid.shape
        ring, point = np.mgrid[: num_rings - 1, :num_points].reshape(2, -1, 1)
        # Two triangles for each quad.
        ring = (ring + np.array([[0, 0, 1, 0, 1, 1]])).reshape(-1, 3)
        point = (point + np.array([[0, 1, 1, 0, 1, 0]])).reshape(-1, 3)
        faces = ring * num_points + point % num_points
        uv = compute_uv(swatch, ring / (num_rings - 1), point / num_points)
        sides = [1, -1] if mirror else [1]
        for side in sides:  # a mirror image needs the opposite winding order
            self._faces.append(faces[:, ::side] + sum(map(len, self._vertices)))
            self._uv.append(uv[:, ::side])
            self._vertices.append(grid.reshape(-1, 3) * [1, side, 1])


def _remove_pattern(swatch: Swatch) -> Swatch:
    return Swatch.MAIN if swatch is Swatch.PATTERN else swatch


def _sweep_circles(centres: np.ndarray, tangents: np.ndarray, radii: np.ndarray) -> np.ndarray:
    """Return [N, 24, 3], a circle about each of the N points of a path.

    To avoid twisting, all are oriented by one axis: the one that the path follows least.
    """
    tangents = tangents / np.linalg.norm(tangents, axis=1, keepdims=True)
    normals = np.cross(tangents, np.eye(3)[abs(tangents).max(0).argmin()])
    normals /= np.linalg.norm(normals, axis=1, keepdims=True)
    circle = np.cos(_RING_ANGLES)[:, None] * normals[:, None]
    circle += np.sin(_RING_ANGLES)[:, None] * np.cross(tangents, normals)[:, None]
    return centres[:, None] + radii[:, None, None] * circle
