"""Toy animals."""

import numpy as np

from cribgen.toys.kit import Kit
from cribgen.toys.paint import Paint

MAIN, TRIM, ACCENT, PATTERN, WHITE, DARK = Paint


def _four_legs(kit: Kit, length: float, girth: float, legs: float, thickness: float) -> None:
    kit.ball((0, 0, 0), (length, girth, girth), PATTERN, power=kit.about(2.5))
    for x in -0.58 * length, 0.58 * length:
        foot = (x, 0.6 * girth, -girth / 2 - legs)
        kit.tube([(x, girth / 2, -girth / 3), foot], thickness, MAIN, pair=True)
        kit.ball(foot, np.multiply(thickness, (1.35, 1.2, 1.05)), ACCENT, pair=True)


def dog(kit: Kit) -> None:
    length, size = kit.about(0.85, 0.3), kit.about(0.42)
    _four_legs(kit, length, kit.about(0.38), kit.about(0.42, 0.4), 0.14)
    head, snout = np.array([length, 0, 0.52]), size + kit.about(0.2, 0.4)
    kit.ball(head, size, MAIN)
    kit.eyes(head, size)
    kit.ball(np.add(head, (snout - 0.25, 0, -0.12)), (0.3, 0.2, 0.17), TRIM)
    kit.ball(np.add(head, (snout + 0.03, 0, -0.06)), 0.075, DARK)
    ear = (0.17, 0.07, kit.about(0.33, 0.3))
    kit.ball(np.add(head, (-0.05, size + 0.05, -0.04)), ear, ACCENT, turn=(18, 0, 0), pair=True)
    kit.tube(
        [(-length + 0.1, 0, 0.1), (-length - 0.2, 0, 0.3), (-length - 0.25, 0, 0.6)], 0.07, TRIM
    )


def elephant(kit: Kit) -> None:
    length, size, ear = kit.about(0.8), kit.about(0.5, 0.1), kit.about(0.46)
    _four_legs(kit, length, kit.about(0.6, 0.12), kit.about(0.45), 0.21)
    head = np.array([length + 0.1, 0, 0.3])
    kit.ball(head, size, MAIN)
    kit.eyes(head, size, 32)
    tip = [(1.15, 0, 0.35), (1.1, 0, -0.35), (0.7, 0, -0.8)][kit.pick(3)]
    kit.tube([head + step for step in [(0.3, 0, -0.1), (0.75, 0, -0.3), tip]], [0.2, 0.1], MAIN)
    kit.ball(
        np.add(head, (-0.2, size + 0.2, 0.08)), (0.07, ear, ear), TRIM, turn=(0, 0, 25), pair=True
    )
    tusk = [head + step for step in [(0.3, 0.22, -0.25), (0.65, 0.33, -0.42)]]
    kit.tube(tusk, [0.07, 0.03], WHITE, pair=True)
    kit.tube([(-length, 0, 0.1), (-length - 0.18, 0, -0.3)], 0.05, ACCENT)


def giraffe(kit: Kit) -> None:
    length = kit.about(0.62)
    _four_legs(kit, length, kit.about(0.36), kit.about(0.7), 0.12)
    head = np.array([length + kit.about(0.15, 0.9), 0, kit.about(1.15)])
    kit.tube([(0.6 * length, 0, 0.1), head], [0.22, 0.15], PATTERN)
    kit.ball(head, 0.26, MAIN)
    kit.eyes(head, 0.26, 45)
    kit.ball(np.add(head, (0.27, 0, -0.08)), (0.24, 0.18, 0.16), TRIM)
    kit.ball(np.add(head, (-0.1, 0.32, 0.1)), (0.05, 0.16, 0.08), TRIM, pair=True)
    horn = np.add(head, (-0.05, 0.12, 0.43))
    kit.tube([head, horn], 0.035, MAIN, pair=True)
    kit.ball(horn, 0.07, ACCENT, pair=True)
    kit.tube([(-length, 0, 0.1), (-length - 0.2, 0, -0.3)], [0.03, 0.07], ACCENT)


