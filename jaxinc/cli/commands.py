"""Each command parses its arguments, makes one call to the Python API, and prints the result."""

import json
import os
import sys
from collections.abc import Mapping
from dataclasses import asdict
from typing import Annotated, Any

import typer

import jaxinc
from jaxinc.text import percent, plural, printable

app = typer.Typer(
    help="Teach an image classifier new things without the old data, and measure what it forgets.",
    add_completion=False,
    rich_markup_mode=None,
    pretty_exceptions_enable=False,
    context_settings={"help_option_names": ["-h", "--help"]},
)

_DATA = "A folder of class folders, a CRIB render, or tfds:NAME."
Model = Annotated[str, typer.Argument(metavar="MODEL", help="The model's folder.")]
Data = Annotated[str, typer.Argument(metavar="DATA", help=_DATA)]
Assignments = Annotated[
    list[str] | None, typer.Argument(metavar="[KEY=VALUE]...", help="Settings, such as epochs=5.")
]
Method = Annotated[
    str | None,
    typer.Option(
        help="finetune, lwf, icarl-d, icarl-nd, e2eil-d, e2eil-nd, joint, ncm, ridge, "
        "or module:Class."
    ),
]
Split = Annotated[str | None, typer.Option(help="Take this split of the data instead.")]
Json = Annotated[bool, typer.Option("--json", help="Print only JSON.")]


def _say(line: str) -> None:
    print(printable(line))


def _table(rows: Mapping[str, Any], indent: str = "") -> None:
    width = max(map(len, rows), default=0)
    for key, value in rows.items():
        if isinstance(value, Mapping):
            if value:
                _say(f"{indent}{key}")
                _table(value, indent + "  ")
        else:
            _say(f"{indent}{key:{width}}  {value if isinstance(value, str) else json.dumps(value)}")


def _settings(assignments: list[str] | None, method: str | None = None) -> dict[str, Any]:
    from jaxinc.config import parse_assignments

    # Only a method that the user types may come from the working folder, never one that a model
    # or a YAML file names: those could be someone else's.
    if method and ":" in method:
        sys.path.append(os.getcwd())
    return parse_assignments(assignments or [])


@app.command()
def demo(
    out: Annotated[str, typer.Option(metavar="RUN", help="The folder for the results.")] = (
        "runs/demo"
    ),
) -> None:
    """Learn a small sample of rendered toys with iCaRL and with a learner that forgets."""
    with jaxinc.show_progress():
        runs = jaxinc.run_demo(out)
    toys = next(iter(runs.values()))["classes"]
    rows: dict[str, list[str]] = {"": list(runs)}
    for slot, toy in enumerate(toys):
        rows[toy] = [percent(results["matrix"][-1][slot]) for results in runs.values()]
    for title, key in ("all toys", "last"), ("forgetting", "forgetting"):
        rows[title] = [percent(results[key]) for results in runs.values()]
    _say("Accuracy on new views after the last exposure, the toys in the order that they came:")
    _table({title: "".join(f"{cell:>10}" for cell in row) for title, row in rows.items()}, "  ")
    _say(f"The frames, results and models are in {out}.")


@app.command()
def learn(
    model: Model,
    data: Data,
    assignments: Assignments = None,
    method: Method = None,
    split: Split = None,
    unsupervised: Annotated[
        bool, typer.Option("--unsupervised", help="DATA is one clip of one object, with no label.")
    ] = False,
) -> None:
    """Create MODEL, or teach it what is new in DATA. A new model's method defaults to ridge."""
    settings = _settings(assignments, method)
    if unsupervised and split:
        raise jaxinc.UserError("one clip has no splits: drop --split or --unsupervised")
    with jaxinc.show_progress():
        if unsupervised:
            done = jaxinc.learn_unsupervised(model, data, method=method, settings=settings)
        else:
            done = jaxinc.learn(model, data, method=method, split=split, settings=settings)
    classes = plural(len(done.classes), "class")
    if done.created:
        _say(f"created {model}: {classes} from {plural(done.images, 'image')}")
    elif not done.images:
        _say(f"{model} is unchanged: nothing new among {plural(done.known, 'image')}")
    else:
        parts = [f"{len(done.classes_before)} → {classes}"]
        parts.append(plural(done.images - done.moved, "new image"))
        parts += [f"{done.moved} moved to another class"] * bool(done.moved)
        parts += [f"{done.known} already known"] * bool(done.known)
        _say(f"{model}: {', '.join(parts)}")
        for name in done.classes_before:
            if name not in done.classes:
                _say(f"dropped {name}: all of its images have moved")
    if decision := done.decision:
        _say(f"{'a new' if decision.new else 'a known'} object: {decision.label}")
        if decision.distance is not None:
            _say(
                f"  {decision.distance:.3f} from {decision.nearest}; "
                f"an object is new beyond threshold={decision.threshold}"
            )


@app.command()
def predict(
    model: Model,
    images: Annotated[list[str], typer.Argument(metavar="IMAGE_OR_FOLDER...")],
    as_json: Json = False,
    min_score: Annotated[float, typer.Option(help="Give no label under this score.")] = 0,
) -> None:
    """Label images, a line each."""
    with jaxinc.show_progress():
        predictions = jaxinc.predict(model, images, min_score=min_score)
    for row in predictions:
        fields = row.image, "-" if row.label is None else row.label, f"{row.score:.3f}"
        print(json.dumps(asdict(row)) if as_json else "\t".join(map(printable, fields)))


