"""What a model keeps from one step to the next: its method, and the settings that shaped it."""

import hashlib
import importlib
import inspect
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
    """For a user's method, a hash of its module and of those of the user's that it imports."""
    if ":" not in name or not (file := getattr(sys.modules[name.split(":")[0]], "__file__", None)):
        return {}
    pending, home = [sys.modules[name.split(":")[0]]], Path(file).parent
    package, sources = pending[0].__name__.split(".")[0], {}
    while pending:
        module = pending.pop()
        path = Path(getattr(module, "__file__", None) or "")
        beside = path.parent == home and home.name != "site-packages"
        own = beside or module.__name__.split(".")[0] == package
        if own and path.is_file() and module.__name__ not in sources:
            sources[module.__name__] = path.read_bytes().splitlines()
            pending += filter(None, map(inspect.getmodule, vars(module).values()))
    return {"code": hashlib.sha256(ascii(sorted(sources.items())).encode()).hexdigest()}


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
