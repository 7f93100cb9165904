"""Examples as the padded batches of a classifier's step."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from functools import partial
from typing import Any

import jax
import numpy as np

from jaxinc.classify.by_class import pad_for_loss
from jaxinc.classify.objective import Batch
from jaxinc.data.loading import cache_pixels, chunks, decode
from jaxinc.data.records import Example
from jaxinc.train.parallel import ShardedBatch, host_share, shard
from jaxinc.utils.arithmetic import ceil_div


class Loader:
    """Shuffles `examples` into batches, each of which also gets a random draw from `replay`.

    Args:
        examples: What an epoch goes through once.
        replay: What each batch draws as many rows from as it has examples when full.
        slots: Each class's column.
        capacity: The number of columns.
        image_size: The side of the images.
        batch_size: The examples in a batch, over all hosts.
    """

    def __init__(
        self,
        examples: Sequence[Example],
        replay: Sequence[Example],
        slots: Mapping[str, int],
        capacity: int,
        image_size: int,
        batch_size: int,
    ) -> None:
        every = [*examples, *replay]
        self._count, self._image_size, self._batch_size = len(examples), image_size, batch_size
        self._images = cache_pixels([example.image for example in every], image_size)
        self._slots = np.array([-1 if e.label is None else slots[e.label] for e in every], np.int32)
        self._rows = batch_size * (2 if replay else 1)
        self._extras = [pad_for_loss(dict(example.extras), capacity) for example in every]
        self._blanks = {k: np.zeros_like(v) for own in self._extras for k, v in own.items()}

    @property
    def updates(self) -> int:
        """The batches in an epoch."""
        return ceil_div(self._count, self._batch_size)

    def epoch(self, rng: np.random.Generator, _: int = 0) -> Iterator[Callable[[], ShardedBatch]]:
        """Yield a function that reads each batch. Every host draws the same random numbers."""
        keys = rng.integers(1 << 32, size=(self._count, 2), dtype=np.uint32)
        replay = np.arange(self._count, len(self._images))
        for rows in chunks(rng.permutation(self._count).tolist(), self._batch_size):
            drawn = rng.permutation(replay)[: self._batch_size].tolist()
            more = rng.integers(1 << 32, size=(len(drawn), 2), dtype=np.uint32)
            yield partial(self._read, [*rows, *drawn], np.concatenate([keys[rows], more]))

    def _read(self, rows: list[int], keys: np.ndarray) -> ShardedBatch:
        places = list(host_share(range(len(rows)), self._rows))
        own = np.array(rows)[places]

        def stack(name: str, blank: Any) -> np.ndarray:
            values = [self._extras[row].get(name, blank) for row in own]
            dtype = jax.dtypes.canonicalize_dtype(blank.dtype)
            return np.array(values, dtype).reshape(len(own), *blank.shape)

        batch = Batch(
            pixels=decode([self._images[row] for row in own], self._image_size),
            slots=self._slots[own],
            keys=keys[places],
            replayed=own >= self._count,
            extras={name: stack(name, blank) for name, blank in self._blanks.items()},
            valid=np.ones(len(own), bool),
        )
        return shard(batch, self._rows)
