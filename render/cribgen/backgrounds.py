"""Background clips, in which a camera drifts over objects that are scattered on a floor."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from itertools import cycle, islice, zip_longest
from math import ceil, sqrt

import numpy as np

from cribgen import floors
from cribgen.camera import look_at
from cribgen.catalogue import Model, group_by_label, select_distractors
from cribgen.lights import sample_point_lamps
from cribgen.output import OutputFolder, save_image
from cribgen.pool import FrameSpec, WorkerPool
from cribgen.preparation import PreparedMesh
from cribgen.seeds import derive_rng
from cribgen.settings import Settings

# Narrower than the default `point_watts`, at whose ends a whole clip would be black or white.
_LAMP_WATTS = (300, 550)


@dataclass(frozen=True)
class Background:
    """A background clip, over which the frames of other objects are composited.

    Attributes:
        name: The name of its folder, such as "background1".
        floor: The textured plane that the objects rest on.
        members: The data set's own objects that appear in it.
        distractors: The other objects, which fill the rest of the floor.
    """

    name: str
    floor: Model
    members: tuple[Model, ...]
    distractors: tuple[Model, ...]

    @property
    def path(self) -> str:
        """The clip's folder, relative to the output folder."""
        return f"backgrounds/{self.name}"

    @property
    def models(self) -> tuple[Model, ...]:
        """Every model in the clip, with the floor first."""
        return self.floor, *self.members, *self.distractors

    def contains_class(self, label: str) -> bool:
        """Return whether an object of the class `label` appears in the clip."""
        return any(member.label == label for member in self.members)

    def render(
        self,
        pool: WorkerPool,
        meshes: Mapping[Model, PreparedMesh],
        settings: Settings,
        output: OutputFolder,
    ) -> None:
        """Render `settings.frames` RGB frames into `self.path`.

        Args:
            pool: The worker pool, in one of whose jobs this must be called.
            meshes: The prepared mesh of each of `self.models`.
            settings: The render's settings.
            output: The output folder, which must be open for writing.
        """
        frames = self._plan_frames([meshes[model].hull for model in self.models[1:]], settings)
        blend_files = [meshes[model].blend_file for model in self.models]
        # Every pixel is traced here, and the light that bounces between objects is the slow part.
        fewer_samples = settings.model_copy(update={"samples": ceil(settings.samples / 4)})
        with output.stage_folders(self.path) as (clip_dir,):
            for index, image in enumerate(pool.render_frames(blend_files, frames, fewer_samples)):
                save_image(image[..., :3], clip_dir / output.format_frame_name(index))

    def _plan_frames(self, hulls: Sequence[np.ndarray], settings: Settings) -> list[FrameSpec]:
        """Sample one layout and one lighting, and a camera that sways as it orbits them."""
        rng = derive_rng("background", settings.seed, self.name)
        grid_size = max(ceil(sqrt(len(hulls))), 3)
        layout = floors.scatter_objects(
            hulls, rng, grid_size=grid_size, width=4, topple_probability=0.4
        )
        object_matrices = [floors.FLOOR_MATRIX, *layout]
        lamps = sample_point_lamps(rng, settings, _LAMP_WATTS)
        phases = rng.uniform(0, 2 * np.pi, 4)
        orbit_speed = rng.choice([-0.5, 0.5])
        frames = []
        for time in np.arange(settings.frames) / settings.turn_frames:
            sway_x, sway_y, sway_up = np.sin(phases[:3] + time * np.array([0.9, 0.6, 0.7]))
            camera_matrix = look_at(
                target=np.array([0.6 * sway_x, 0.6 * sway_y, 0.2]),
                azimuth=phases[3] + orbit_speed * time,
                elevation=0.95 + 0.12 * sway_up,
                distance=4.6,
            )
            seed = int(rng.integers(2**31))
            frames.append(FrameSpec(camera_matrix, object_matrices, lamps, seed))
        return frames


def plan_backgrounds(models: Sequence[Model], settings: Settings) -> list[Background]:
    """Divide the classes among the background clips, so that each class is in at most one.

    Every class then has a clip that does not show it. If there is only one clip, it shows none of
    the classes. Test instances never appear, and distractors fill the rest of each floor.

    Args:
        models: The data set's models.
        settings: The render's settings.

    Returns:
        Up to `settings.backgrounds` clips and no more than there are classes, or none if the
        background is blank.
    """
    if settings.background == "blank":
        return []
    classes = list(group_by_label([model for model in models if model.train]).values())
    candidates = select_distractors(models, settings)
    num_backgrounds = min(settings.backgrounds, len(classes))
    backgrounds = []
    for index in range(num_backgrounds):
        assigned = classes[index::num_backgrounds] if num_backgrounds > 1 else []
        # Take an instance of each class in turn, so that a large class cannot fill the floor.
        interleaved = [model for row in zip_longest(*assigned) for model in row if model]
        members = interleaved[: settings.clutter]
        num_distractors = settings.clutter - len(members)
        distractors = islice(cycle(candidates or members), index, index + num_distractors)
        backgrounds.append(
            Background(
                name=f"background{index + 1}",
                floor=floors.make_floor(settings.seed, index),
                members=tuple(members),
                distractors=tuple(distractors),
            )
        )
    return backgrounds
