"""Toy animals. Each `build_` function adds one toy's parts to an empty `ToyBuilder`."""

import numpy as np

from cribgen.toys.builder import ToyBuilder
from cribgen.toys.textures import Swatch

MAIN, TRIM, ACCENT, PATTERN, WHITE, DARK = Swatch


def _add_quadruped_body(
    toy: ToyBuilder, *, length: float, girth: float, leg_length: float, leg_radius: float
) -> None:
    """Add a torso at the origin, with four legs and feet."""
    toy.add_ellipsoid((0, 0, 0), (length, girth, girth), PATTERN, exponent=toy.jitter(2.5))
    for x in -0.58 * length, 0.58 * length:
        foot = (x, 0.6 * girth, -girth / 2 - leg_length)
        toy.add_tube([(x, girth / 2, -girth / 3), foot], leg_radius, MAIN, mirror=True)
        toy.add_ellipsoid(foot, np.multiply(leg_radius, (1.35, 1.2, 1.05)), ACCENT, mirror=True)


def build_dog(toy: ToyBuilder) -> None:
    """Build a dog with a snout and hanging ears."""
    length = toy.jitter(0.85, 0.3)
    head_radius = toy.jitter(0.42)
    _add_quadruped_body(
        toy,
        length=length,
        girth=toy.jitter(0.38),
        leg_length=toy.jitter(0.42, 0.4),
        leg_radius=0.14,
    )
    head = np.array([length, 0, 0.52])
    snout = head_radius + toy.jitter(0.2, 0.4)
    toy.add_ellipsoid(head, head_radius, MAIN)
    toy.add_eyes(head, head_radius)
    toy.add_ellipsoid(np.add(head, (snout - 0.25, 0, -0.12)), (0.3, 0.2, 0.17), TRIM)
    toy.add_ellipsoid(np.add(head, (snout + 0.03, 0, -0.06)), 0.075, DARK)
    ear = (0.17, 0.07, toy.jitter(0.33, 0.3))
    toy.add_ellipsoid(
        np.add(head, (-0.05, head_radius + 0.05, -0.04)),
        ear,
        ACCENT,
        rotation=(18, 0, 0),
        mirror=True,
    )
    toy.add_tube(
        [(-length + 0.1, 0, 0.1), (-length - 0.2, 0, 0.3), (-length - 0.25, 0, 0.6)], 0.07, TRIM
    )


def build_elephant(toy: ToyBuilder) -> None:
    """Build an elephant with tusks, and its trunk in one of three positions."""
    length = toy.jitter(0.8)
    head_radius = toy.jitter(0.5, 0.1)
    ear = toy.jitter(0.46)
    _add_quadruped_body(
        toy,
        length=length,
        girth=toy.jitter(0.6, 0.12),
        leg_length=toy.jitter(0.45),
        leg_radius=0.21,
    )
    head = np.array([length + 0.1, 0, 0.3])
    toy.add_ellipsoid(head, head_radius, MAIN)
    toy.add_eyes(head, head_radius, 32)
    tip = [(1.15, 0, 0.35), (1.1, 0, -0.35), (0.7, 0, -0.8)][toy.sample_index(3)]
    toy.add_tube([head + step for step in [(0.3, 0, -0.1), (0.75, 0, -0.3), tip]], [0.2, 0.1], MAIN)
    toy.add_ellipsoid(
        np.add(head, (-0.2, head_radius + 0.2, 0.08)),
        (0.07, ear, ear),
        TRIM,
        rotation=(0, 0, 25),
        mirror=True,
    )
    tusk = [head + step for step in [(0.3, 0.22, -0.25), (0.65, 0.33, -0.42)]]
    toy.add_tube(tusk, [0.07, 0.03], WHITE, mirror=True)
    toy.add_tube([(-length, 0, 0.1), (-length - 0.18, 0, -0.3)], 0.05, ACCENT)


def build_giraffe(toy: ToyBuilder) -> None:
    """Build a giraffe with a patterned neck and horns."""
    length = toy.jitter(0.62)
    _add_quadruped_body(
        toy, length=length, girth=toy.jitter(0.36), leg_length=toy.jitter(0.7), leg_radius=0.12
    )
    head = np.array([length + toy.jitter(0.15, 0.9), 0, toy.jitter(1.15)])
    toy.add_tube([(0.6 * length, 0, 0.1), head], [0.22, 0.15], PATTERN)
    toy.add_ellipsoid(head, 0.26, MAIN)
    toy.add_eyes(head, 0.26, 45)
    toy.add_ellipsoid(np.add(head, (0.27, 0, -0.08)), (0.24, 0.18, 0.16), TRIM)
    toy.add_ellipsoid(np.add(head, (-0.1, 0.32, 0.1)), (0.05, 0.16, 0.08), TRIM, mirror=True)
    horn = np.add(head, (-0.05, 0.12, 0.43))
    toy.add_tube([head, horn], 0.035, MAIN, mirror=True)
    toy.add_ellipsoid(horn, 0.07, ACCENT, mirror=True)
    toy.add_tube([(-length, 0, 0.1), (-length - 0.2, 0, -0.3)], [0.03, 0.07], ACCENT)


