"""What a model keeps from one step to the next: its method, and the settings that shaped it."""

import importlib
from collections.abc import Iterable, Mapping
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


def keep_method(store: Store, stored: str, asked: str | None) -> str:
    if asked not in (None, stored):
        raise UserError(f"{store.folder} uses {stored}: drop --method, or start a new model")
    return stored


def keep_settings(store: Store, stored: Config, asked: Config, keys: Iterable[str]) -> None:
    for key in keys:
        if (kept := getattr(stored, key)) != getattr(asked, key):
            raise UserError(
                f"{store.folder} was made with {key}={kept}: keep it, or start a new model"
            )
