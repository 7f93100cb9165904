"""The seam between the experiment loop and a protocol: which data comes when, and how to score."""

from abc import ABC, abstractmethod
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

from jaxinc.core.model import Model
from jaxinc.core.problem import Problem
from jaxinc.core.settings import Settings
from jaxinc.data.decoding import STANDARD, Decoding, describe_decoding, fill_in
from jaxinc.reporting.drawing import Illustration
from jaxinc.utils import plugins


class Step[M: Model](NamedTuple):
    """What the driver is to do in one step of an experiment."""

    model: M  # to start from
    data: Any  # what it learns, or None if `model` has learned this step already
    notes: dict[str, Any]  # for the step's record, as JSON


class Scenario[M: Model](ABC):
    """An experiment's data, divided into steps. Making one checks the protocol and writes nothing.

    Attributes:
        problem: The kind of model.
        method: The method's name.
        settings: The experiment's.
        decoding: That of its images, and so of its model.
        metric: The name of its scores.
        steps: What each step teaches.
        columns: What is scored, in the order of the matrix's columns.
        source: The data's name and hash, which unlike `identity` no seed changes.
    """

    problem: Problem[M, Any]
    method: str
    settings: Settings
    decoding: Decoding
    metric: str
    steps: Sequence[Sequence[str]]
    columns: Sequence[str]
    source: Mapping[str, str]

    def identity(self) -> dict[str, Any]:
        """Return all that decides the results, as JSON. A run resumes only if this is unchanged."""
        code = plugins.hash_code(self.method, self.settings.backbone)
        return {
            "method": self.method,
            **({"code": code} if code else {}),
            "settings": self.settings.model_dump(mode="json"),
            **(describe_decoding(self.decoding) if fill_in(self.decoding) != STANDARD else {}),
            **self.describe_protocol(),
        }

    @abstractmethod
    def describe_protocol(self) -> dict[str, Any]:
        """Return the entries of `identity` for the protocol, the `data` and the `schedule`."""

    @abstractmethod
    def start(self) -> M:
        """Say what it will do, and return the model before the first step."""

    @abstractmethod
    def prepare(self, model: M, step: int) -> Step[M]:
        """Return what `model` is to learn in `step`, counted from 0."""

    @abstractmethod
    def evaluate(self, model: M) -> dict[str, float]:
        """Score each of the columns that `model` has been taught."""

    def illustrate(self, model: M) -> list[Illustration]:
        """Draw pictures for the report, of the model that was last evaluated."""
        return []

    @abstractmethod
    def describe_step(self, model: M) -> dict[str, Any]:
        """Return further entries for the record of the step that was last evaluated."""

    @abstractmethod
    def describe(self, model: M, results: Mapping[str, Any]) -> dict[str, Any]:
        """Return further entries for the results, given those so far."""
