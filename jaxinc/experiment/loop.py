"""The experiment loop: learn a step, evaluate, record, and resume after an interruption.

RUN/results.json     rewritten after every step
RUN/tensorboard/     the same figures
RUN/model/           an ordinary model, saved after every step
RUN/.unfinished/     snapshots from within the current step
"""

import hashlib
import json
import shutil
import time
from collections.abc import Mapping, Sequence
from contextlib import closing
from datetime import timedelta
from pathlib import Path
from typing import Any, Protocol

import filelock
from tensorboardX import FileWriter
from tensorboardX.proto.summary_pb2 import Summary

from jaxinc.engine.store import Store, is_vacant, write_json
from jaxinc.errors import UserError
from jaxinc.metrics.accuracy import mean, summarise
from jaxinc.progress import log, track
from jaxinc.text import percent, printable

FORMAT = 1
_COUNTS = "unique_seen", "learner_count"  # in the record of a step

Results = dict[str, Any]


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

    def describe_step(self) -> dict[str, Any]:
        """Further entries for the record of the step that was last learned."""
        ...

    def describe(self, steps: Sequence[Mapping[str, Any]]) -> dict[str, Any]:
        """Further entries for the results, given the records of the steps so far."""
        ...


def run_experiment(trial: Trial, out: Path) -> Results:
    """Run `trial` in the folder `out`, from wherever an earlier call there stopped."""
    identity, store = trial.identity(), Store(out / "model")
    _earlier_results(out, identity)  # refuse a folder before anything is made in it
    if not store.exists():
        trial.start()
    out.mkdir(parents=True, exist_ok=True)
    try:
        lock = filelock.FileLock(out / ".jaxinc.lock").acquire(blocking=False)
    except filelock.Timeout:
        raise UserError(f"{out} is in use by another run: wait, or choose another --out") from None
    with lock:
        results = _earlier_results(out, identity) or {
            "jaxinc_run": FORMAT,
            "metric": trial.metric,
            **summarise([]),
            "planned_steps": len(trial.steps),
            "classes": list(trial.columns),
            "matrix": [],
            "steps": [],
            **identity,
        }
        # As recorded: this version may know further settings, which were off then.
        recorded = {key: results[key] for key in identity}
        run = hashlib.sha256(json.dumps(recorded).encode()).hexdigest()[:16]
        learned, author = trial.resume(store) if store.exists() else (0, run)
        if author != run or learned > len(results["matrix"]) + 1:
            raise UserError(f"{store.folder} has changed since the run: choose another --out")
        del results["matrix"][learned:], results["steps"][learned:]  # after `jaxinc undo`
        results.update(summarise(results["matrix"]))
        if learned:
            log.info("resuming after step %d of %d", learned, len(trial.steps))
        write_json(out / "results.json", results)
        _continue(trial, results, out, run, learned)
    return results


def _earlier_results(out: Path, identity: dict[str, Any]) -> Results | None:
    """The results to continue, if any. Refuses a folder that holds anything else."""
    if is_vacant(out):
        return None
    try:
        results: Results = json.loads((out / "results.json").read_bytes())
        version = results["jaxinc_run"]
    except (OSError, ValueError, KeyError, TypeError):
        raise UserError(f"{out} exists and is not a run: choose another --out") from None
    if version > FORMAT:
        raise UserError(f"{out} has format {version}: upgrade jaxinc to resume it")
    if not Store(out / "model").exists():
        if results["matrix"]:
            raise UserError(f"{out / 'model'} is missing: restore it, or choose another --out")
        return None  # it stopped in its first step, so any settings may follow
    if difference := _difference(results, identity):
        raise UserError(f"{out} holds a run with {difference}: choose another --out")
    return results


def _difference(earlier: dict[str, Any], now: dict[str, Any]) -> str | None:
    for key, value in now.items():
        if isinstance(value, dict):
            if difference := _difference(earlier.get(key) or {}, value):
                return difference
        elif earlier.get(key) != value and (key in earlier or value):
            return f"other {key}" if key in ("data", "schedule") else f"{key}={earlier.get(key)}"
    return None


def _continue(trial: Trial, results: Results, out: Path, run: str, learned: int) -> None:
    first, total, scratch = len(results["matrix"]), len(trial.steps), out / ".unfinished"
    shutil.rmtree(out / "tensorboard", ignore_errors=True)  # rewritten, so no step appears twice
    with closing(FileWriter(str(out / "tensorboard"))) as board:
        for step in range(first):
            _chart(board, results, step)
        for step in track(range(first, total), "steps", total, first):
            started = time.monotonic()
            if step >= learned:  # else it was saved, but interrupted before it was scored
                trial.learn(step, Store(out / "model"), scratch / run, run)
            shutil.rmtree(scratch, ignore_errors=True)
            scores = trial.evaluate()
            row = [scores.get(column) for column in trial.columns]
            seconds = round(time.monotonic() - started, 2)
            results["matrix"].append(row)
            results["steps"].append(
                {"taught": list(trial.steps[step]), trial.metric: mean(row), "seconds": seconds}
                | trial.describe_step()
            )
            results.update(summarise(results["matrix"]), **trial.describe(results["steps"]))
            write_json(out / "results.json", results)
            _chart(board, results, step)
            log.info("%s", _progress_line(results))


def _chart(board: FileWriter, results: Results, step: int) -> None:
    matrix = results["matrix"][: step + 1]
    by_class = zip(results["classes"], matrix[-1], strict=True)
    scalars = {f"{results['metric']}/{key}": value for key, value in summarise(matrix).items()}
    scalars |= {f"objects/{key}": results["steps"][step].get(key) for key in _COUNTS}
    for tag, value in (scalars | {f"classes/{name}": score for name, score in by_class}).items():
        if value is not None:
            # `add_scalar` would replace accents and spaces in the tag, and so merge classes.
            summary = Summary(value=[Summary.Value(tag=printable(tag), simple_value=value)])
            board.add_summary(summary, step + 1)
    board.flush()


def _progress_line(results: Results) -> str:
    steps, total = results["steps"], results["planned_steps"]
    taught = steps[-1]["taught"]
    what = ", ".join(taught) if len(taught) <= 3 else f"{taught[0]} and {len(taught) - 1} more"
    pace = mean(step["seconds"] for step in steps[-3:]) or 0
    left = timedelta(seconds=round(pace * (total - len(steps))))
    score = f"{results['metric']} {percent(results['last'])}"
    return f"step {len(steps)}/{total} ({what}): {score}, {left} left"
