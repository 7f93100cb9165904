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
from jaxinc.data.decoding import Decoding, fill_in, find_conflict
from jaxinc.data.images import Picture
from jaxinc.data.sources import Pictures, open_images
from jaxinc.errors import UserError
from jaxinc.store.generations import Groups
from jaxinc.utils.config import format_settings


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
        decoding: How it turns deep and transparent pixels into 8-bit RGB.
        origin: Set if it is exactly what a folder holds or held.
    """

    kind: ClassVar[str]
    method: str
    settings: Settings
    steps: int = 0
    state: State = field(default_factory=dict)
    decoding: Decoding = field(default_factory=Decoding)
    origin: Origin | None = field(default=None, init=False)

    @property
    @abstractmethod
    def module(self) -> nnx.Module:
        """Its network in evaluation mode. This is a copy, so training it leaves the model alone."""

    @property
    @abstractmethod
    def codec(self) -> Codec:
        """Converts its method's state for storing."""

    def open_images(self, images: Pictures) -> list[Picture]:
        """Open `images`, given as to `predict`, so that they decode as those that it learned."""
        return [image.with_decoding(self.decoding) for image in open_images(images)]

    def extend_decoding(self, asked: Decoding) -> Decoding:
        """Return its decoding, with `asked` where that is undecided. A change is refused."""
        if key := find_conflict(self.decoding, asked):
            kept = format_settings({key: getattr(self.decoding, key)})
            raise UserError(f"{self.title} has learned with {kept}: keep it, or start a new model")
        return fill_in(self.decoding, asked)

    @abstractmethod
    def has_learned(self, digest: bytes) -> bool:
        """Return whether it has ever learned the image with this `digest`."""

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
        """Refuse to merge with a model of another kind, method or decoding, or with state."""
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
        if key := find_conflict(self.decoding, other.decoding):
            ours, theirs = (format_settings({key: getattr(m.decoding, key)}) for m in (self, other))
            raise UserError(
                f"{self.title} has learned with {ours} and {other.title} with {theirs}: "
                f"give both the same {key} when they are created"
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
