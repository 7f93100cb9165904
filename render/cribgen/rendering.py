"""A whole render: plan, check the models, and make whatever the folder still lacks."""

from collections.abc import Sequence
from dataclasses import dataclass
from os import PathLike
from pathlib import Path
from typing import Any

from cribgen import sheets
from cribgen.backgrounds import Background, plan_backgrounds
from cribgen.bodies import prepare
from cribgen.catalogue import choose_models
from cribgen.clips import Clip, plan_clips
from cribgen.crew import Crew
from cribgen.folder import GROUPS, SHEET, Folder
from cribgen.poses import listed_motion
from cribgen.progress import Progress
from cribgen.scenes import Scene, plan_scenes, write_annotations
from cribgen.settings import Settings


@dataclass(frozen=True)
class Rendered:
    objects: int
    unit: str  # "clip", which counts an object's test views as one, or "scene"
    made: int  # by this call, backgrounds aside
    kept: int  # those that were finished before
    missing: dict[str, list[str]]  # by object, the textures that could not be read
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
    """Render the models in `meshes`, or generated ones for "toys", into the folder `out`."""
    progress, folder = progress or Progress(), Folder(Path(out), settings, restart)
    models = choose_models(meshes, settings)
    motion = listed_motion(settings.poses, settings.frames) if settings.poses else None
    scenes = plan_scenes(models, settings) if settings.scenes else []
    backgrounds = [] if scenes else plan_backgrounds(models, settings)
    clips = [] if scenes else plan_clips(models, backgrounds, motion, settings)
    contents: dict[str, Any] = {"poses": None if motion is None else motion.round(6).tolist()}
    folder.check(contents)

    with Crew(blender, workers, gpu) as crew:
        if not crew.facts["denoiser"]:
            progress.log.info("this Blender has no denoiser, so it takes more samples instead")
        stages: list[Background | Scene] = [*backgrounds, *scenes]
        extras = (model for s in stages if restart or not folder.has(s.place) for model in s.models)
        needed = dict.fromkeys([*models, *extras])
        bodies = prepare(crew, list(needed), progress)
        missing = {model.place: bodies[model].missing for model in models}
        contents["objects"] = {
            model.place: {"digest": bodies[model].digest, "missing": missing[model.place]}
            for model in models
        }

        def make(jobs: Sequence[Background | Clip | Scene], what: str) -> int:
            pending = [job for job in jobs if not folder.has(job.place)]
            if pending:
                progress.log.info("rendering %d of %d %s", len(pending), len(jobs), what)
            done = crew.map(lambda job: job.render(crew, bodies, settings, folder), pending)
            return sum(1 for _ in progress.follow(done, what, len(pending)))

        with folder.claim(contents):
            if scenes:
                made = make(scenes, "scenes")
                write_annotations(scenes, settings, folder)
                sheets.scene_sheet(scenes, folder)
            else:
                make(backgrounds, "backgrounds")
                made = make(clips, "clips")
                groups = [[model.place for model in scene.members] for scene in backgrounds]
                with folder.writing(GROUPS, files=True) as (path,):
                    folder.save_json({"object_groups": groups}, path, indent=1)
                sheets.clip_sheet(clips, folder)
    return Rendered(
        objects=len(models),
        unit="scene" if scenes else "clip",
        made=made,
        kept=len(scenes or clips) - made,
        missing={place: names for place, names in missing.items() if names},
        sheet=folder.root / SHEET,
    )
