"""CRIB data as a TFDS builder. Importing this module registers the name `crib`."""

import hashlib
import os
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

import numpy as np
import tensorflow_datasets as tfds

from jaxinc.data.crib import read_crib
from jaxinc.data.loading import digests
from jaxinc.data.patch_pipeline import read_patches
from jaxinc.data.patches import Patch
from jaxinc.data.records import UNSPLIT, Example
from jaxinc.errors import UserError


class Crib(tfds.core.GeneratorBasedBuilder):  # type: ignore[misc]
    """A TFDS builder with a record for each frame of a CRIB render.

    A record has `image` and `negative`, both uint8 [size, size, 3], and `has_negative`, `label`,
    `clip` and `frame`. `jaxinc.data.crib_dataset` gives the same patches without a prepared copy.

    Args:
        source: The folder of the render.
        size: The side of the square that each patch is stretched to, in pixels.
        **options: Passed to `tfds.core.GeneratorBasedBuilder`.
    """

    VERSION = tfds.core.Version("1.0.0")

    def __init__(self, *, source: str | os.PathLike[str], size: int = 224, **options: Any) -> None:
        if not Path(source).is_dir():
            raise UserError(f"{source} is not a folder: pass source=, the folder of a CRIB render")
        self._splits, self._size = read_crib(Path(source)).splits, size
        # TFDS finds prepared data by name alone, so the name includes a hash of the frames.
        fingerprint = hashlib.sha256()
        for split, examples in self._splits.items():
            for digest, example in zip(digests([e.image for e in examples]), examples, strict=True):
                fingerprint.update(ascii((split, example.clip, digest)).encode())
        config = tfds.core.BuilderConfig(name=f"{size}px-{fingerprint.hexdigest()[:16]}")
        super().__init__(**options | {"config": config})

    def _info(self) -> Any:
        names = sorted({e.label or "" for examples in self._splits.values() for e in examples})
        shape = self._size, self._size, 3
        features = {
            "image": tfds.features.Image(shape=shape),
            "negative": tfds.features.Image(shape=shape),
            "has_negative": tfds.features.Scalar(dtype=np.bool_),
            "label": tfds.features.ClassLabel(names=names),
            "clip": tfds.features.Text(),
            "frame": tfds.features.Text(),
        }
        return tfds.core.DatasetInfo(
            builder=self,
            description="Exposures, as in Incremental Object Learning from Contiguous Views.",
            features=tfds.features.FeaturesDict(features),
            supervised_keys=("image", "label"),
            disable_shuffling=True,  # a clip's frames stay together and in order
        )

    def _split_generators(self, dl_manager: Any) -> dict[str, Any]:
        return {
            "train" if split == UNSPLIT else split: self._generate_examples(examples)
            for split, examples in self._splits.items()
        }

    def _generate_examples(self, examples: Sequence[Example]) -> Iterator[tuple[int, Any]]:
        frames = [e.image.frame for e in examples if isinstance(e.image, Patch)]
        pairs = zip(examples, read_patches(frames, self._size), strict=True)
        for key, (example, (positive, negative)) in enumerate(pairs):
            record = {
                "image": positive,
                "negative": negative if example.negative else np.zeros_like(negative),
                "has_negative": bool(example.negative),
                "label": example.label,
                "clip": example.clip,
                "frame": Path(example.image.name).name,
            }
            yield key, record
