"""Build one self-contained HTML page from runs' results. It needs no model and no data."""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple

import numpy as np

from jaxinc.errors import UserError
from jaxinc.reporting import figures, tables
from jaxinc.reporting.drawing import illustration_file
from jaxinc.reporting.files import Destination
from jaxinc.reporting.groups import Group, Run, group_runs
from jaxinc.reporting.templates import render_page

_SCORE_NAMES = {"accuracy": "accuracy", "map": "mAP"}
_STEP_NAMES = {"class": "exposure", "task": "task", "data set": "data set"}  # by `column_noun`


class Panel(NamedTuple):
    """A figure, and the table that it draws."""

    name: str  # the stem of their PNG and CSV files
    caption: str
    chart: figures.Chart
    table: tables.Table


class Strip(NamedTuple):
    """A run's saved `Illustration`, with the step that it is from and what that step taught."""

    shows: str
    of: str
    step: int
    taught: list[str]
    jpeg: bytes


@dataclass(frozen=True)
class Section:
    """The part of the page for one group of runs."""

    group: Group
    panels: list[Panel]
    mistakes: tables.Table | None
    strips: list[Strip]


def _build_score_panels(run: Run, prefix: str) -> list[Panel]:
    """Draw a run's score matrix, and its forgetting matrix and confusions where it has them."""

    def build(
        name: str, caption: str, table: tables.Table, xlabel: str, unit: str, signed: bool = False
    ) -> Panel:
        fractions = np.array([row[1:] for row in table.rows], float)
        if name == "confusions":
            fractions /= fractions.sum(1, keepdims=True)
        row_names = [row[0] for row in table.rows]
        chart = figures.plot_heat_map(row_names, table.header[1:], fractions, xlabel, unit, signed)
        return Panel(f"{prefix}-{name}", caption, chart, table)

    score, noun = _SCORE_NAMES[run.results["metric"]], run.column_noun
    scores = tables.tabulate_matrix(run, "matrix")
    panels = [build("matrix", f"Each {noun}'s {score}", scores, "after step", f"{score}, %")]
    if "forgetting_matrix" in run.results and len(run.results["steps"]) > 1:
        caption, lost = (
            f"What each {noun} lost in each step",
            tables.tabulate_matrix(run, "forgetting_matrix"),
        )
        panels.append(build("forgetting", caption, lost, "step", f"points of {score}", signed=True))
    if run.results.get("confusions"):
        caption, counts = "Confusions after the last step", tables.tabulate_confusions(run)
        if noun == "data set":
            caption += ", over all data sets"
        panels.append(build("confusions", caption, counts, "taken for", "% of the row's images"))
    return panels


def _build_loss_panels(run: Run, prefix: str) -> list[Panel]:
    """Draw a run's training losses, or nothing if it recorded none."""
    if not (losses := run.losses):
        return []
    caption = "Each term of the training loss, by epoch; a dot marks a step's last epoch"
    chart = figures.plot_losses(losses, len(run.results["steps"]))
    return [Panel(f"{prefix}-losses", caption, chart, tables.tabulate_losses(run))]


def _read_strips(run: Run) -> list[Strip]:
    return [
        Strip(picture["shows"], picture["of"], number, step["taught"], path.read_bytes())
        for number, step in enumerate(run.results["steps"], 1)
        for index, picture in enumerate(step.get("pictures", []))
        if (path := illustration_file(run.folder, number, index)).is_file()
        and path.resolve().is_relative_to(run.folder.resolve())  # someone else's run may hold links
    ]


def write_report(runs: Sequence[Run], out: Path, images: bool = True) -> list[Group]:
    """Write the report's page, and its figures and tables in a folder beside it.

    Args:
        runs: Runs that have finished at least one step: all for labels, or all for boxes.
        out: The path of the page.
        images: Whether to include pictures of the data.

    Returns:
        The groups of runs that differ only by seed. A group's matrices, losses and pictures are
        those of its lowest seed.
    """
    (destination := Destination(out)).check()
    metrics = {run.results["metric"]: run for run in runs}
    if len(metrics) > 1:
        labels, boxes = metrics["accuracy"].folder, metrics["map"].folder
        raise UserError(f"{labels} classifies and {boxes} detects: make a report for each kind")
    groups = group_runs(runs)
    score = _SCORE_NAMES[runs[0].results["metric"]]
    nouns = sorted({run.column_noun for run in runs})
    unit = _STEP_NAMES[nouns[0]] if len(nouns) == 1 else "step"
    curves = Panel(
        "curves", "", figures.plot_curves(groups, score, unit), tables.tabulate_steps(groups)
    )
    sections = [
        Section(
            group,
            _build_score_panels(group.first, str(number))
            + _build_loss_panels(group.first, str(number)),
            tables.tabulate_mistakes(group.first) if "confusions" in group.first.results else None,
            _read_strips(group.first) if images else [],
        )
        for number, group in enumerate(groups, 1)
    ]
    summary, configuration = tables.summary(groups), tables.tabulate_configuration(groups)
    environments = tables.tabulate_environments(groups)
    files = {
        "summary.csv": tables.with_deviations(summary).csv(),
        "configuration.csv": configuration.csv(),
        "environments.csv": environments.csv(),
    }
    for panel in (curves, *(panel for section in sections for panel in section.panels)):
        files |= {f"{panel.name}.png": panel.chart.png, f"{panel.name}.csv": panel.table.csv()}
    page = render_page(
        "page.html",
        score=score,
        columns=" or ".join("classes" if noun == "class" else f"{noun}s" for noun in nouns),
        groups=groups,
        curves=curves,
        sections=sections,
        summary=summary,
        configuration=configuration,
        environments=environments,
        files=files,
        counts=any("matching" in run.results for run in runs),
    )
    destination.write(page, files)
    return groups
