"""Rattles, and other toys for the youngest."""

import numpy as np

from cribgen.toys.kit import Kit
from cribgen.toys.paint import Paint

MAIN, TRIM, ACCENT, PATTERN, WHITE, DARK = Paint


def rattle(kit: Kit) -> None:
    size, handle, loop = kit.about(0.52), kit.about(0.5, 0.4), kit.about(0.3)
    kit.ball((0, 0, size), (size, size, kit.about(size, 0.15)), PATTERN)
    kit.ring((0, 0, size), size, 0.07, ACCENT)
    kit.rod((0, 0, 0.1), (0, 0, -handle), [0.16, 0.1, 0.14, 0.1], TRIM)
    kit.ring((0, 0, -handle - loop), loop, 0.09, MAIN, turn=(0, 90, 0))
    kit.ball((0, 0, -handle), 0.15, ACCENT)


def teether(kit: Kit) -> None:
    radius, beads, size = kit.about(0.65), 3 + kit.pick(4), kit.about(0.4)
    kit.ring((0, 0, 0), radius, kit.about(0.13), PATTERN, turn=(0, 90, 0))
    for bead, angle in enumerate((np.arange(beads) - (beads - 1) / 2) * 0.62):
        at = (0, radius * np.sin(angle), -radius * np.cos(angle))
        kit.ball(at, 0.21, [ACCENT, MAIN, TRIM][bead % 3])
    head = np.array([0, 0, radius + 0.1])
    kit.ball(head, size, MAIN)
    kit.eyes(head, size)
    kit.ball(np.add(head, (size, 0, -0.08)), 0.08, ACCENT)
    kit.ball(np.add(head, (0, 0.75 * size, 0.8 * size)), (0.08, 0.16, 0.16), TRIM, pair=True)


def stacker(kit: Kit) -> None:
    rings, base = 4 + kit.pick(3), kit.about(0.55)
    kit.rod((0, 0, -0.28), (0, 0, -0.1), base + 0.25, MAIN)
    for level, radius in enumerate(np.linspace(base, 0.2, rings)):
        kit.ring((0, 0, 0.27 * level), radius, 0.16, [TRIM, PATTERN, ACCENT, MAIN][level % 4])
    kit.rod((0, 0, -0.1), (0, 0, 0.27 * rings), [base, 0.1], WHITE)
    kit.ball((0, 0, 0.27 * rings + 0.08), kit.about(0.25), PATTERN)


def top(kit: Kit) -> None:
    radius, height, stem = kit.about(0.8), kit.about(0.42), kit.about(0.55, 0.3)
    kit.rod((0, 0, 0), (0, 0, height), [radius, 0.75 * radius, 0.12], PATTERN)
    kit.rod((0, 0, -1.6 * height), (0, 0, 0), [0.03, 0.4 * radius, radius], PATTERN)
    kit.ring((0, 0, 0), radius, 0.08, ACCENT)
    kit.rod((0, 0, 0), (0, 0, height + stem), 0.07, TRIM)
    kit.ball((0, 0, height + stem), (0.2, 0.2, 0.15), ACCENT)
