"""The entry point: plan a data set, check its models, and render what the folder still lacks."""

from collections.abc import Sequence
from dataclasses import dataclass
from os import PathLike
from pathlib import Path
from typing import Any

from cribgen.backgrounds import Background, plan_backgrounds
from cribgen.catalogue import select_models
from cribgen.clips import Clip, plan_clips
from cribgen.contact_sheet import write_clip_sheet, write_scene_sheet
from cribgen.output import CONTACT_SHEET_FILE, OBJECT_GROUPS_FILE, OutputFolder
from cribgen.pool import WorkerPool
from cribgen.poses import load_trajectory
from cribgen.preparation import prepare_meshes
from cribgen.progress import Progress
from cribgen.scenes import Scene, plan_scenes, write_annotations
from cribgen.settings import Settings


@dataclass(frozen=True)
class Rendered:
    """A summary of a finished render.

    Attributes:
        objects: The number of models in the data set.
        unit: What `made` and `kept` count: "clip" or "scene". An object's test views count as one
            clip, and backgrounds are not counted.
        made: How many this call rendered.
        kept: How many were already finished.
        missing: For each object that has any, the textures and material files that could not be
            read.
        sheet: The path of the contact sheet.
    """

    objects: int
    unit: str
    made: int
    kept: int
    missing: dict[str, list[str]]
    sheet: Path


def render(
    meshes: str | PathLike[str],
    out: str | PathLike[str],
    settings: Settings,
    *,
    blender: str | None = None,
    workers: int | None = None,
    gpu: bool = False,
    restart: bool = False,
    progress: Progress | None = None,
) -> Rendered:
    """Render a data set, or resume one that is unfinished.

    The data is exposures and test views of each object, or detection scenes if `settings.scenes`
    is above 0. docs/crib-data.md describes the files.

    Args:
        meshes: A model file, a folder of them at any depth, or "toys" for generated ones.
        out: The output folder.
        settings: What to render.
        blender: The path or name of a Blender executable, or None for the bpy module.
        workers: The number of Blender processes, which does not affect the data. By default it is
            one for each core up to 8, or 2 with `gpu`.
        gpu: Whether to render on a GPU.
        restart: Whether to delete an earlier render in `out` instead of resuming it.
        progress: Where to report progress. By default it goes to the logger "cribgen".

    Returns:
        A summary of what was rendered.

    Raises:
        RenderError: If Blender cannot start, a model cannot be rendered, or `out` holds something
            that this render cannot resume.

    Example:
        One exposure and the test views of one toy make two clips. A second call finds them done.

        >>> import cribgen
        >>> settings = cribgen.Settings(objects=1, frames=2, test_frames=1, background="blank")
        >>> cribgen.render("toys", "one-toy", settings, workers=1).made
        2
        >>> cribgen.render("toys", "one-toy", settings, workers=1).kept
        2
    """
    progress = progress or Progress()
    output = OutputFolder(Path(out), settings, restart)
    models = select_models(meshes, settings)
    trajectory = load_trajectory(settings.poses, settings.frames) if settings.poses else None
    scenes = plan_scenes(models, settings) if settings.scenes else []
    backgrounds = [] if scenes else plan_backgrounds(models, settings)
    clips = [] if scenes else plan_clips(models, backgrounds, trajectory, settings)
    inputs: dict[str, Any] = {"poses": None if trajectory is None else trajectory.round(6).tolist()}
    output.check_compatible(inputs)

    with WorkerPool(blender, workers, gpu) as pool:
        if not pool.blender_info["denoiser"]:
            progress.log.info("this Blender has no denoiser, so it takes more samples instead")
        # Floors and distractors are prepared only for the jobs that are still to be rendered.
        needed_models = list(models)
        floor_jobs: list[Background | Scene] = [*backgrounds, *scenes]
        for floor_job in floor_jobs:
            if restart or not output.contains(floor_job.path):
                needed_models.extend(floor_job.models)
        prepared = prepare_meshes(pool, list(dict.fromkeys(needed_models)), progress)
        missing = {model.path: prepared[model].missing_files for model in models}
        inputs["objects"] = {
            model.path: {"digest": prepared[model].digest, "missing": missing[model.path]}
            for model in models
        }

        def render_pending(jobs: Sequence[Background | Clip | Scene], description: str) -> int:
            """Render the jobs whose output does not exist yet, and return their number."""
            pending = [job for job in jobs if not output.contains(job.path)]
            if pending:
                progress.log.info("rendering %d of %d %s", len(pending), len(jobs), description)
            results = pool.map(lambda job: job.render(pool, prepared, settings, output), pending)
            return len(list(progress.report(results, description, len(pending))))

        with output.open_for_writing(inputs):
            if scenes:
                num_rendered = render_pending(scenes, "scenes")
                write_annotations(scenes, settings, output)
                write_scene_sheet(scenes, output)
            else:
                render_pending(backgrounds, "backgrounds")
                num_rendered = render_pending(clips, "clips")
                groups = [
                    [model.path for model in background.members] for background in backgrounds
                ]
                output.write_json({"object_groups": groups}, OBJECT_GROUPS_FILE, indent=1)
                write_clip_sheet(clips, output)
    return Rendered(
        objects=len(models),
        unit="scene" if scenes else "clip",
        made=num_rendered,
        kept=len(scenes or clips) - num_rendered,
        missing={path: names for path, names in missing.items() if names},
        sheet=output.root / CONTACT_SHEET_FILE,
    )
