"""The two rigs of the original generator: four point lamps, or three rods."""

from typing import NamedTuple

import numpy as np

from cribgen.settings import Settings

_POINTS = np.array([(x, y, 3) for x in (-2.5, 2.5) for y in (-2.5, 2.5)])
_RODS = np.array([(0, y, 3) for y in (-2.5, 0, 2.5)])


class Lamp(NamedTuple):
    kind: str  # "point" or "rod"
    location: list[float]
    yaw: float  # a rod shines down −z, and turns about that axis
    watts: float
    kelvin: int


def random_rig(rng: np.random.Generator, settings: Settings, test: bool = False) -> list[Lamp]:
    """For an exposure, or for one test view, whose lamps are equally strong and move less."""
    points = rng.random() < {"both": 0.5, "points": 1, "rods": 0}[settings.lights]
    locations = (_POINTS if points else _RODS).astype(float)
    count = len(locations)
    if test:
        locations[:, :2] *= 1 + (0.2 if points else 0.3) * rng.uniform(-1, 1, (count, 2))
    elif points:
        locations += rng.uniform(-1, 1, (count, 3))
    else:
        locations[:, :2] *= rng.choice([0.2, 1.8], (count, 2))
    yaws = rng.uniform(-1, 1, count) * (0 if points else np.pi / 3)
    strength = int(rng.uniform(*(settings.point_watts if points else settings.rod_watts)))
    watts = strength * rng.choice([1.0] if test else [0.5, 1.5], count)
    kelvin = int(rng.uniform(*settings.kelvin))
    rows = zip(locations.round(4).tolist(), yaws.round(4).tolist(), watts.tolist(), strict=True)
    return [Lamp("point" if points else "rod", *row, kelvin) for row in rows]
