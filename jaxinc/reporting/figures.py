"""The report's charts. The page embeds SVG, so that the browser renders text in any script."""

import io
import math
import textwrap
import warnings
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import Any, NamedTuple

import matplotlib.style
import numpy as np
from matplotlib.figure import Figure
from matplotlib.ticker import MaxNLocator

from jaxinc.reporting.fonts import families
from jaxinc.reporting.groups import Group, Losses, Spread
from jaxinc.utils.text import printable

_STYLE = {
    "text.parse_math": False,  # a class may be called $5 or $x$
    "svg.fonttype": "none",
    "svg.hashsalt": "jaxinc",
    "font.size": 9,
    "axes.spines.top": False,
    "axes.spines.right": False,
    "legend.frameon": False,
}
_MAX_NAMES, _MAX_NUMBERS = 40, 12  # along one side of a heat map


class Chart(NamedTuple):
    """One figure, encoded in both formats."""

    png: bytes
    svg: bytes


@contextmanager
def _use_style() -> Iterator[None]:
    fonts = {"font.family": [*families(), "sans-serif"]}
    with matplotlib.style.context(["default", _STYLE, fonts]), warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Glyph|Matplotlib currently does not support")
        yield


def _render(figure: Figure) -> Chart:
    png, svg = io.BytesIO(), io.BytesIO()
    figure.savefig(png, format="png", dpi=130)
    figure.set_layout_engine("none")  # reuse the layout from the first save
    figure.savefig(svg, format="svg", metadata={"Date": None})
    return Chart(png.getvalue(), svg.getvalue())


def _truncate(name: str, max_length: int = 24) -> str:
    return printable(name if len(name) <= max_length else f"{name[: max_length - 1]}…")


def _to_array(points: Sequence[Spread | None]) -> np.ndarray:
    """Stack means and deviations as [2, n], with NaN for what is undefined."""
    return np.array([point or (None, None) for point in points], float).T


