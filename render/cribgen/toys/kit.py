"""The parts that toys are made of. A toy faces +x with z up, and `pair` mirrors a part across y."""

from collections.abc import Iterable, Sequence
from typing import TypeAlias

import numpy as np
from scipy.interpolate import PchipInterpolator
from scipy.spatial.transform import Rotation

from cribgen.meshes import Mesh
from cribgen.toys.paint import Paint, cell_uv

Point: TypeAlias = Sequence[float] | np.ndarray

_AROUND = np.linspace(0, 2 * np.pi, 24, endpoint=False)


class Kit:
    def __init__(self, rng: np.random.Generator) -> None:
        self._rng = rng
        self._vertices: list[np.ndarray] = []
        self._faces: list[np.ndarray] = []
        self._uv: list[np.ndarray] = []

    def about(self, value: float, spread: float = 0.2) -> float:
        """`value`, varied from toy to toy."""
        return value * self._rng.uniform(1 - spread, 1 + spread)

    def pick(self, count: int) -> int:
        return int(self._rng.integers(count))

    def ball(
        self,
        at: Point,
        radii: float | Point,
        paint: Paint,
        *,
        turn: Point = (0, 0, 0),
        power: float = 2,
        pair: bool = False,
    ) -> None:
        """An ellipsoid turned by degrees about x, y and z. A higher `power` makes it squarer."""
        size = np.broadcast_to(radii, 3)
        polar = np.linspace(0, np.pi, 17)[:, None]
        sphere = np.stack(
            np.broadcast_arrays(
                np.sin(polar) * np.cos(_AROUND), np.sin(polar) * np.sin(_AROUND), -np.cos(polar)
            ),
            -1,
        )
        # A pattern's hoops go round the longest axis.
        sphere = np.roll(sphere, 3 - int(size[::-1].argmax()), -1)
        grid = size * sphere / np.linalg.norm(sphere, power, axis=-1, keepdims=True)
        rotation = Rotation.from_euler("xyz", turn, degrees=True).as_matrix()
        self._surface(grid @ rotation.T + np.asarray(at), paint, pair)

    def box(
        self, at: Point, radii: Point, paint: Paint, *, turn: Point = (0, 0, 0), pair: bool = False
    ) -> None:
        self.ball(at, radii, paint, turn=turn, power=8, pair=pair)

    def rod(
        self,
        start: Point,
        end: Point,
        radii: float | Sequence[float],
        paint: Paint,
        *,
        pair: bool = False,
    ) -> None:
        """A cylinder with flat ends, or a cone or a turned piece through several `radii`."""
        self.tube([start, end], radii, paint, pair=pair, flat=True)

    def tube(
        self,
        path: Sequence[Point],
        radii: float | Sequence[float],
        paint: Paint,
        *,
        pair: bool = False,
        flat: bool = False,
    ) -> None:
        """A smooth limb through the points of `path`, with round ends unless `flat`."""
        steps = np.linspace(0, 1, 17)

        def smooth(values: np.ndarray) -> np.ndarray:
            return PchipInterpolator(np.linspace(0, 1, len(values)), values)(steps)

        centres = smooth(np.array(path, float))
        widths = smooth(np.full(2, radii) if isinstance(radii, int | float) else np.array(radii))
        rings = _rings(centres, np.gradient(centres, axis=0), widths)
        self._surface(rings, paint, pair)
        for end in 0, -1:
            if flat:
                cap = np.stack([np.broadcast_to(centres[end], rings[end].shape), rings[end]])
                self._surface(cap[::-1] if end else cap, _plain(paint), pair)
            else:
                self.ball(centres[end], widths[end], _plain(paint), pair=pair)

    def ring(
        self, at: Point, radius: float, thickness: float, paint: Paint, *, turn: Point = (0, 0, 0)
    ) -> None:
        """A torus, lying flat before it is turned."""
        angles = np.linspace(0, 2 * np.pi, 33)
        outward = np.stack([np.cos(angles), np.sin(angles), 0 * angles], 1)
        rings = _rings(radius * outward, np.cross([0, 0, 1], outward), np.full(33, thickness))
        rotation = Rotation.from_euler("xyz", turn, degrees=True).as_matrix()
        self._surface(rings @ rotation.T + np.asarray(at), paint, False)

    def eyes(self, head: Point, radius: float, apart: float = 26) -> None:
        """On a round head, `apart` degrees to each side."""
        gaze = Rotation.from_euler("yz", [-18, apart], degrees=True).apply([radius, 0, 0])
        self.ball(np.add(head, 0.88 * gaze), 0.23 * radius, Paint.WHITE, pair=True)
        self.ball(np.add(head, 1.02 * gaze), 0.13 * radius, Paint.DARK, pair=True)

    def wheels(self, axles: Iterable[float], y: float, radius: float) -> None:
        """A pair at each x, with the axles at z = 0."""
        for x in axles:
            tyre = [0.85 * radius, radius, radius, 0.85 * radius]
            self.rod((x, y - 0.1, 0), (x, y + 0.12, 0), tyre, Paint.TRIM, pair=True)
            self.ball((x, y + 0.12, 0), (radius / 2, 0.06, radius / 2), Paint.WHITE, pair=True)

    def mesh(self, texture: np.ndarray) -> Mesh:
        """The parts as one mesh that faces −y, Blender's front."""
        x, y, z = np.concatenate(self._vertices).T
        faces, uv = np.concatenate(self._faces), np.concatenate(self._uv)
        return Mesh(np.stack([y, -x, z], 1), faces, smooth=True, uv=uv, texture=texture)

    def _surface(self, grid: np.ndarray, paint: Paint, pair: bool) -> None:
        """Skin the rings of `grid` [rings, points, 3]."""
        rings, points, _ = grid.shape
        ring, point = np.mgrid[: rings - 1, :points].reshape(2, -1, 1)
        ring = (ring + np.array([[0, 0, 1, 0, 1, 1]])).reshape(-1, 3)
        point = (point + np.array([[0, 1, 1, 0, 1, 0]])).reshape(-1, 3)
        faces = ring * points + point % points
        uv = cell_uv(paint, ring / (rings - 1), point / points)
        for side in (1, -1) if pair else (1,):
            self._faces.append(faces[:, ::side] + sum(map(len, self._vertices)))
            self._uv.append(uv[:, ::side])
            self._vertices.append(grid.reshape(-1, 3) * [1, side, 1])


def _plain(paint: Paint) -> Paint:
    return Paint.MAIN if paint is Paint.PATTERN else paint


def _rings(centres: np.ndarray, tangents: np.ndarray, radii: np.ndarray) -> np.ndarray:
    """Circles about a path, untwisted: each starts towards the axis that the path least follows."""
    tangents = tangents / np.linalg.norm(tangents, axis=1, keepdims=True)
    first = np.cross(tangents, np.eye(3)[abs(tangents).max(0).argmin()])
    first /= np.linalg.norm(first, axis=1, keepdims=True)
    circle = np.cos(_AROUND)[:, None] * first[:, None]
    circle += np.sin(_AROUND)[:, None] * np.cross(tangents, first)[:, None]
    return centres[:, None] + radii[:, None, None] * circle