@app.command("eval")
def evaluate(model: Model, data: Data, split: Split = None, as_json: Json = False) -> None:
    """Measure accuracy on DATA's test split."""
    with jaxinc.show_progress():
        result = jaxinc.evaluate(model, data, split=split)
    if as_json:
        print(json.dumps(asdict(result)))
        return
    _table({name: percent(score) for name, score in result.per_class.items()}, "  ")
    _say(
        f"accuracy {percent(result.accuracy)} on {plural(result.images, 'image')}, "
        f"of which {result.trained_on} were trained on"
    )
    if unknown := result.unknown_classes:
        _say(
            f"not scored: {plural(sum(unknown.values()), 'image')} of "
            f"{plural(len(unknown), 'class')} that the model does not know, such as {min(unknown)}"
        )


@app.command()
def run(
    preset: Annotated[str, typer.Argument(metavar="PRESET_OR_YAML")],
    data: Annotated[list[str], typer.Option(help=_DATA)],
    out: Annotated[str, typer.Option(metavar="RUN", help="The folder for the results.")],
    assignments: Assignments = None,
    method: Method = None,
    seed: Annotated[int | None, typer.Option(help="Decides the stream and the training.")] = None,
    split: Annotated[str | None, typer.Option(help="Score on this split instead.")] = None,
) -> None:
    """Run a whole experiment. The same command again resumes it."""
    if len(data) > 1:
        raise jaxinc.UserError("a classification run has one data set: pass --data once")
    settings = _settings(assignments, method) | ({} if seed is None else {"seed": seed})
    with jaxinc.show_progress():
        results = jaxinc.run(preset, data[0], out, method=method, split=split, settings=settings)
    steps = plural(len(results["steps"]), "step")
    _say(f"{results['method']}, {results['classifier']} classifier, {steps}")
    rows = {
        "last accuracy": percent(results["last"]),
        "average accuracy": percent(results["average"]),
        "forgetting": percent(results["forgetting"]),
        "scored on": results["scored_on"],
    }
    if "matching" in results:
        counts = "{unique_seen} seen, {learner_count} by the learner's own count"
        rows["objects"] = counts.format(**results["steps"][-1])
    if best := results.get("calibration"):
        rows["calibration"] = "threshold={threshold:.4f}, with an F1 of {f1:.2f}".format(**best)
    _table(rows | {"results": os.path.join(out, "results.json")}, "  ")


@app.command()
def render(
    meshes: Annotated[
        str, typer.Argument(metavar="MESHES", help="A folder of 3D models, or the word toys.")
    ],
    out: Annotated[str, typer.Option(metavar="DIR", help="The folder for the data.")],
    assignments: Annotated[
        list[str] | None,
        typer.Argument(metavar="[KEY=VALUE]...", help="Settings, such as background=blank."),
    ] = None,
    objects: Annotated[int | None, typer.Option(help="Take only the first so many.")] = None,
    exposures: Annotated[int | None, typer.Option(help="Clips of each object.")] = None,
    frames: Annotated[int | None, typer.Option(help="Frames in a clip.")] = None,
    test_frames: Annotated[int | None, typer.Option(help="Test views of each object.")] = None,
    size: Annotated[int | None, typer.Option(metavar="PX", help="A frame's side.")] = None,
    seed: Annotated[int | None, typer.Option(help="Decides poses, lights and noise.")] = None,
    config: Annotated[str | None, typer.Option(metavar="YAML", help="A file of settings.")] = None,
    blender: Annotated[
        str | None, typer.Option(metavar="PATH", help="Use this installed Blender, not bpy.")
    ] = None,
    workers: Annotated[int | None, typer.Option(help="Blender processes at once.")] = None,
    gpu: Annotated[bool, typer.Option("--gpu", help="Render on the GPU.")] = False,
) -> None:
    """Render CRIB data with Blender. The same command again resumes it."""
    counts = {"objects": objects, "exposures": exposures, "frames": frames}
    options = counts | {"test_frames": test_frames, "size": size, "seed": seed}
    settings = _settings(assignments) | {k: v for k, v in options.items() if v is not None}
    with jaxinc.show_progress():
        done = jaxinc.render(
            meshes, out, config=config, settings=settings, blender=blender, workers=workers, gpu=gpu
        )
    finished = f", {done.kept} finished before" if done.kept else ""
    _say(f"{out}: {plural(done.objects, 'object')}, {plural(done.made, done.unit)} made{finished}")
    for name, files in done.missing.items():
        _say(f"  {name} lacks {', '.join(files)}")
    _say(f"  contact sheet: {done.sheet}")


@app.command()
def inspect(
    target: Annotated[str, typer.Argument(metavar="DATA_OR_MODEL")], as_json: Json = False
) -> None:
    """Show what was understood of a data set, or what a model stores."""
    with jaxinc.show_progress():
        facts = jaxinc.inspect(target)
    if as_json:
        print(json.dumps(facts))
    else:
        _table(facts)


@app.command()
def undo(model: Model) -> None:
    """Take back the last learn, rename or forget."""
    jaxinc.undo(model)
    _say(f"{model}: took back the last change")


@app.command()
def rename(model: Model, old: str, new: str) -> None:
    """Give a class another name."""
    jaxinc.rename(model, old, new)
    _say(f"{model}: renamed {old} to {new}")


@app.command()
def forget(model: Model, name: str) -> None:
    """Drop a class."""
    jaxinc.forget(model, name)
    _say(f"{model}: forgot {name}")


@app.command()
def presets() -> None:
    """List the presets."""
    _table(jaxinc.presets())