def dinosaur(kit: Kit) -> None:
    length, girth = kit.about(0.7), kit.about(0.48)
    _four_legs(kit, length, girth, kit.about(0.35), 0.18)
    head = np.array([length + 0.45, 0, kit.about(0.65, 0.5)])
    kit.tube([(0.6 * length, 0, 0), (length + 0.25, 0, head[2] / 2), head], [0.32, 0.18], MAIN)
    kit.ball(head, 0.28, MAIN)
    kit.ball(np.add(head, (0.2, 0, -0.07)), (0.27, 0.21, 0.16), MAIN)
    kit.eyes(head, 0.28, 45)
    tail = [(-0.6 * length, 0, 0), (-length - 0.4, 0, -0.1), (-length - 0.8, 0, 0.15)]
    kit.tube(tail, [0.36, 0.05], PATTERN)
    for share in np.linspace(-0.9, 0.6, 4 + kit.pick(3)):
        root = np.array([share * length, 0, 0.85 * girth * (1 - share**2 / 2)])
        kit.rod(root, np.add(root, (0.15 * share, 0, 0.38)), [0.16, 0.01], ACCENT)


def turtle(kit: Kit) -> None:
    length, width = kit.about(0.8, 0.12), kit.about(0.66, 0.12)
    kit.ball((0, 0, 0.15), (length, width, kit.about(0.45)), PATTERN)
    kit.ball((0, 0, -0.08), (length + 0.08, width + 0.08, 0.2), TRIM)
    head, size = np.array([length + kit.about(0.33), 0, kit.about(0.3, 0.6)]), kit.about(0.29)
    kit.tube([(0.7 * length, 0, -0.05), head], 0.16, MAIN)
    kit.ball(head, size, MAIN)
    kit.eyes(head, size, 35)
    for end in -1, 1:
        at, flipper = (0.62 * end * length, width, -0.16), (0.17, kit.about(0.36), 0.1)
        kit.ball(at, flipper, ACCENT, turn=(-12, 0, -35 * end), pair=True)
    kit.rod((-length, 0, -0.08), (-length - 0.35, 0, 0), [0.1, 0.01], ACCENT)


def duck(kit: Kit) -> None:
    length, girth, size = kit.about(0.8, 0.15), kit.about(0.56, 0.15), kit.about(0.42, 0.15)
    kit.ball((0, 0, 0), (length, girth, 0.5), PATTERN)
    kit.tube([(-0.5 * length, 0, 0.03), (-length - 0.15, 0, 0.45)], [0.36, 0.06], MAIN)
    head = np.array([0.55 * length, 0, kit.about(0.8, 0.15)])
    kit.tube([(0.5 * length, 0, 0.2), head], 0.23, MAIN)
    kit.ball(head, size, MAIN)
    kit.eyes(head, size, 35)
    kit.ball(np.add(head, (size + 0.05, 0, -0.1)), (kit.about(0.27), 0.22, 0.08), ACCENT)
    kit.ball((-0.08, girth - 0.05, 0.1), (0.45, 0.13, 0.26), TRIM, turn=(0, 15, 0), pair=True)
    kit.ball((0.3, 0.25, -0.48), (0.3, 0.18, 0.06), ACCENT, pair=True)


def fish(kit: Kit) -> None:
    length, height, fin = kit.about(0.85), kit.about(0.55, 0.25), kit.about(0.42)
    kit.ball((0, 0, 0), (length, 0.33, height), PATTERN)
    for up in -1, 1:
        at = (-length - 0.18, 0, 0.22 * up)
        kit.ball(at, (fin, 0.06, 0.2), ACCENT, turn=(0, 42 * up, 0))
    kit.ball((-0.1, 0, height), (kit.about(0.42), 0.05, 0.24), TRIM, turn=(0, 12, 0))
    kit.ball((0.05, 0.42, -0.15), (0.26, 0.05, 0.14), ACCENT, turn=(0, -20, -40), pair=True)
    kit.ball((0.6 * length, 0.2, 0.12), 0.14, WHITE, pair=True)
    kit.ball((0.6 * length + 0.03, 0.29, 0.13), 0.08, DARK, pair=True)
    kit.ring((length - 0.02, 0, -0.02), 0.09, 0.055, TRIM, turn=(0, 90, 0))


