"""The two light rigs of the original generator: four point lamps, or three rods (area lights)."""

from typing import NamedTuple

import numpy as np

from cribgen.settings import Settings

DEFAULT_AMBIENT = 0.15  # the brightness of the uniform white environment, where 1 is white

_POINT_LOCATIONS = np.array([(x, y, 3) for x in (-2.5, 2.5) for y in (-2.5, 2.5)])
_ROD_LOCATIONS = np.array([(0, y, 3) for y in (-2.5, 0, 2.5)])
_POINT_RIG_PROBABILITY = {"both": 0.5, "points": 1, "rods": 0}


class Lamp(NamedTuple):
    """A light source. A scene's record stores it as a list of these fields, in this order.

    Attributes:
        kind: "point", or "rod" for a long, thin area light that shines down −z.
        location: [x, y, z] in world coordinates.
        yaw: A rod's rotation about the z axis, in radians.
        watts: Its power.
        kelvin: Its blackbody colour temperature.
    """

    kind: str
    location: list[float]
    yaw: float
    watts: float
    kelvin: int


def sample_lamps(rng: np.random.Generator, settings: Settings, test: bool = False) -> list[Lamp]:
    """Sample a light rig for an exposure or for one test view.

    Args:
        rng: The source of randomness.
        settings: Its `lights`, `point_watts`, `rod_watts` and `kelvin` are used.
        test: Whether the rig is for a test view, whose lamps move less and are equally strong. In
            an exposure, each lamp has 0.5 or 1.5 times the sampled power.

    Returns:
        Four point lamps or three rods, all of one colour temperature.
    """
    use_points = rng.random() < _POINT_RIG_PROBABILITY[settings.lights]
    locations = (_POINT_LOCATIONS if use_points else _ROD_LOCATIONS).astype(float)
    num_lamps = len(locations)
    if test:
        jitter = 0.2 if use_points else 0.3
        locations[:, :2] *= 1 + jitter * rng.uniform(-1, 1, (num_lamps, 2))
    elif use_points:
        locations += rng.uniform(-1, 1, (num_lamps, 3))
    else:
        locations[:, :2] *= rng.choice([0.2, 1.8], (num_lamps, 2))
    max_yaw = 0 if use_points else np.pi / 3
    yaws = rng.uniform(-1, 1, num_lamps) * max_yaw
    watts_range = settings.point_watts if use_points else settings.rod_watts
    base_watts = int(rng.uniform(*watts_range))
    powers = base_watts * rng.choice([1.0] if test else [0.5, 1.5], num_lamps)
    kelvin = int(rng.uniform(*settings.kelvin))
    kind = "point" if use_points else "rod"
    rows = zip(locations.round(4).tolist(), yaws.round(4).tolist(), powers.tolist(), strict=True)
    return [
        Lamp(kind=kind, location=location, yaw=yaw, watts=watts, kelvin=kelvin)
        for location, yaw, watts in rows
    ]


def sample_point_lamps(
    rng: np.random.Generator, settings: Settings, watts: tuple[int, int]
) -> list[Lamp]:
    """Sample four equally strong point lamps, for a background or a detection scene.

    Args:
        rng: The source of randomness.
        settings: Only its `kelvin` is used.
        watts: The range of a lamp's power.

    Returns:
        The four lamps, all of one colour temperature.
    """
    overridden = settings.model_copy(update={"lights": "points", "point_watts": watts})
    return sample_lamps(rng, overridden, test=True)
