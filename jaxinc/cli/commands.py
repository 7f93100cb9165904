"""Each command parses its arguments, makes one call to the Python API, and prints the result."""

import json
import os
import sys
from dataclasses import asdict
from typing import Annotated, Any

import typer

import jaxinc
from jaxinc.cli import output
from jaxinc.cli.output import say, table
from jaxinc.cli.process import allow_large_images
from jaxinc.text import plural

app = typer.Typer(
    help="Teach a classifier or a detector new things without the old data, and measure what "
    "it forgets.",
    add_completion=False,
    rich_markup_mode=None,
    pretty_exceptions_enable=False,
    context_settings={"help_option_names": ["-h", "--help"]},
)
app.callback()(allow_large_images)

_DATA = "Class folders, a CRIB render, VOC, COCO, CVAT, YOLO or KITTI data, or tfds:NAME."
Model = Annotated[str, typer.Argument(metavar="MODEL", help="The model's folder.")]
Data = Annotated[str, typer.Argument(metavar="DATA", help=_DATA)]
Assignments = Annotated[
    list[str] | None, typer.Argument(metavar="[KEY=VALUE]...", help="Settings, such as epochs=5.")
]
Method = Annotated[
    str | None,
    typer.Option(
        help="For labels: finetune, lwf, icarl-d, icarl-nd, e2eil-d, e2eil-nd, joint, ncm, ridge. "
        "For boxes: finetune, lwf, feature, attention, afd-bu, afd-td, afd, joint, frozen. "
        "Or module:Class."
    ),
]
Split = Annotated[str | None, typer.Option(help="Take this split of the data instead.")]
Task = Annotated[str | None, typer.Option(metavar="NAME", help="A detector's task.")]
Restart = Annotated[bool, typer.Option("--restart", help="Discard what --out holds so far.")]
Preset = Annotated[str, typer.Argument(metavar="PRESET_OR_YAML")]
Datasets = Annotated[list[str], typer.Option(help=f"{_DATA} For boxes, one for each task.")]
ScoredSplit = Annotated[str | None, typer.Option(help="Score on this split instead.")]
Coordinator = Annotated[
    str | None, typer.Option(metavar="HOST:PORT", help="Where process 0 listens.")
]
Processes = Annotated[int | None, typer.Option(help="How many share the run.")]
ProcessId = Annotated[int | None, typer.Option(help="This one's number, from 0.")]
Json = Annotated[bool, typer.Option("--json", help="Print only JSON.")]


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
    restart: Restart = False,
) -> None:
    """Learn a small sample of rendered toys with iCaRL and with a learner that forgets."""
    with jaxinc.show_progress():
        runs = jaxinc.run_demo(out, restart=restart)
    output.demo(runs, out)


@app.command()
def learn(
    model: Model,
    data: Data,
    assignments: Assignments = None,
    method: Method = None,
    split: Split = None,
    task: Task = None,
    unsupervised: Annotated[
        bool, typer.Option("--unsupervised", help="DATA is one clip of one object, with no label.")
    ] = False,
) -> None:
    """Create MODEL, or teach it what is new in DATA: by ridge for labels, by afd for boxes."""
    settings = _settings(assignments, method)
    if unsupervised and (split or task):
        raise jaxinc.UserError("one clip has no --split or --task: drop it, or --unsupervised")
    with jaxinc.show_progress():
        done = (
            jaxinc.learn_unsupervised(model, data, method=method, settings=settings)
            if unsupervised
            else jaxinc.learn(model, data, method=method, split=split, task=task, settings=settings)
        )
    output.learned(model, done)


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
) -> None:
    """Label images, or find the objects in them."""
    with jaxinc.show_progress():
        predictions = jaxinc.predict(
            model, images, min_score=min_score, draw=draw, task=task, coco=coco, coco_ids=coco_ids
        )
    for row in predictions:
        if as_json:
            print(json.dumps(asdict(row)))
        else:
            output.prediction(row)


@app.command("eval")
def evaluate(
    model: Model,
    data: Data,
    split: Split = None,
    task: Task = None,
    ap: Annotated[str | None, typer.Option(help="all-point, 11-point or coco.")] = None,
    as_json: Json = False,
) -> None:
    """Measure accuracy or mAP on DATA's test split."""
    with jaxinc.show_progress():
        result = jaxinc.evaluate(model, data, split=split, task=task, ap=ap)
    if as_json:
        print(json.dumps(asdict(result)))
    else:
        output.evaluation(result)


