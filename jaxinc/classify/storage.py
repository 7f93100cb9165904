"""A model as a manifest and arrays. docs/models.md describes the format."""

from collections.abc import Iterable
from typing import Any, NamedTuple

import numpy as np

from jaxinc.classify import memory
from jaxinc.classify.classifiers import Classifier, NearestMean, SigmoidHead, SoftmaxHead
from jaxinc.classify.model import Model
from jaxinc.classify.network import Network, Normaliser
from jaxinc.classify.ridge import RidgeClassifier
from jaxinc.classify.settings import Settings
from jaxinc.data.images import DIGEST_BYTES, ArrayImage
from jaxinc.engine.store import Store
from jaxinc.errors import UserError

_CLASSIFIERS: dict[str, type[Classifier]] = {
    cls.kind: cls for cls in (SoftmaxHead, SigmoidHead, NearestMean, RidgeClassifier)
}


class Stored(NamedTuple):
    model: Model
    generation: int
    run: str | None  # the run that wrote this generation, if one did
    notes: dict[str, Any]  # what that run has to record about the last step


def save(
    store: Store,
    model: Model,
    parent: int | None,
    run: str | None = None,
    notes: dict[str, Any] | None = None,
) -> int:
    if model.classifier is None or type(model.classifier) not in _CLASSIFIERS.values():
        names = ", ".join(cls.__name__ for cls in _CLASSIFIERS.values())
        raise UserError(f"{model.method}'s `learn` must return one of {names}")
    slots = {None: -1} | {name: slot for slot, name in enumerate(model.classes)}

    def table(digests: Iterable[bytes], names: Iterable[str | None]) -> dict[str, np.ndarray]:
        return {
            "digests": np.frombuffer(b"".join(digests), np.uint8).reshape(-1, DIGEST_BYTES),
            "slots": np.array([slots[name] for name in names], np.int32),
        }

    arrays = {
        "network": model.network._asdict() | {"normaliser": model.network.normaliser._asdict()},
        "classifier": vars(model.classifier),
        "seen": table(model.seen, model.seen.values()),
    }
    if exemplars := memory.examples(model.memory):
        arrays["memory"] = table([e.image.digest for e in exemplars], [e.label for e in exemplars])
        size = model.settings.image_size
        arrays["memory"]["pixels"] = np.stack([e.image.pixels(size) for e in exemplars])
    manifest = {
        "kind": "classifier",
        "method": model.method,
        "classifier": model.classifier.kind,
        "classes": model.classes,
        "steps": model.steps,
        "settings": model.settings.model_dump(mode="json"),
        "run": run,
        "notes": notes or {},
    }
    return store.write(manifest, arrays, parent)


def load(store: Store) -> Stored:
    with store.intact():
        return _stored(*store.read())


def _stored(generation: int, manifest: dict[str, Any], arrays: dict[str, Any]) -> Stored:
    classes = tuple(manifest["classes"])

    def rows(table: dict[str, Any]) -> list[tuple[bytes, Any]]:
        pairs = zip(table["digests"], table["slots"], strict=True)
        return [(digest.tobytes(), classes[slot] if slot >= 0 else None) for digest, slot in pairs]

    exemplars: memory.Memory = {}
    if "memory" in arrays:
        for (digest, name), pixels in zip(
            rows(arrays["memory"]), arrays["memory"]["pixels"], strict=True
        ):
            exemplars.setdefault(name, []).append(ArrayImage(pixels, "exemplar", digest))
    network = arrays["network"]
    model = Model(
        method=manifest["method"],
        settings=Settings.model_validate(manifest["settings"]),
        network=Network(**network | {"normaliser": Normaliser(**network["normaliser"])}),
        classes=classes,
        classifier=_CLASSIFIERS[manifest["classifier"]](**arrays["classifier"]),
        memory=exemplars,
        seen=dict(rows(arrays["seen"])),
        steps=manifest["steps"],
    )
    return Stored(model, generation, manifest["run"], manifest.get("notes", {}))
