"""The one experiment loop: learn a step, score, record, and resume after an interruption."""

import hashlib
import json
import time
from collections.abc import Mapping
from contextlib import ExitStack
from datetime import timedelta
from pathlib import Path
from typing import Any, cast

from jaxinc.core.driver import learn_step
from jaxinc.core.model import Model
from jaxinc.core.scenario import Scenario
from jaxinc.core.storage import load_model, save_model
from jaxinc.errors import UserError
from jaxinc.experiment.board import Board
from jaxinc.experiment.environment import describe_environment
from jaxinc.experiment.folder import RunFolder, find_difference
from jaxinc.experiment.results import Results, StepRecord
from jaxinc.metrics.accuracy import mean, summarise
from jaxinc.store.migrations import FORMAT
from jaxinc.train import parallel, stopping
from jaxinc.train.loop import LossHistory
from jaxinc.train.snapshots import stop_if_asked
from jaxinc.utils import hosts
from jaxinc.utils.progress import log, track
from jaxinc.utils.text import list_names, percent


def run_experiment(scenario: Scenario[Any], out: Path, restart: bool = False) -> Results:
    """Run `scenario` in the folder `out`, from wherever an earlier call there stopped."""
    with ExitStack() as held:
        if hosts.is_distributed():  # so that no host leaves before they have all agreed to
            held.enter_context(stopping.defer_signals())
        folder = RunFolder(out, held)
        results, model = _open(scenario, folder, restart)
        first, total = len(results["matrix"]), len(scenario.steps)
        if first < total:
            folder.withdraw_report()
            if (here := describe_environment()) not in results["environments"]:
                results["environments"].append(here)
        folder.record(results)
        board = Board(out / "tensorboard", results, held)

        for step in track(range(first, total), "steps", total, first):
            stop_if_asked()
            started = time.monotonic()
            if not model.origin or step >= model.steps:  # else it was saved, but not yet scored
                model = _learn(scenario, folder, model, step, results["id"])
            folder.remove_snapshots()
            _score(scenario, model, results, started)
            if pictures := scenario.illustrate(model):
                folder.save_pictures(step + 1, pictures)
                captions = [{"shows": picture.shows, "of": picture.of} for picture in pictures]
                results["steps"][-1]["pictures"] = captions
            folder.record(results)
            board.chart(results, step)
            log.info("%s", _progress_line(results))
        folder.report(results)
    return results


def _open(scenario: Scenario[Any], folder: RunFolder, restart: bool) -> tuple[Results, Model]:
    """Claim the folder, and return the results and the model from which to go on."""
    identity = scenario.identity()
    used = scenario.problem.find_method(scenario.method).used_keys()
    decisive = identity | {"settings": {k: v for k, v in identity["settings"].items() if k in used}}
    _require_one_experiment(decisive)
    # Mistakes come before anything is changed.
    model = None if folder.read_earlier(decisive, restart) else scenario.start()
    folder.claim()
    results = folder.read_earlier(decisive, restart) or _new_results(scenario, identity)
    if restart:
        folder.clear()

    learned = 0
    if folder.store.exists():
        model = load_model(folder.store, [scenario.problem.model_type])
        learned = model.steps
        if model.origin.run != results["id"] or learned > len(results["matrix"]) + 1:
            raise UserError(
                f"{folder.store.folder} has changed since the run: "
                "choose another --out, or pass --restart"
            )
        log.info("resuming after step %d of %d", learned, len(scenario.steps))
    del results["matrix"][learned:], results["steps"][learned:]  # after `jaxinc undo`
    _update(results, summarise(results["matrix"]) | {"source": dict(scenario.source)})
    return results, model or scenario.start()


def _new_results(scenario: Scenario[Any], identity: dict[str, Any]) -> Results:
    results = {
        "jaxinc_run": FORMAT,
        "id": hashlib.sha256(json.dumps(identity).encode()).hexdigest()[:16],
        "metric": scenario.metric,
        **summarise([]),
        "planned_steps": len(scenario.steps),
        "classes": list(scenario.columns),
        "matrix": [],
        "steps": [],
        **identity,
        "environments": [],
    }
    return cast(Results, results)


def _update(results: Results, entries: Mapping[str, Any]) -> None:
    cast(dict[str, Any], results).update(entries)


def _require_one_experiment(identity: dict[str, Any]) -> None:
    if hosts.is_distributed():
        found = find_difference(hosts.on_first(lambda: identity)(), identity)
        if parallel.max_over_hosts(bool(found)):
            cause = f", as the first has {found}" if found else ""
            raise UserError(
                f"the processes differ{cause}: give all the same command and data, "
                "or pass --processes 1 for separate runs"
            )


def _learn(scenario: Scenario[Any], folder: RunFolder, before: Model, step: int, run: str) -> Model:
    """Take one step of the driver, and save the model with what the step's record needs."""
    model, data, notes = scenario.prepare(before, step)
    history: LossHistory = {}
    if data is not None:
        model, history = learn_step(scenario.problem, model, data, folder.scratch / run)
    notes |= {
        "losses": {term: means[-1] for term, means in history.items()},
        "epoch_losses": history,
    }
    summary = f"learned step {step + 1} of a run: {list_names(scenario.steps[step])}"
    model = save_model(folder.store, model, before, summary, run=run, notes=notes)
    if hosts.is_distributed():  # one model and one memory, however each host's NumPy rounds
        return load_model(folder.store, [scenario.problem.model_type])
    return model


def _score(scenario: Scenario[Any], model: Model, results: Results, started: float) -> None:
    assert model.origin is not None
    scores = scenario.evaluate(model)
    row = [scores.get(column) for column in scenario.columns]
    record = {
        "taught": list(scenario.steps[model.steps - 1]),
        scenario.metric: mean(row),
        "seconds": round(time.monotonic() - started, 2),
        "losses": {},
        "epoch_losses": {},
        **scenario.describe_step(model),
        **model.origin.notes,
    }
    results["matrix"].append(row)
    results["steps"].append(cast(StepRecord, record))
    _update(results, summarise(results["matrix"]) | scenario.describe(model, results))


def _progress_line(results: Results) -> str:
    steps, total = results["steps"], results["planned_steps"]
    pace = mean(step["seconds"] for step in steps[-3:]) or 0
    left = timedelta(seconds=round(pace * (total - len(steps))))
    score = f"{results['metric']} {percent(results['last'])}"
    return f"step {len(steps)}/{total} ({list_names(steps[-1]['taught'])}): {score}, {left} left"
