"""The API's results as lines for people."""

import json
import logging
import os
import textwrap
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import asdict
from typing import Any

import jaxinc
from jaxinc.utils.text import percent, plural, points, printable


def say(line: str) -> None:
    """Print one line, with control characters escaped."""
    print(printable(line))


def print_table(rows: Mapping[str, Any], indent: str = "") -> None:
    """Print keys and values in two columns, and nested mappings indented."""
    width = max(map(len, rows), default=0)
    for key, value in rows.items():
        if isinstance(value, Mapping):
            if value:
                say(f"{indent}{key}")
                print_table(value, indent + "  ")
        else:
            text = value if isinstance(value, str) else json.dumps(value, ensure_ascii=False)
            say(f"{indent}{key:{width}}  {text}")


@contextmanager
def hold_account() -> Iterator[None]:
    """Keep a data set's account out of the notes, for a command that prints all of it."""
    logger = logging.getLogger("jaxinc.account")
    logger.disabled = True
    try:
        yield
    finally:
        logger.disabled = False


def print_facts(facts: Mapping[str, Any]) -> None:
    """Print what `inspect` found as a table, and then the account of a data set's files."""
    print_table({key: value for key, value in facts.items() if key != "account"})
    if "account" in facts:
        for line in jaxinc.data.describe_account(facts["account"]):
            say(line)


def _print_columns(lines: Sequence[Sequence[str]], indent: str = "") -> None:
    widths = [max(map(len, column)) for column in zip(*lines, strict=True)]
    for line in lines:
        say(indent + "  ".join(map(str.ljust, line, widths)).rstrip())


def print_demo(runs: Mapping[str, Mapping[str, Any]], folder: str) -> None:
    """Print each method's accuracy on each toy."""
    lines = [["", *runs]]
    for slot, toy in enumerate(next(iter(runs.values()))["classes"]):
        lines.append([toy, *(percent(run["matrix"][-1][slot]) for run in runs.values())])
    for title, key in ("all toys", "last"), ("forgetting", "forgetting"):
        lines.append([title, *(percent(run[key]) for run in runs.values())])
    say("Accuracy on new views after the last exposure, the toys in the order that they came:")
    _print_columns(lines, "  ")
    page = os.path.join(folder, "report.html")
    say(f"Open {page}. The frames, results and models lie beside it.")


def print_learned(model: str, done: "jaxinc.Learned | jaxinc.LearnedTask") -> None:
    """Print what `learn` did."""
    classes, images = plural(len(done.classes), "class"), plural(done.images, "image")
    growth = f"{len(done.classes_before)} → {classes}"
    known = [f"{done.known} already known"] if done.known else []
    if not done.images:
        state = "has new settings" if done.changed_settings else "is unchanged"
        say(f"{model} {state}: nothing new among {plural(done.known, 'image')}")
    elif isinstance(done, jaxinc.LearnedTask):
        if done.classes_before:
            say(", ".join([f"{model}: continued {done.task}", growth, images, *known]))
        else:
            verb = f"created {model}: the" if done.created else f"{model}: a new"
            say(f"{verb} task {done.task}, {classes} from {images}")
    elif done.created:
        say(f"created {model}: {classes} from {images}")
    else:
        moved = [f"{done.moved} moved to another class"] if done.moved else []
        new = plural(done.images - done.moved, "new image")
        say(f"{model}: {', '.join([growth, new, *moved, *known])}")
        for name in done.classes_before:
            if name not in done.classes:
                say(f"dropped {name}: all of its images have moved")
    _print_setting_changes(done)
    if isinstance(done, jaxinc.LearnedTask) and done.evaluation:
        say(f"At scale={done.scale}, on {done.scored_on}:")
        print_task_evaluation(done.evaluation)
    if isinstance(done, jaxinc.Learned) and (decision := done.decision):
        say(f"{'a new' if decision.new else 'a known'} object: {decision.label}")
        if decision.distance is not None:
            say(
                f"  {decision.distance:.3f} from {decision.nearest}; "
                f"an object is new beyond threshold={decision.threshold}"
            )


def _print_setting_changes(done: "jaxinc.Learned | jaxinc.LearnedTask") -> None:
    from jaxinc.utils.config import format_settings

    groups = {"set": done.changed_settings}
    if isinstance(done, jaxinc.LearnedTask) and (done.images or done.changed_settings):
        groups["inherited"] = done.inherited_settings
        groups["dropped the last task's own"] = done.dropped_settings
        if done.dropped_exemplars:
            say(f"  dropped {plural(done.dropped_exemplars, 'exemplar')} of {done.task}")
    for verb, values in groups.items():
        if values:
            say(f"  {verb} {format_settings(values)}")


def print_history(changes: Sequence["jaxinc.Change"]) -> None:
    """Print a line for each change, marking the current one and those that have been undone."""
    lines, state = [], ""
    for one in changes:
        state = "current" if one.current else "undone" if state else ""
        lines.append([str(one.change), one.time or "-", state, one.summary])
    _print_columns(lines)


