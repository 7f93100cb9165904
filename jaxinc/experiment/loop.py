"""The experiment loop: learn a step, evaluate, record, and resume after an interruption."""

import hashlib
import json
import time
from collections.abc import Mapping, Sequence
from contextlib import ExitStack
from datetime import timedelta
from pathlib import Path
from typing import Any, Protocol

from jaxinc.drawing import Illustration
from jaxinc.engine import hosts, parallel, stopping
from jaxinc.engine.snapshots import stop_if_asked
from jaxinc.engine.store import Store
from jaxinc.errors import UserError
from jaxinc.experiment.board import Board
from jaxinc.experiment.environment import environment
from jaxinc.experiment.folder import FORMAT, Results, RunFolder, difference
from jaxinc.metrics.accuracy import mean, summarise
from jaxinc.progress import log, track
from jaxinc.text import percent


class Trial(Protocol):
    """A stream and the model that learns it."""

    metric: str

    @property
    def steps(self) -> Sequence[Sequence[str]]:
        """What each step teaches."""
        ...

    @property
    def columns(self) -> Sequence[str]:
        """What is scored, in the order of the matrix's columns."""
        ...

    @property
    def source(self) -> Mapping[str, str]:
        """The data's name and hash, which unlike `identity` no seed changes."""
        ...

    def identity(self) -> dict[str, Any]:
        """All that decides the results, as JSON. A run resumes only if this is unchanged."""
        ...

    def start(self) -> None:
        """Check the data and make a new model, writing nothing."""
        ...

    def resume(self, store: Store) -> tuple[int, str | None]:
        """Load the model; return its count of steps, and the run that saved it."""
        ...

    def learn(self, step: int, store: Store, scratch: Path, run: str) -> None:
        """Learn `step`, counted from 0, and save the model as the work of `run`."""
        ...

    def evaluate(self) -> dict[str, float]: ...

    def illustrate(self) -> list[Illustration]:
        """Pictures for the report, of the step that was last evaluated."""
        ...

    def describe_step(self) -> dict[str, Any]:
        """Further entries for the record of the step that was last learned."""
        ...

    def describe(self, steps: Sequence[Mapping[str, Any]]) -> dict[str, Any]:
        """Further entries for the results, given the records of the steps so far."""
        ...


def run_experiment(trial: Trial, out: Path, restart: bool = False) -> Results:
    """Run `trial` in the folder `out`, from wherever an earlier call there stopped."""
    with ExitStack() as held:
        if hosts.several():  # so that no host leaves before they have all agreed to
            held.enter_context(stopping.deferred())
        identity, folder = trial.identity(), RunFolder(out, held)
        _require_one_experiment(identity)
        if not folder.earlier(identity, restart):  # mistakes come before anything is changed
            trial.start()
        folder.claim()
        results = folder.earlier(identity, restart) or {
            "jaxinc_run": FORMAT,
            "metric": trial.metric,
            **summarise([]),
            "planned_steps": len(trial.steps),
            "classes": list(trial.columns),
            "matrix": [],
            "steps": [],
            **identity,
        }
        if restart:
            folder.clear()
        # As recorded: this version may know further settings, which were off then.
        recorded = {key: results[key] for key in identity if key in results}
        run = hashlib.sha256(json.dumps(recorded).encode()).hexdigest()[:16]
        learned, author = trial.resume(folder.store) if folder.store.exists() else (0, run)
        if author != run or learned > len(results["matrix"]) + 1:
            raise UserError(
                f"{folder.store.folder} has changed since the run: "
                "choose another --out, or pass --restart"
            )
        del results["matrix"][learned:], results["steps"][learned:]  # after `jaxinc undo`
        results.update(summarise(results["matrix"]))
        if learned:
            log.info("resuming after step %d of %d", learned, len(trial.steps))
        results["source"] = dict(trial.source)
        first, total = len(results["matrix"]), len(trial.steps)
        if first < total:
            folder.withdraw_report()
            if (here := environment()) not in results.setdefault("environments", []):
                results["environments"].append(here)
        folder.record(results)
        board = Board(out / "tensorboard", results, held)

        for step in track(range(first, total), "steps", total, first):
            stop_if_asked()
            started = time.monotonic()
            if step >= learned:  # else it was saved, but interrupted before it was scored
                trial.learn(step, folder.store, folder.scratch / run, run)
                if hosts.several():  # one model and one memory, however each host's NumPy rounds
                    trial.resume(folder.store)
            folder.tidy()
            _score(trial, results, step, started)
            if pictures := trial.illustrate():
                folder.keep(step + 1, pictures)
                captions = [{"shows": picture.shows, "of": picture.of} for picture in pictures]
                results["steps"][-1]["pictures"] = captions
            folder.record(results)
            board.chart(results, step)
            log.info("%s", _progress_line(results))
        folder.report(results)
    return results


def _require_one_experiment(identity: dict[str, Any]) -> None:
    if hosts.several():
        found = difference(hosts.on_first(lambda: identity)(), identity)
        if parallel.highest(bool(found)):
            raise UserError(
                f"the processes differ{f', as the first has {found}' if found else ''}: give all "
                "the same command and data, or pass --processes 1 for separate runs"
            )


def _score(trial: Trial, results: Results, step: int, started: float) -> None:
    scores = trial.evaluate()
    row = [scores.get(column) for column in trial.columns]
    seconds = round(time.monotonic() - started, 2)
    results["matrix"].append(row)
    results["steps"].append(
        {"taught": list(trial.steps[step]), trial.metric: mean(row), "seconds": seconds}
        | trial.describe_step()
    )
    results.update(summarise(results["matrix"]), **trial.describe(results["steps"]))


def _progress_line(results: Results) -> str:
    steps, total = results["steps"], results["planned_steps"]
    taught = steps[-1]["taught"]
    what = ", ".join(taught) if len(taught) <= 3 else f"{taught[0]} and {len(taught) - 1} more"
    pace = mean(step["seconds"] for step in steps[-3:]) or 0
    left = timedelta(seconds=round(pace * (total - len(steps))))
    score = f"{results['metric']} {percent(results['last'])}"
    return f"step {len(steps)}/{total} ({what}): {score}, {left} left"
