"""A classifier's whole state, and its stored form."""

from collections import Counter
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import asdict, dataclass, field, replace
from functools import cached_property
from typing import Any, Self

import jax
import numpy as np

from jaxinc.classify import classifiers
from jaxinc.classify.by_class import ByClass, ClassChange
from jaxinc.classify.classifiers import Classifier
from jaxinc.classify.memory import Memory
from jaxinc.classify.module import ImageClassifier
from jaxinc.classify.network import MeanImage, Network
from jaxinc.classify.ridge import RidgeClassifier
from jaxinc.classify.settings import Settings
from jaxinc.core.model import Model
from jaxinc.core.names import FormerNames, record_removal, record_rename
from jaxinc.core.state import Codec
from jaxinc.data.crib import crop_to_boxes
from jaxinc.data.images import DIGEST_BYTES, ArrayImage, Image
from jaxinc.data.records import Example, class_name
from jaxinc.data.sources import Pictures
from jaxinc.errors import UserError
from jaxinc.nn.factory import BackboneConfig
from jaxinc.store.generations import Groups
from jaxinc.utils.names import find_name, require_distinct

CLASSIFIERS: tuple[type[Classifier], ...] = (
    classifiers.SoftmaxHead,
    classifiers.BiasedSoftmaxHead,
    classifiers.SigmoidHead,
    classifiers.NearestMean,
    RidgeClassifier,
)


def refuse_box_options(**options: object) -> None:
    """Raise `UserError` for any of `options` that is not None."""
    for name, value in options.items():
        if value is not None:
            raise UserError(f"--{name.replace('_', '-')} is for detection: drop it")


def _as_name(label: object) -> str:
    if not isinstance(label, str | int | np.integer):
        raise UserError(f"the class ({type(label).__name__}) is not a name: pass text or a number")
    return class_name(label)


