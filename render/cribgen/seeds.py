"""Randomness as a function of what it is for, so that the order of the work cannot matter."""

import hashlib
import json

import numpy as np


def generator(*purpose: int | str) -> np.random.Generator:
    return np.random.default_rng(list(hashlib.sha256(json.dumps(purpose).encode()).digest()))
