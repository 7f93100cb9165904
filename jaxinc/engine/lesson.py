"""What a model keeps from one step to the next: its method, and the settings that shaped it."""

import hashlib
import importlib
import re
import sys
from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import Any

from jaxinc.config import Config
from jaxinc.engine.store import Store
from jaxinc.errors import UserError


def find_class(name: str, known: Mapping[str, type], base: type) -> Any:
    """A method's class: one of `known`, or a user's own subclass of `base` as `module:Class`."""
    if name in known:
        return known[name]
    module, _, attribute = name.partition(":")
    if not all(part.isidentifier() for part in (*module.split("."), attribute)):
        raise UserError(
            f"unknown method {name} for this kind of data: "
            f"choose {', '.join(known)}, or module:Class"
        )
    try:
        found = getattr(importlib.import_module(module), attribute, None)
    except ModuleNotFoundError as error:
        raise UserError(
            f"cannot import {name} ({error}): install it, or pass --method {name} from its folder"
        ) from error
    if not (isinstance(found, type) and issubclass(found, base)):
        raise UserError(f"{name} is not a method: name a subclass of {base.__module__}.Method")
    return found


def code_of(name: str) -> dict[str, str]:
    """For a user's method, a hash of its module and of what that imports from beside it."""
    module, colon, _ = name.partition(":")
    if not (colon and (file := getattr(sys.modules[module], "__file__", None))):
        return {}
    package = getattr(sys.modules[module.split(".")[0]], "__path__", None)
    near = [p for top in package for p in Path(top).rglob("*.py")] if package else []
    near = sorted(near or Path(file).parent.glob("*.py"))
    paths = [Path(file)]
    for path in paths:  # which grows
        lines = re.findall(rb"(?m)^\s*(?:from|import) [^(\n]*(?:\([^)]*)?", path.read_bytes())
        words = set(re.findall(r"\w+", b" ".join(lines).decode(errors="replace")))
        paths += [p for p in near if p.stem in words and p not in paths]
    sources = [path.read_bytes().splitlines() for path in paths]
    return {"code": hashlib.sha256(ascii(sources).encode()).hexdigest()}


def scratch_for(store: Store, generation: int | None, method: str, *lesson: object) -> Path:
    """Where a `learn` saves its progress. Only the same `lesson` for the same model finds it."""
    facts = ascii((method, code_of(method), lesson))
    return store.scratch / str(generation or 0) / hashlib.sha256(facts.encode()).hexdigest()[:16]


def keep_method(store: Store, stored: str, asked: str | None) -> str:
    if asked not in (None, stored):
        raise UserError(f"{store.folder} uses {stored}: drop --method, or start a new model")
    if asked is None and ":" in stored and stored.split(":")[0] not in sys.modules:
        # Importing runs code, which a model from elsewhere must not be able to ask for.
        raise UserError(f"{store.folder} uses its own code: pass --method {stored} to run it")
    return stored


def keep_settings(store: Store, stored: Config, asked: Config, keys: Iterable[str]) -> None:
    for key in keys:
        if (kept := getattr(stored, key)) != getattr(asked, key):
            raise UserError(
                f"{store.folder} was made with {key}={kept}: keep it, or start a new model"
            )
