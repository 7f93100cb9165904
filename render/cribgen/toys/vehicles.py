"""Toy vehicles."""

import numpy as np

from cribgen.toys.kit import Kit
from cribgen.toys.paint import Paint

MAIN, TRIM, ACCENT, PATTERN, WHITE, DARK = Paint


def _cab(kit: Kit, x: float, z: float, length: float, width: float, height: float) -> None:
    """A cabin with a window on each side."""
    kit.box((x, 0, z), (length, width, height), MAIN)
    kit.box((x, 0, z + 0.3 * height), (0.7 * length, width + 0.02, 0.42 * height), WHITE)
    kit.box((x, 0, z + 0.3 * height), (length + 0.02, 0.72 * width, 0.42 * height), WHITE)


def car(kit: Kit) -> None:
    length, width = kit.about(1, 0.15), kit.about(0.48, 0.15)
    kit.ball((0, 0, 0.2), (length, width, 0.27), PATTERN, power=kit.about(4.5, 0.3))
    _cab(kit, -kit.about(0.15, 0.9), 0.55, kit.about(0.48), width - 0.07, kit.about(0.3))
    kit.wheels([-0.6 * length, 0.6 * length], width, kit.about(0.28))
    kit.ball((length - 0.07, 0.55 * width, 0.27), 0.11, ACCENT, pair=True)
    for end in -length, length:
        kit.tube([(end, -0.7 * width, 0.06), (end, 0.7 * width, 0.06)], 0.075, ACCENT)


def truck(kit: Kit) -> None:
    length, height = kit.about(0.68), kit.about(0.42)
    kit.box((0.3 - length, 0, 0.1), (length + 0.45, 0.38, 0.1), ACCENT)
    _cab(kit, 0.48, 0.5, 0.3, 0.42, 0.4)
    kit.box((0.85, 0, 0.28), (0.2, 0.38, 0.2), MAIN)
    kit.ball((1.02, 0.24, 0.32), 0.08, ACCENT, pair=True)
    load = (0.12 - length, 0, 0.2 + height)
    if kit.pick(2):
        kit.box(load, (length, 0.46, height), PATTERN)
    else:
        kit.ball(load, (length, height, height), PATTERN, power=3)
    kit.wheels([0.62, 0.4 - 2 * length, 0.95 - 2 * length][: 2 + kit.pick(2)], 0.43, 0.25)


def train(kit: Kit) -> None:
    length, boiler, stack = kit.about(0.9), kit.about(0.35, 0.15), kit.about(0.55)
    kit.box(((length - 0.8) / 2, 0, 0.08), ((length + 0.95) / 2, 0.42, 0.1), ACCENT)
    kit.rod((-0.2, 0, 0.15 + boiler), (length, 0, 0.15 + boiler), boiler, PATTERN)
    kit.ball((length, 0, 0.15 + boiler), 0.13, WHITE)
    _cab(kit, -0.48, 0.65, 0.34, 0.4, 0.52)
    kit.box((-0.48, 0, 1.17), (0.45, 0.5, 0.07), ACCENT)
    x, top = length - 0.25, 2 * boiler
    kit.rod((x, 0, top), (x, 0, top + stack), [0.12, 0.12, 0.22], TRIM)
    kit.ball((0.15, 0, top + 0.17), 0.14, ACCENT)
    kit.wheels(np.linspace(-0.52, length - 0.22, 3), 0.43, 0.25)


