"""The way into `cribgen`, with jaxinc's settings, errors and progress. It does not import JAX."""

import os
from collections.abc import Mapping
from typing import Any

import cribgen
from cribgen import Rendered
from jaxinc.config import Config, merge, read_settings
from jaxinc.errors import UserError
from jaxinc.progress import log, track

__all__ = ["Rendered", "render"]


class _Settings(Config, cribgen.Settings):
    pass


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

    `settings` go over those in the YAML file `config`.
    """
    chosen = _Settings.parse(merge(read_settings(config) if config else {}, settings or {}))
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
