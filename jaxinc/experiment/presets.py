"""Experiments as YAML: those that ship with jaxinc, and the user's own."""

import os
from pathlib import Path
from typing import Any

from pydantic import Field

from jaxinc.errors import UserError
from jaxinc.utils.config import Config, merge, read_settings, suggest

_PACKAGE = Path(__file__).parents[1]
_FOLDERS = _PACKAGE / "configs", _PACKAGE.parent / "configs"  # in a wheel, and in a checkout


class Preset(Config):
    """An experiment's YAML file, with what it extends merged in."""

    description: str = ""
    method: str | None = None  # used unless the user names one
    methods: dict[str, dict[str, Any]] = Field(default_factory=dict)  # further settings, by method
    settings: dict[str, Any] = Field(default_factory=dict)  # every other key of the file


def _shipped() -> dict[str, Path]:
    folder = next(filter(Path.is_dir, _FOLDERS))
    return {f"{path.parent.name}/{path.stem}": path for path in sorted(folder.glob("*/*.yaml"))}


def presets() -> dict[str, str]:
    """Return the description of each preset that ships with jaxinc, by its name."""
    return {name: load_preset(name).description for name in _shipped()}


def _values(name: str | os.PathLike[str]) -> dict[str, Any]:
    shipped = _shipped()
    path = shipped.get(os.fspath(name), Path(name))
    if not path.is_file():
        raise UserError(f"{name} is neither a preset nor a file: {suggest(str(name), shipped)}")
    values = read_settings(path)
    if "extends" not in values:
        return values
    if (base := str(values.pop("extends"))) not in shipped:
        raise UserError(f"{name}: extends={base} is not a preset: {suggest(base, shipped)}")
    return merge(_values(base), values)


def load_preset(name: str | os.PathLike[str]) -> Preset:
    """Read the preset of that name, or else the YAML file at that path."""
    values = _values(name)
    own = {key: values.pop(key) for key in ("description", "method", "methods") if key in values}
    return Preset.parse(own | {"settings": values}, prefix=f"{name}: ")
