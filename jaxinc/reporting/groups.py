"""Runs that differ only by seed, and names that tell such groups apart."""

import json
from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from itertools import combinations
from pathlib import Path
from statistics import fmean, stdev
from typing import Any, NamedTuple

Losses = dict[str, dict[int, dict[int | None, float | None]]]  # by term, step and epoch


class Spread(NamedTuple):
    mean: float
    deviation: float | None  # the sample's; None for one seed


def spread(values: Sequence[float | None]) -> Spread | None:
    if not (defined := [value for value in values if value is not None]):
        return None
    return Spread(fmean(defined), stdev(defined) if len(defined) > 1 else None)


@dataclass(frozen=True)
class Run:
    folder: Path
    results: Mapping[str, Any]

    @property
    def seed(self) -> int:
        return self.results["settings"]["seed"]

    @property
    def configuration(self) -> dict[str, Any]:
        """All that the seed does not decide, under the keys that users type."""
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
        done, planned = len(self.results["steps"]), self.results["planned_steps"]
        return f"{done} of {planned} steps" if done < planned else ""


@dataclass(frozen=True)
class Group:
    name: str
    runs: list[Run]  # by seed

    @property
    def first(self) -> Run:
        return self.runs[0]

    def over_seeds(self, key: str) -> Spread | None:
        return spread([run.results.get(key) for run in self.runs])

    def on_task(self, task: str) -> Spread | None:
        return spread([run.results.get("tasks", {}).get(task) for run in self.runs])

    def by_step(self, key: str) -> list[Spread | None]:
        steps = zip(*(run.results["steps"] for run in self.runs), strict=True)
        return [spread([record.get(key) for record in records]) for records in steps]


def format_value(value: Any) -> str:
    return value if isinstance(value, str) else json.dumps(value, ensure_ascii=False)


def grouped(runs: Sequence[Run]) -> list[Group]:
    """A run that repeats a seed starts another group, or it would narrow the spread."""
    alike: dict[tuple[str, int], list[Run]] = {}
    copies: Counter[tuple[str, int]] = Counter()
    for run in runs:
        key = json.dumps([run.configuration, len(run.results["steps"])], sort_keys=True)
        alike.setdefault((key, copies[key, run.seed]), []).append(run)
        copies[key, run.seed] += 1
    groups = [sorted(members, key=lambda run: run.seed) for members in alike.values()]
    return list(map(Group, _names([members[0] for members in groups]), groups))


def _names(runs: Sequence[Run]) -> list[str]:
    """The method, and whatever was varied within one method or concerns the data."""
    configurations, varied = [run.configuration for run in runs], set()
    for one, other in combinations(configurations, 2):
        different = {key for key in one.keys() & other.keys() if one[key] != other[key]}
        if one["method"] != other["method"]:
            different = {key for key in different if key.startswith(("data", "stream.", "scored"))}
        varied |= different - {"data hash", "code", "scored on" if "data" in different else ""}

    def usual(key: str, value: Any) -> bool:
        """What is unset goes without saying, and so does a switch that stands as in most."""
        agreeing = sum(own.get(key) is value for own in configurations)
        return value is None or (isinstance(value, bool) and 2 * agreeing > len(runs))

    names, taken = [], Counter[str]()
    for run, own in zip(runs, configurations, strict=True):
        facts = [
            f"{k}={format_value(v)}" for k, v in own.items() if k in varied and not usual(k, v)
        ]
        name = ", ".join(filter(None, [own["method"], *facts, run.unfinished]))
        taken[name] += 1
        names.append(name if taken[name] == 1 else f"{name} ({taken[name]})")
    return names
