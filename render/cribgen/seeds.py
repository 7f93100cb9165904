"""Random number generators derived from keys, so that the order of the jobs changes nothing."""

import hashlib
import json

import numpy as np


def derive_rng(*key: int | str) -> np.random.Generator:
    """Return a generator that is seeded with the SHA-256 hash of `key`.

    Args:
        *key: What the numbers are for, such as `"clip", seed, "train_data/duck-000/0"`. Changing
            any part of a key, even its spelling, changes the rendered data.
    """
    return np.random.default_rng(list(hashlib.sha256(json.dumps(key).encode()).digest()))
