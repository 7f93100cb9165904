"""A classifier's folder, opened to learn one more step."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from jaxinc.classify import storage
from jaxinc.classify.methods import DEFAULT, find_method
from jaxinc.classify.model import Model
from jaxinc.classify.network import initial_network
from jaxinc.classify.settings import FIXED
from jaxinc.classify.teaching import settings_for, teach
from jaxinc.data.records import Example
from jaxinc.engine.lesson import keep_method, keep_settings, scratch_for
from jaxinc.engine.store import Store


class Lesson:
    def __init__(self, store: Store, name: str | None, overrides: Mapping[str, Any]) -> None:
        """Check the method and the settings, before any image is read."""
        self._store = store
        self._stored = storage.load(store) if store.exists() else None
        self._generation = self._stored.generation if self._stored else None
        self.creates = self._stored is None
        old = self._stored.model if self._stored else None
        self.name = keep_method(store, old.method, name) if old else name or DEFAULT
        self.method = find_method(self.name)
        kept = old.settings.model_dump() if old else {}
        self._settings = settings_for(self.method, kept, overrides)
        if old:
            keep_settings(store, old.settings, self._settings, FIXED)

    def model(self) -> Model:
        """With the settings for this step. A new one may have to download its weights."""
        if self._stored:
            return replace(self._stored.model, settings=self._settings)
        return Model(self.name, self._settings, initial_network(self._settings))

    def teach(
        self,
        model: Model,
        examples: Sequence[Example],
        features: Mapping[bytes, np.ndarray] | None = None,
    ) -> Model:
        """One step, which is saved. If it is interrupted, the same call goes on from there."""
        shown = [(e.label, e.image.digest, e.negative and e.negative.digest) for e in examples]
        scratch = scratch_for(self._store, self._generation, self.name, self._settings, shown)
        model = teach(model, self.method, examples, scratch, features)
        storage.save(self._store, model, self._generation)
        return model
