"""From a preset, data and a user's settings to the scenario that the experiment loop runs."""

import os
from collections.abc import Mapping, Sequence
from typing import Any, cast

from jaxinc.api.arguments import require_paths, require_text
from jaxinc.api.models import PROBLEMS, find_problem
from jaxinc.classify.scenario import DOMAIN_KEYS, ClassStream, DomainStream
from jaxinc.core.method import Method, drop_foreign_keys, require_used
from jaxinc.core.scenario import Scenario
from jaxinc.data.records import BoxedDataset, Dataset, Splits
from jaxinc.data.sources import Data, PathLike, open_dataset
from jaxinc.data.streams import Stream
from jaxinc.detect.protocol import Protocol
from jaxinc.detect.scenario import TaskStream
from jaxinc.errors import UserError
from jaxinc.experiment.presets import load_preset
from jaxinc.utils import plugins
from jaxinc.utils.config import merge, suggest


class Experiment:
    """A preset and its data, from which each method and set of settings makes a scenario.

    Args:
        preset: A preset's name, or a YAML file.
        data: One data set, or a list of them.
        split: The split to score on.
    """

    def __init__(
        self, preset: PathLike, data: Data | Sequence[Data], split: str | None = None
    ) -> None:
        require_paths(preset=preset)
        require_text(split=split)
        self._preset, self._split = load_preset(preset), split
        known = [name for problem in PROBLEMS for name in problem.methods]
        for key in self._preset.methods:
            if key not in known and not plugins.is_plugin(key):
                raise UserError(f"{preset}: methods.{key} is not a method: {suggest(key, known)}")
        whole = str, os.PathLike, tuple, Mapping, Splits
        several = isinstance(data, list) and data and all(isinstance(one, whole) for one in data)
        sources: Any = data if several else [data]
        self._datasets = list(map(open_dataset, sources))
        self._problem, *others = dict.fromkeys(map(find_problem, self._datasets))
        if others:
            raise UserError("some of the data sets have boxes and some have none: pass one kind")
        self._boxes = isinstance(self._datasets[0], BoxedDataset)
        self._protocol_keys = set(Protocol.model_fields) if self._boxes else {"stream"}
        self._methods = list(self._problem.methods.values())  # whose keys the settings may have

    def name_method(self, method: str | type[Method] | None) -> str:
        """Return the name of `method`, which is by default the preset's."""
        default = self._preset.method or self._problem.default_method
        return self._problem.name_method(default if method is None else method)

    def check(self, plans: Sequence[tuple[str, Mapping[str, Any]]]) -> Scenario[Any]:
        """Refuse a mistake in any of `plans`, or a setting that none of their methods would use.

        Returns:
            The first plan's scenario, which then need not be built again.
        """
        self._methods += [self._problem.find_method(name) for name, _ in plans]
        chosen, first = [], self.build(*plans[0])
        for index, (name, given) in enumerate(plans):
            scenario = self.build(name, given) if index else first
            each = (
                scenario.task_settings if isinstance(scenario, TaskStream) else [scenario.settings]
            )
            chosen += [(name, self._problem.find_method(name), settings) for settings in each]
        keys = dict.fromkeys(key for _, given in plans for key in merge(given))
        require_used(
            [k for k in keys if k not in self._protocol_keys], chosen, self._problem.methods
        )
        return first

    def build(self, name: str, given: Mapping[str, Any]) -> Scenario[Any]:
        """Return the scenario for the method `name`, with the user's settings over the preset's."""
        method = self._problem.find_method(name)
        preset = merge(self._preset.settings, self._preset.methods.get(name, {}))
        preset, given = (
            drop_foreign_keys(layer, method, self._methods) for layer in (preset, given)
        )
        below, above = (
            {k: d.pop(k) for k in self._protocol_keys & d.keys()} for d in (preset, given)
        )
        protocol = merge(below, above)
        if self._boxes:
            boxed = cast(list[BoxedDataset], self._datasets)
            return TaskStream(name, preset, given, Protocol.parse(protocol), boxed, self._split)

        stream = Stream.parse(protocol.get("stream", {}), prefix="stream.")
        settings, datasets = (
            method.make_settings(preset, given),
            cast(list[Dataset], self._datasets),
        )
        if len(datasets) == 1:
            return ClassStream(name, settings, stream, datasets[0], self._split)
        for key in above.get("stream", {}):
            if key not in (*DOMAIN_KEYS, "unsupervised", "calibrate"):
                raise UserError(
                    f"stream.{key} has no effect with several data sets, each a step: drop it"
                )
        return DomainStream(name, settings, stream, datasets, self._split)
