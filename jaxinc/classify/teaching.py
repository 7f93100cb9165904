"""One step of learning, and the bookkeeping around it that is the same for every method."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
import pydantic

from jaxinc.classify.learner import Exposure, Learner
from jaxinc.classify.memory import quota
from jaxinc.classify.method import Method
from jaxinc.classify.model import Model
from jaxinc.classify.network import initial_network
from jaxinc.classify.settings import Settings
from jaxinc.config import merge, suggest
from jaxinc.data.loading import digests
from jaxinc.data.records import Example, by_class
from jaxinc.errors import UserError
from jaxinc.nn.vit import TRANSFORMERS


def settings_for(method: Method, *layers: Mapping[str, Any]) -> Settings:
    """The method's defaults under `layers`, with its own options cast to their defaults' types."""
    settings = Settings.parse(merge(method.defaults, *layers))
    if method.frozen and settings.normalize == "mean-image":
        raise UserError("a frozen backbone needs inputs that never change: set normalize=imagenet")
    if settings.backbone in TRANSFORMERS and not method.frozen:  # even at lr=0.0001
        raise UserError(
            f"training by SGD ruins {settings.backbone}'s features: use ridge or ncm, or a ResNet"
        )
    declared, options = merge(method.defaults).get("options", {}), {}
    for key, value in settings.options.items():
        if key not in declared:
            hint = suggest(key, declared) if declared else "this method has no options"
            raise UserError(f"unknown setting options.{key}: {hint}")
        kind = type(declared[key])
        try:
            options[key] = pydantic.TypeAdapter(kind).validate_python(value)
        except pydantic.ValidationError:
            raise UserError(
                f"options.{key}={value}: give a value of type {kind.__name__}"
            ) from None
    return settings.model_copy(update={"options": options})


def unlearned(model: Model, examples: Sequence[Example]) -> list[Example]:
    """Those that the model has not learned, or has learned under another class; each once."""
    pairs = dict(zip(digests([e.image for e in examples]), examples, strict=True))
    return [example for digest, example in pairs.items() if model.seen.get(digest) != example.label]


def afresh(model: Model, examples: Sequence[Example]) -> Model:
    """Where a method that is not incremental starts from, to learn `examples` alone."""
    if not model.steps:
        return model
    present = {example.image.digest for example in examples}
    if any(name is not None and digest not in present for digest, name in model.seen.items()):
        raise UserError(
            f"{model.method} learns from all data at once: "
            "pass data that also holds the images that the model has learned"
        )
    return Model(model.method, model.settings, initial_network(model.settings), steps=model.steps)


def teach(
    model: Model,
    method: Method,
    examples: Sequence[Example],
    scratch: Path | None = None,
    features: Mapping[bytes, np.ndarray] | None = None,
) -> Model:
    """The model after one more step. `scratch` is where a long step may save its progress.

    `features` are the model's own for the examples, by digest. They hold only if it is frozen.
    """
    features = features if method.frozen else None
    if method.frozen:
        examples = unlearned(model, examples)
        if not examples:
            return replace(model, steps=model.steps + 1)
    groups = by_class(examples)  # so that the order in which classes are listed changes nothing
    examples = [example for group in groups.values() for example in group]
    labels = dict(
        zip(digests([e.image for e in examples]), (e.label for e in examples), strict=True)
    )

    model = _released(model, labels)
    moved = {d: model.seen[d] for d, name in labels.items() if model.seen.get(d, name) != name}
    negatives = [Example(e.negative, None) for e in examples if e.negative is not None]
    exposure = Exposure(list(examples), negatives, list(groups), moved, features)
    learner = Learner(model, exposure, scratch)
    if method.rehearses:
        quota(model.settings.memory, len(learner.classes))
    classifier = method.learn(learner, exposure)
    return replace(
        model,
        network=learner.network,
        classes=tuple(learner.classes),
        classifier=classifier,
        memory=learner.memory,
        seen={**model.seen, **labels},
        steps=learner.step,
    )


def _released(model: Model, labels: Mapping[bytes, str | None]) -> Model:
    """Without the exemplars that `labels` move to another class, or the classes left empty."""
    staying = {name for digest, name in model.seen.items() if labels.get(digest, name) == name}
    for name in set(model.classes) - staying:
        model = model.without(name)
    memory = {
        name: [image for image in images if labels.get(image.digest, name) == name]
        for name, images in model.memory.items()
    }
    for name, images in memory.items():
        if not images and name not in labels.values():
            raise UserError(
                f"every exemplar of {name} has moved to another class: "
                f"`jaxinc forget` {name}, then learn it again"
            )
    return replace(model, memory=memory)
