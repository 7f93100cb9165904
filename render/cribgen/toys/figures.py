"""Standing toy figures. Each `build_` function adds one toy's parts to an empty `ToyBuilder`."""

import numpy as np

from cribgen.toys.builder import ToyBuilder
from cribgen.toys.textures import Swatch

MAIN, TRIM, ACCENT, PATTERN, WHITE, DARK = Swatch


def _add_limbs(
    toy: ToyBuilder, *, shoulder_y: float, shoulder_z: float, hip_z: float, leg_length: float
) -> None:
    """Add two legs, and two arms in one of three positions."""
    hand_lift = [-0.55, -0.15, 0.45][toy.sample_index(3)]
    hand = (0.2, shoulder_y + 0.35, shoulder_z + hand_lift)
    toy.add_tube([(0, shoulder_y - 0.08, shoulder_z), hand], 0.11, MAIN, mirror=True)
    toy.add_ellipsoid(hand, 0.15, TRIM, mirror=True)
    toy.add_cylinder(
        (0, 0.19, hip_z + 0.15), (0, 0.21, hip_z - leg_length), 0.13, MAIN, mirror=True
    )
    toy.add_ellipsoid(
        (0.08, 0.22, hip_z - leg_length), (0.26, 0.17, 0.11), ACCENT, exponent=3, mirror=True
    )


def build_robot(toy: ToyBuilder) -> None:
    """Build a box-shaped robot with one aerial or two."""
    width = toy.jitter(0.46)
    height = toy.jitter(0.48)
    head = toy.jitter(0.34)
    toy.add_box((0, 0, 0), (0.33, width, height), PATTERN)
    toy.add_box((0.3, 0, 0.05), (0.06, 0.6 * width, 0.2), ACCENT)
    _add_limbs(
        toy,
        shoulder_y=width,
        shoulder_z=height - 0.15,
        hip_z=-height,
        leg_length=toy.jitter(0.42, 0.3),
    )
    z = height + 0.3
    toy.add_cylinder((0, 0, 0), (0, 0, z), 0.12, TRIM)
    toy.add_box((0, 0, z), (0.28, head, 0.25), MAIN)
    toy.add_eyes((-0.08, 0, z - 0.06), 0.42, 20)
    toy.add_box((0.27, 0, z - 0.13), (0.03, 0.15, 0.03), WHITE)
    toy.add_cylinder((0, -head - 0.1, z), (0, head + 0.1, z), 0.1, TRIM)
    aerial = (0, 0.25 * toy.sample_index(2), z + 0.52)
    toy.add_cylinder((0, 0, z), aerial, 0.025, TRIM, mirror=aerial[1] > 0)
    toy.add_ellipsoid(aerial, 0.08, ACCENT, mirror=aerial[1] > 0)


def build_doll(toy: ToyBuilder) -> None:
    """Build a doll with a skirt and bunches of hair."""
    skirt = toy.jitter(0.62)
    head_radius = toy.jitter(0.38, 0.15)
    toy.add_cylinder((0, 0, -0.55), (0, 0, 0.45), [skirt, 0.8 * skirt, 0.28, 0.2], PATTERN)
    toy.add_torus((0, 0, -0.55), skirt, 0.06, TRIM)
    _add_limbs(toy, shoulder_y=0.27, shoulder_z=0.3, hip_z=-0.55, leg_length=toy.jitter(0.35))
    head = np.array([0, 0, 0.4 + head_radius])
    toy.add_ellipsoid(head, head_radius, TRIM)
    toy.add_eyes(head, head_radius)
    toy.add_ellipsoid(np.add(head, (head_radius - 0.05, 0, -0.14)), (0.04, 0.09, 0.035), DARK)
    toy.add_ellipsoid(np.add(head, (-0.1, 0, 0.07)), head_radius + 0.02, ACCENT)
    bunch = (-0.1, head_radius + 0.1, [0.25, -0.15][toy.sample_index(2)])
    toy.add_ellipsoid(head + bunch, (0.16, 0.16, toy.jitter(0.22)), ACCENT, mirror=True)


def build_clown(toy: ToyBuilder) -> None:
    """Build a clown with a collar and a pointed hat."""
    girth = toy.jitter(0.48)
    head_radius = toy.jitter(0.34, 0.15)
    toy.add_ellipsoid((0, 0, 0), (girth, girth, 0.58), PATTERN)
    _add_limbs(
        toy, shoulder_y=girth - 0.05, shoulder_z=0.3, hip_z=-0.5, leg_length=toy.jitter(0.35, 0.3)
    )
    toy.add_torus((0, 0, 0.53), 0.25, 0.09, TRIM)
    head = np.array([0, 0, 0.53 + head_radius])
    toy.add_ellipsoid(head, head_radius, WHITE)
    toy.add_eyes(head, head_radius)
    toy.add_ellipsoid(np.add(head, (head_radius, 0, -0.04)), 0.1, ACCENT)
    toy.add_ellipsoid(np.add(head, (-0.05, head_radius, 0.08)), 0.15, ACCENT, mirror=True)
    tip = np.add(head, (0, 0, head_radius + toy.jitter(0.45)))
    toy.add_cylinder(
        np.add(head, (0, 0, 0.65 * head_radius)), tip, [0.85 * head_radius, 0.02], MAIN
    )
    toy.add_ellipsoid(tip, 0.09, TRIM)
