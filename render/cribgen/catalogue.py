"""Which models there are, what they are called, and which of them are rendered."""

import unicodedata
from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from itertools import count, islice
from os import PathLike
from pathlib import Path

from cribgen.errors import RenderError
from cribgen.meshes import Mesh
from cribgen.settings import Settings
from cribgen.toys import KINDS, Toy

SUFFIXES = (".gltf", ".glb", ".obj", ".fbx", ".ply", ".stl", ".blend")
_TOYS = 200
_PROPS = range(7000, 9000, 11)  # toys far from the first ones, and in many palettes


@dataclass(frozen=True)
class Model:
    name: str
    source: Path | Callable[[], Mesh]
    category: str | None = None
    train: bool = True  # has exposures
    test: bool = True  # has test views

    @property
    def label(self) -> str:
        return self.category or self.name

    @property
    def place(self) -> str:
        """Its folder within a split."""
        return f"{self.category}/{self.name}" if self.category else self.name


def by_label(models: Sequence[Model]) -> dict[str, list[Model]]:
    groups: dict[str, list[Model]] = {}
    for model in models:
        groups.setdefault(model.label, []).append(model)
    return groups


def choose_models(meshes: str | PathLike[str], settings: Settings) -> list[Model]:
    """The models in a folder or a file, or for the word `toys`, that the settings select."""
    models = _toys(settings) if meshes == "toys" else _files(Path(meshes), settings)
    names = {name for model in models for name in (model.name, model.label)}
    excluded = set(map(_text, settings.exclude))
    if unknown := excluded - names:
        raise RenderError(f"exclude names {min(unknown)}, which is not in {meshes}: check the name")
    classes = by_label([m for m in models if not excluded & {m.name, m.label}])
    chosen = list(classes.values())[settings.first :][: settings.objects]
    if len(chosen) < (settings.objects or 1):
        noun = "categories" if models[0].category else "objects"
        raise RenderError(f"{meshes} has only {len(classes)} {noun}: lower --objects or first")
    return [model for members in chosen for model in _divide(members, settings)]


def props(models: Sequence[Model], settings: Settings) -> list[Model]:
    """Toys to fill a background with, of which none is among `models` or of their categories."""
    taken = {name for model in models for name in (model.name, model.label)}
    toys = (Toy(settings.toy_seed, number) for number in _PROPS)
    spare = [toy for toy in toys if not taken & {toy.name, toy.kind}]
    return [Model(toy.name, toy.mesh) for toy in spare[: settings.clutter]]


def _divide(members: list[Model], settings: Settings) -> list[Model]:
    """A category's instances, those for testing held out; in proportion if there are too few."""
    if members[0].category is None:
        return members
    if len(members) == 1:
        raise RenderError(
            f"the category {members[0].category} has one model, so none is left to test on: "
            "add one, exclude it, or set categories=false"
        )
    wanted = settings.instances + settings.test_instances
    members = members[:wanted]
    trained = min(max(len(members) * settings.instances // wanted, 1), len(members) - 1)
    return [replace(m, train=i < trained, test=i >= trained) for i, m in enumerate(members)]


def _toys(settings: Settings) -> list[Model]:
    toys = (Toy(settings.toy_seed, number) for number in count())
    if settings.categories:  # a twin would put a trained shape among the unseen instances
        total = len(KINDS) * (settings.instances + settings.test_instances)
        shapes = islice((toy for toy in toys if not toy.is_twin), total)
        return [Model(toy.name, toy.mesh, toy.kind) for toy in shapes]
    total = settings.first + (settings.objects or _TOYS) + len(set(settings.exclude))
    return [Model(toy.name, toy.mesh) for toy in islice(toys, total)]


def _text(name: str) -> str:
    return unicodedata.normalize("NFC", name)


def _walk(folder: Path, ancestors: frozenset[Path] = frozenset()) -> Iterator[Path]:
    for path in sorted(folder.iterdir(), key=lambda path: _text(path.name)):
        if path.name.startswith(".") or path.name == "__MACOSX":
            continue
        if not path.is_dir():
            yield from [path] if path.suffix.lower() in SUFFIXES else []
        elif path.resolve() not in ancestors | {folder.resolve()}:
            yield from _walk(path, ancestors | {folder.resolve()})


def _files(root: Path, settings: Settings) -> list[Model]:
    if not root.exists():
        raise RenderError(f"{root} does not exist: pass a folder of 3D models, or the word toys")
    paths = list(_walk(root)) if root.is_dir() else [root] * (root.suffix.lower() in SUFFIXES)
    if not paths:
        raise RenderError(f"{root} holds no 3D model: use {', '.join(SUFFIXES)}")
    folder = root if root.is_dir() else root.parent
    places = [_place(path.relative_to(folder)) for path in paths]
    categories = settings.categories
    if categories is None:
        categories = all(shapenet and len(place) == 2 for place, shapenet in places)
    models = []
    for path, (place, _), name in zip(
        paths, places, _names(paths, [place for place, _ in places]), strict=True
    ):
        if categories and len(place) < 2:
            raise RenderError(f"{path} has no category: arrange CATEGORY/MODEL, or move it away")
        models.append(Model(name, path, place[0] if categories else None))
    return models


def _place(path: Path) -> tuple[tuple[str, ...], bool]:
    """A file's folders and stem, and whether its folder names it, as in ShapeNet."""
    parts = tuple(map(_text, path.with_suffix("").parts))
    for ending in ("models", "model_normalized"), ("model",):  # ShapeNetCore v2, and v1
        if parts[-len(ending) :] == ending and len(parts) > len(ending):
            return parts[: -len(ending)], True
    return parts, False


def _names(paths: list[Path], places: list[tuple[str, ...]]) -> list[str]:
    """The stems; those that clash, even in case alone, gain folders, the suffix, then a number."""
    options = [
        ["-".join(place[-depth:]) for depth in range(1, max(map(len, places)) + 1)]
        + ["-".join([*place, path.suffix[1:]]), "-".join([*place, str(index)])]
        for index, (path, place) in enumerate(zip(paths, places, strict=True))
    ]
    while True:
        uses = Counter(names[0].casefold() for names in options)
        clashing = [names for names in options if uses[names[0].casefold()] > 1 and names[1:]]
        if not clashing:
            return [names[0] for names in options]
        for names in clashing:
            del names[0]
