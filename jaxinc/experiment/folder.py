"""A run's folder. Among many hosts, only the first needs to see it.

RUN/results.json     rewritten after every step
RUN/tensorboard/     the same figures
RUN/report.html      written at the end, with RUN/report-files/
RUN/.pictures/       what the report shows of the data
RUN/model/           an ordinary model, saved after every step
RUN/.unfinished/     snapshots from within the current step
"""

import json
import shutil
from collections.abc import Mapping, Sequence
from contextlib import ExitStack
from pathlib import Path
from typing import Any, cast

from jaxinc.errors import UserError
from jaxinc.experiment.results import Results
from jaxinc.reporting.drawing import Illustration, illustration_file
from jaxinc.reporting.files import Destination
from jaxinc.reporting.groups import Run
from jaxinc.store import migrations
from jaxinc.store.disk import is_vacant, lock, write_json
from jaxinc.store.generations import Store
from jaxinc.utils.hosts import on_first
from jaxinc.utils.progress import log

REPORT = "report.html"
_OPAQUE = {"data": "other data", "schedule": "other schedule", "code": "other code of your own"}


def read_results(out: Path) -> Results:
    """Read the results of the run in `out`, in the present format."""
    try:
        results = json.loads((out / "results.json").read_bytes())
        migrations.require_known_format(results["jaxinc_run"], out)
        results = migrations.migrate_results(results)
        if len(results["matrix"]) != len(results["steps"]):
            raise ValueError("its matrix and its steps disagree")
    except (OSError, ValueError, KeyError, TypeError):
        if (out / "tensorboard").is_dir() and Store(out / "model").exists():
            raise UserError(f"{out / 'results.json'} is damaged or missing: restore it") from None
        raise UserError(f"{out} exists and is not a run: choose another folder") from None
    return cast(Results, results)


def is_run(folder: Path) -> bool:
    """Return whether `folder` has a run's results.json."""
    record = folder / "results.json"
    return record.is_file() and b'"jaxinc_run"' in record.read_bytes()


def find_runs(folder: Path) -> list[Path]:
    """Return the run in `folder`, or all those below it."""
    below = (path.parent for path in folder.rglob("results.json"))
    if not (runs := [folder] if is_run(folder) else sorted(filter(is_run, below))):
        raise UserError(f"{folder} holds no run: pass the --out of `jaxinc run` or `jaxinc sweep`")
    return runs


def require_own(store: Store) -> None:
    """Refuse a run's model, which must stay the one that its results describe."""
    place = store.folder.resolve()
    if place.name == "model" and is_run(place.parent):
        raise UserError(f"{store.folder} belongs to a run: copy the folder, and change the copy")


def find_difference(earlier: Mapping[str, Any], now: Mapping[str, Any]) -> str | None:
    """Describe the first entry of `now` that `earlier` has another value for, if there is one."""
    for key, value in now.items():
        if isinstance(value, dict):
            if found := find_difference(earlier.get(key) or {}, value):
                return found
        elif earlier.get(key) != value:
            return _OPAQUE.get(key) or f"{key}={earlier.get(key)}"
    return None


class RunFolder:
    """The files of the run in `out`. Once claimed, it stays locked until `held` closes."""

    def __init__(self, out: Path, held: ExitStack) -> None:
        self.out, self.store, self.scratch = out, Store(out / "model"), out / ".unfinished"
        self._held = held

    @on_first
    def read_earlier(self, identity: dict[str, Any], restart: bool) -> Results | None:
        """Return the results to continue, if any. Refuse a folder that holds anything else."""
        if is_vacant(self.out):
            return None
        results, remedy = read_results(self.out), "choose another --out, or pass --restart"
        if restart:
            return None
        if not self.store.exists():
            if results["matrix"]:
                raise UserError(f"{self.store.folder} is missing: restore it, {remedy}")
            return None  # it stopped in its first step, so any settings may follow
        if found := find_difference(results, identity):
            raise UserError(f"{self.out} holds a run with {found}: {remedy}")
        return results

    @on_first
    def claim(self) -> None:
        """Create the folder, and keep other runs out of it."""
        self.out.mkdir(parents=True, exist_ok=True)
        refusal = f"{self.out} is in use by another run: wait, or choose another --out"
        self._held.enter_context(lock(self.out / ".jaxinc.lock", refusal))

    @on_first
    def clear(self) -> None:
        """Remove the model all at once, its snapshots and its pictures. Other files stay."""
        self.remove_snapshots()
        shutil.rmtree(illustration_file(self.out, 1, 0).parent, ignore_errors=True)
        if self.store.folder.exists():
            self.store.folder.rename(self.scratch)
            self.remove_snapshots()

    @on_first
    def remove_snapshots(self) -> None:
        """Remove what was saved within a step."""
        shutil.rmtree(self.scratch, ignore_errors=True)

    @on_first
    def record(self, results: Results) -> None:
        """Replace results.json."""
        write_json(self.out / "results.json", results)

    @on_first
    def save_pictures(self, step: int, pictures: Sequence[Illustration]) -> None:
        """Store the pictures of `step`, counted from 1, for the report."""
        for index, picture in enumerate(pictures):
            (path := illustration_file(self.out, step, index)).parent.mkdir(exist_ok=True)
            picture.save(path)

    @on_first
    def withdraw_report(self) -> None:
        """Remove a report that further steps are about to outdate."""
        Destination(self.out / REPORT).remove()

    @on_first
    def report(self, results: Results) -> None:
        """Write the report unless it is there. A user's file in its place costs only the page."""
        if Destination(self.out / REPORT).written():
            return
        from jaxinc.reporting.page import write_report  # Matplotlib is slow to import

        try:
            write_report([Run(self.out, results)], self.out / REPORT)
        except UserError as error:
            log.warning("no report, as %s for `jaxinc report`", error)