def snail(kit: Kit) -> None:
    shell, head = kit.about(0.62), np.array([0.95, 0, kit.about(0.55, 0.3)])
    kit.tube([(-1, 0, 0), (0, 0, 0), (0.75, 0, 0.08), head], [0.08, 0.24, 0.25, 0.24], MAIN)
    for layer, paint in enumerate([PATTERN, TRIM, PATTERN, ACCENT]):
        radius = shell * (1 - 0.24 * layer)
        kit.ball((-0.1, 0, shell + 0.05), (radius, 0.3 + 0.07 * layer, radius), paint)
    stalk = np.add(head, (0.1, 0.2, kit.about(0.5)))
    kit.tube([head, stalk], 0.045, ACCENT, pair=True)
    kit.ball(stalk, 0.12, WHITE, pair=True)
    kit.ball(np.add(stalk, (0.08, 0, 0)), 0.065, DARK, pair=True)


def _sitting(kit: Kit) -> tuple[np.ndarray, float]:
    """A plush body. Returns its head's centre and radius."""
    girth, size, reach = kit.about(0.52, 0.15), kit.about(0.46, 0.15), kit.about(0.25, 1)
    kit.ball((0, 0, 0), (0.9 * girth, girth, 0.64), PATTERN)
    head = np.array([0.04, 0, 0.5 + size])
    kit.ball(head, size, MAIN)
    kit.eyes(head, size)
    kit.ball(np.add(head, (0.8 * size, 0, -0.12)), (0.19, 0.2, 0.15), TRIM)
    kit.ball(np.add(head, (0.8 * size + 0.18, 0, -0.07)), 0.06, DARK)
    kit.tube([(0, 0.7 * girth, 0.33), (0.3, girth + 0.3, reach)], 0.16, MAIN, pair=True)
    kit.tube([(0.1, 0.25, -0.42), (0.62, 0.48, -0.46)], 0.2, MAIN, pair=True)
    kit.ball((0.76, 0.53, -0.42), (0.09, 0.18, 0.22), ACCENT, turn=(0, 0, 22), pair=True)
    return head, size


def teddy(kit: Kit) -> None:
    (head, size), ear = _sitting(kit), kit.about(0.2)
    kit.ball(np.add(head, (0, 0.72 * size, 0.8 * size)), (0.1, ear, ear), TRIM, pair=True)
    kit.rod((0.4, 0, 0.5), (0.4, 0.27, 0.5), [0.03, 0.13], ACCENT, pair=True)


def rabbit(kit: Kit) -> None:
    (head, size), ear, turn = _sitting(kit), kit.about(0.48), (-kit.about(14, 0.7), 0, 0)
    at = np.add(head, (0, 0.27, size + 0.7 * ear))
    kit.ball(at, (0.08, 0.16, ear), MAIN, turn=turn, pair=True)
    kit.ball(np.add(at, (0.04, 0, 0)), (0.06, 0.1, 0.75 * ear), ACCENT, turn=turn, pair=True)
    kit.ball((-0.52, 0, -0.35), 0.2, WHITE)


def octopus(kit: Kit) -> None:
    size, reach, curl = kit.about(0.58, 0.15), kit.about(1.05, 0.15), kit.about(0.3, 0.8)
    kit.ball((0, 0, 0.5), (size, size, 1.1 * size), PATTERN)
    kit.eyes((0, 0, 0.35), size)
    for arm, angle in enumerate(np.arange(0.5, 8) * np.pi / 4):
        bends = [(0.3, 0.1), (0.55 * reach, -0.28), (0.85 * reach, -0.33), (reach, curl - 0.33)]
        path = [(out * np.cos(angle), out * np.sin(angle), z) for out, z in bends]
        kit.tube(path, [0.18, 0.08], TRIM if arm % 2 else MAIN)
        kit.ball(path[-1], 0.11, ACCENT)
