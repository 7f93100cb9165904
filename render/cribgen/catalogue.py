"""Find the 3D models, give them unique names, and select those to render."""

import unicodedata
from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from itertools import count, islice
from os import PathLike
from pathlib import Path
from typing import NamedTuple

from cribgen.errors import RenderError
from cribgen.meshes import Mesh
from cribgen.settings import Settings
from cribgen.toys import KINDS, Toy

MODEL_SUFFIXES = (".gltf", ".glb", ".obj", ".fbx", ".ply", ".stl", ".blend")
_DEFAULT_NUM_TOYS = 200
_DISTRACTOR_TOYS = range(7000, 9000, 11)  # far from the first toys, and in many palettes
_SHAPENET_ENDINGS = [("models", "model_normalized"), ("model",)]  # ShapeNetCore v2 and v1


@dataclass(frozen=True)
class Model:
    """A 3D model to render.

    Attributes:
        name: A name that is unique within the data set.
        source: The model's file, or a function that generates its mesh.
        category: Its category, or None if each object is a class of its own.
        train: Whether it gets exposures, or appears in training scenes.
        test: Whether it gets test views, or appears in test scenes.
    """

    name: str
    source: Path | Callable[[], Mesh]
    category: str | None = None
    train: bool = True
    test: bool = True

    @property
    def label(self) -> str:
        """The name of its class: the category if it has one, or else its own name."""
        return self.category or self.name

    @property
    def path(self) -> str:
        """Its folder, relative to `train_data` or `test_data`."""
        return f"{self.category}/{self.name}" if self.category else self.name


def group_by_label(models: Sequence[Model]) -> dict[str, list[Model]]:
    """Return a mapping from each `Model.label` to its `models`, keeping their order."""
    groups: dict[str, list[Model]] = {}
    for model in models:
        groups.setdefault(model.label, []).append(model)
    return groups


def select_models(meshes: str | PathLike[str], settings: Settings) -> list[Model]:
    """List the models to render, without reading their files.

    Args:
        meshes: A model file, a folder of them at any depth, or "toys" for generated ones.
        settings: Its `exclude`, `first` and `objects` select the classes, in that order.

    Returns:
        The models, class by class. The instances of a category are split into training and test.

    Raises:
        RenderError: If there are too few models, or `exclude` names one that does not exist.
    """
    models = _list_toys(settings) if meshes == "toys" else _list_files(Path(meshes), settings)
    excluded = set(map(_normalize_name, settings.exclude))
    if unknown := excluded - _collect_names(models):
        raise RenderError(f"exclude names {min(unknown)}, which is not in {meshes}: check the name")
    included = [model for model in models if excluded.isdisjoint({model.name, model.label})]
    classes = group_by_label(included)
    selected = list(classes.values())[settings.first :][: settings.objects]
    if len(selected) < (settings.objects or 1):
        noun = "categories" if models[0].category else "objects"
        raise RenderError(f"{meshes} has only {len(classes)} {noun}: lower --objects or first")
    return [model for instances in selected for model in _split_instances(instances, settings)]


def select_distractors(models: Sequence[Model], settings: Settings) -> list[Model]:
    """Select toys to fill the backgrounds with.

    Args:
        models: The data set's models. No distractor has the name or the category of one.
        settings: The render's settings.

    Returns:
        Up to `settings.clutter` toys. There are none if every kind of toy is a category.
    """
    used_names = _collect_names(models)
    toys = (Toy(settings.toy_seed, number) for number in _DISTRACTOR_TOYS)
    unused = [toy for toy in toys if used_names.isdisjoint({toy.name, toy.kind})]
    return [Model(toy.name, toy.build_mesh) for toy in unused[: settings.clutter]]


def _collect_names(models: Sequence[Model]) -> set[str]:
    """Return the names of the models and of their classes."""
    return {name for model in models for name in (model.name, model.label)}


def _split_instances(instances: list[Model], settings: Settings) -> list[Model]:
    """Split a category into training and test instances, in proportion if it has too few."""
    category = instances[0].category
    if category is None:
        return instances
    if len(instances) == 1:
        raise RenderError(
            f"the category {category} has one model, so none is left to test on: "
            "add one, exclude it, or set categories=false"
        )
    num_wanted = settings.instances + settings.test_instances
    instances = instances[:num_wanted]
    num_train = len(instances) * settings.instances // num_wanted
    num_train = min(max(num_train, 1), len(instances) - 1)
    return [
        replace(model, train=index < num_train, test=index >= num_train)
        for index, model in enumerate(instances)
    ]


