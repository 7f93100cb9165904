"""Experiments as YAML: those that ship beside this file, and the user's own."""

import os
from pathlib import Path
from typing import Any

from pydantic import Field

from jaxinc.config import Config, read_settings, suggest
from jaxinc.errors import UserError

_FOLDER = Path(__file__).parent


class Preset(Config):
    description: str = ""
    method: str | None = None  # used unless the user names one
    methods: dict[str, dict[str, Any]] = Field(default_factory=dict)  # further settings, by method
    settings: dict[str, Any] = Field(default_factory=dict)  # every other key of the file


def _shipped() -> dict[str, Path]:
    return {f"{path.parent.name}/{path.stem}": path for path in sorted(_FOLDER.glob("*/*.yaml"))}


def presets() -> dict[str, str]:
    """The name and description of each preset."""
    return {name: load_preset(name).description for name in _shipped()}


def load_preset(name: str | os.PathLike[str]) -> Preset:
    shipped = _shipped()
    path = shipped.get(os.fspath(name), Path(name))
    if not path.is_file():
        raise UserError(f"{name} is neither a preset nor a file: {suggest(str(name), shipped)}")
    values = read_settings(path)
    own = {key: values.pop(key) for key in ("description", "method", "methods") if key in values}
    return Preset.parse(own | {"settings": values}, prefix=f"{name}: ")