@app.command()
def export(
    model: Model,
    out: Annotated[str, typer.Option(metavar="FILE.onnx")],
    min_score: Annotated[
        float | None, typer.Option(help="A detector gives no box under this score: 0.3.")
    ] = None,
    task: Task = None,
) -> None:
    """Write MODEL as an ONNX file that runs without jaxinc or JAX, and holds no exemplars."""
    jaxinc.export(model, out, min_score=min_score, task=task)
    say(f"{out}: {os.path.getsize(out) / 1e6:.1f} MB")


@app.command()
def run(
    preset: Preset,
    data: Datasets,
    out: Annotated[str, typer.Option(metavar="RUN", help="The folder for the results.")],
    assignments: Assignments = None,
    method: Method = None,
    seed: Annotated[int | None, typer.Option(help="Decides the stream and the training.")] = None,
    split: ScoredSplit = None,
    restart: Restart = False,
    coordinator: Coordinator = None,
    processes: Processes = None,
    process_id: ProcessId = None,
) -> None:
    """Run a whole experiment. The same command again resumes it."""
    settings = _settings(assignments, method) | ({} if seed is None else {"seed": seed})
    with jaxinc.show_progress():
        results = jaxinc.run(
            preset,
            data,
            out,
            method=method,
            split=split,
            settings=settings,
            restart=restart,
            coordinator=coordinator,
            processes=processes,
            process_id=process_id,
        )
    output.results(results, out)


@app.command()
def sweep(
    preset: Preset,
    data: Datasets,
    out: Annotated[str, typer.Option(metavar="DIR", help="The folder for the runs.")],
    assignments: Assignments = None,
    methods: Annotated[str, typer.Option(metavar="M,M", help="By default the preset's.")] = "",
    seeds: Annotated[str, typer.Option(metavar="N,N", help="A run for each.")] = "0,1,2",
    vary: Annotated[
        list[str] | None, typer.Option(metavar="KEY=A,B", help="A run for each value.")
    ] = None,
    split: ScoredSplit = None,
    restart: Restart = False,
    coordinator: Coordinator = None,
    processes: Processes = None,
    process_id: ProcessId = None,
) -> None:
    """Run several methods and seeds, and compare them. The same command again resumes it."""
    if not all(seed.strip().isdecimal() for seed in seeds.split(",")):
        raise jaxinc.UserError(f"--seeds {seeds} is no list of numbers: write it as 0,1,2")
    lists = [one.replace("=", "=[", 1) + "]" * ("=" in one) for one in vary or []]
    with jaxinc.show_progress():
        done = jaxinc.sweep(
            preset,
            data,
            out,
            methods=methods.replace(",", " ").split(),
            seeds=list(map(int, seeds.split(","))),
            vary=_settings(lists),
            split=split,
            settings=_settings(assignments, methods),
            restart=restart,
            coordinator=coordinator,
            processes=processes,
            process_id=process_id,
        )
    output.report(done)


@app.command()
def report(
    runs: Annotated[list[str], typer.Argument(metavar="RUN...", help="Runs, or folders of them.")],
    out: Annotated[str, typer.Option(metavar="FILE.html")],
    images: Annotated[bool, typer.Option(help="Show exemplars and test images.")] = True,
) -> None:
    """Compare runs on one page, with its figures as PNG and its tables as CSV beside it."""
    with jaxinc.show_progress():
        done = jaxinc.report(runs, out, images=images)
    output.report(done)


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
    restart: Restart = False,
) -> None:
    """Render CRIB data with Blender. The same command again resumes it."""
    counts = {"objects": objects, "exposures": exposures, "frames": frames}
    options = counts | {"test_frames": test_frames, "size": size, "seed": seed}
    settings = _settings(assignments) | {k: v for k, v in options.items() if v is not None}
    with jaxinc.show_progress():
        done = jaxinc.render(
            meshes,
            out,
            config=config,
            settings=settings,
            blender=blender,
            workers=workers,
            gpu=gpu,
            restart=restart,
        )
    finished = f", {done.kept} finished before" if done.kept else ""
    say(f"{out}: {plural(done.objects, 'object')}, {plural(done.made, done.unit)} made{finished}")
    for name, files in done.missing.items():
        say(f"  {name} lacks {', '.join(files)}")
    say(f"  contact sheet: {done.sheet}")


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
        table(facts)


@app.command()
def undo(model: Model) -> None:
    """Take back the last learn, rename or forget."""
    jaxinc.undo(model)
    say(f"{model}: took back the last change")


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
def presets() -> None:
    """List the presets."""
    table(jaxinc.presets())
