"""Detection data: several objects on a floor, with COCO annotations."""

import json
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from math import isqrt
from typing import Any

import numpy as np

from cribgen import floors, pixels
from cribgen.bodies import Body
from cribgen.camera import looking_at
from cribgen.catalogue import Model, by_label
from cribgen.crew import Crew, Frame
from cribgen.errors import RenderError
from cribgen.folder import Folder
from cribgen.lights import random_rig
from cribgen.looks import LOOKS
from cribgen.seeds import generator
from cribgen.settings import LookName, Settings

_FLOORS = 9
_FAINT = 1 / 1500  # of the picture's pixels: an object that shows less is marked to be ignored


@dataclass(frozen=True)
class Scene:
    task: str
    split: str
    number: int
    look: LookName
    classes: tuple[str, ...]  # of its task
    models: tuple[Model, ...]  # the floor, then the objects

    @property
    def place(self) -> str:
        """Its annotations, which are written last."""
        return f"records/{self.task}/{self.split}/{self.number:04}.json"

    def picture(self, folder: Folder) -> str:
        return f"{self.task}/{self.split}/{folder.frame_name(self.number)}"

    def render(
        self, crew: Crew, bodies: Mapping[Model, Body], settings: Settings, folder: Folder
    ) -> None:
        rng, look = generator("scene", settings.seed, self.place), LOOKS[self.look]
        hulls = [bodies[model].hull for model in self.models[1:]]
        layout = floors.scatter(hulls, isqrt(settings.scene_objects[1]) + 1, 3, 0.15, rng)
        target = np.append(rng.uniform(-0.2, 0.2, 2), 0.25)
        camera = looking_at(target, *rng.uniform([0, 0.55, 5.2], [2 * np.pi, 1.05, 7]))
        lit = settings.model_copy(update={"lights": "points", "point_watts": look.watts})
        lamps, seed = random_rig(rng, lit, test=True), int(rng.integers(1 << 31))
        frame = Frame(camera, [floors.FLOOR, *layout], lamps, seed)
        blends = [bodies[model].blend for model in self.models]
        frames = frame, replace(frame, numbers=True)
        colours, numbers = crew.shoot(blends, frames, settings, look.ambient)

        numbers = numbers[..., 0]
        styled = look.finish(colours[..., :3].astype(float), numbers, rng).clip(0, 255)
        masks = {index: numbers == index for index in range(1, len(self.models))}
        objects = [self._annotation(i, mask) for i, mask in masks.items() if mask.any()]
        places = self.picture(folder), f"masks/{self.task}/{self.split}/{self.number:04}.png"
        with folder.writing(*places, self.place, files=True) as (picture, mask, record):
            folder.save_picture(pixels.with_noise(styled, settings.noise, rng), picture)
            folder.save_picture(numbers, mask)
            folder.save_json({"objects": objects, **frame.as_json()}, record)

    def _annotation(self, index: int, mask: np.ndarray) -> dict[str, Any]:
        left, right, top, bottom = pixels.extent(mask)
        changes = np.flatnonzero(np.diff(mask.ravel("F"), prepend=False))
        runs = np.diff([0, *changes, mask.size]).tolist()
        return {
            "category_id": self.classes.index(self.models[index].label) + 1,
            "bbox": [left, top, right - left + 1, bottom - top + 1],
            "area": int(mask.sum()),
            "iscrowd": int(mask.mean() < _FAINT),
            "segmentation": {"size": list(mask.shape), "counts": runs},
            "object": self.models[index].name,
            "mask_value": index,
        }


def plan_scenes(models: Sequence[Model], settings: Settings) -> list[Scene]:
    """A task for each set of classes in each look, so that the two gaps vary independently."""
    groups = by_label(models)
    if settings.class_sets > len(groups):
        raise RenderError(
            f"class_sets={settings.class_sets} is over {len(groups)} classes: lower it"
        )
    tests = -(-settings.scenes // 4) if settings.test_scenes is None else settings.test_scenes

    def scene(task: str, split: str, number: int, look: LookName, classes: list[str]) -> Scene:
        rng = generator("cast", settings.seed, task, split, number)
        cast = [floors.floor(settings.seed, int(rng.integers(_FLOORS)))]
        for drawn in rng.integers(
            len(classes), size=rng.integers(*settings.scene_objects, endpoint=True)
        ):
            able = [m for m in groups[classes[drawn]] if (m.train if split == "train" else m.test)]
            cast.append(able[rng.integers(len(able))])
        return Scene(task, split, number, look, tuple(classes), tuple(cast))

    return [
        scene(f"set{index}-{look}", split, number, look, classes.tolist())
        for index, classes in enumerate(np.array_split(list(groups), settings.class_sets), 1)
        for look in dict.fromkeys(settings.looks)
        for split, count in (("train", settings.scenes), ("test", tests))
        for number in range(count)
    ]


def write_annotations(scenes: Sequence[Scene], settings: Settings, folder: Folder) -> None:
    """Gather the scenes' records into a COCO file for each task and split."""
    files: dict[str, dict[str, Any]] = {}
    for scene in scenes:
        coco = files.setdefault(
            f"{scene.task}/annotations/instances_{scene.split}.json",
            {
                "info": {"description": f"{scene.task}, rendered by cribgen"},
                "images": [],
                "annotations": [],
                "categories": [{"id": i, "name": n} for i, n in enumerate(scene.classes, 1)],
            },
        )
        name, size, image = folder.frame_name(scene.number), settings.size, scene.number + 1
        coco["images"].append({"id": image, "file_name": name, "width": size, "height": size})
        for found in json.loads((folder.root / scene.place).read_bytes())["objects"]:
            coco["annotations"].append(
                {"id": len(coco["annotations"]) + 1, "image_id": image} | found
            )
    for place, coco in files.items():
        with folder.writing(place, files=True) as (path,):
            folder.save_json(coco, path)
