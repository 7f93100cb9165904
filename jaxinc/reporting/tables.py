"""The report's tables, for the page and as CSV."""

import csv
import io
import math
from collections.abc import Sequence
from typing import Any, NamedTuple

from jaxinc.reporting.groups import Group, Run, Spread
from jaxinc.utils.config import format_value
from jaxinc.utils.text import printable

UNMATCHED = "(no true object)"
SUMMARIES = "last", "average", "forgetting"


class Table(NamedTuple):
    """A header, and rows with a cell for each of its titles."""

    header: list[str]
    rows: list[list[Any]]  # of text, numbers and None; a summary also has `Spread`s

    def csv(self) -> bytes:
        """Encode as CSV with only text quoted, and a byte-order mark so Excel reads UTF-8."""
        text = io.StringIO()
        rows = ([_escape_formula(cell) for cell in row] for row in (self.header, *self.rows))
        csv.writer(text, quoting=csv.QUOTE_NONNUMERIC).writerows(rows)
        return text.getvalue().encode("utf-8-sig")


def _escape_formula(cell: Any) -> Any:
    """Put an apostrophe before text that a spreadsheet would run as a formula."""
    if not isinstance(cell, str):
        return cell
    if cell.lstrip().startswith(("=", "+", "-", "@")):
        return "'" + printable(cell)
    return printable(cell)


def summary(groups: Sequence[Group]) -> Table:
    """Tabulate each group's name, seeds and summary scores, the scores as `Spread`s or None."""
    tasks = list(dict.fromkeys(t for group in groups for t in group.first.results.get("tasks", {})))
    rows = [
        [
            group.name,
            " ".join(str(run.seed) for run in group.runs),
            *map(group.aggregate, SUMMARIES),
            *map(group.aggregate_task, tasks),
            group.aggregate("backward_transfer"),
        ]
        for group in groups
    ]
    on_tasks = [f"last on {task}" for task in tasks]
    return Table(["run", "seeds", *SUMMARIES, *on_tasks, "backward_transfer"], rows)


def with_deviations(table: Table) -> Table:
    """Expand each score of a `summary` into two columns: its mean and its deviation."""
    header = [name for title in table.header[2:] for name in (title, f"{title}, deviation")]
    rows = [
        [*row[:2], *(number for cell in row[2:] for number in cell or (None, None))]
        for row in table.rows
    ]
    return Table([*table.header[:2], *header], rows)


def tabulate_steps(groups: Sequence[Group]) -> Table:
    """Tabulate the score, counts and duration of every step of every run."""
    keys = [groups[0].first.results["metric"], "unique_seen", "learner_count", "seconds"]
    rows = [
        [group.name, run.seed, number, ", ".join(step["taught"]), *map(step.get, keys)]
        for group in groups
        for run in group.runs
        for number, step in enumerate(run.results["steps"], 1)
    ]
    return Table(["run", "seed", "step", "taught", *keys], rows)


def tabulate_matrix(run: Run, key: str) -> Table:
    """Tabulate the matrix `key` with a column for each step, transposed as in the papers."""
    columns = zip(run.results["classes"], *run.results[key], strict=True)
    return Table(["", *map(str, range(1, len(run.results[key]) + 1))], list(map(list, columns)))


def tabulate_losses(run: Run) -> Table:
    """Tabulate the mean training loss, with a row for each term, step and epoch."""
    rows: list[list[Any]] = [
        [term, step, epoch, loss if loss is not None and math.isfinite(loss) else None]
        for term, by_step in run.losses.items()
        for step, by_epoch in by_step.items()
        for epoch, loss in by_epoch.items()
    ]
    return Table(["term", "step", "epoch", "loss"], rows)


def tabulate_confusions(run: Run) -> Table:
    """Tabulate the test images' counts by true class (rows) and prediction (columns)."""
    counts = run.results["confusions"]
    names = list(dict.fromkeys([*counts, *(label for row in counts.values() for label in row)]))
    rows = [[truth, *(row.get(name, 0) for name in names)] for truth, row in counts.items()]
    return Table(["", *(name or UNMATCHED for name in names)], rows)


def tabulate_mistakes(run: Run, max_rows: int = 5) -> Table:
    """Tabulate the most frequent confusions between two classes."""
    rows: list[list[Any]] = [
        [truth, label or UNMATCHED, count, Spread(count / sum(row.values()), None)]
        for truth, row in run.results["confusions"].items()
        for label, count in row.items()
        if label != truth
    ]
    rows.sort(key=lambda row: -row[2])
    return Table(["true class", "taken for", "images", "of the class, %"], rows[:max_rows])


def tabulate_configuration(groups: Sequence[Group]) -> Table:
    """Tabulate the configuration, with a row for each key and a column for each group."""
    configurations = [group.first.configuration for group in groups]
    keys = dict.fromkeys(
        key for values in configurations for key, value in values.items() if value is not None
    )
    rows = [
        [key, *(format_value(values[key]) if key in values else None for values in configurations)]
        for key in keys
    ]
    return Table(["", *(group.name for group in groups)], rows)


def tabulate_environments(groups: Sequence[Group]) -> Table:
    """Tabulate the hardware and versions used. A run that was resumed elsewhere has several."""
    groups_by_environment: dict[tuple[str, str], dict[str, None]] = {}
    for group in groups:
        for run in group.runs:
            for environment in run.results.get("environments", []):
                versions = ", ".join(map(" ".join, environment["versions"].items()))
                groups_by_environment.setdefault((environment["hardware"], versions), {})[
                    group.name
                ] = None
    rows = [
        [*environment, "; ".join(names)] for environment, names in groups_by_environment.items()
    ]
    return Table(["hardware", "versions", "runs"], rows)
