"""The report's tables, for the page and as CSV."""

import csv
import io
import math
from collections.abc import Sequence
from typing import Any, NamedTuple

from jaxinc.reporting.groups import Group, Run, Spread, format_value
from jaxinc.text import printable

UNMATCHED = "(no true object)"
SUMMARIES = "last", "average", "forgetting"


class Table(NamedTuple):
    header: list[str]
    rows: list[list[Any]]  # of text, numbers and None; a summary also has `Spread`s

    def csv(self) -> bytes:
        """Text is quoted and numbers are not. The byte-order mark tells Excel that it is UTF-8."""
        text = io.StringIO()
        rows = ([_inert(cell) for cell in row] for row in (self.header, *self.rows))
        csv.writer(text, quoting=csv.QUOTE_NONNUMERIC).writerows(rows)
        return text.getvalue().encode("utf-8-sig")


def _inert(cell: Any) -> Any:
    """A spreadsheet would run text that starts as a formula does."""
    if not isinstance(cell, str):
        return cell
    return "'" * cell.lstrip().startswith(("=", "+", "-", "@")) + printable(cell)


def summary(groups: Sequence[Group]) -> Table:
    tasks = list(dict.fromkeys(t for group in groups for t in group.first.results.get("tasks", {})))
    rows = [
        [
            group.name,
            " ".join(str(run.seed) for run in group.runs),
            *map(group.over_seeds, SUMMARIES),
            *map(group.on_task, tasks),
            group.over_seeds("backward_transfer"),
        ]
        for group in groups
    ]
    on_tasks = [f"last on {task}" for task in tasks]
    return Table(["run", "seeds", *SUMMARIES, *on_tasks, "backward_transfer"], rows)


def with_deviations(table: Table) -> Table:
    """A summary, with two columns for each `Spread`."""
    header = [name for title in table.header[2:] for name in (title, f"{title}, deviation")]
    rows = [
        [*row[:2], *(number for cell in row[2:] for number in cell or (None, None))]
        for row in table.rows
    ]
    return Table([*table.header[:2], *header], rows)


def steps(groups: Sequence[Group]) -> Table:
    keys = [groups[0].first.results["metric"], "unique_seen", "learner_count", "seconds"]
    rows = [
        [group.name, run.seed, number, ", ".join(step["taught"]), *map(step.get, keys)]
        for group in groups
        for run in group.runs
        for number, step in enumerate(run.results["steps"], 1)
    ]
    return Table(["run", "seed", "step", "taught", *keys], rows)


def matrix(run: Run, key: str) -> Table:
    """A row for each class or task, and a column for each step, as in the papers."""
    columns = zip(run.results["classes"], *run.results[key], strict=True)
    return Table(["", *map(str, range(1, len(run.results[key]) + 1))], list(map(list, columns)))


def losses(run: Run) -> Table:
    """Tabulate the mean training loss, with a row for each term, step and epoch."""
    rows: list[list[Any]] = [
        [term, step, epoch, loss if loss is not None and math.isfinite(loss) else None]
        for term, by_step in run.losses.items()
        for step, by_epoch in by_step.items()
        for epoch, loss in by_epoch.items()
    ]
    return Table(["term", "step", "epoch", "loss"], rows)


def confusions(run: Run) -> Table:
    """A row for each true class, with its count of test images under each prediction."""
    counts = run.results["confusions"]
    names = list(dict.fromkeys([*counts, *(label for row in counts.values() for label in row)]))
    rows = [[truth, *(row.get(name, 0) for name in names)] for truth, row in counts.items()]
    return Table(["", *(name or UNMATCHED for name in names)], rows)


def mistakes(run: Run, most: int = 5) -> Table:
    rows: list[list[Any]] = [
        [truth, label or UNMATCHED, count, Spread(count / sum(row.values()), None)]
        for truth, row in run.results["confusions"].items()
        for label, count in row.items()
        if label != truth
    ]
    rows.sort(key=lambda row: -row[2])
    return Table(["true class", "taken for", "images", "of the class, %"], rows[:most])


def configuration(groups: Sequence[Group]) -> Table:
    each = [group.first.configuration for group in groups]
    keys = dict.fromkeys(key for own in each for key, value in own.items() if value is not None)
    rows = [
        [key, *(format_value(own[key]) if key in own else None for own in each)] for key in keys
    ]
    return Table(["", *(group.name for group in groups)], rows)


def environments(groups: Sequence[Group]) -> Table:
    """A run that was resumed elsewhere has several."""
    users: dict[tuple[str, str], dict[str, None]] = {}
    for group in groups:
        for run in group.runs:
            for place in run.results.get("environments", []):
                versions = ", ".join(map(" ".join, place["versions"].items()))
                users.setdefault((place["hardware"], versions), {})[group.name] = None
    rows = [[*place, "; ".join(names)] for place, names in users.items()]
    return Table(["hardware", "versions", "runs"], rows)
