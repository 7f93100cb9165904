"""A model's folder, opened to learn one more step: a new model, or one that keeps its method."""

import os
from collections.abc import Mapping
from dataclasses import replace
from typing import Any

from jaxinc.classify import storage
from jaxinc.classify.methods import DEFAULT, find_method
from jaxinc.classify.model import Model
from jaxinc.classify.network import initial_network
from jaxinc.classify.settings import FIXED
from jaxinc.classify.teaching import settings_for
from jaxinc.engine.store import Store
from jaxinc.errors import UserError


class Lesson:
    def __init__(
        self, folder: str | os.PathLike[str], name: str | None, overrides: Mapping[str, Any]
    ) -> None:
        """Check the method and the settings, before any data is read."""
        self._store = store = Store(folder)
        store.require_room()
        self._stored = storage.load(store) if store.exists() else None
        self.creates = self._stored is None
        old = self._stored.model if self._stored else None
        if old and name not in (None, old.method):
            raise UserError(
                f"{store.folder} uses {old.method}: drop --method, or start a new model"
            )
        self.name = old.method if old else name or DEFAULT
        self.method = find_method(self.name)
        kept = old.settings.model_dump() if old else {}
        self._settings = settings_for(self.method, kept, overrides)
        for key in FIXED if old else ():
            if kept[key] != getattr(self._settings, key):
                raise UserError(
                    f"{store.folder} was made with {key}={kept[key]}: keep it, or start a new model"
                )

    def model(self) -> Model:
        """With the settings for this step. A new one may have to download its weights."""
        if self._stored:
            return replace(self._stored.model, settings=self._settings)
        return Model(self.name, self._settings, initial_network(self._settings))

    def save(self, model: Model) -> None:
        storage.save(self._store, model, self._stored.generation if self._stored else None)
