"""Toy vehicles. Each `build_` function adds one toy's parts to an empty `ToyBuilder`."""

import numpy as np

from cribgen.toys.builder import ToyBuilder
from cribgen.toys.textures import Swatch

MAIN, TRIM, ACCENT, PATTERN, WHITE, DARK = Swatch


def _add_cabin(
    toy: ToyBuilder, *, x: float, z: float, length: float, width: float, height: float
) -> None:
    """Add a cabin with a window on each side. The sizes are half-extents."""
    toy.add_box((x, 0, z), (length, width, height), MAIN)
    toy.add_box((x, 0, z + 0.3 * height), (0.7 * length, width + 0.02, 0.42 * height), WHITE)
    toy.add_box((x, 0, z + 0.3 * height), (length + 0.02, 0.72 * width, 0.42 * height), WHITE)


def build_car(toy: ToyBuilder) -> None:
    """Build a car with headlights and bumpers."""
    length = toy.jitter(1, 0.15)
    width = toy.jitter(0.48, 0.15)
    toy.add_ellipsoid((0, 0, 0.2), (length, width, 0.27), PATTERN, exponent=toy.jitter(4.5, 0.3))
    _add_cabin(
        toy,
        x=-toy.jitter(0.15, 0.9),
        z=0.55,
        length=toy.jitter(0.48),
        width=width - 0.07,
        height=toy.jitter(0.3),
    )
    toy.add_wheels([-0.6 * length, 0.6 * length], width, toy.jitter(0.28))
    toy.add_ellipsoid((length - 0.07, 0.55 * width, 0.27), 0.11, ACCENT, mirror=True)
    for end in -length, length:
        toy.add_tube([(end, -0.7 * width, 0.06), (end, 0.7 * width, 0.06)], 0.075, ACCENT)


def build_truck(toy: ToyBuilder) -> None:
    """Build a box truck or a tanker, on two or three axles."""
    length = toy.jitter(0.68)
    height = toy.jitter(0.42)
    toy.add_box((0.3 - length, 0, 0.1), (length + 0.45, 0.38, 0.1), ACCENT)
    _add_cabin(toy, x=0.48, z=0.5, length=0.3, width=0.42, height=0.4)
    toy.add_box((0.85, 0, 0.28), (0.2, 0.38, 0.2), MAIN)
    toy.add_ellipsoid((1.02, 0.24, 0.32), 0.08, ACCENT, mirror=True)
    load = (0.12 - length, 0, 0.2 + height)
    if toy.sample_index(2):
        toy.add_box(load, (length, 0.46, height), PATTERN)
    else:
        toy.add_ellipsoid(load, (length, height, height), PATTERN, exponent=3)
    toy.add_wheels(
        [0.62, 0.4 - 2 * length, 0.95 - 2 * length][: 2 + toy.sample_index(2)], 0.43, 0.25
    )


def build_train(toy: ToyBuilder) -> None:
    """Build a steam locomotive on three axles."""
    length = toy.jitter(0.9)
    boiler = toy.jitter(0.35, 0.15)
    stack = toy.jitter(0.55)
    toy.add_box(((length - 0.8) / 2, 0, 0.08), ((length + 0.95) / 2, 0.42, 0.1), ACCENT)
    toy.add_cylinder((-0.2, 0, 0.15 + boiler), (length, 0, 0.15 + boiler), boiler, PATTERN)
    toy.add_ellipsoid((length, 0, 0.15 + boiler), 0.13, WHITE)
    _add_cabin(toy, x=-0.48, z=0.65, length=0.34, width=0.4, height=0.52)
    toy.add_box((-0.48, 0, 1.17), (0.45, 0.5, 0.07), ACCENT)
    x = length - 0.25
    top = 2 * boiler
    toy.add_cylinder((x, 0, top), (x, 0, top + stack), [0.12, 0.12, 0.22], TRIM)
    toy.add_ellipsoid((0.15, 0, top + 0.17), 0.14, ACCENT)
    toy.add_wheels(np.linspace(-0.52, length - 0.22, 3), 0.43, 0.25)


def build_plane(toy: ToyBuilder) -> None:
    """Build a propeller plane with one wing or two."""
    span = toy.jitter(1.15)
    girth = toy.jitter(0.3)
    toy.add_tube([(0.65, 0, 0), (-1, 0, 0.1)], [girth, girth, 0.1], PATTERN)
    for z in [-0.12, 0.5][: 1 + toy.sample_index(2)]:
        toy.add_ellipsoid((0.3, 0, z), (0.28, span, 0.05), MAIN, exponent=3.5)
        toy.add_cylinder((0.3, 0.6 * span, -0.13), (0.3, 0.6 * span, z), 0.035, ACCENT, mirror=True)
        toy.add_ellipsoid((0.3, 0.85 * span, z), (0.15, 0.15, 0.07), TRIM, mirror=True)
    toy.add_ellipsoid((-0.9, 0, 0.12), (0.17, 0.45, 0.04), TRIM)
    toy.add_ellipsoid((-0.95, 0, 0.35), (0.18, 0.04, 0.3), ACCENT, rotation=(0, -20, 0))
    toy.add_ellipsoid((0.1, 0, girth - 0.04), (0.28, 0.17, 0.17), WHITE)
    toy.add_ellipsoid((0.68 + girth, 0, 0), 0.1, TRIM)
    toy.add_ellipsoid(
        (0.68 + girth, 0, 0), (0.03, 0.5, 0.08), ACCENT, rotation=(toy.jitter(45, 0.8), 0, 0)
    )
    toy.add_cylinder((0.45, 0.15, -0.1), (0.45, 0.3, -0.48), 0.035, ACCENT, mirror=True)
    toy.add_ellipsoid((0.45, 0.32, -0.5), (0.14, 0.07, 0.14), DARK, mirror=True)