def _list_toys(settings: Settings) -> list[Model]:
    """List enough toys for the settings to select from."""
    toys = (Toy(settings.toy_seed, number) for number in count())
    if settings.categories:
        total = len(KINDS) * (settings.instances + settings.test_instances)
        # A reused shape would put a training shape among the test instances.
        distinct = (toy for toy in toys if not toy.reuses_shape)
        return [Model(toy.name, toy.build_mesh, toy.kind) for toy in islice(distinct, total)]
    total = settings.first + (settings.objects or _DEFAULT_NUM_TOYS) + len(set(settings.exclude))
    return [Model(toy.name, toy.build_mesh) for toy in islice(toys, total)]


def _normalize_name(name: str) -> str:
    return unicodedata.normalize("NFC", name)


def _is_model_file(path: Path) -> bool:
    return path.suffix.lower() in MODEL_SUFFIXES


def _find_model_files(folder: Path, ancestors: frozenset[Path] = frozenset()) -> Iterator[Path]:
    """Walk `folder` in sorted order, skipping hidden files and symbolic links that form a loop."""
    ancestors = ancestors | {folder.resolve()}
    for path in sorted(folder.iterdir(), key=lambda path: _normalize_name(path.name)):
        if path.name.startswith(".") or path.name == "__MACOSX":
            continue
        if path.is_dir():
            if path.resolve() not in ancestors:
                yield from _find_model_files(path, ancestors)
        elif _is_model_file(path):
            yield path


class _ModelFile(NamedTuple):
    path: Path
    parts: tuple[str, ...]  # its folders below the root and its stem, without a ShapeNet ending
    is_shapenet: bool


def _parse_path(path: Path, root: Path) -> _ModelFile:
    parts = tuple(map(_normalize_name, path.relative_to(root).with_suffix("").parts))
    for ending in _SHAPENET_ENDINGS:
        if parts[-len(ending) :] == ending and len(parts) > len(ending):
            return _ModelFile(path, parts[: -len(ending)], is_shapenet=True)
    return _ModelFile(path, parts, is_shapenet=False)


def _list_files(root: Path, settings: Settings) -> list[Model]:
    """List the models in the folder `root`, or the one model that `root` is."""
    if not root.exists():
        raise RenderError(f"{root} does not exist: pass a folder of 3D models, or the word toys")
    files = []
    if root.is_dir():
        files = [_parse_path(path, root) for path in _find_model_files(root)]
    elif _is_model_file(root):
        files = [_parse_path(root, root.parent)]
    if not files:
        raise RenderError(f"{root} holds no 3D model: use {', '.join(MODEL_SUFFIXES)}")

    use_categories = settings.categories
    if use_categories is None:
        use_categories = all(file.is_shapenet and len(file.parts) == 2 for file in files)
    models = []
    for file, name in zip(files, _assign_unique_names(files), strict=True):
        if use_categories and len(file.parts) < 2:
            raise RenderError(
                f"{file.path} has no category: arrange the files as CATEGORY/MODEL, or move it away"
            )
        models.append(Model(name, file.path, category=file.parts[0] if use_categories else None))
    return models


def _assign_unique_names(files: list[_ModelFile]) -> list[str]:
    """Name each file by its stem, and lengthen the names that clash, even in case alone.

    A name that clashes gains its folders one by one, then the file's suffix, then a number.
    """
    max_depth = max(len(file.parts) for file in files)
    candidates = []
    for index, file in enumerate(files):
        names = ["-".join(file.parts[-depth:]) for depth in range(1, max_depth + 1)]
        names.append("-".join([*file.parts, file.path.suffix.removeprefix(".")]))
        names.append("-".join([*file.parts, str(index)]))
        candidates.append(names)
    while True:
        counts = Counter(names[0].casefold() for names in candidates)
        clashing = [
            names for names in candidates if counts[names[0].casefold()] > 1 and len(names) > 1
        ]
        if not clashing:
            return [names[0] for names in candidates]
        for names in clashing:
            del names[0]
