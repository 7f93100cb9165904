"""Figures that stand."""

import numpy as np

from cribgen.toys.kit import Kit
from cribgen.toys.paint import Paint

MAIN, TRIM, ACCENT, PATTERN, WHITE, DARK = Paint


def _limbs(kit: Kit, shoulder: float, top: float, hip: float, legs: float) -> None:
    hand = (0.2, shoulder + 0.35, top + [-0.55, -0.15, 0.45][kit.pick(3)])
    kit.tube([(0, shoulder - 0.08, top), hand], 0.11, MAIN, pair=True)
    kit.ball(hand, 0.15, TRIM, pair=True)
    kit.rod((0, 0.19, hip + 0.15), (0, 0.21, hip - legs), 0.13, MAIN, pair=True)
    kit.ball((0.08, 0.22, hip - legs), (0.26, 0.17, 0.11), ACCENT, power=3, pair=True)


def robot(kit: Kit) -> None:
    width, height, head = kit.about(0.46), kit.about(0.48), kit.about(0.34)
    kit.box((0, 0, 0), (0.33, width, height), PATTERN)
    kit.box((0.3, 0, 0.05), (0.06, 0.6 * width, 0.2), ACCENT)
    _limbs(kit, width, height - 0.15, -height, kit.about(0.42, 0.3))
    z = height + 0.3
    kit.rod((0, 0, 0), (0, 0, z), 0.12, TRIM)
    kit.box((0, 0, z), (0.28, head, 0.25), MAIN)
    kit.eyes((-0.08, 0, z - 0.06), 0.42, 20)
    kit.box((0.27, 0, z - 0.13), (0.03, 0.15, 0.03), WHITE)
    kit.rod((0, -head - 0.1, z), (0, head + 0.1, z), 0.1, TRIM)
    aerial = (0, 0.25 * kit.pick(2), z + 0.52)
    kit.rod((0, 0, z), aerial, 0.025, TRIM, pair=aerial[1] > 0)
    kit.ball(aerial, 0.08, ACCENT, pair=aerial[1] > 0)


def doll(kit: Kit) -> None:
    skirt, size = kit.about(0.62), kit.about(0.38, 0.15)
    kit.rod((0, 0, -0.55), (0, 0, 0.45), [skirt, 0.8 * skirt, 0.28, 0.2], PATTERN)
    kit.ring((0, 0, -0.55), skirt, 0.06, TRIM)
    _limbs(kit, 0.27, 0.3, -0.55, kit.about(0.35))
    head = np.array([0, 0, 0.4 + size])
    kit.ball(head, size, TRIM)
    kit.eyes(head, size)
    kit.ball(np.add(head, (size - 0.05, 0, -0.14)), (0.04, 0.09, 0.035), DARK)
    kit.ball(np.add(head, (-0.1, 0, 0.07)), size + 0.02, ACCENT)
    bunch = (-0.1, size + 0.1, [0.25, -0.15][kit.pick(2)])
    kit.ball(head + bunch, (0.16, 0.16, kit.about(0.22)), ACCENT, pair=True)


def clown(kit: Kit) -> None:
    girth, size = kit.about(0.48), kit.about(0.34, 0.15)
    kit.ball((0, 0, 0), (girth, girth, 0.58), PATTERN)
    _limbs(kit, girth - 0.05, 0.3, -0.5, kit.about(0.35, 0.3))
    kit.ring((0, 0, 0.53), 0.25, 0.09, TRIM)
    head = np.array([0, 0, 0.53 + size])
    kit.ball(head, size, WHITE)
    kit.eyes(head, size)
    kit.ball(np.add(head, (size, 0, -0.04)), 0.1, ACCENT)
    kit.ball(np.add(head, (-0.05, size, 0.08)), 0.15, ACCENT, pair=True)
    tip = np.add(head, (0, 0, size + kit.about(0.45)))
    kit.rod(np.add(head, (0, 0, 0.65 * size)), tip, [0.85 * size, 0.02], MAIN)
    kit.ball(tip, 0.09, TRIM)