@dataclass(frozen=True, repr=False, eq=False, kw_only=True)
class ClassifierModel(Model):
    """A classifier, as `jaxinc.load` returns it.

    Attributes:
        network: The backbone, and the linear head that training uses.
        classes: The names by slot.
        classifier: From features to scores. None before the first step.
        memory: The exemplars by class, the most representative first.
        extras: The arrays that its method keeps with each exemplar, by digest and name.
        seen: The class of each image that it has learned, by digest; None once that is forgotten.
        former_names: What its classes were called before they were renamed.
    """

    kind = "classifier"
    settings: Settings
    network: Network
    classes: tuple[str, ...] = ()
    classifier: Classifier | None = None
    memory: Memory = field(default_factory=dict)
    extras: Mapping[bytes, Mapping[str, Any]] = field(default_factory=dict)
    seen: Mapping[bytes, str | None] = field(default_factory=dict)
    former_names: FormerNames = field(default_factory=dict)

    @cached_property
    def module(self) -> ImageClassifier:
        """An `ImageClassifier` in evaluation mode, whose logits decide as `predict` does.

        It is a copy, so training it leaves the model alone.
        """
        module = self.network.build(self.settings.precision, self.classifier)
        module.classes = self.classes
        module.eval()
        return jax.tree.map(jax.numpy.asarray, module)

    @property
    def codec(self) -> Codec:
        records = ByClass, Example, Network, BackboneConfig, MeanImage, *CLASSIFIERS
        return Codec(records, lambda image: image.pixels(self.settings.image_size))

    def feature_batches(self, images: Sequence[Image]) -> Iterator[np.ndarray]:
        """Yield the features of `images`, [batch, d] at a time."""
        return self.network.feature_batches(images, self.settings)

    def features(self, images: Pictures, mirror: bool = False) -> np.ndarray:
        """Return the features [n, d] of `images`, or with `mirror` of their mirror images."""
        return self.network.features(crop_to_boxes(self.open_images(images)), self.settings, mirror)

    def has_learned(self, digest: bytes) -> bool:
        return digest in self.seen

    def classify(self, features: np.ndarray) -> list[tuple[str, float]]:
        """Return the best class and its score for each row of `features` [n, d]."""
        assert self.classifier is not None
        width = self.network.head.shape[1]
        try:
            features = np.asarray(features, np.float64)
        except (TypeError, ValueError):
            raise UserError(f"the features are no array of numbers: pass [n, {width}]") from None
        if features.shape[1:] != (width,):
            raise UserError(f"the features have shape {features.shape}: pass [n, {width}]")
        logits = self.classifier.logits(features)
        rows = zip(logits.argmax(1), self.classifier.scores(logits), strict=True)
        return [(self.classes[slot], float(scores[slot])) for slot, scores in rows]

    def predict(self, images: Pictures) -> list[tuple[str, float]]:
        """Return the best class and its score for each of `images`, given as to `predict`."""
        batches = self.feature_batches(crop_to_boxes(self.open_images(images)))
        return [row for batch in batches for row in self.classify(batch)]

    def with_memory(self, memory: Memory) -> Self:
        """Return it with these exemplars, and without the extras of any others."""
        kept = {image.digest for images in memory.values() for image in images}
        extras = {digest: arrays for digest, arrays in self.extras.items() if digest in kept}
        return replace(self, memory=memory, extras=extras)

    def rename(self, old: str, new: str, task: str | None = None) -> Self:
        refuse_box_options(task=task)
        old, new = _as_name(old), _as_name(new)
        find_name(self.classes, old, "class")
        require_distinct([*self.classes, new])
        return replace(
            self,
            classes=tuple(new if name == old else name for name in self.classes),
            memory={new if name == old else name: kept for name, kept in self.memory.items()},
            seen={digest: new if name == old else name for digest, name in self.seen.items()},
            former_names=record_rename(self.former_names, old, new),
            state=ClassChange(self.classes, old, new).apply(dict(self.state)),
        )

    def forget(self, name: str, task: str | None = None) -> Self:
        refuse_box_options(task=task)
        if self.classes == (name := _as_name(name),):
            raise UserError(f"{name} is the model's only class: delete its folder instead")
        return self.remove_class(name)

    def remove_class(self, gone: str) -> Self:
        """Return it without a class, even its last. The class's images count as new again."""
        slot = find_name(self.classes, gone, "class")
        digests = {digest for digest, name in self.seen.items() if name == gone}
        change = ClassChange(self.classes, gone, None, digests)
        smaller = replace(
            self,
            classes=self.classes[:slot] + self.classes[slot + 1 :],
            network=self.network.remove_row(slot),
            classifier=self.classifier and self.classifier.remove_class(slot),
            extras={digest: change.apply(dict(own)) for digest, own in self.extras.items()},
            seen={**self.seen, **dict.fromkeys(digests)},
            former_names=record_removal(self.former_names, gone),
            state=change.apply(dict(self.state)),
        )
        return smaller.with_memory({k: kept for k, kept in self.memory.items() if k != gone})

    def describe(self) -> dict[str, Any]:
        assert self.classifier is not None
        counts = Counter(self.seen.values())
        return {
            "method": self.method,
            "classifier": self.classifier.kind,
            "steps": self.steps,
            "images": sum(counts[name] for name in self.classes),
            "exemplars": sum(map(len, self.memory.values())),
            "classes": {name: counts[name] for name in self.classes},
            "former_names": dict(self.former_names),
            "settings": self.settings.model_dump(mode="json"),
        }

    def pack(self) -> tuple[dict[str, Any], Groups]:
        assert self.classifier is not None
        slots = {None: -1} | {name: slot for slot, name in enumerate(self.classes)}

        def pack_table(digests: Iterable[bytes], names: Iterable[str | None]) -> dict[str, Any]:
            return {
                "digests": np.frombuffer(b"".join(digests), np.uint8).reshape(-1, DIGEST_BYTES),
                "slots": np.array([slots[name] for name in names], np.int32),
            }

        network = self.network
        arrays = {
            "backbone": network.backbone,
            "head": {"weights": network.head},
            "mean_image": network.mean_image._asdict() if network.mean_image else {},
            **{f"classifier.{k}": {k: array} for k, array in vars(self.classifier).items()},
            "seen": pack_table(self.seen, self.seen.values()),
        }
        if rows := [(name, image) for name, kept in self.memory.items() for image in kept]:
            names, images = zip(*rows, strict=True)
            pixels = np.stack([image.pixels(self.settings.image_size) for image in images])
            arrays["memory"] = pack_table([i.digest for i in images], names) | {"pixels": pixels}
        extras, arrays["extras"] = self.codec.encode(dict(self.extras))
        manifest = {
            "backbone": asdict(network.config),
            "classifier": self.classifier.kind,
            "classes": self.classes,
            "former_names": dict(self.former_names),
            "extras": extras,
        }
        return manifest, arrays

    @classmethod
    def unpack(cls, manifest: dict[str, Any], arrays: Groups) -> Self:
        classes = tuple(manifest["classes"])

        def unpack_table(table: dict[str, Any]) -> list[tuple[bytes, Any]]:
            pairs = zip(table["digests"], table["slots"], strict=True)
            return [(digest.tobytes(), classes[k] if k >= 0 else None) for digest, k in pairs]

        memory: Memory = {}
        if table := arrays.get("memory"):
            for (digest, name), pixels in zip(unpack_table(table), table["pixels"], strict=True):
                memory.setdefault(name, []).append(ArrayImage(pixels, "exemplar", digest))
        kind = {kind.kind: kind for kind in CLASSIFIERS}[manifest["classifier"]]
        parts = (part for group, part in arrays.items() if group.startswith("classifier."))
        model = cls(
            method=manifest["method"],
            settings=Settings.restore(manifest["settings"]),
            steps=manifest["steps"],
            network=Network(
                BackboneConfig.from_json(manifest["backbone"]),
                arrays.get("backbone", {}),
                arrays["head"]["weights"],
                MeanImage(**arrays["mean_image"]) if "mean_image" in arrays else None,
            ),
            classes=classes,
            classifier=kind(**{name: array for part in parts for name, array in part.items()}),
            memory=memory,
            seen=dict(unpack_table(arrays["seen"])),
            former_names=dict(manifest["former_names"]),
        )
        return replace(
            model, extras=model.codec.decode(manifest["extras"], arrays.get("extras", {}))
        )