@_use_style()
def plot_curves(groups: Sequence[Group], score: str, unit: str) -> Chart:
    """Plot each group's score after each step, above the number of classes seen if it is known.

    Args:
        groups: The groups of runs. Each gets a line, with a band of one standard deviation.
        score: The score's name, for the y axis.
        unit: What a step is called, for the x axis.
    """
    metric = groups[0].first.results["metric"]
    num_steps = max(len(group.first.results["steps"]) for group in groups)
    show_counts = num_steps > 1 and any(group.aggregate_steps("unique_seen")[0] for group in groups)
    inches, heights = (4.9, [3, 1]) if show_counts else (3.6, [3])
    figure = Figure((8, inches + 0.1 * len(groups)), layout="constrained")
    panels = figure.subplots(len(heights), sharex=True, squeeze=False, height_ratios=heights)[:, 0]
    score_axes, count_axes, lines, names = panels[0], panels[-1], [], []
    for index, group in enumerate(groups):
        results, name = group.first.results, _truncate(group.name, 90)
        linestyle = "-" if index % 20 < 10 else "-."  # the colours repeat after ten groups
        style: dict[str, Any] = {"color": f"C{index}", "linestyle": linestyle}
        mean, deviation = 100 * _to_array(group.aggregate_steps(metric))
        steps = np.arange(1, len(mean) + 1)
        if num_steps > 1 and results["planned_steps"] == 1:  # joint training: a level line
            steps, style["linestyle"], name = np.array([1, num_steps]), "--", f"{name}: all at once"
            mean, deviation = mean.repeat(2), deviation.repeat(2)
        else:
            style |= {"marker": "o" if num_steps <= 30 else None, "markersize": 3}
            if show_counts:
                count_axes.plot(
                    steps, _to_array(group.aggregate_steps("unique_seen"))[0], color="0.4"
                )
            if "matching" in results:
                count_axes.plot(
                    steps, _to_array(group.aggregate_steps("learner_count"))[0], ":", c=f"C{index}"
                )
        lines += score_axes.plot(steps, mean, clip_on=False, **style)
        names.append(name)
        score_axes.fill_between(
            steps, mean - deviation, mean + deviation, fc=f"C{index}", alpha=0.15
        )
    score_axes.set(ylabel=f"{score}, %", ylim=(0, 100))
    score_axes.grid(axis="y", color="0.9")
    count_axes.set_xlabel(unit)
    count_axes.xaxis.set_major_locator(MaxNLocator(integer=True, min_n_ticks=1))
    if show_counts:
        count_axes.set(ylabel="unique seen", ylim=(0, None))
        count_axes.yaxis.set_major_locator(MaxNLocator(3, integer=True))
    legend_columns = min(max(90 // (max(map(len, names)) + 8), 1), 4)
    figure.legend(lines, names, loc="outside lower center", ncols=legend_columns)
    return _render(figure)


@_use_style()
def plot_losses(losses: Losses, num_steps: int) -> Chart:
    """Plot each loss term on axes of its own, since their scales differ.

    A step's epochs are spread evenly around its number. A dot marks its last epoch, and the line
    breaks between steps.

    Args:
        losses: The mean loss by term, step and epoch, as `Run.losses` gives it.
        num_steps: The number of steps that the run has finished.
    """
    num_columns = 2 if len(losses) == 4 else min(len(losses), 3)
    num_rows = math.ceil(len(losses) / num_columns)
    figure = Figure((2 + 2.4 * num_columns, 0.5 + 1.9 * num_rows), layout="constrained")
    for index, (term, by_step) in enumerate(losses.items()):
        positions: list[float] = []
        values: list[float | None] = []
        last_epochs = []
        for step, by_epoch in by_step.items():
            positions.extend(np.linspace(step - 0.5, step + 0.5, len(by_epoch) + 2)[1:])
            values.extend([*by_epoch.values(), None])  # None breaks the line
            last_epochs.append(len(values) - 2)
        axes = figure.add_subplot(num_rows, num_columns, index + 1)
        axes.plot(positions, np.array(values, float), "o-", markevery=last_epochs, markersize=3)
        axes.set_title(textwrap.fill(printable(term), 32, max_lines=3, placeholder="…"), size=9)
        axes.set_xlim(0.5, num_steps + 0.5)
        axes.xaxis.set_major_locator(MaxNLocator(6, integer=True, min_n_ticks=1))
        axes.grid(axis="y", color="0.9")
    figure.supxlabel("step, with its epochs from left to right", size=9)
    figure.supylabel("mean loss", size=9)
    return _render(figure)


@_use_style()
def plot_heat_map(
    rows: Sequence[str],
    columns: Sequence[str],
    fractions: np.ndarray,
    xlabel: str,
    unit_label: str,
    signed: bool = False,
) -> Chart:
    """Plot a matrix of fractions in percent.

    Args:
        rows: The name of each row.
        columns: The name of each column.
        fractions: [rows, columns]. A NaN cell is grey.
        xlabel: The label of the x axis.
        unit_label: The label of the colour bar.
        signed: Whether to centre a diverging scale on 0, in place of one from 0 to 100.
    """
    values = 100 * fractions
    figure = Figure((5.4, np.clip(1.6 + 0.22 * len(rows), 2.4, 6.5)), layout="constrained")
    axes = figure.subplots()
    high = np.nanmax(abs(values), initial=10) if signed else 100
    colours, low = ("RdBu_r", -high) if signed else ("Blues", 0)
    image = axes.imshow(values, colours, aspect="auto", interpolation="none", vmin=low, vmax=high)
    figure.colorbar(image, label=unit_label)
    for axis, names in (axes.yaxis, rows), (axes.xaxis, columns):
        numbered = all(len(name) <= 4 for name in names)
        stride = math.ceil(len(names) / (_MAX_NUMBERS if numbered else _MAX_NAMES))
        labels = [_truncate(name) for name in names[::stride]]
        rotation = 90 if axis is axes.xaxis and not numbered else 0
        axis.set_ticks(range(0, len(names), stride), labels, rotation=rotation)
    axes.set(xlabel=xlabel, facecolor="0.85")
    if max(values.shape) <= _MAX_NUMBERS:
        for row, column in np.argwhere(np.isfinite(values)):
            value = values[row, column]
            colour = "white" if abs(value) > 0.6 * high else "black"
            text = f"{value:.{1 if len(columns) <= 6 else 0}f}"
            axes.text(column, row, text, ha="center", va="center", color=colour, size=8)
    return _render(figure)
