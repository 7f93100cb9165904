"""Users' own methods and backbones, which are named `module:attribute`.

Importing a module runs its code. So a name that the user gives is imported, while one that a stored
model gives is only looked up among the modules that are loaded already.
"""

import hashlib
import importlib
import re
import sys
from pathlib import Path
from typing import Any

from jaxinc.errors import UserError

_given: dict[str, Any] = {}  # what was passed as an object, which an import may not find


def is_plugin(name: str) -> bool:
    """Return whether `name` stands for a user's code."""
    return ":" in name


def register(code: Any) -> str:
    """Return the name under which a class or a function is stored, and remember it by that."""
    attribute = getattr(code, "__name__", "")
    if not attribute.isidentifier():
        raise UserError(f"{code!r} has no name to store: pass a class, or a function made by def")
    module = code.__module__
    if module == "__main__" and (script := getattr(sys.modules[module], "__file__", None)):
        module = Path(script).stem  # as another process imports it
    _given[name := f"{module}:{attribute}"] = code
    return name


def find_loaded(name: str) -> Any:
    """Return what `name` stands for if that needs no import, and otherwise None."""
    module, _, attribute = name.partition(":")
    return _given.get(name) or getattr(sys.modules.get(module), "__dict__", {}).get(attribute)


def load(name: str) -> Any:
    """Return what `name` stands for, importing its module if need be."""
    if name in _given:
        return _given[name]
    module, _, attribute = name.partition(":")
    if not all(part.isidentifier() for part in (*module.split("."), attribute)):
        raise UserError(f"{name} names no code: write it as module:name")
    try:
        found = getattr(importlib.import_module(module), attribute, None)
    except ModuleNotFoundError as error:
        raise UserError(
            f"cannot import {name} ({error}): install it, or name it in a command from its folder"
        ) from error
    if found is None:
        raise UserError(f"{module} has no {attribute}: check the name")
    return found


def hash_code(*names: str) -> str | None:
    """Hash the source of those `names` that are plugins, and what it imports from beside it."""
    paths = [path for name in names if is_plugin(name) for path in _source_files(name)]
    sources = [path.read_bytes().splitlines() for path in paths]
    return hashlib.sha256(ascii(sources).encode()).hexdigest() if paths else None


def _source_files(name: str) -> list[Path]:
    module = _given[name].__module__ if name in _given else name.partition(":")[0]
    file = getattr(sys.modules.get(module), "__file__", None)
    if not file or not Path(file).is_file():
        return []
    package = getattr(sys.modules.get(module.split(".")[0]), "__path__", ())
    nearby = [path for top in package for path in Path(top).rglob("*.py")]
    nearby = sorted(nearby or Path(file).parent.glob("*.py"))
    paths = [Path(file)]
    for path in paths:  # which grows
        lines = re.findall(rb"(?m)^\s*(?:from|import) [^(\n]*(?:\([^)]*)?", path.read_bytes())
        words = set(re.findall(r"\w+", b" ".join(lines).decode(errors="replace")))
        paths += [other for other in nearby if other.stem in words and other not in paths]
    return paths
