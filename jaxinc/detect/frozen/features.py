"""The backbone's maps of a lesson's images, computed once. What outgrows memory goes to disk."""

import shutil
from collections.abc import Sequence
from math import prod
from pathlib import Path
from tempfile import SpooledTemporaryFile, gettempdir
from threading import Lock

import numpy as np

from jaxinc.data.images import Picture
from jaxinc.detect.frozen import inference, tiling
from jaxinc.detect.network import Network
from jaxinc.errors import UserError
from jaxinc.nn.precision import Precision
from jaxinc.train import parallel

RESIDENT_BYTES = 768 << 20
_DTYPE = np.dtype(np.float16)


class FeatureCache:
    """Maps by image, at one scale. Close it to free them.

    Args:
        network: The backbone.
        scale: The images' short side.
        precision: The type in which the backbone computes.
        near: A path on the disk that takes the maps once they are too many. The file has no name,
            so nothing is left of it even after a crash.
    """

    def __init__(
        self, network: Network, scale: int, precision: Precision, near: Path | None
    ) -> None:
        self._network, self._scale, self._precision = network, scale, precision
        self.channels = network.build(None).feature.channels
        self._folder = next(filter(Path.is_dir, near.parents)) if near else Path(gettempdir())
        self._file = SpooledTemporaryFile(RESIDENT_BYTES, dir=str(self._folder))  # noqa: SIM115
        self._offsets: dict[tuple[bytes, bool], int] = {}
        self._bytes, self._lock = 0, Lock()

    def close(self) -> None:
        """Free the memory or the disk."""
        self._file.close()

    def measure(self, image: Picture) -> tuple[int, int]:
        """Return the columns and rows of the map of `image`."""
        return tiling.choose_grid(image.size, self._scale, self._network.stride)

    def has(self, image: Picture, mirrored: bool = False) -> bool:
        """Return whether it holds the map of `image`, or of its mirror image."""
        return (image.digest, mirrored) in self._offsets

    def add(self, images: Sequence[Picture], mirrored: bool = False) -> None:
        """Compute the maps of those of `images` that it does not hold yet."""
        new = list({one.digest: one for one in images if not self.has(one, mirrored)}.values())
        needed = sum(prod(self.measure(one)) for one in new) * self.channels * _DTYPE.itemsize
        free = shutil.disk_usage(self._folder).free
        if self._bytes + needed > RESIDENT_BYTES and needed > free:
            raise UserError(
                f"the images' features need {needed / 1e9:.1f} GB, and the model's disk has "
                f"{free / 1e9:.1f} GB free: make room, lower scale, or learn the data in parts"
            )

        def compute(batch: list[Picture]) -> list[np.ndarray]:
            maps = inference.compute_maps(
                self._network, batch, self._scale, self._precision, mirrored
            )
            return list(parallel.gather(maps, len(batch)).astype(_DTYPE))

        self._network.replicate(self._precision)  # once, before threads ask for it
        self._file.seek(self._bytes)
        for row, features in inference.map_images(compute, new, "features"):
            self._offsets[new[row].digest, mirrored] = self._bytes
            self._bytes += self._file.write(features.tobytes())

    def read(self, image: Picture, mirrored: bool = False, rows: range | None = None) -> np.ndarray:
        """Return some `rows` of an image's map, by default all: float16 [h, w, channels]."""
        columns, height = self.measure(image)
        rows, row_bytes = rows or range(height), columns * self.channels * _DTYPE.itemsize
        with self._lock:
            self._file.seek(self._offsets[image.digest, mirrored] + rows.start * row_bytes)
            content = self._file.read(len(rows) * row_bytes)
        return np.frombuffer(content, _DTYPE).reshape(len(rows), columns, self.channels)
