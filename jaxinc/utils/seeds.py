"""Randomness as a function of the seed and of what it is for, so there is no state to save."""

import zlib

import numpy as np


def make_rng(seed: int, *purpose: int | str) -> np.random.Generator:
    """Return an independent generator for each `purpose`, such as `("shuffle", step, epoch)`."""
    words = [zlib.crc32(p.encode(errors="replace")) if isinstance(p, str) else p for p in purpose]
    return np.random.default_rng(np.random.SeedSequence(seed, spawn_key=words))
