"""The report's charts. The page takes SVG, in which the browser sets the text in any script."""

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

from jaxinc.fonts import families
from jaxinc.reporting.groups import Group, Losses, Spread
from jaxinc.text import printable

_STYLE = {
    "text.parse_math": False,  # a class may be called $5 or $x$
    "svg.fonttype": "none",
    "svg.hashsalt": "jaxinc",
    "font.size": 9,
    "axes.spines.top": False,
    "axes.spines.right": False,
    "legend.frameon": False,
}
_MOST_NAMES, _MOST_NUMBERS = 40, 12  # along one side of a heat map


class Chart(NamedTuple):
    png: bytes
    svg: bytes


@contextmanager
def _styled() -> Iterator[None]:
    fonts = {"font.family": [*families(), "sans-serif"]}
    with matplotlib.style.context(["default", _STYLE, fonts]), warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Glyph|Matplotlib currently does not support")
        yield


def _saved(figure: Figure) -> Chart:
    png, svg = io.BytesIO(), io.BytesIO()
    figure.savefig(png, format="png", dpi=130)
    figure.set_layout_engine("none")  # once is enough
    figure.savefig(svg, format="svg", metadata={"Date": None})
    return Chart(png.getvalue(), svg.getvalue())


def _short(name: str, most: int = 24) -> str:
    return printable(name if len(name) <= most else f"{name[: most - 1]}…")


def _columns(points: Sequence[Spread | None]) -> np.ndarray:
    """Means and deviations, with NaN for what is undefined."""
    return np.array([point or (None, None) for point in points], float).T


@_styled()
def curves(groups: Sequence[Group], score: str, unit: str) -> Chart:
    """The score after each step, over the count of objects seen where the runs have one."""
    metric = groups[0].first.results["metric"]
    total = max(len(group.first.results["steps"]) for group in groups)
    counted = total > 1 and any(group.by_step("unique_seen")[0] for group in groups)
    figure = Figure((8, 3.6 + 1.3 * counted + 0.1 * len(groups)), layout="constrained")
    heights = [3, 1][: 1 + counted]
    panels = figure.subplots(len(heights), sharex=True, squeeze=False, height_ratios=heights)[:, 0]
    above, below, lines, names = panels[0], panels[-1], [], []
    for index, group in enumerate(groups):
        results, name = group.first.results, _short(group.name, 90)
        style: dict[str, Any] = {"color": f"C{index}", "linestyle": ("-", "-.")[index // 10 % 2]}
        mean, deviation = 100 * _columns(group.by_step(metric))
        steps = np.arange(1, len(mean) + 1)
        if total > 1 and results["planned_steps"] == 1:  # the batch learner: a level to reach
            steps, style["linestyle"], name = np.array([1, total]), "--", f"{name}: all at once"
            mean, deviation = mean.repeat(2), deviation.repeat(2)
        else:
            style |= {"marker": "o" if total <= 30 else None, "markersize": 3}
            if counted:
                below.plot(steps, _columns(group.by_step("unique_seen"))[0], color="0.4")
            if "matching" in results:
                below.plot(steps, _columns(group.by_step("learner_count"))[0], ":", c=f"C{index}")
        lines += above.plot(steps, mean, clip_on=False, **style)
        names.append(name)
        above.fill_between(steps, mean - deviation, mean + deviation, fc=f"C{index}", alpha=0.15)
    above.set(ylabel=f"{score}, %", ylim=(0, 100))
    above.grid(axis="y", color="0.9")
    below.set_xlabel(unit)
    below.xaxis.set_major_locator(MaxNLocator(integer=True, min_n_ticks=1))
    if counted:
        below.set(ylabel="unique seen", ylim=(0, None))
        below.yaxis.set_major_locator(MaxNLocator(3, integer=True))
    across = min(max(90 // (max(map(len, names)) + 8), 1), 4)
    figure.legend(lines, names, loc="outside lower center", ncols=across)
    return _saved(figure)


@_styled()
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
    return _saved(figure)


@_styled()
def heat_map(
    rows: Sequence[str],
    columns: Sequence[str],
    shares: np.ndarray,
    across: str,
    scale: str,
    signed: bool = False,
) -> Chart:
    """`shares` [rows, columns] in percent, blank where they are NaN."""
    values = 100 * shares
    figure = Figure((5.4, np.clip(1.6 + 0.22 * len(rows), 2.4, 6.5)), layout="constrained")
    axes = figure.subplots()
    high = np.nanmax(abs(values), initial=10) if signed else 100
    colours, low = ("RdBu_r", -high) if signed else ("Blues", 0)
    image = axes.imshow(values, colours, aspect="auto", interpolation="none", vmin=low, vmax=high)
    figure.colorbar(image, label=scale)
    for axis, names in (axes.yaxis, rows), (axes.xaxis, columns):
        numbered = all(len(name) <= 4 for name in names)
        every = -(-len(names) // (_MOST_NUMBERS if numbered else _MOST_NAMES))
        labels = [_short(name) for name in names[::every]]
        turn = 90 if axis is axes.xaxis and not numbered else 0
        axis.set_ticks(range(0, len(names), every), labels, rotation=turn)
    axes.set(xlabel=across, facecolor="0.85")
    if max(values.shape) <= _MOST_NUMBERS:
        for row, column in np.argwhere(np.isfinite(values)):
            value = values[row, column]
            ink = "white" if abs(value) > 0.6 * high else "black"
            text = f"{value:.{1 if len(columns) <= 6 else 0}f}"
            axes.text(column, row, text, ha="center", va="center", color=ink, size=8)
    return _saved(figure)
