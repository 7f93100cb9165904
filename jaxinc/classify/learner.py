"""What a method works with during one step: the exposure, and a model that it can train."""

from collections.abc import Callable, Collection, Hashable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import NamedTuple

import numpy as np
from jax import Array

from jaxinc.classify import memory
from jaxinc.classify.classifiers import NearestMean
from jaxinc.classify.model import Model
from jaxinc.classify.network import Network, feature_batches
from jaxinc.classify.objective import Batch, ClassifierObjective, Context
from jaxinc.data.images import Image
from jaxinc.data.loading import cache_pixels, chunks, decode
from jaxinc.data.records import Example, by_class
from jaxinc.engine.parallel import shard, share
from jaxinc.engine.snapshots import Snapshots, kept
from jaxinc.engine.training import Loader, train
from jaxinc.progress import track
from jaxinc.seeds import make_rng

_BLOCK = 2048


@dataclass(frozen=True)
class Exposure:
    examples: list[Example]
    negatives: list[Example]  # patches that show no class, where the source offers them
    classes: list[str]  # those that it shows, new or returning
    # Its images that were learned under another class, by digest: that class, None if forgotten.
    moved: Mapping[bytes, str | None]
    # Every image's features by digest, where the model from before the step has computed them.
    features: Mapping[bytes, np.ndarray] | None = None


class Block(NamedTuple):
    features: np.ndarray  # [n, features]
    changes: np.ndarray  # [n, classes]: +1 at an image's class, -1 at one that it has moved from
    fresh: np.ndarray  # [n], bool: never learned before, under any class


class Learner:
    """A working copy of a model that already has a slot for every class of the exposure."""

    def __init__(self, model: Model, exposure: Exposure, scratch: Path | None = None) -> None:
        self.before = model  # as the last step left it
        self.settings = model.settings
        self.step = model.steps + 1
        self.classes = [*model.classes, *(c for c in exposure.classes if c not in model.classes)]
        self.slots = {name: slot for slot, name in enumerate(self.classes)}
        self.memory = model.memory
        self.network = model.network
        for slot in range(len(model.classes), len(self.classes)):
            self.network = self.network.with_row(slot, self.rng("head", self.step, slot))
        if self.settings.normalize == "mean-image":
            normaliser = self.network.normaliser.including([e.image for e in exposure.examples])
            self.network = self.network._replace(normaliser=normaliser)
        self._exposure, self._scratch, self._stages = exposure, scratch, 0

    def rng(self, *purpose: int | str) -> np.random.Generator:
        """A generator that depends only on the seed and on `purpose`."""
        return make_rng(self.settings.seed, *purpose)

    @property
    def head(self) -> np.ndarray:
        """The head's rows for the known classes."""
        return self.network.head[: len(self.classes)]

    @property
    def exemplars(self) -> list[Example]:
        return memory.examples(self.memory)

    def features(self, images: Sequence[Image], mirror: bool = False) -> np.ndarray:
        """[n, features] from the network as it now stands, in evaluation mode."""
        return np.concatenate(list(feature_batches(self.network, self.settings, images, mirror)))

    def fit(
        self,
        examples: Sequence[Example],
        loss: Callable[..., Array],
        *,
        distil: Collection[str] = (),
        teacher: Network | None = None,
        epochs: int | None = None,
        lr: float | None = None,
        **constants: Hashable,
    ) -> None:
        """Train the network to minimise `loss(outputs, **constants)`, with a fresh optimiser.

        `distil` names the classes to take from `teacher`, by default the network before this
        step. A `loss` is compiled once for each set of constants, so define it at module level.
        """
        settings, network = self.settings, self.network
        self._stages += 1
        stage = self.step, self._stages
        images = cache_pixels([e.image for e in examples], settings.image_size)
        slots = np.array(
            [-1 if e.label is None else self.slots[e.label] for e in examples], np.int32
        )

        def load(rows: Sequence[int], keys: np.ndarray) -> tuple[Batch, np.ndarray]:
            own = list(share(rows, settings.batch_size))
            pixels = decode([images[row] for row in own], settings.image_size)
            return shard(Batch(pixels, slots[own], keys[own]), settings.batch_size)

        def batches(epoch: int) -> Iterator[Loader]:
            rng = self.rng("epoch", *stage, epoch)
            keys = rng.integers(1 << 32, size=(len(images), 2), dtype=np.uint32)
            for rows in chunks(rng.permutation(len(images)).tolist(), settings.batch_size):
                yield partial(load, rows, keys)

        def columns(names: Collection[str]) -> np.ndarray:
            return np.isin(np.arange(len(network.head)), [self.slots[name] for name in names])[None]

        teacher = teacher or self.before.network
        spare = len(network.head) - len(teacher.head)
        teacher = teacher._replace(head=np.pad(teacher.head, ((0, spare), (0, 0))))
        (params, head), stats = train(
            ClassifierObjective(
                settings.backbone,
                settings.augment,
                loss,
                tuple(constants.items()),
                settings.precision,
            ),
            (network.params, network.head),
            network.stats,
            Context(
                network.normaliser,
                columns(self.classes),
                columns(distil),
                teacher if distil else None,
            ),
            batches,
            -(-len(images) // settings.batch_size),
            settings.schedule(settings.epochs if epochs is None else epochs, lr or settings.lr),
            name=f"step {self.step}",
            snapshots=Snapshots(self._scratch / "{}-{}".format(*stage)) if self._scratch else None,
        )
        self.network = Network(params, stats, head, network.normaliser)

    def herd(self) -> None:
        """Share the budget among the classes, and choose the exposure's classes' exemplars.

        The candidates are the exposure and the exemplars from before it, however often this runs.
        """
        shown = by_class(self._exposure.examples)
        self.memory = memory.rebuilt(
            self.before.memory,
            {name: [e.image for e in examples] for name, examples in shown.items()},
            memory.quota(self.settings.memory, len(self.classes)),
            self.features,
            self.settings.image_size,
        )

    def mean_of_exemplars(self) -> NearestMean:
        return memory.mean_of_exemplars(self.memory, self.classes, self.features)

    def blocks(self) -> Iterator[Block]:
        """The exposure's features in bounded pieces, for methods that keep running sums."""
        examples, moved = self._exposure.examples, self._exposure.moved
        computed = self._exposure.features
        total = -(-len(examples) // _BLOCK)
        for index, block in enumerate(track(chunks(examples, _BLOCK), f"step {self.step}", total)):
            changes = np.zeros((len(block), len(self.classes)))
            for row, example in enumerate(block):
                for name, sign in (example.label, 1), (moved.get(example.image.digest), -1):
                    if name is not None:
                        changes[row, self.slots[name]] = sign
            fresh = np.array([e.image.digest not in moved for e in block])
            features = partial(self.features, [e.image for e in block])
            if computed:
                features = partial(np.stack, [computed[e.image.digest] for e in block])
            elif self._scratch and total > 1:
                place = self._scratch / f"{self.step}-{self._stages}-block-{index}"
                features = partial(kept, place, features)
            yield Block(features(), changes, fresh)
