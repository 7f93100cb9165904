"""The way into `cribgen`, with jaxinc's settings, errors and progress. It does not import JAX."""

import os
from collections.abc import Mapping
from typing import Any

import cribgen
from cribgen import Rendered
from jaxinc.errors import UserError
from jaxinc.utils.config import Config, merge, read_settings
from jaxinc.utils.progress import log, track

__all__ = ["RenderSettings", "Rendered", "render"]


class RenderSettings(Config, cribgen.Settings):
    """The generator's settings, with jaxinc's parsing and errors."""


def render(
    meshes: str | os.PathLike[str],
    out: str | os.PathLike[str],
    *,
    config: str | os.PathLike[str] | None = None,
    settings: Mapping[str, Any] | None = None,
    blender: str | os.PathLike[str] | None = None,
    workers: int | None = None,
    gpu: bool = False,
    restart: bool = False,
) -> Rendered:
    """Render CRIB data of the 3D models in `meshes`, or of "toys", into `out`; or finish it.

    Args:
        meshes: A folder of 3D models, or the word `toys`.
        out: The folder for the data.
        config: A YAML file of settings.
        settings: Above those in `config`. `jaxinc.settings("render")` lists them.
        blender: An installed Blender to use in place of bpy.
        workers: How many Blender processes run at once.
        gpu: Whether to render on the GPU.
        restart: Whether to discard what `out` holds so far.

    Returns:
        What was made, and where its contact sheet is.
    """
    chosen = RenderSettings.parse(merge(read_settings(config) if config else {}, settings or {}))
    try:
        return cribgen.render(
            meshes,
            out,
            chosen,
            blender=None if blender is None else os.fspath(blender),
            workers=workers,
            gpu=gpu,
            restart=restart,
            progress=cribgen.Progress(log, track),
        )
    except cribgen.RenderError as error:
        raise UserError(str(error)) from error