def build_dinosaur(toy: ToyBuilder) -> None:
    """Build a long-necked dinosaur with four to six spikes."""
    length = toy.jitter(0.7)
    girth = toy.jitter(0.48)
    _add_quadruped_body(
        toy, length=length, girth=girth, leg_length=toy.jitter(0.35), leg_radius=0.18
    )
    head = np.array([length + 0.45, 0, toy.jitter(0.65, 0.5)])
    toy.add_tube([(0.6 * length, 0, 0), (length + 0.25, 0, head[2] / 2), head], [0.32, 0.18], MAIN)
    toy.add_ellipsoid(head, 0.28, MAIN)
    toy.add_ellipsoid(np.add(head, (0.2, 0, -0.07)), (0.27, 0.21, 0.16), MAIN)
    toy.add_eyes(head, 0.28, 45)
    tail = [(-0.6 * length, 0, 0), (-length - 0.4, 0, -0.1), (-length - 0.8, 0, 0.15)]
    toy.add_tube(tail, [0.36, 0.05], PATTERN)
    for fraction in np.linspace(-0.9, 0.6, 4 + toy.sample_index(3)):
        base = np.array([fraction * length, 0, 0.85 * girth * (1 - fraction**2 / 2)])
        toy.add_cylinder(base, np.add(base, (0.15 * fraction, 0, 0.38)), [0.16, 0.01], ACCENT)


def build_turtle(toy: ToyBuilder) -> None:
    """Build a turtle with a patterned shell and four flippers."""
    length = toy.jitter(0.8, 0.12)
    width = toy.jitter(0.66, 0.12)
    toy.add_ellipsoid((0, 0, 0.15), (length, width, toy.jitter(0.45)), PATTERN)
    toy.add_ellipsoid((0, 0, -0.08), (length + 0.08, width + 0.08, 0.2), TRIM)
    head = np.array([length + toy.jitter(0.33), 0, toy.jitter(0.3, 0.6)])
    head_radius = toy.jitter(0.29)
    toy.add_tube([(0.7 * length, 0, -0.05), head], 0.16, MAIN)
    toy.add_ellipsoid(head, head_radius, MAIN)
    toy.add_eyes(head, head_radius, 35)
    for end in -1, 1:
        centre = (0.62 * end * length, width, -0.16)
        flipper = (0.17, toy.jitter(0.36), 0.1)
        toy.add_ellipsoid(centre, flipper, ACCENT, rotation=(-12, 0, -35 * end), mirror=True)
    toy.add_cylinder((-length, 0, -0.08), (-length - 0.35, 0, 0), [0.1, 0.01], ACCENT)


def build_duck(toy: ToyBuilder) -> None:
    """Build a bath duck with wings and feet."""
    length = toy.jitter(0.8, 0.15)
    girth = toy.jitter(0.56, 0.15)
    head_radius = toy.jitter(0.42, 0.15)
    toy.add_ellipsoid((0, 0, 0), (length, girth, 0.5), PATTERN)
    toy.add_tube([(-0.5 * length, 0, 0.03), (-length - 0.15, 0, 0.45)], [0.36, 0.06], MAIN)
    head = np.array([0.55 * length, 0, toy.jitter(0.8, 0.15)])
    toy.add_tube([(0.5 * length, 0, 0.2), head], 0.23, MAIN)
    toy.add_ellipsoid(head, head_radius, MAIN)
    toy.add_eyes(head, head_radius, 35)
    toy.add_ellipsoid(
        np.add(head, (head_radius + 0.05, 0, -0.1)), (toy.jitter(0.27), 0.22, 0.08), ACCENT
    )
    toy.add_ellipsoid(
        (-0.08, girth - 0.05, 0.1), (0.45, 0.13, 0.26), TRIM, rotation=(0, 15, 0), mirror=True
    )
    toy.add_ellipsoid((0.3, 0.25, -0.48), (0.3, 0.18, 0.06), ACCENT, mirror=True)


def build_fish(toy: ToyBuilder) -> None:
    """Build a fish with a forked tail and three fins."""
    length = toy.jitter(0.85)
    height = toy.jitter(0.55, 0.25)
    fin = toy.jitter(0.42)
    toy.add_ellipsoid((0, 0, 0), (length, 0.33, height), PATTERN)
    for up in -1, 1:
        centre = (-length - 0.18, 0, 0.22 * up)
        toy.add_ellipsoid(centre, (fin, 0.06, 0.2), ACCENT, rotation=(0, 42 * up, 0))
    toy.add_ellipsoid((-0.1, 0, height), (toy.jitter(0.42), 0.05, 0.24), TRIM, rotation=(0, 12, 0))
    toy.add_ellipsoid(
        (0.05, 0.42, -0.15), (0.26, 0.05, 0.14), ACCENT, rotation=(0, -20, -40), mirror=True
    )
    toy.add_ellipsoid((0.6 * length, 0.2, 0.12), 0.14, WHITE, mirror=True)
    toy.add_ellipsoid((0.6 * length + 0.03, 0.29, 0.13), 0.08, DARK, mirror=True)
    toy.add_torus((length - 0.02, 0, -0.02), 0.09, 0.055, TRIM, rotation=(0, 90, 0))


