"""The commands on a model. Each parses, makes one call to the Python API, and prints the result."""

import csv
import json
import os
from dataclasses import asdict
from typing import Annotated

import typer

import jaxinc
from jaxinc.cli import output
from jaxinc.cli.options import (
    Assignments,
    Backbone,
    Data,
    Format,
    Json,
    Method,
    Model,
    Split,
    Steps,
    Task,
    allow_own_code,
    open_as,
    parse_settings,
)
from jaxinc.cli.output import say

app = typer.Typer()


@app.command()
def learn(
    model: Model,
    data: Data,
    assignments: Assignments = None,
    method: Method = None,
    split: Split = None,
    format: Format = None,
    task: Task = None,
    classes: Annotated[
        str | None,
        typer.Option(metavar="A,B", help="For boxes: all the classes that DATA labels."),
    ] = None,
    unsupervised: Annotated[
        bool, typer.Option("--unsupervised", help="DATA is one clip of one object, with no label.")
    ] = False,
) -> None:
    """Create MODEL, or teach it what is new in DATA: labels by ridge, boxes by frozen-vit."""
    settings = parse_settings(assignments, method)
    if unsupervised and (split or format or task or classes):
        raise jaxinc.UserError(
            "one clip has no --split, --format, --task or --classes: drop it, or --unsupervised"
        )
    done: jaxinc.Learned | jaxinc.LearnedTask
    with jaxinc.show_progress():
        if unsupervised:
            done = jaxinc.learn_unsupervised(model, data, method=method, settings=settings)
        else:
            listed = None if classes is None else next(csv.reader([classes]), [])
            done = jaxinc.learn(
                model,
                open_as(data, format),
                method=method,
                split=split,
                task=task,
                classes=listed,
                settings=settings,
            )
    output.print_learned(model, done)
    if isinstance(done, jaxinc.LearnedTask) and done.failed:
        raise typer.Exit(1)


@app.command()
def predict(
    model: Model,
    images: Annotated[list[str], typer.Argument(metavar="IMAGE_OR_FOLDER...")],
    as_json: Json = False,
    min_score: Annotated[
        float | None, typer.Option(help="Give nothing under this score: 0, or 0.3 for boxes.")
    ] = None,
    draw: Annotated[
        str | None, typer.Option(metavar="DIR", help="Draw the results on copies of the images.")
    ] = None,
    task: Task = None,
    coco: Annotated[
        str | None, typer.Option(metavar="FILE.json", help="Also write the boxes as COCO results.")
    ] = None,
    coco_ids: Annotated[
        str | None, typer.Option(metavar="ANNOTATIONS", help="The COCO file whose ids they take.")
    ] = None,
    backbone: Backbone = None,
) -> None:
    """Label images, or find the objects in them."""
    allow_own_code(backbone)
    try:
        with jaxinc.show_progress():
            rows = jaxinc.predict(
                model,
                images,
                min_score=min_score,
                draw=draw,
                task=task,
                coco=coco,
                coco_ids=coco_ids,
                backbone=backbone,
            )
    except jaxinc.UnreadableImagesError as error:
        output.print_predictions(error.results, as_json)
        raise
    output.print_predictions(rows, as_json)


@app.command("eval")
def evaluate(
    model: Model,
    data: Data,
    split: Split = None,
    format: Format = None,
    task: Task = None,
    ap: Annotated[str | None, typer.Option(help="all-point, 11-point or coco.")] = None,
    min_score: Annotated[
        float | None, typer.Option(help="For boxes: precision and recall from this score up: 0.3.")
    ] = None,
    report: Annotated[
        str | None,
        typer.Option(metavar="FILE.html", help="For boxes: show the misses and the false alarms."),
    ] = None,
    as_json: Json = False,
    backbone: Backbone = None,
) -> None:
    """Measure accuracy, or mAP, precision and recall, on DATA's test split."""
    allow_own_code(backbone)
    with jaxinc.show_progress():
        result = jaxinc.evaluate(
            model,
            open_as(data, format),
            split=split,
            task=task,
            ap=ap,
            min_score=min_score,
            report=report,
            backbone=backbone,
        )
    if as_json:
        print(json.dumps(asdict(result)))
    else:
        output.print_evaluation(result)
        if report is not None:
            say(f"report: {report}")


@app.command()
def export(
    model: Model,
    out: Annotated[str, typer.Option(metavar="FILE.onnx")],
    min_score: Annotated[
        float | None, typer.Option(help="A detector gives no box under this score: 0.3.")
    ] = None,
    task: Task = None,
    backbone: Backbone = None,
) -> None:
    """Write MODEL as an ONNX file that runs without jaxinc or JAX, and holds no exemplars."""
    allow_own_code(backbone)
    jaxinc.export(model, out, min_score=min_score, task=task, backbone=backbone)
    say(f"{out}: {os.path.getsize(out) / 1e6:.1f} MB")


@app.command()
def inspect(
    target: Annotated[str, typer.Argument(metavar="DATA_OR_MODEL")],
    as_json: Json = False,
    format: Format = None,
    draw: Annotated[
        str | None, typer.Option(metavar="DIR", help="Draw DATA's boxes on copies of its images.")
    ] = None,
) -> None:
    """Show what was understood of a data set, or what a model stores."""
    with jaxinc.show_progress(), output.hold_account():
        facts = jaxinc.inspect(open_as(target, format), draw=draw)
    if as_json:
        print(json.dumps(facts))
    else:
        output.print_facts(facts)


@app.command()
def history(model: Model, as_json: Json = False) -> None:
    """List the changes that MODEL keeps, oldest first."""
    changes = jaxinc.history(model)
    if as_json:
        print(json.dumps(list(map(asdict, changes))))
    else:
        output.print_history(changes)


@app.command()
def undo(model: Model, steps: Steps = 1) -> None:
    """Take back the last change to MODEL."""
    for change in jaxinc.undo(model, steps=steps):
        say(f"{model}: took back change {change.change}, {change.summary}")
    say("Until the next change, `jaxinc redo` brings it back.")


@app.command()
def redo(model: Model, steps: Steps = 1) -> None:
    """Bring back what undo took back."""
    for change in jaxinc.redo(model, steps=steps):
        say(f"{model}: brought back change {change.change}, {change.summary}")


@app.command()
def rename(model: Model, old: str, new: str, task: Task = None) -> None:
    """Give a class or a task another name."""
    jaxinc.rename(model, old, new, task=task)
    say(f"{model}: renamed {old} to {new}")


@app.command()
def forget(model: Model, name: str, task: Task = None) -> None:
    """Drop a class or a task."""
    jaxinc.forget(model, name, task=task)
    say(f"{model}: forgot {name}")


@app.command()
def merge(
    models: Annotated[list[str], typer.Argument(metavar="MODEL...", help="Two or more.")],
    out: Annotated[str, typer.Option(metavar="MODEL", help="The new model's folder.")],
) -> None:
    """Make one detector with all the tasks of several that have the same backbone."""
    tasks = jaxinc.merge(models, out).describe()["tasks"]
    say(f"created {out}: the tasks {', '.join(tasks)} from {len(models)} models")
