"""The base class of stored models."""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, ClassVar, NamedTuple, Self

import numpy as np
from flax import nnx

from jaxinc.core.settings import Settings
from jaxinc.core.state import Codec, State
from jaxinc.data.sources import Pictures
from jaxinc.errors import UserError
from jaxinc.store.generations import Groups


class Origin(NamedTuple):
    """Where a model was read from or written to."""

    folder: Path
    generation: int
    run: str | None  # the run that wrote the generation, if one did
    notes: dict[str, Any]  # what that run has to record about its last step


@dataclass(frozen=True, repr=False, eq=False, kw_only=True)
class Model(ABC):
    """All that a classifier or a detector knows. Its methods return new models, and save nothing.

    Attributes:
        kind: `classifier` or `detector`.
        method: The name of the method that teaches it.
        settings: Those that its next step starts from.
        steps: How many it has learned.
        state: What its method has kept, by attribute.
        origin: Set if it is exactly what a folder holds or held.
    """

    kind: ClassVar[str]
    method: str
    settings: Settings
    steps: int = 0
    state: State = field(default_factory=dict)
    origin: Origin | None = field(default=None, init=False)

    @property
    @abstractmethod
    def module(self) -> nnx.Module:
        """Its network in evaluation mode. This is a copy, so training it leaves the model alone."""

    @property
    @abstractmethod
    def codec(self) -> Codec:
        """Converts its method's state for storing."""

    @abstractmethod
    def features(self, images: Pictures) -> np.ndarray:
        """Return the backbone's pooled features of `images`: float32 [n, d]."""

    @abstractmethod
    def rename(self, old: str, new: str, task: str | None = None) -> Self:
        """Return it with a class or a task renamed."""

    @abstractmethod
    def forget(self, name: str, task: str | None = None) -> Self:
        """Return it without a class or a task."""

    @property
    def title(self) -> str:
        """What messages call it: its folder, from the working folder if it lies below that."""
        if self.origin is None:
            return "an unsaved model"
        folder, here = self.origin.folder, Path.cwd()
        return str(folder.relative_to(here) if folder.is_relative_to(here) else folder)

    def merge(self, others: Sequence["Model"]) -> Self:
        """Return one model that knows what it and all of `others` know."""
        raise UserError(f"{self.title} is a {self.kind}, which cannot be merged: pass detectors")

    def _require_alike(self, other: "Model") -> None:
        """Refuse to merge with a model of another kind or method, or if either method has state."""
        if other.kind != self.kind:
            raise UserError(
                f"{self.title} is a {self.kind} and {other.title} is a {other.kind}: "
                "merge models of one kind"
            )
        if other.method != self.method:
            raise UserError(
                f"{self.title} uses {self.method} and {other.title} uses {other.method}: "
                "merge models of one method"
            )
        for model in self, other:
            if model.state:
                raise UserError(
                    f"{model.title} holds state of {model.method}, which cannot be merged: "
                    "teach one model all the data instead"
                )

    @abstractmethod
    def describe(self) -> dict[str, Any]:
        """Return what `jaxinc inspect` shows of it, as JSON."""

    @abstractmethod
    def pack(self) -> tuple[dict[str, Any], Groups]:
        """Return the manifest's entries and the arrays for the fields that its kind adds."""

    @classmethod
    @abstractmethod
    def unpack(cls, manifest: dict[str, Any], arrays: Groups) -> Self:
        """Rebuild a model from a manifest and arrays, without its method's state."""
