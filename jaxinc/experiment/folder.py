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
from collections.abc import Sequence
from contextlib import ExitStack
from pathlib import Path
from typing import Any

from jaxinc.drawing import Illustration, illustration_file
from jaxinc.engine.disk import is_vacant, locked, write_json
from jaxinc.engine.hosts import on_first
from jaxinc.engine.store import Store
from jaxinc.errors import UserError
from jaxinc.progress import log
from jaxinc.reporting.files import Destination
from jaxinc.reporting.groups import Run

FORMAT = 1
REPORT = "report.html"
_OPAQUE = {"data": "other data", "schedule": "other schedule", "code": "other code for its method"}

Results = dict[str, Any]


def read_results(out: Path) -> Results:
    try:
        results: Results = json.loads((out / "results.json").read_bytes())
        if results["jaxinc_run"] > FORMAT:
            raise UserError(f"{out} has format {results['jaxinc_run']}: upgrade jaxinc to open it")
        if len(results["matrix"]) != len(results["steps"]):
            raise ValueError("its matrix and its steps disagree")
    except (OSError, ValueError, KeyError, TypeError):
        if (out / "tensorboard").is_dir() and Store(out / "model").exists():
            raise UserError(f"{out / 'results.json'} is damaged or missing: restore it") from None
        raise UserError(f"{out} exists and is not a run: choose another folder") from None
    return results


def is_run(folder: Path) -> bool:
    record = folder / "results.json"
    return record.is_file() and b'"jaxinc_run"' in record.read_bytes()


def find_runs(folder: Path) -> list[Path]:
    """The run in `folder`, or all those below it."""
    below = (path.parent for path in folder.rglob("results.json"))
    if not (runs := [folder] if is_run(folder) else sorted(filter(is_run, below))):
        raise UserError(f"{folder} holds no run: pass the --out of `jaxinc run` or `jaxinc sweep`")
    return runs


def require_own(store: Store) -> None:
    """Refuse a run's model, which must stay the one that its results describe."""
    place = store.folder.resolve()
    if place.name == "model" and is_run(place.parent):
        raise UserError(f"{store.folder} belongs to a run: copy the folder, and change the copy")


def difference(earlier: dict[str, Any], now: dict[str, Any]) -> str | None:
    """How `earlier` differs. What it lacks is as if switched off."""
    for key, value in now.items():
        if isinstance(value, dict):
            if found := difference(earlier.get(key) or {}, value):
                return found
        elif earlier.get(key) != value and (key in earlier or (value and key != "code")):
            return _OPAQUE.get(key) or f"{key}={earlier.get(key)}"
    return None


class RunFolder:
    def __init__(self, out: Path, held: ExitStack) -> None:
        self.out, self.store, self.scratch = out, Store(out / "model"), out / ".unfinished"
        self._held = held

    @on_first
    def earlier(self, identity: dict[str, Any], restart: bool) -> Results | None:
        """The results to continue, if any. Refuses a folder that holds anything else."""
        if is_vacant(self.out):
            return None
        results, remedy = read_results(self.out), "choose another --out, or pass --restart"
        if restart:
            return None
        if not self.store.exists():
            if results["matrix"]:
                raise UserError(f"{self.store.folder} is missing: restore it, {remedy}")
            return None  # it stopped in its first step, so any settings may follow
        if found := difference(results, identity):
            raise UserError(f"{self.out} holds a run with {found}: {remedy}")
        return results

    @on_first
    def claim(self) -> None:
        self.out.mkdir(parents=True, exist_ok=True)
        refusal = f"{self.out} is in use by another run: wait, or choose another --out"
        self._held.enter_context(locked(self.out / ".jaxinc.lock", refusal))

    @on_first
    def clear(self) -> None:
        """Remove the model all at once, its snapshots and its pictures. Other files stay."""
        self.tidy()
        shutil.rmtree(illustration_file(self.out, 1, 0).parent, ignore_errors=True)
        if self.store.folder.exists():
            self.store.folder.rename(self.scratch)
            self.tidy()

    @on_first
    def tidy(self) -> None:
        shutil.rmtree(self.scratch, ignore_errors=True)

    @on_first
    def record(self, results: Results) -> None:
        write_json(self.out / "results.json", results)

    @on_first
    def keep(self, step: int, pictures: Sequence[Illustration]) -> None:
        for index, picture in enumerate(pictures):
            (path := illustration_file(self.out, step, index)).parent.mkdir(exist_ok=True)
            picture.save(path)

    @on_first
    def withdraw_report(self) -> None:
        Destination(self.out / REPORT).remove()

    @on_first
    def report(self, results: Results) -> None:
        """Unless it is there already. A file of the user's in its place costs only the page."""
        if Destination(self.out / REPORT).written():
            return
        from jaxinc.reporting.page import write_report  # Matplotlib is slow to import

        try:
            write_report([Run(self.out, results)], self.out / REPORT)
        except UserError as error:
            log.warning("no report, as %s for `jaxinc report`", error)