def build_helicopter(toy: ToyBuilder) -> None:
    """Build a helicopter with skids, and four or six rotor blades."""
    cabin_radius = toy.jitter(0.46, 0.15)
    tail = toy.jitter(1.3, 0.15)
    blades = 2 + toy.sample_index(2)
    toy.add_ellipsoid((0, 0, 0), (0.66, 0.92 * cabin_radius, cabin_radius), PATTERN)
    toy.add_ellipsoid((0.33, 0, 0.1), (0.35, 0.7 * cabin_radius, 0.65 * cabin_radius), WHITE)
    toy.add_tube([(-0.4, 0, 0.08), (-tail, 0, 0.25)], [0.22, 0.08], MAIN)
    toy.add_ellipsoid((-tail, 0.1, 0.27), (0.07, 0.03, 0.3), ACCENT, rotation=(0, 30, 0))
    toy.add_cylinder((0, 0, 0), (0, 0, cabin_radius + 0.3), 0.08, ACCENT)
    for angle in np.arange(blades) * 180 / blades + 30:
        toy.add_ellipsoid(
            (0, 0, cabin_radius + 0.22), (1, 0.1, 0.03), TRIM, rotation=(0, 0, angle), exponent=4
        )
    z = -cabin_radius - 0.2
    toy.add_tube(
        [(-0.5, 0.38, z), (0.4, 0.38, z), (0.65, 0.38, z + 0.1)], 0.055, ACCENT, mirror=True
    )
    for x in -0.25, 0.25:
        toy.add_cylinder((x, 0.15, -0.2), (x, 0.38, z), 0.04, MAIN, mirror=True)


def build_boat(toy: ToyBuilder) -> None:
    """Build a steamboat with a flag, and one funnel or two."""
    length = toy.jitter(1.05, 0.15)
    width = toy.jitter(0.48, 0.15)
    toy.add_ellipsoid((0, 0, -0.03), (length, width, 0.34), PATTERN, exponent=2.6)
    toy.add_ellipsoid((0, 0, 0.22), (length + 0.05, width + 0.05, 0.12), TRIM, exponent=2.3)
    _add_cabin(toy, x=-0.05, z=0.52, length=toy.jitter(0.48), width=0.62 * width, height=0.26)
    for x in [[-0.1], [-0.25, 0.15]][toy.sample_index(2)]:
        toy.add_cylinder((x, 0, 0.7), (x - 0.05, 0, toy.jitter(1.2, 0.08)), 0.15, ACCENT)
    mast = 0.75 * length
    toy.add_cylinder((mast, 0, 0.2), (mast, 0, 0.95), 0.03, WHITE)
    toy.add_box((mast - 0.14, 0, 0.84), (0.14, 0.02, 0.09), ACCENT)


def build_rocket(toy: ToyBuilder) -> None:
    """Build a rocket with a porthole, and three or four fins."""
    girth = toy.jitter(0.42)
    height = toy.jitter(0.65)
    fins = 3 + toy.sample_index(2)
    toy.add_cylinder(
        (0, 0, -0.7), (0, 0, height), np.multiply(girth, [0.65, 1, 1, 0.75]).tolist(), PATTERN
    )
    nose = [0.77 * girth, 0.5 * girth, 0.02]
    toy.add_cylinder((0, 0, height), (0, 0, height + toy.jitter(0.55)), nose, ACCENT)
    toy.add_cylinder((0, 0, -0.95), (0, 0, -0.65), [0.28, 0.16], TRIM)
    toy.add_torus((girth - 0.02, 0, 0.2), 0.17, 0.05, ACCENT, rotation=(0, 90, 0))
    toy.add_ellipsoid((girth - 0.02, 0, 0.2), (0.06, 0.17, 0.17), WHITE)
    for angle in (np.arange(fins) + 0.5) * 2 * np.pi / fins:
        centre = ((girth + 0.1) * np.cos(angle), (girth + 0.1) * np.sin(angle), -0.65)
        toy.add_ellipsoid(centre, (0.2, 0.055, 0.48), MAIN, rotation=(0, -28, np.degrees(angle)))
