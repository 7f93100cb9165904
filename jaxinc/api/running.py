"""`run`, `sweep` and `report`: a preset and data become experiments, and their results a page."""

import os
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from itertools import product
from pathlib import Path
from typing import Any
from urllib.parse import quote

from jaxinc.api.arguments import require_paths
from jaxinc.api.scenarios import Experiment
from jaxinc.core.method import Method
from jaxinc.data.sources import Data, PathLike
from jaxinc.errors import UserError
from jaxinc.experiment.folder import REPORT, find_runs, is_run, read_results
from jaxinc.experiment.loop import run_experiment
from jaxinc.experiment.results import Results
from jaxinc.reporting import tables
from jaxinc.reporting.files import Destination
from jaxinc.reporting.groups import Run
from jaxinc.train.cluster import join
from jaxinc.utils import plugins
from jaxinc.utils.config import format_value, merge
from jaxinc.utils.hosts import on_first
from jaxinc.utils.progress import log


@dataclass(frozen=True)
class Report:
    """The path of a report's `page`, and the rows of its `summary` table, as in summary.csv."""

    page: str
    summary: list[dict[str, Any]]


def run_all(
    experiment: Experiment, plans: Mapping[Path, tuple[str, Mapping[str, Any]]], restart: bool
) -> Iterator[Results]:
    """Run or resume each plan, a method and the user's settings, in its folder.

    A mistake in the last plan shows before the first one starts.
    """
    scenario = experiment.check(list(plans.values()))
    for number, (folder, (method, given)) in enumerate(plans.items(), 1):
        if len(plans) > 1:
            log.info("run %d of %d: %s", number, len(plans), folder)
        if number > 1:
            scenario = experiment.build(method, given)
        yield run_experiment(scenario, folder, restart)


def run(
    preset: PathLike,
    data: Data | Sequence[Data],
    out: PathLike,
    *,
    method: str | type[Method] | None = None,
    split: str | None = None,
    settings: Mapping[str, Any] | None = None,
    restart: bool = False,
    coordinator: str | None = None,
    processes: int | None = None,
    process_id: int | None = None,
) -> Results:
    """Run an experiment: teach a stream of steps, and score the model after each. Or resume it.

    Args:
        preset: A preset's name, or a YAML file.
        data: As for `open_dataset`, or a list of such for a step on each.
        out: The folder for the results, the model and the report.
        method: A name, a class, or `module:Class`. By default, the preset's.
        split: The split to score on.
        settings: Above the preset's. `jaxinc.settings` lists them.
        restart: Whether to discard what `out` holds so far.
        coordinator: HOST:PORT of process 0, where several processes make this same call.
        processes: How many do.
        process_id: This one's number, from 0. Under Slurm or on a TPU pod, all three are optional.

    Returns:
        What `out`/results.json holds.
    """
    require_paths(out=out)
    join(coordinator, processes, process_id)
    experiment = Experiment(preset, data, split)
    plan = experiment.name_method(method), merge({} if settings is None else settings)
    (results,) = run_all(experiment, {Path(out): plan}, restart)
    return results


def sweep(
    preset: PathLike,
    data: Data | Sequence[Data],
    out: PathLike,
    *,
    methods: Sequence[str | type[Method]] = (),
    seeds: Sequence[int] = (0, 1, 2),
    vary: Mapping[str, Sequence[Any]] | None = None,
    split: str | None = None,
    settings: Mapping[str, Any] | None = None,
    restart: bool = False,
    coordinator: str | None = None,
    processes: int | None = None,
    process_id: int | None = None,
) -> Report:
    """`run` each method with each seed and each combination of `vary`, and report on them all.

    Args:
        preset: As for `run`, like every argument that is not described here.
        data: As for `run`.
        out: A run goes to `out`/METHOD[,KEY=VALUE]/seed-N, and the report to `out`/report.html.
        methods: By default, the preset's.
        seeds: In the setting `start`, `{seed}` stands for each run's own.
        vary: The values to try, by key.
        settings: At least one of the methods must use each of them.

    Returns:
        The report.
    """
    require_paths(out=out)
    join(coordinator, processes, process_id)
    folder, vary, settings = Path(out), vary or {}, settings or {}
    if "seed" in {*vary, *settings}:
        raise UserError("a sweep has its own seeds: pass --seeds in place of seed=")
    for key, values in {"--seeds": seeds, **vary}.items():
        if not values:
            raise UserError(f"{key} has no values: list them with commas")
    _require_room(folder)
    experiment = Experiment(preset, data, split)
    names = list(map(experiment.name_method, methods)) or [experiment.name_method(None)]
    plans = {}
    for seed, name, *values in product(seeds, names, *vary.values()):
        varied = {
            k: plugins.register(v) if callable(v) else v for k, v in zip(vary, values, strict=True)
        }
        own = merge(settings, varied, {"seed": seed})
        if own.get("start"):
            own["start"] = os.fspath(own["start"]).replace("{seed}", str(seed))
        suffix = "".join(f",{key}={format_value(value)}" for key, value in varied.items())
        place = quote(name, safe="+") + quote(suffix, safe=",=")
        plans[folder / place / f"seed-{seed}"] = name, own
    list(run_all(experiment, plans, restart))
    return report(folder, folder / REPORT)


@on_first
def _require_room(sweep: Path) -> None:
    if is_run(sweep):
        raise UserError(f"{sweep} holds a single run: choose another --out")
    Destination(sweep / REPORT).check()


def report(runs: PathLike | Sequence[PathLike], out: PathLike, *, images: bool = True) -> Report:
    """Write one page that compares runs, with its figures and tables in a folder beside it.

    Args:
        runs: The runs' folders, or folders that hold them.
        out: The page, whose name ends in `.html`.
        images: Whether to show pictures of the data.

    Returns:
        The report.
    """
    given = [runs] if isinstance(runs, str | os.PathLike) else runs
    if Path(out).suffix.lower() not in (".html", ".htm"):
        raise UserError(f"{out} is no name for a page: end it with .html")
    return Report(os.fspath(out), _write_report(list(map(Path, given)), Path(out), images))


@on_first
def _write_report(given: list[Path], out: Path, images: bool) -> list[dict[str, Any]]:
    from jaxinc.reporting.page import write_report  # Matplotlib is slow to import

    folders = {run.resolve(): run for folder in given for run in find_runs(folder)}
    runs = [Run(folder, read_results(folder)) for folder in folders.values()]
    if not (started := [run for run in runs if run.results["steps"]]):
        raise UserError("no run has finished a step: pass one that has")
    for run in runs:
        if not run.results["steps"]:
            log.warning("left out %s, which has not finished a step", run.folder)
    header, rows = tables.with_deviations(tables.summary(write_report(started, out, images)))
    return [dict(zip(header, row, strict=True)) for row in rows]
