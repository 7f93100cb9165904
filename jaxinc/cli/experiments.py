"""The commands for experiments and their data. Each makes one call to the Python API."""

import json
from dataclasses import asdict
from typing import Annotated

import typer

import jaxinc
from jaxinc.cli import output
from jaxinc.cli.options import (
    Assignments,
    Coordinator,
    Datasets,
    Format,
    Json,
    Method,
    Preset,
    Processes,
    ProcessId,
    Restart,
    ScoredSplit,
    allow_own_code,
    open_as,
    parse_settings,
)
from jaxinc.cli.output import print_table, say
from jaxinc.utils.text import plural

app = typer.Typer()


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
    output.print_demo(runs, out)


@app.command()
def run(
    preset: Preset,
    data: Datasets,
    out: Annotated[str, typer.Option(metavar="RUN", help="The folder for the results.")],
    assignments: Assignments = None,
    method: Method = None,
    seed: Annotated[int | None, typer.Option(help="Decides the stream and the training.")] = None,
    split: ScoredSplit = None,
    format: Format = None,
    restart: Restart = False,
    coordinator: Coordinator = None,
    processes: Processes = None,
    process_id: ProcessId = None,
) -> None:
    """Run a whole experiment. The same command again resumes it."""
    settings = parse_settings(assignments, method) | ({} if seed is None else {"seed": seed})
    with jaxinc.show_progress():
        results = jaxinc.run(
            preset,
            [open_as(one, format) for one in data],
            out,
            method=method,
            split=split,
            settings=settings,
            restart=restart,
            coordinator=coordinator,
            processes=processes,
            process_id=process_id,
        )
    output.print_results(results, out)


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
    format: Format = None,
    restart: Restart = False,
    coordinator: Coordinator = None,
    processes: Processes = None,
    process_id: ProcessId = None,
) -> None:
    """Run several methods and seeds, and compare them. The same command again resumes it."""
    if not all(seed.strip().isdecimal() for seed in seeds.split(",")):
        raise jaxinc.UserError(f"--seeds {seeds} is no list of numbers: write it as 0,1,2")
    lists = [f"{one.replace('=', '=[', 1)}]" if "=" in one else one for one in vary or []]
    with jaxinc.show_progress():
        done = jaxinc.sweep(
            preset,
            [open_as(one, format) for one in data],
            out,
            methods=methods.replace(",", " ").split(),
            seeds=list(map(int, seeds.split(","))),
            vary=parse_settings(lists),
            split=split,
            settings=parse_settings(assignments, methods),
            restart=restart,
            coordinator=coordinator,
            processes=processes,
            process_id=process_id,
        )
    output.print_report(done)


@app.command()
def report(
    runs: Annotated[list[str], typer.Argument(metavar="RUN...", help="Runs, or folders of them.")],
    out: Annotated[str, typer.Option(metavar="FILE.html")],
    images: Annotated[bool, typer.Option(help="Show exemplars and test images.")] = True,
) -> None:
    """Compare runs on one page, with its figures as PNG and its tables as CSV beside it."""
    with jaxinc.show_progress():
        done = jaxinc.report(runs, out, images=images)
    output.print_report(done)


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
    settings = parse_settings(assignments) | {k: v for k, v in options.items() if v is not None}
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
def settings(
    method: Annotated[
        str | None, typer.Argument(metavar="[METHOD]", help="A method, or the word run or render.")
    ] = None,
    as_json: Json = False,
) -> None:
    """List the settings, or those that METHOD uses, with their defaults and meanings."""
    allow_own_code(method)
    sections = jaxinc.settings(method)
    if as_json:
        print(json.dumps({name: list(map(asdict, rows)) for name, rows in sections.items()}))
    else:
        output.print_settings(sections)


@app.command()
def presets() -> None:
    """List the presets."""
    print_table(jaxinc.presets())