def plane(kit: Kit) -> None:
    span, girth = kit.about(1.15), kit.about(0.3)
    kit.tube([(0.65, 0, 0), (-1, 0, 0.1)], [girth, girth, 0.1], PATTERN)
    for z in [-0.12, 0.5][: 1 + kit.pick(2)]:
        kit.ball((0.3, 0, z), (0.28, span, 0.05), MAIN, power=3.5)
        kit.rod((0.3, 0.6 * span, -0.13), (0.3, 0.6 * span, z), 0.035, ACCENT, pair=True)
        kit.ball((0.3, 0.85 * span, z), (0.15, 0.15, 0.07), TRIM, pair=True)
    kit.ball((-0.9, 0, 0.12), (0.17, 0.45, 0.04), TRIM)
    kit.ball((-0.95, 0, 0.35), (0.18, 0.04, 0.3), ACCENT, turn=(0, -20, 0))
    kit.ball((0.1, 0, girth - 0.04), (0.28, 0.17, 0.17), WHITE)
    kit.ball((0.68 + girth, 0, 0), 0.1, TRIM)
    kit.ball((0.68 + girth, 0, 0), (0.03, 0.5, 0.08), ACCENT, turn=(kit.about(45, 0.8), 0, 0))
    kit.rod((0.45, 0.15, -0.1), (0.45, 0.3, -0.48), 0.035, ACCENT, pair=True)
    kit.ball((0.45, 0.32, -0.5), (0.14, 0.07, 0.14), DARK, pair=True)


def helicopter(kit: Kit) -> None:
    size, tail, blades = kit.about(0.46, 0.15), kit.about(1.3, 0.15), 2 + kit.pick(2)
    kit.ball((0, 0, 0), (0.66, 0.92 * size, size), PATTERN)
    kit.ball((0.33, 0, 0.1), (0.35, 0.7 * size, 0.65 * size), WHITE)
    kit.tube([(-0.4, 0, 0.08), (-tail, 0, 0.25)], [0.22, 0.08], MAIN)
    kit.ball((-tail, 0.1, 0.27), (0.07, 0.03, 0.3), ACCENT, turn=(0, 30, 0))
    kit.rod((0, 0, 0), (0, 0, size + 0.3), 0.08, ACCENT)
    for angle in np.arange(blades) * 180 / blades + 30:
        kit.ball((0, 0, size + 0.22), (1, 0.1, 0.03), TRIM, turn=(0, 0, angle), power=4)
    z = -size - 0.2
    kit.tube([(-0.5, 0.38, z), (0.4, 0.38, z), (0.65, 0.38, z + 0.1)], 0.055, ACCENT, pair=True)
    for x in -0.25, 0.25:
        kit.rod((x, 0.15, -0.2), (x, 0.38, z), 0.04, MAIN, pair=True)


def boat(kit: Kit) -> None:
    length, width = kit.about(1.05, 0.15), kit.about(0.48, 0.15)
    kit.ball((0, 0, -0.03), (length, width, 0.34), PATTERN, power=2.6)
    kit.ball((0, 0, 0.22), (length + 0.05, width + 0.05, 0.12), TRIM, power=2.3)
    _cab(kit, -0.05, 0.52, kit.about(0.48), 0.62 * width, 0.26)
    for x in [[-0.1], [-0.25, 0.15]][kit.pick(2)]:
        kit.rod((x, 0, 0.7), (x - 0.05, 0, kit.about(1.2, 0.08)), 0.15, ACCENT)
    mast = 0.75 * length
    kit.rod((mast, 0, 0.2), (mast, 0, 0.95), 0.03, WHITE)
    kit.box((mast - 0.14, 0, 0.84), (0.14, 0.02, 0.09), ACCENT)


def rocket(kit: Kit) -> None:
    girth, height, fins = kit.about(0.42), kit.about(0.65), 3 + kit.pick(2)
    kit.rod((0, 0, -0.7), (0, 0, height), np.multiply(girth, [0.65, 1, 1, 0.75]).tolist(), PATTERN)
    nose = [0.77 * girth, 0.5 * girth, 0.02]
    kit.rod((0, 0, height), (0, 0, height + kit.about(0.55)), nose, ACCENT)
    kit.rod((0, 0, -0.95), (0, 0, -0.65), [0.28, 0.16], TRIM)
    kit.ring((girth - 0.02, 0, 0.2), 0.17, 0.05, ACCENT, turn=(0, 90, 0))
    kit.ball((girth - 0.02, 0, 0.2), (0.06, 0.17, 0.17), WHITE)
    for angle in (np.arange(fins) + 0.5) * 2 * np.pi / fins:
        at = ((girth + 0.1) * np.cos(angle), (girth + 0.1) * np.sin(angle), -0.65)
        kit.ball(at, (0.2, 0.055, 0.48), MAIN, turn=(0, -28, np.degrees(angle)))
