"""Opening a model of either kind, to use it or to change it."""

import os
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

from jaxinc.classify.model import ClassifierModel
from jaxinc.classify.problem import CLASSIFICATION
from jaxinc.core.model import Model
from jaxinc.core.problem import Problem
from jaxinc.core.storage import load_model
from jaxinc.data.records import BoxedDataset, Dataset
from jaxinc.data.sources import PathLike
from jaxinc.detect.model import DetectorModel
from jaxinc.detect.problem import DETECTION
from jaxinc.errors import UserError
from jaxinc.nn.factory import Factory
from jaxinc.store.generations import Store
from jaxinc.utils import plugins

type AnyModel = ClassifierModel | DetectorModel
type ModelLike = AnyModel | PathLike  # what `load` returned, or a model's folder

PROBLEMS: tuple[Problem[Any, Any], ...] = CLASSIFICATION, DETECTION


def find_problem(dataset: Dataset | BoxedDataset, model: Model | None = None) -> Problem[Any, Any]:
    """Return the kind of problem that `dataset` poses, which must be that of `model`, if given."""
    problem, has = (
        (DETECTION, "boxes") if isinstance(dataset, BoxedDataset) else (CLASSIFICATION, "no boxes")
    )
    if model and not isinstance(model, problem.model_type):
        raise UserError(
            f"{dataset.name} has {has}, but the model is a {model.kind}: use another model"
        )
    return problem


def read_model(store: Store, generation: int | None = None) -> AnyModel:
    """Read a generation of either kind, by default the current one."""
    return load_model(store, [problem.model_type for problem in PROBLEMS], generation)


def find_store(model: ModelLike) -> Store:
    """Return the folder of `model`, which may have been loaded."""
    if isinstance(model, Model):
        if model.origin is None:
            raise UserError("this model was changed in memory and has no folder: pass its folder")
        return Store(model.origin.folder)
    if not isinstance(model, str | os.PathLike):
        raise UserError(
            f"the model ({type(model).__name__}) is not one: pass its folder, or a loaded model"
        )
    return Store(model)


def load(model: ModelLike, *, backbone: str | Factory | None = None) -> AnyModel:
    """Read a model once, to pass to many calls. Opening a model never imports a user's code.

    Args:
        model: A folder made by `learn`, or a run's `model`. A loaded model is returned as it is.
        backbone: For a model with a backbone of your own, that class or function, or its name as
            `module:factory`. It is not needed if the module has been imported already.

    Returns:
        A `jaxinc.classify.ClassifierModel` or a `jaxinc.detect.DetectorModel`. Its `.module` is
        the network as an `nnx.Module`.
    """
    loaded = model if isinstance(model, Model) else read_model(find_store(model))
    if backbone is not None:
        name = backbone if isinstance(backbone, str) else plugins.register(backbone)
        if name != loaded.settings.backbone:
            raise UserError(
                f"the model's backbone is {loaded.settings.backbone}, not {name}: name that"
            )
        if plugins.is_plugin(name):
            plugins.load(name)
    return loaded


@contextmanager
def lock_for_change(model: ModelLike) -> Iterator[Store]:
    """Lock a model's folder. A loaded model must still be what the folder holds."""
    with (store := find_store(model)).writer():
        origin = model.origin if isinstance(model, Model) else None
        if origin and origin.generation != store.history().current:
            raise UserError(f"{store.folder} has changed since it was loaded: load it again")
        yield store


def refresh(model: ModelLike, saved: Model) -> None:
    """If `model` is a loaded one, make it the one that its folder now holds."""
    if isinstance(model, Model) and model is not saved:
        vars(model).clear()
        vars(model).update(vars(saved))
