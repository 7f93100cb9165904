"""Baby toys. Each `build_` function adds one toy's parts to an empty `ToyBuilder`."""

import numpy as np

from cribgen.toys.builder import ToyBuilder
from cribgen.toys.textures import Swatch

MAIN, TRIM, ACCENT, PATTERN, WHITE, DARK = Swatch


def build_rattle(toy: ToyBuilder) -> None:
    """Build a ball rattle with a loop on its handle."""
    size = toy.jitter(0.52)
    handle = toy.jitter(0.5, 0.4)
    loop = toy.jitter(0.3)
    toy.add_ellipsoid((0, 0, size), (size, size, toy.jitter(size, 0.15)), PATTERN)
    toy.add_torus((0, 0, size), size, 0.07, ACCENT)
    toy.add_cylinder((0, 0, 0.1), (0, 0, -handle), [0.16, 0.1, 0.14, 0.1], TRIM)
    toy.add_torus((0, 0, -handle - loop), loop, 0.09, MAIN, rotation=(0, 90, 0))
    toy.add_ellipsoid((0, 0, -handle), 0.15, ACCENT)


def build_teether(toy: ToyBuilder) -> None:
    """Build a teething ring with a head and three to six beads."""
    radius = toy.jitter(0.65)
    beads = 3 + toy.sample_index(4)
    size = toy.jitter(0.4)
    toy.add_torus((0, 0, 0), radius, toy.jitter(0.13), PATTERN, rotation=(0, 90, 0))
    for bead, angle in enumerate((np.arange(beads) - (beads - 1) / 2) * 0.62):
        centre = (0, radius * np.sin(angle), -radius * np.cos(angle))
        toy.add_ellipsoid(centre, 0.21, [ACCENT, MAIN, TRIM][bead % 3])
    head = np.array([0, 0, radius + 0.1])
    toy.add_ellipsoid(head, size, MAIN)
    toy.add_eyes(head, size)
    toy.add_ellipsoid(np.add(head, (size, 0, -0.08)), 0.08, ACCENT)
    toy.add_ellipsoid(
        np.add(head, (0, 0.75 * size, 0.8 * size)), (0.08, 0.16, 0.16), TRIM, mirror=True
    )


def build_stacker(toy: ToyBuilder) -> None:
    """Build a stacking toy of four to six rings."""
    rings = 4 + toy.sample_index(3)
    base = toy.jitter(0.55)
    toy.add_cylinder((0, 0, -0.28), (0, 0, -0.1), base + 0.25, MAIN)
    for level, radius in enumerate(np.linspace(base, 0.2, rings)):
        toy.add_torus((0, 0, 0.27 * level), radius, 0.16, [TRIM, PATTERN, ACCENT, MAIN][level % 4])
    toy.add_cylinder((0, 0, -0.1), (0, 0, 0.27 * rings), [base, 0.1], WHITE)
    toy.add_ellipsoid((0, 0, 0.27 * rings + 0.08), toy.jitter(0.25), PATTERN)


def build_top(toy: ToyBuilder) -> None:
    """Build a spinning top."""
    radius = toy.jitter(0.8)
    height = toy.jitter(0.42)
    stem = toy.jitter(0.55, 0.3)
    toy.add_cylinder((0, 0, 0), (0, 0, height), [radius, 0.75 * radius, 0.12], PATTERN)
    toy.add_cylinder((0, 0, -1.6 * height), (0, 0, 0), [0.03, 0.4 * radius, radius], PATTERN)
    toy.add_torus((0, 0, 0), radius, 0.08, ACCENT)
    toy.add_cylinder((0, 0, 0), (0, 0, height + stem), 0.07, TRIM)
    toy.add_ellipsoid((0, 0, height + stem), (0.2, 0.2, 0.15), ACCENT)
