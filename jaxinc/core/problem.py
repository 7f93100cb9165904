"""The seam between the driver and a kind of model: all that differs between labels and boxes."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any, ClassVar

from jaxinc.core.learner import Learner
from jaxinc.core.method import Method
from jaxinc.core.model import Model
from jaxinc.data.records import Splits
from jaxinc.errors import UserError
from jaxinc.utils import plugins


@dataclass(frozen=True)
class Request:
    """What a user hands to `learn`."""

    records: Sequence[Any]
    dataset: Splits[Any] | None = None  # None for a clip without labels
    task: str | None = None
    classes: Sequence[str] | None = None  # those that the data labels, in place of its own list


@dataclass(frozen=True)
class Update[M: Model, Data]:
    """What `learn` is to do, once all that the model knows has been left out."""

    model: M  # to start from, with the request's settings in force
    data: Data | None  # None if nothing is new
    summary: str  # for the history
    fingerprint: object  # its `ascii` identifies `data`, so that an interrupted step can resume
    # Makes the result from the final model, whether it is new, and the settings that changed.
    describe: Callable[[M, bool, dict[str, Any]], Any]


class Problem[M: Model, Data](ABC):
    """A kind of model, as the driver sees it."""

    name: ClassVar[str]  # of what its data has: `labels` or `boxes`
    model_type: type[M]
    method_type: ClassVar[type[Method]]
    methods: ClassVar[Mapping[str, type[Method]]]
    default_method: ClassVar[str]
    learn_defaults: ClassVar[Mapping[str, Any]] = {}  # for a model that `learn` creates

    def find_method(self, name: str) -> Any:
        """Return one of `methods`, or a user's own class named as `module:Class`."""
        if name in self.methods:
            return self.methods[name]
        if not plugins.is_plugin(name):
            raise UserError(
                f"unknown method {name} for this kind of data: "
                f"choose {', '.join(self.methods)}, or module:Class"
            )
        found, base = plugins.load(name), self.method_type
        if not (isinstance(found, type) and issubclass(found, base)):
            raise UserError(f"{name} is not a method: name a subclass of {base.__module__}.Method")
        return found

    def name_method(self, method: str | type[Method]) -> str:
        """Return the name under which `method` is stored."""
        if isinstance(method, str):
            return method
        if not isinstance(method, type):
            raise UserError("pass a method's name or its class, and not an instance")
        names = [name for name, known in self.methods.items() if known is method]
        return names[0] if names else plugins.register(method)

    def choose_default_method(self, given: Mapping[str, Any]) -> str:
        """Return the method of a model that `learn` creates with the `given` settings."""
        return self.default_method

    @abstractmethod
    def create(self, method: str, settings: Any) -> M:
        """Return a model that knows nothing yet. This may download the backbone's weights."""

    def inherit_settings(self, model: M, request: Request) -> Any:
        """Return the stored settings that those of a request go on top of."""
        return model.settings

    @abstractmethod
    def plan(self, model: M, method: Any, settings: Any, request: Request) -> Update[M, Data]:
        """Find what is new to `model` in `request`, by hash, and check that it can be learned."""

    @abstractmethod
    def begin_step(self, model: M, method: Any, data: Data, scratch: Path | None) -> Learner[M]:
        """Return a working copy of `model`, with room for what `data` shows.

        Args:
            model: The model before the step.
            method: The method's class.
            data: What the step shows.
            scratch: A folder for this step alone, in which to save its progress.
        """

    @abstractmethod
    def evaluate(
        self,
        model: M,
        dataset: Any,
        split: str | None,
        task: str | None,
        ap: str | None,
        min_score: float | None,
        report: Path | None,
    ) -> Any:
        """Score `model` on the classes of `dataset` that it knows. See `jaxinc.evaluate`."""

    @abstractmethod
    def describe_data(self, dataset: Any) -> dict[str, Any]:
        """Return what `jaxinc inspect` shows of `dataset`."""
