"""What a method works with during one step: the exposure, and a model that it can train."""

from collections.abc import Collection, Hashable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple

import jax
import numpy as np
from flax import nnx

from jaxinc.classify import memory
from jaxinc.classify.batches import Loader
from jaxinc.classify.by_class import ByClass, grow_state, pad_for_loss
from jaxinc.classify.classifiers import NearestMean
from jaxinc.classify.model import CLASSIFIERS, ClassifierModel
from jaxinc.classify.network import HEAD, Network
from jaxinc.classify.objective import ClassifierObjective, Context, Loss
from jaxinc.core import learner as base
from jaxinc.data.images import Image
from jaxinc.data.loading import chunks
from jaxinc.data.records import Example, by_class
from jaxinc.errors import UserError
from jaxinc.nn.state import Arrays, get_arrays
from jaxinc.train.gradients import sum_squared_gradients
from jaxinc.train.snapshots import compute_once
from jaxinc.utils.arithmetic import ceil_div
from jaxinc.utils.progress import track

_BLOCK = 2048  # images whose features are held at once


@dataclass(frozen=True)
class Exposure:
    """What one step shows.

    Attributes:
        examples: The labelled images, grouped by class.
        negatives: Patches that show no class, where the source offers them.
        classes: Those that it shows, new or returning.
        moved: For its images that were learned under another class, that class by digest. It is
            None for one that has been forgotten.
        features: Each image's features by digest, if the model before the step has computed them.
    """

    examples: list[Example]
    negatives: list[Example]
    classes: list[str]
    moved: Mapping[bytes, str | None] = field(default_factory=dict)
    features: Mapping[bytes, np.ndarray] | None = None

    @classmethod
    def from_examples(cls, examples: Sequence[Example], **others: Any) -> "Exposure":
        """Group `examples` by class, so that the order in which they come changes nothing."""
        groups = by_class(examples)
        ordered = [example for group in groups.values() for example in group]
        negatives = [Example(e.negative, None) for e in ordered if e.negative is not None]
        return cls(ordered, negatives, list(groups), **others)


class Block(NamedTuple):
    """The features of some of an exposure's images, and what they change in sums by class."""

    features: np.ndarray  # [n, d]
    changes: np.ndarray  # [n, classes]: +1 at an image's class, -1 at one that it has moved from
    fresh: np.ndarray  # bool [n]: never learned before, under any class