def build_snail(toy: ToyBuilder) -> None:
    """Build a snail with a layered shell and eyes on stalks."""
    shell = toy.jitter(0.62)
    head = np.array([0.95, 0, toy.jitter(0.55, 0.3)])
    toy.add_tube([(-1, 0, 0), (0, 0, 0), (0.75, 0, 0.08), head], [0.08, 0.24, 0.25, 0.24], MAIN)
    for layer, swatch in enumerate([PATTERN, TRIM, PATTERN, ACCENT]):
        radius = shell * (1 - 0.24 * layer)
        toy.add_ellipsoid((-0.1, 0, shell + 0.05), (radius, 0.3 + 0.07 * layer, radius), swatch)
    stalk = np.add(head, (0.1, 0.2, toy.jitter(0.5)))
    toy.add_tube([head, stalk], 0.045, ACCENT, mirror=True)
    toy.add_ellipsoid(stalk, 0.12, WHITE, mirror=True)
    toy.add_ellipsoid(np.add(stalk, (0.08, 0, 0)), 0.065, DARK, mirror=True)


def _add_sitting_body(toy: ToyBuilder) -> tuple[np.ndarray, float]:
    """Add a sitting plush body without ears, and return its head's centre and radius."""
    girth = toy.jitter(0.52, 0.15)
    head_radius = toy.jitter(0.46, 0.15)
    reach = toy.jitter(0.25, 1)
    toy.add_ellipsoid((0, 0, 0), (0.9 * girth, girth, 0.64), PATTERN)
    head = np.array([0.04, 0, 0.5 + head_radius])
    toy.add_ellipsoid(head, head_radius, MAIN)
    toy.add_eyes(head, head_radius)
    toy.add_ellipsoid(np.add(head, (0.8 * head_radius, 0, -0.12)), (0.19, 0.2, 0.15), TRIM)
    toy.add_ellipsoid(np.add(head, (0.8 * head_radius + 0.18, 0, -0.07)), 0.06, DARK)
    toy.add_tube([(0, 0.7 * girth, 0.33), (0.3, girth + 0.3, reach)], 0.16, MAIN, mirror=True)
    toy.add_tube([(0.1, 0.25, -0.42), (0.62, 0.48, -0.46)], 0.2, MAIN, mirror=True)
    toy.add_ellipsoid(
        (0.76, 0.53, -0.42), (0.09, 0.18, 0.22), ACCENT, rotation=(0, 0, 22), mirror=True
    )
    return head, head_radius


def build_teddy(toy: ToyBuilder) -> None:
    """Build a sitting teddy bear with a bow tie."""
    (head, head_radius) = _add_sitting_body(toy)
    ear = toy.jitter(0.2)
    toy.add_ellipsoid(
        np.add(head, (0, 0.72 * head_radius, 0.8 * head_radius)), (0.1, ear, ear), TRIM, mirror=True
    )
    toy.add_cylinder((0.4, 0, 0.5), (0.4, 0.27, 0.5), [0.03, 0.13], ACCENT, mirror=True)


def build_rabbit(toy: ToyBuilder) -> None:
    """Build a sitting rabbit with long ears."""
    (head, head_radius) = _add_sitting_body(toy)
    ear = toy.jitter(0.48)
    rotation = (-toy.jitter(14, 0.7), 0, 0)
    centre = np.add(head, (0, 0.27, head_radius + 0.7 * ear))
    toy.add_ellipsoid(centre, (0.08, 0.16, ear), MAIN, rotation=rotation, mirror=True)
    toy.add_ellipsoid(
        np.add(centre, (0.04, 0, 0)),
        (0.06, 0.1, 0.75 * ear),
        ACCENT,
        rotation=rotation,
        mirror=True,
    )
    toy.add_ellipsoid((-0.52, 0, -0.35), 0.2, WHITE)


def build_octopus(toy: ToyBuilder) -> None:
    """Build an octopus with eight curled arms."""
    head_radius = toy.jitter(0.58, 0.15)
    reach = toy.jitter(1.05, 0.15)
    curl = toy.jitter(0.3, 0.8)
    toy.add_ellipsoid((0, 0, 0.5), (head_radius, head_radius, 1.1 * head_radius), PATTERN)
    toy.add_eyes((0, 0, 0.35), head_radius)
    for arm, angle in enumerate(np.arange(0.5, 8) * np.pi / 4):
        bends = [(0.3, 0.1), (0.55 * reach, -0.28), (0.85 * reach, -0.33), (reach, curl - 0.33)]
        path = [(radius * np.cos(angle), radius * np.sin(angle), z) for radius, z in bends]
        toy.add_tube(path, [0.18, 0.08], TRIM if arm % 2 else MAIN)
        toy.add_ellipsoid(path[-1], 0.11, ACCENT)
