"""Background clips: a camera that drifts over a group of objects on a floor."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from itertools import cycle, islice, zip_longest
from math import isqrt

import numpy as np

from cribgen import floors
from cribgen.bodies import Body
from cribgen.camera import looking_at
from cribgen.catalogue import Model, by_label, props
from cribgen.crew import Crew, Frame
from cribgen.folder import Folder
from cribgen.lights import random_rig
from cribgen.seeds import generator
from cribgen.settings import Settings


@dataclass(frozen=True)
class Background:
    name: str
    floor: Model
    members: tuple[Model, ...]  # the data set's own objects in it
    fillers: tuple[Model, ...]

    @property
    def place(self) -> str:
        return f"backgrounds/{self.name}"

    @property
    def models(self) -> tuple[Model, ...]:
        return self.floor, *self.members, *self.fillers

    def shows(self, label: str) -> bool:
        return any(member.label == label for member in self.members)

    def render(
        self, crew: Crew, bodies: Mapping[Model, Body], settings: Settings, folder: Folder
    ) -> None:
        rng = generator("background", settings.seed, self.name)
        hulls = [bodies[model].hull for model in self.models[1:]]
        side = isqrt(max(len(hulls), 9) - 1) + 1
        layout = [floors.FLOOR, *floors.scatter(hulls, side, 4, 0.4, rng)]
        lamps = random_rig(rng, _evenly_lit(settings), test=True)
        phases, turn = rng.uniform(0, 2 * np.pi, 4), rng.choice([-0.5, 0.5])
        frames = []
        for time in np.arange(settings.frames) / settings.turn_frames:
            x, y, nod = np.sin(phases[:3] + time * np.array([0.9, 0.6, 0.7]))
            target = np.array([0.6 * x, 0.6 * y, 0.2])
            camera = looking_at(target, phases[3] + turn * time, 0.95 + 0.12 * nod, 4.6)
            frames.append(Frame(camera, layout, lamps, int(rng.integers(1 << 31))))
        blends = [bodies[model].blend for model in self.models]
        # Every pixel is traced here, and the light that bounces between objects is the slow part.
        quick = settings.model_copy(update={"samples": -(-settings.samples // 4)})
        with folder.writing(self.place) as (clip,):
            for index, picture in enumerate(crew.shoot(blends, frames, quick)):
                folder.save_picture(picture[..., :3], clip / folder.frame_name(index))


def _evenly_lit(settings: Settings) -> Settings:
    """A whole clip at either end of the lamps' range would be black or white."""
    return settings.model_copy(update={"lights": "points", "point_watts": (300, 550)})


def plan_backgrounds(models: Sequence[Model], settings: Settings) -> list[Background]:
    """The classes dealt out among the clips, so that each is absent from all but one of them.

    A lone clip shows none. Held-out instances never appear, and spare toys fill the floor.
    """
    if settings.background == "blank":
        return []
    classes = list(by_label([model for model in models if model.train]).values())
    spare, total = props(models, settings), min(settings.backgrounds, len(classes))
    backgrounds = []
    for index in range(total):
        in_turn = zip_longest(*classes[index::total]) if total > 1 else ()
        members = [model for row in in_turn for model in row if model][: settings.clutter]
        fillers = islice(cycle(spare or members), index, index + settings.clutter - len(members))
        floor = floors.floor(settings.seed, index)
        backgrounds.append(Background(f"background{index + 1}", floor, (*members,), (*fillers,)))
    return backgrounds
