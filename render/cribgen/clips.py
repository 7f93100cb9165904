"""An object's exposures and its test views."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from cribgen import camera, pixels
from cribgen.backgrounds import Background
from cribgen.bodies import Body
from cribgen.catalogue import Model
from cribgen.crew import Crew, Frame
from cribgen.errors import RenderError
from cribgen.folder import Folder
from cribgen.lights import Lamp, random_rig
from cribgen.poses import independent_views, random_motion
from cribgen.seeds import generator
from cribgen.settings import Settings

_NUDGE = np.array([0.1, 0.1, 0, 0])  # enough to see a sheet that was exactly edge-on


@dataclass(frozen=True)
class Script:
    """What each frame of a clip shows."""

    poses: np.ndarray
    rigs: list[list[Lamp]]
    seeds: list[int]  # of Cycles and of the pixel noise
    background: Background | None
    background_frames: list[int]

    def frame(self, index: int, hull: np.ndarray, size: int) -> Frame:
        matrix = camera.posed(self.poses[index], size)
        window = camera.window(camera.project(hull, matrix, camera.STUDIO_CAMERA, size), size)
        return Frame(camera.STUDIO_CAMERA, [matrix], self.rigs[index], self.seeds[index], window)

    def metadata(self) -> dict[str, Any]:
        """A row for each frame, under the original generator's keys where it has one."""
        return {
            "obj_pose": self.poses[:, [1, 0, 2]].tolist(),
            "obj_scale": self.poses[:, [3, 3, 3]].tolist(),
            "lamp_names": [[lamp.kind for lamp in rig] for rig in self.rigs],
            "lamp_strengths": [[lamp.watts for lamp in rig] for rig in self.rigs],
            "lamp_temps": [[lamp.kelvin for lamp in rig] for rig in self.rigs],
            "lamp_locations": [[lamp.location for lamp in rig] for rig in self.rigs],
            "lamp_rotations": [[[0, 0, lamp.yaw] for lamp in rig] for rig in self.rigs],
            "seeds": self.seeds,
            "background": self.background and self.background.name,
            "background_frames": self.background and self.background_frames,
        }


@dataclass(frozen=True)
class Clip:
    model: Model
    exposure: int | None  # None for the test views
    backgrounds: Sequence[Background] = ()
    motion: np.ndarray | None = None  # the user's own

    @property
    def place(self) -> str:
        if self.exposure is None:
            return f"test_data/{self.model.place}"
        return f"train_data/{self.model.place}/{self.exposure}"

    def script(self, settings: Settings) -> Script:
        rng = generator("clip", settings.seed, self.place)
        if self.exposure is None:
            count = settings.test_frames
            poses = independent_views(rng, count)
            rigs = [random_rig(rng, settings, test=True) for _ in range(count)]
            behind = rng.integers(settings.frames, size=count).tolist()
        else:
            count = settings.frames
            poses = random_motion(rng, settings) if self.motion is None else self.motion
            rigs, behind = [random_rig(rng, settings)] * count, list(range(count))
        seeds = rng.integers(1 << 31, size=count).tolist()
        free = [scene for scene in self.backgrounds if not scene.shows(self.model.label)]
        background = free[rng.integers(len(free))] if free else None
        return Script(poses.round(6), rigs, seeds, background, behind)

    def render(
        self, crew: Crew, bodies: Mapping[Model, Body], settings: Settings, folder: Folder
    ) -> None:
        script = self.script(settings)
        boxes = np.zeros((len(script.poses), 4))
        with folder.writing(f"masks/{self.place}", self.place) as (masks, clip):
            for index, foreground in self._shoot(crew, bodies[self.model], script, settings):
                behind: np.ndarray | int = pixels.BLANK
                if script.background:
                    name = folder.frame_name(script.background_frames[index])
                    behind = folder.load_picture(f"{script.background.place}/{name}")
                rng = np.random.default_rng(script.seeds[index])
                picture = pixels.with_noise(pixels.over(foreground, behind), settings.noise, rng)
                folder.save_picture(picture, clip / folder.frame_name(index))
                mask = foreground[..., 3] > 0
                folder.save_picture(mask * np.uint8(255), masks / f"{index:04}.png")
                boxes[index] = pixels.extent(mask)
            np.save(clip / "bboxes.npy", boxes)
            folder.save_json(script.metadata() | {"renderer": crew.facts}, clip / "metadata.json")

    def _shoot(
        self, crew: Crew, body: Body, script: Script, settings: Settings
    ) -> Iterator[tuple[int, np.ndarray]]:
        """Every frame's foreground. Where nothing shows, the script's pose is nudged once."""
        pending = list(range(len(script.poses)))
        for _ in range(2):
            frames = [script.frame(index, body.hull, settings.size) for index in pending]
            shots = zip(pending, crew.shoot([body.blend], frames, settings), strict=True)
            pending = []
            for index, foreground in shots:
                if foreground[..., 3].any():
                    yield index, foreground
                else:
                    pending.append(index)
            if not pending:
                return
            script.poses[pending] += _NUDGE
        raise RenderError(
            f"{self.model.source} is invisible in frame {pending[0]} of {self.place}: "
            "check its materials' transparency, or raise --size"
        )


def plan_clips(
    models: Sequence[Model],
    backgrounds: Sequence[Background],
    motion: np.ndarray | None,
    settings: Settings,
) -> list[Clip]:
    return [
        Clip(model, exposure, backgrounds, motion)
        for model in models
        for exposure in [
            *range(settings.exposures if model.train else 0),
            *[None] * bool(model.test and settings.test_frames),
        ]
    ]
