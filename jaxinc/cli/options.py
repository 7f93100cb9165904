"""The arguments and options that several commands share."""

import os
import sys
from typing import Annotated, Any

import typer

import jaxinc

_DATA = "A folder or a zip file of labelled images, YOLO's data.yaml, or tfds:NAME."
Model = Annotated[str, typer.Argument(metavar="MODEL", help="The model's folder.")]
Data = Annotated[str, typer.Argument(metavar="DATA", help=_DATA)]
Assignments = Annotated[
    list[str] | None, typer.Argument(metavar="[KEY=VALUE]...", help="Settings, such as epochs=5.")
]
Method = Annotated[
    str | None,
    typer.Option(
        help="For labels: finetune, lwf, ewc, icarl-d, icarl-nd, e2eil-d, e2eil-nd, der++, bic, "
        "joint, ncm, ridge. For boxes: frozen-vit, finetune, lwf, feature, attention, afd-bu, "
        "afd-td, afd, joint, frozen. Or module:Class."
    ),
]
Format = Annotated[
    str | None,
    typer.Option(
        "--format",
        help="Which labels to read where DATA has several kinds: folders, crib, voc, coco, cvat, "
        "kitti, yolo, labelme, label-studio, via, csv or jsonl.",
    ),
]
Split = Annotated[str | None, typer.Option(help="Take this split of the data instead.")]
Task = Annotated[str | None, typer.Option(metavar="NAME", help="A detector's task.")]
Restart = Annotated[bool, typer.Option("--restart", help="Discard what --out holds so far.")]
Preset = Annotated[str, typer.Argument(metavar="PRESET_OR_YAML")]
Datasets = Annotated[list[str], typer.Option(help=f"{_DATA} Several make a step each.")]
ScoredSplit = Annotated[str | None, typer.Option(help="Score on this split instead.")]
Coordinator = Annotated[
    str | None, typer.Option(metavar="HOST:PORT", help="Where process 0 listens.")
]
Processes = Annotated[int | None, typer.Option(help="How many share the run.")]
ProcessId = Annotated[int | None, typer.Option(help="This one's number, from 0.")]
Backbone = Annotated[
    str | None,
    typer.Option(metavar="MODULE:FACTORY", help="Import this, the model's own backbone."),
]
Steps = Annotated[int, typer.Option(metavar="N", help="How many changes.")]
Json = Annotated[bool, typer.Option("--json", help="Print only JSON.")]


def open_as(data: str, format: str | None) -> Any:
    """Return `data` as the user typed it, or opened in `format` if one is given."""
    return data if format is None else jaxinc.open_dataset(data, format)


def allow_own_code(*typed: object) -> None:
    """If the user has `typed` a name such as `module:Class`, let it come from the working folder.

    A name that only a model or a YAML file gives never does, since those could be someone else's.
    """
    if any(":" in str(name) for name in typed):
        sys.path.append(os.getcwd())


def parse_settings(assignments: list[str] | None, method: str | None = None) -> dict[str, Any]:
    """Parse `key=value` arguments, and allow the import of a user's `method` and backbone."""
    from jaxinc.utils.config import parse_assignments

    settings = parse_assignments(assignments or [])
    allow_own_code(method, settings.get("backbone"))
    return settings