def print_settings(sections: Mapping[str, Sequence["jaxinc.Setting"]]) -> None:
    """Print each key as `key=default`, and under it what it means."""
    from jaxinc.utils.config import format_settings

    for name, rows in sections.items():
        say(f"for {name}:")
        for row in rows:
            say(f"  {format_settings({row.key: row.default})}")
            notes = [row.description]
            notes += ["Fixed when a model is created."] if row.fixed else []
            notes += [f"Used by {', '.join(row.methods)}."] if row.methods else []
            for line in textwrap.wrap(" ".join(notes), 92, break_on_hyphens=False):
                say(f"      {line}")


def print_predictions(
    rows: Sequence["jaxinc.Prediction | jaxinc.Detected | jaxinc.Unreadable"], as_json: bool
) -> None:
    """Print a line of JSON for each image, or else a line for each label or box."""
    for row in rows:
        if as_json:
            print(json.dumps(asdict(row)))
        elif not isinstance(row, jaxinc.Unreadable):
            _print_prediction(row)


def _print_prediction(row: "jaxinc.Prediction | jaxinc.Detected") -> None:
    if isinstance(row, jaxinc.Prediction):
        lines = [["-" if row.label is None else row.label, f"{row.score:.3f}"]]
    else:
        lines = [
            [one.label, f"{one.score:.3f}", one.task, *(f"{x:.0f}" for x in one.box)]
            for one in row.detections
        ]
    for fields in lines or [["-"]]:
        print("\t".join(map(printable, [row.image, *fields])))


def print_evaluation(result: "jaxinc.Evaluation | jaxinc.TaskEvaluation") -> None:
    """Print each class's score, and the total."""
    if isinstance(result, jaxinc.Evaluation):
        print_table({name: percent(score) for name, score in result.per_class.items()}, "  ")
        _print_coverage(result, f"accuracy {percent(result.accuracy)}", "image", "the model")
    else:
        print_task_evaluation(result)


def print_task_evaluation(result: "jaxinc.TaskEvaluation") -> None:
    """Print a table of each class's AP, precision and recall, and the totals."""
    from jaxinc.detect.evaluation import describe_totals, tabulate_scores

    table = tabulate_scores(result)
    _print_columns([table.header, *table.rows], "  ")
    say(describe_totals(result))
    score = f"{result.task}: {result.ap_kind} mAP {percent(result.map)}"
    _print_coverage(result, score, "object", "this task")


def _print_coverage(
    result: "jaxinc.Evaluation | jaxinc.TaskEvaluation", score: str, unit: str, learner: str
) -> None:
    """Print `score` with what it was measured on, and what of the data it leaves out."""
    images = plural(result.images, "image")
    say(f"{score} on {images}, of which {result.trained_on} were trained on")
    if unknown := result.unknown_classes:
        say(
            f"not scored: {plural(sum(unknown.values()), unit)} of "
            f"{plural(len(unknown), 'class')} that {learner} does not know, such as {min(unknown)}"
        )


def print_results(run: Mapping[str, Any], folder: str) -> None:
    """Print a run's summary."""
    boxes = run["metric"] == "map"
    metric, steps = "mAP" if boxes else "accuracy", plural(len(run["steps"]), "step")
    kind = f"{run['ap_kind']} AP" if boxes else f"{run['classifier']} classifier"
    say(f"{run['method']}, {kind}, {steps}")
    rows: dict[str, Any] = {
        f"last {metric}": percent(run["last"]),
        f"average {metric}": percent(run["average"]),
        "forgetting": percent(run["forgetting"]),
        "backward transfer": percent(run["backward_transfer"]),
    }
    if "tasks" in run:
        columns = zip(run["classes"], *run["matrix"], strict=True)
        rows["after each step"] = {
            task: " → ".join(percent(score) for score in scores if score is not None)
            for task, *scores in columns
        }
    if boxes:
        rows["over classes"] = ", ".join(
            f"{k} {percent(run[k])}" for k in ("old", "new", "overall")
        )
    rows["scored on"] = run["scored_on"]
    if "matching" in run:
        counts = "{unique_seen} seen, {learner_count} by the learner's own count"
        rows["objects"] = counts.format(**run["steps"][-1])
    if best := run.get("calibration"):
        rows["calibration"] = "threshold={threshold:.4f}, with an F1 of {f1:.2f}".format(**best)
    files = {"results": "results.json", "report": "report.html"}
    print_table(rows | {title: os.path.join(folder, name) for title, name in files.items()}, "  ")


def print_report(done: "jaxinc.Report") -> None:
    """Print a report's summary table."""
    titles = [key for key in done.summary[0] if f"{key}, deviation" in done.summary[0]]
    lines = [["in %", "seeds", *titles]]
    for row in done.summary:
        scores = (points(row[title], row[f"{title}, deviation"]) for title in titles)
        lines.append([row["run"], row["seeds"], *scores])
    _print_columns(lines)
    say(f"report: {done.page}")
