"""Group runs that differ only by seed, and name the groups by what differs between them."""

import json
from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from itertools import combinations
from pathlib import Path
from statistics import fmean, stdev
from typing import Any, NamedTuple

from jaxinc.utils.config import format_value

Losses = dict[str, dict[int, dict[int | None, float | None]]]  # by term, step and epoch


class Spread(NamedTuple):
    """The mean and standard deviation of a score over seeds."""

    mean: float
    deviation: float | None  # the sample's; None for one seed


def compute_spread(values: Sequence[float | None]) -> Spread | None:
    """Summarise the values that are not None. Return None if there are none."""
    if not (defined := [value for value in values if value is not None]):
        return None
    return Spread(fmean(defined), stdev(defined) if len(defined) > 1 else None)


@dataclass(frozen=True)
class Run:
    """A run's folder, and the contents of its results.json."""

    folder: Path
    results: Mapping[str, Any]

    @property
    def seed(self) -> int:
        """The run's seed."""
        return self.results["settings"]["seed"]

    @property
    def configuration(self) -> dict[str, Any]:
        """The method, data and settings without the seed, under the keys that users type."""
        results, source = self.results, self.results.get("source", {})
        stream = {f"stream.{key}": value for key, value in results.get("stream", {}).items()}
        return {
            "method": results["method"],
            "code": results.get("code"),
            "data": source.get("name"),
            "data hash": source.get("hash", results["data"])[:12],
            "scored on": results["scored_on"],
            **stream,
            **results.get("protocol", {}),
            **{key: value for key, value in results["settings"].items() if key != "seed"},
        }

    @property
    def column_noun(self) -> str:
        """What a column of the score matrix stands for: a class, a task or a data set."""
        if self.results["metric"] == "map":
            return "task"
        return "data set" if "tasks" in self.results else "class"

    @property
    def losses(self) -> Losses:
        """The mean training loss by term, step and epoch, with steps and epochs counted from 1.

        The epoch is None where a step recorded only the mean of its last epoch.
        """
        terms: Losses = {}
        for number, step in enumerate(self.results["steps"], 1):
            for term, last in step.get("losses", {}).items():
                terms.setdefault(term, {})[number] = {None: last}
            for term, means in step.get("epoch_losses", {}).items():
                if means:
                    terms.setdefault(term, {})[number] = dict(enumerate(means, 1))
        return terms

    @property
    def unfinished(self) -> str:
        """Its progress, such as "2 of 5 steps", or "" if it has finished."""
        done, planned = len(self.results["steps"]), self.results["planned_steps"]
        return f"{done} of {planned} steps" if done < planned else ""


@dataclass(frozen=True)
class Group:
    """Runs that differ only by seed, and the name that the report gives them."""

    name: str
    runs: list[Run]  # sorted by seed

    @property
    def first(self) -> Run:
        """The run with the lowest seed."""
        return self.runs[0]

    def aggregate(self, key: str) -> Spread | None:
        """Summarise the result `key` over the seeds."""
        return compute_spread([run.results.get(key) for run in self.runs])

    def aggregate_task(self, task: str) -> Spread | None:
        """Summarise the last score on a task or data set over the seeds."""
        return compute_spread([run.results.get("tasks", {}).get(task) for run in self.runs])

    def aggregate_steps(self, key: str) -> list[Spread | None]:
        """Summarise `key` of each step's record over the seeds."""
        steps = zip(*(run.results["steps"] for run in self.runs), strict=True)
        return [compute_spread([record.get(key) for record in records]) for records in steps]


def group_runs(runs: Sequence[Run]) -> list[Group]:
    """Group the runs that have the same configuration and number of finished steps.

    A run that repeats a seed starts another group, because it would understate the deviation.
    """
    by_configuration: dict[tuple[str, int], list[Run]] = {}
    copies: Counter[tuple[str, int]] = Counter()
    for run in runs:
        key = json.dumps([run.configuration, len(run.results["steps"])], sort_keys=True)
        by_configuration.setdefault((key, copies[key, run.seed]), []).append(run)
        copies[key, run.seed] += 1
    groups = [sorted(members, key=lambda run: run.seed) for members in by_configuration.values()]
    return list(map(Group, _name_groups([members[0] for members in groups]), groups))


def _name_groups(runs: Sequence[Run]) -> list[str]:
    """Name each group by its method, and by what differs within a method or in the data."""
    configurations, varied = [run.configuration for run in runs], set()
    for one, other in combinations(configurations, 2):
        different = {key for key in one.keys() & other.keys() if one[key] != other[key]}
        if one["method"] != other["method"]:
            different = {key for key in different if key.startswith(("data", "stream.", "scored"))}
        if "data" in different:
            different.discard("scored on")  # it follows from the data
        varied |= different - {"data hash", "code"}

    def is_unremarkable(key: str, value: Any) -> bool:
        """Return whether a value is unset, or is a flag with the value that most groups have."""
        agreeing = sum(configuration.get(key) is value for configuration in configurations)
        return value is None or (isinstance(value, bool) and 2 * agreeing > len(runs))

    names, name_counts = [], Counter[str]()
    for run, configuration in zip(runs, configurations, strict=True):
        facts = [
            f"{key}={format_value(value)}"
            for key, value in configuration.items()
            if key in varied and not is_unremarkable(key, value)
        ]
        name = ", ".join(filter(None, [configuration["method"], *facts, run.unfinished]))
        name_counts[name] += 1
        names.append(name if name_counts[name] == 1 else f"{name} ({name_counts[name]})")
    return names
