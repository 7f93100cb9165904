"""Plan and render the clips of one object: its exposures and its test views."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from cribgen import camera, compositing
from cribgen.backgrounds import Background
from cribgen.catalogue import Model
from cribgen.errors import RenderError
from cribgen.lights import Lamp, sample_lamps
from cribgen.output import OutputFolder, save_image, save_json
from cribgen.pool import FrameSpec, WorkerPool
from cribgen.poses import sample_test_poses, sample_trajectory
from cribgen.preparation import PreparedMesh
from cribgen.seeds import derive_rng
from cribgen.settings import Settings

_RETRY_POSE_OFFSET = np.array([0.1, 0.1, 0, 0])  # enough to see a flat mesh that was edge-on


@dataclass(frozen=True)
class ClipPlan:
    """Everything that is sampled for a clip of T frames.

    Attributes:
        poses: [T, 4], rows of (azimuth, elevation, tilt, scale), with the angles in radians.
        lamps: The lamps of each frame.
        seeds: Each frame's seed, for Cycles and for the pixel noise.
        background: The clip that goes behind the object, or None for plain grey.
        background_frames: For each frame, the index of the background's frame.
    """

    poses: np.ndarray
    lamps: list[list[Lamp]]
    seeds: list[int]
    background: Background | None
    background_frames: list[int]

    def make_frame(self, index: int, hull: np.ndarray, size: int) -> FrameSpec:
        """Describe one frame for the renderer, restricted to the region that the object covers.

        Args:
            index: The frame's index in the clip.
            hull: [N, 3], the object's `PreparedMesh.hull`.
            size: The image's side in pixels.

        Returns:
            The frame, to pass to `WorkerPool.render_frames`.
        """
        object_matrix = camera.convert_pose_to_matrix(self.poses[index], size)
        projected = camera.project_points(hull, object_matrix, camera.CLIP_CAMERA, size)
        return FrameSpec(
            camera_matrix=camera.CLIP_CAMERA,
            object_matrices=[object_matrix],
            lamps=self.lamps[index],
            seed=self.seeds[index],
            region=camera.compute_render_region(projected, size),
        )

    def to_metadata(self) -> dict[str, Any]:
        """Return the plan as `metadata.json` stores it, with a row for each frame.

        The keys are the original generator's, where it has one. `obj_pose` holds the angles about
        x, y and z, which are (elevation, azimuth, tilt).
        """
        return {
            "obj_pose": self.poses[:, [1, 0, 2]].tolist(),
            "obj_scale": self.poses[:, [3, 3, 3]].tolist(),
            "lamp_names": [[lamp.kind for lamp in rig] for rig in self.lamps],
            "lamp_strengths": [[lamp.watts for lamp in rig] for rig in self.lamps],
            "lamp_temps": [[lamp.kelvin for lamp in rig] for rig in self.lamps],
            "lamp_locations": [[lamp.location for lamp in rig] for rig in self.lamps],
            "lamp_rotations": [[[0, 0, lamp.yaw] for lamp in rig] for rig in self.lamps],
            "seeds": self.seeds,
            "background": self.background.name if self.background else None,
            "background_frames": self.background_frames if self.background else None,
        }


@dataclass(frozen=True)
class Clip:
    """One exposure of an object, or all of its test views.

    Attributes:
        model: The object.
        exposure: The exposure's index from 0, or None for the test views.
        backgrounds: The background clips to choose from. With none, the background is plain grey.
        trajectory: [frames, 4], the poses to use in an exposure, or None to sample them.
    """

    model: Model
    exposure: int | None
    backgrounds: Sequence[Background] = ()
    trajectory: np.ndarray | None = None

    @property
    def path(self) -> str:
        """The clip's folder, relative to the output folder. It also seeds the plan."""
        if self.exposure is None:
            return f"test_data/{self.model.path}"
        return f"train_data/{self.model.path}/{self.exposure}"

    def plan(self, settings: Settings) -> ClipPlan:
        """Sample the poses, lamps, seeds and background, from `settings.seed` and `self.path`.

        An exposure is a continuous motion under one lighting. Each test view has its own pose,
        lighting and background frame. The background never shows the object's class.

        Args:
            settings: The render's settings.

        Returns:
            A plan of `settings.frames` frames for an exposure, or `settings.test_frames` for the
            test views.
        """
        rng = derive_rng("clip", settings.seed, self.path)
        if self.exposure is None:
            num_frames = settings.test_frames
            poses = sample_test_poses(rng, num_frames)
            lamps = [sample_lamps(rng, settings, test=True) for _ in range(num_frames)]
            background_frames = rng.integers(settings.frames, size=num_frames).tolist()
        else:
            num_frames = settings.frames
            poses = sample_trajectory(rng, settings) if self.trajectory is None else self.trajectory
            lamps = [sample_lamps(rng, settings)] * num_frames
            background_frames = list(range(num_frames))
        seeds = rng.integers(2**31, size=num_frames).tolist()
        eligible = [
            background
            for background in self.backgrounds
            if not background.contains_class(self.model.label)
        ]
        return ClipPlan(
            poses=poses.round(6),
            lamps=lamps,
            seeds=seeds,
            background=eligible[rng.integers(len(eligible))] if eligible else None,
            background_frames=background_frames,
        )

    def render(
        self,
        pool: WorkerPool,
        meshes: Mapping[Model, PreparedMesh],
        settings: Settings,
        output: OutputFolder,
    ) -> None:
        """Render the clip, and write its frames, masks, boxes and metadata.

        Args:
            pool: The worker pool, in one of whose jobs this must be called.
            meshes: A mapping that has the prepared mesh of `self.model`.
            settings: The render's settings.
            output: The output folder, open for writing, with the backgrounds already in it.

        Raises:
            RenderError: If the object is invisible in a frame, even after a small rotation.
        """
        plan = self.plan(settings)
        mesh = meshes[self.model]
        boxes = np.zeros((len(plan.poses), 4))
        with output.stage_folders(f"masks/{self.path}", self.path) as (mask_dir, clip_dir):
            for index, foreground in self._render_foregrounds(pool, mesh, plan, settings):
                background: np.ndarray | int = compositing.BLANK_GREY
                if plan.background:
                    name = output.format_frame_name(plan.background_frames[index])
                    background = output.load_image(f"{plan.background.path}/{name}")
                rng = np.random.default_rng(plan.seeds[index])
                image = compositing.alpha_composite(foreground, background)
                image = compositing.add_noise(image, settings.noise, rng)
                save_image(image, clip_dir / output.format_frame_name(index))
                mask = foreground[..., 3] > 0
                save_image(np.where(mask, 255, 0).astype(np.uint8), mask_dir / f"{index:04}.png")
                boxes[index] = compositing.compute_mask_bounds(mask)
            np.save(clip_dir / "bboxes.npy", boxes)
            metadata = plan.to_metadata() | {"renderer": pool.blender_info}
            save_json(metadata, clip_dir / "metadata.json")

    def _render_foregrounds(
        self, pool: WorkerPool, mesh: PreparedMesh, plan: ClipPlan, settings: Settings
    ) -> Iterator[tuple[int, np.ndarray]]:
        """Yield each frame's index and RGBA image.

        A fully transparent frame is retried once, after its pose is offset in `plan` itself.
        """
        pending = list(range(len(plan.poses)))
        for _attempt in range(2):
            frames = [plan.make_frame(index, mesh.hull, settings.size) for index in pending]
            foregrounds = pool.render_frames([mesh.blend_file], frames, settings)
            invisible = []
            for index, foreground in zip(pending, foregrounds, strict=True):
                if foreground[..., 3].any():
                    yield index, foreground
                else:
                    invisible.append(index)
            if not invisible:
                return
            plan.poses[invisible] += _RETRY_POSE_OFFSET
            pending = invisible
        raise RenderError(
            f"{self.model.source} is invisible in frame {pending[0]} of {self.path}: "
            "check its materials' transparency, or raise --size"
        )


def plan_clips(
    models: Sequence[Model],
    backgrounds: Sequence[Background],
    trajectory: np.ndarray | None,
    settings: Settings,
) -> list[Clip]:
    """List the clips of a data set.

    Args:
        models: The data set's models.
        backgrounds: The background clips, from `plan_backgrounds`.
        trajectory: [frames, 4], the poses of every exposure, or None to sample them for each.
        settings: The render's settings.

    Returns:
        For each model in turn, its exposures and then its test views, where it has them.
    """
    clips = []
    for model in models:
        exposures: list[int | None] = []
        if model.train:
            exposures.extend(range(settings.exposures))
        if model.test and settings.test_frames:
            exposures.append(None)
        clips += [Clip(model, exposure, backgrounds, trajectory) for exposure in exposures]
    return clips