class Learner(base.Learner[ClassifierModel]):
    """A working copy of a classifier that already has a slot for every class of the exposure.

    Attributes:
        classes: The names by slot, the new ones last.
        slots: The slot of each name.
        network: The network as it now stands.
        memory: The exemplars' images by class.
    """

    transient = (Exposure,)

    def __init__(
        self, model: ClassifierModel, exposure: Exposure, scratch: Path | None = None
    ) -> None:
        super().__init__(model, scratch)
        self.classes = [*model.classes, *(c for c in exposure.classes if c not in model.classes)]
        self.slots = {name: slot for slot, name in enumerate(self.classes)}
        self.memory, self._extras = model.memory, dict(model.extras)
        self.network, self._exposure = model.network, exposure
        for slot in range(len(model.classes), len(self.classes)):
            self.network = self.network.add_row(slot, self.rng("head", self.step, slot))
        if mean := self.network.mean_image:
            mean = mean.add([example.image for example in exposure.examples])
            self.network = replace(self.network, mean_image=mean)

    @property
    def head(self) -> np.ndarray:
        """The linear head's rows for the known classes, [classes, d]."""
        return self.network.head[: len(self.classes)]

    @property
    def params(self) -> Arrays:
        """The parameters under the paths that a loss sees. `head.weights` is a `ByClass`."""
        module = self.network.build(self.settings.precision)
        return get_arrays(module, nnx.Param) | {HEAD: ByClass(self.head)}

    @property
    def exemplars(self) -> list[Example]:
        """Those in the memory, each with the arrays that were attached to it as its `extras`."""
        return [
            Example(image, name, extras=self._extras.get(image.digest, {}))
            for name, images in self.memory.items()
            for image in images
        ]

    def attach(self, examples: Sequence[Example], **arrays: Sequence[Any]) -> None:
        """Keep arrays with `examples` for as long as they are exemplars.

        Args:
            examples: n examples.
            **arrays: For each name, n arrays of one shape, or n `ByClass`.
        """
        for example, *values in zip(examples, *arrays.values(), strict=True):
            own = self._extras.get(digest := example.image.digest, {})
            self._extras[digest] = {**own, **dict(zip(arrays, values, strict=True))}

    def features(self, images: Sequence[Image], mirror: bool = False) -> np.ndarray:
        """Return the features [n, d] of `images` or their mirror images, in evaluation mode."""
        return self.network.features(images, self.settings, mirror)

    def fit(
        self,
        examples: Sequence[Example],
        loss: Loss,
        *,
        distil: Collection[str] = (),
        teacher: Network | None = None,
        replay: Sequence[Example] = (),
        context: Any = None,
        epochs: int | None = None,
        lr: float | None = None,
        **constants: Hashable,
    ) -> None:
        """Train the network to minimise `loss(outputs, **constants)`, with a fresh optimiser.

        Args:
            examples: What each epoch goes through once. Without any, nothing happens.
            loss: Gets `Outputs`, and returns a term or a dictionary of named terms. A term is a
                value for each row, a scalar, or values and a mask of the rows to average over. It
                is compiled once for each set of constants, so define it at module level.
            distil: The classes to take from the teacher. Without any, the teacher does not run.
            teacher: By default, the network before this step.
            replay: Each batch also gets `batch_size` of these, drawn at random.
            context: A tree of arrays and `ByClass`, which the loss sees as `outputs.context`.
            epochs: In place of the setting.
            lr: In place of the setting.
            **constants: Numbers, text and other hashable arguments of `loss`.
        """
        if not examples:
            return
        settings, module = self.settings, self.network.build(self.settings.precision)
        loader = self._make_loader(examples, replay, settings.batch_size)
        self._train(
            module,
            ClassifierObjective(settings.augment, loss, tuple(constants.items())),
            loader.epoch,
            self._make_context(distil, teacher or self.before.network, context),
            lr=lr or settings.lr,
            epochs=settings.epochs if epochs is None else epochs,
            updates_per_epoch=loader.updates,
        )
        self.network = self.network.update(module)

    def squared_gradients(self, examples: Sequence[Example], loss: Loss) -> Arrays:
        """Return the mean over `examples` of the square of each one's gradient, shaped as `params`.

        With `softmax_loss`, this is the diagonal of the empirical Fisher information. The network
        runs in evaluation mode, on images that are not augmented.
        """
        module = self.network.build(self.settings.precision)
        module.eval()
        loader = self._make_loader(examples, (), jax.device_count())
        readers = track(loader.epoch(self.rng("gradients")), "gradients", loader.updates)
        sums = sum_squared_gradients(
            module,
            ClassifierObjective("none", loss),
            (read() for read in readers),
            self._make_context((), self.network, None),
        )
        means = {name: total / len(examples) for name, total in sums.items()}
        return means | {HEAD: ByClass(means[HEAD][: len(self.classes)])}

    def _make_loader(
        self, examples: Sequence[Example], replay: Sequence[Example], batch_size: int
    ) -> Loader:
        capacity, size = len(self.network.head), self.settings.image_size
        return Loader(examples, replay, self.slots, capacity, size, batch_size)

    def _make_context(self, distil: Collection[str], teacher: Network, own: Any) -> Context:
        capacity = len(self.network.head)
        columns = np.arange(capacity)[None]
        return Context(
            known=columns < len(self.classes),
            distilled=np.isin(columns, [self.slots[name] for name in distil]),
            teacher=teacher.arrays(capacity) if distil else None,
            own=pad_for_loss(own, capacity),
        )

    def herd(self) -> None:
        """Share the budget among the classes, and choose the exemplars of those that are shown.

        The candidates are the exposure and the exemplars from before it, however often this runs.
        """
        shown = by_class(self._exposure.examples)
        self.memory = memory.rebuild(
            self.before.memory,
            {name: [e.image for e in examples] for name, examples in shown.items()},
            memory.quota(self.settings.memory, len(self.classes)),
            self.features,
            self.settings.image_size,
        )

    def mean_of_exemplars(self) -> NearestMean:
        """Return iCaRL's classifier for the exemplars and the network as they now stand."""
        return memory.mean_of_exemplars(self.memory, self.classes, self.features)

    def blocks(self) -> Iterator[Block]:
        """Yield the exposure's features in bounded pieces, for methods that keep running sums."""
        examples, moved = self._exposure.examples, self._exposure.moved
        computed = self._exposure.features
        total = ceil_div(len(examples), _BLOCK)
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
                features = partial(compute_once, place, features)
            yield Block(features(), changes, fresh)

    def run(self, method: Any) -> ClassifierModel:
        model, exposure = self.before, self._exposure
        if not exposure.examples:  # a frozen method has seen them all
            return model
        grow_state(method, len(self.classes))
        classifier = method.learn(self, exposure)
        if type(classifier) not in CLASSIFIERS:
            names = ", ".join(kind.__name__ for kind in CLASSIFIERS)
            raise UserError(f"{model.method}'s `learn` must return one of {names}")
        seen = dict(model.seen)
        for example in exposure.examples:  # an image keeps its class unless `learn` has moved it
            if (digest := example.image.digest) in exposure.moved or digest not in seen:
                seen[digest] = example.label
        after = replace(
            model,
            network=self.network,
            classes=tuple(self.classes),
            classifier=classifier,
            extras=self._extras,
            seen=seen,
        ).with_memory(self.memory)
        return replace(after, extras=after.codec.copy(dict(after.extras)))
