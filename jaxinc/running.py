"""`run`, `sweep` and `report`: a preset and data become trials, and their results a page."""

import os
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from itertools import product
from pathlib import Path
from typing import Any
from urllib.parse import quote

from jaxinc.classify import methods as label_methods
from jaxinc.classify.teaching import settings_for
from jaxinc.classify.trial import ClassificationTrial
from jaxinc.config import merge, suggest
from jaxinc.configs import Preset, load_preset
from jaxinc.data.records import BoxedDataset, Dataset
from jaxinc.data.sources import Data, PathLike, open_dataset
from jaxinc.data.streams import Stream
from jaxinc.detect import methods as box_methods
from jaxinc.detect.trial import DetectionTrial
from jaxinc.engine.cluster import join
from jaxinc.engine.hosts import on_first
from jaxinc.errors import UserError
from jaxinc.experiment.folder import REPORT, Results, find_runs, is_run, read_results
from jaxinc.experiment.loop import Trial, run_experiment
from jaxinc.progress import log
from jaxinc.reporting import tables
from jaxinc.reporting.files import Destination
from jaxinc.reporting.groups import Run, format_value


@dataclass(frozen=True)
class Report:
    page: str
    summary: list[dict[str, Any]]  # the rows of summary.csv


@dataclass(frozen=True)
class _Experiment:
    preset: Preset
    datasets: list[Dataset | BoxedDataset]
    split: str | None

    def method(self, name: str | None) -> str:
        labelled = isinstance(self.datasets[0], Dataset)
        return name or self.preset.method or (label_methods if labelled else box_methods).DEFAULT

    def trial(self, name: str, settings: Mapping[str, Any]) -> Trial:
        values = merge(self.preset.settings, self.preset.methods.get(name, {}))
        boxed = [dataset for dataset in self.datasets if isinstance(dataset, BoxedDataset)]
        if len(boxed) == len(self.datasets):
            return DetectionTrial(name, values, settings, boxed, self.split)
        first, *others = self.datasets
        if others or not isinstance(first, Dataset):
            raise UserError(
                "only detection has several data sets: pass --data once, or all with boxes"
            )
        recipe, values = label_methods.find_method(name), merge(values, settings)
        stream = Stream.parse(values.pop("stream", {}), prefix="stream.")
        chosen = settings_for(recipe, values)
        return ClassificationTrial(name, recipe, chosen, stream, first, self.split)


def _opened(preset: PathLike, data: Data | Sequence[Data], split: str | None) -> _Experiment:
    chosen = load_preset(preset)
    known = label_methods.METHODS | box_methods.METHODS
    for key in chosen.methods:
        if key not in known and ":" not in key:
            raise UserError(f"{preset}: methods.{key} is not a method: {suggest(key, known)}")
    whole = str, os.PathLike, tuple, Mapping
    several = isinstance(data, list) and data and all(isinstance(one, whole) for one in data)
    sources: Any = data if several else [data]
    return _Experiment(chosen, list(map(open_dataset, sources)), split)


def run(
    preset: PathLike,
    data: Data | Sequence[Data],
    out: PathLike,
    *,
    method: str | None = None,
    split: str | None = None,
    settings: Mapping[str, Any] | None = None,
    restart: bool = False,
    coordinator: str | None = None,
    processes: int | None = None,
    process_id: int | None = None,
) -> Results:
    """Run or resume the experiment of a preset or a YAML file; return what results.json holds.

    For detection, `data` may be a list with a data set for each task. With `coordinator`,
    `processes` and `process_id`, or under Slurm or on a TPU pod, all processes make the same call.
    """
    join(coordinator, processes, process_id)
    experiment = _opened(preset, data, split)
    trial = experiment.trial(experiment.method(method), settings or {})
    return run_experiment(trial, Path(out), restart)


def sweep(
    preset: PathLike,
    data: Data | Sequence[Data],
    out: PathLike,
    *,
    methods: Sequence[str] = (),
    seeds: Sequence[int] = (0, 1, 2),
    vary: Mapping[str, Sequence[Any]] | None = None,
    split: str | None = None,
    settings: Mapping[str, Any] | None = None,
    restart: bool = False,
    coordinator: str | None = None,
    processes: int | None = None,
    process_id: int | None = None,
) -> Report:
    """`run` each method with each seed and each combination of `vary`, then report all in `out`.

    A run goes to `out`/METHOD[,KEY=VALUE]/seed-N. In `start`, {seed} stands for the run's own.
    """
    join(coordinator, processes, process_id)
    folder, vary, settings = Path(out), vary or {}, settings or {}
    if "seed" in {*vary, *settings}:
        raise UserError("a sweep has its own seeds: pass --seeds in place of seed=")
    for key, values in {"--seeds": seeds, **vary}.items():
        if not values:
            raise UserError(f"{key} has no values: list them with commas")
    _require_room(folder)
    experiment = _opened(preset, data, split)
    planned = {}
    for seed, name, *values in product(seeds, methods or [experiment.method(None)], *vary.values()):
        varied = dict(zip(vary, values, strict=True))
        own = merge(settings, varied, {"seed": seed})
        if own.get("start"):
            own["start"] = os.fspath(own["start"]).replace("{seed}", str(seed))
        title = ",".join([name, *(f"{key}={format_value(value)}" for key, value in varied.items())])
        planned[folder / quote(title, safe=",=") / f"seed-{seed}"] = name, own
    for name, own in planned.values():  # a mistake in the last run shows before the first starts
        experiment.trial(name, own)
    for number, (place, (name, own)) in enumerate(planned.items(), 1):
        log.info("run %d of %d: %s", number, len(planned), place)
        run_experiment(experiment.trial(name, own), place, restart)
    return report(folder, folder / REPORT)


@on_first
def _require_room(sweep: Path) -> None:
    if is_run(sweep):
        raise UserError(f"{sweep} holds a single run: choose another --out")
    Destination(sweep / REPORT).check()


def report(runs: PathLike | Sequence[PathLike], out: PathLike, *, images: bool = True) -> Report:
    """One page that compares runs, given as their folders or as folders that hold them.

    Without `images` it shows no picture of the data.
    """
    given = [runs] if isinstance(runs, str | os.PathLike) else runs
    if Path(out).suffix.lower() not in (".html", ".htm"):
        raise UserError(f"{out} is no name for a page: end it with .html")
    return Report(os.fspath(out), _reported(list(map(Path, given)), Path(out), images))


@on_first
def _reported(given: list[Path], out: Path, images: bool) -> list[dict[str, Any]]:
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
