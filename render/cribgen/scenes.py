"""Detection data: images of several objects on a floor, with COCO annotations."""

import json
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from math import ceil, isqrt
from typing import Any

import numpy as np

from cribgen import compositing, floors
from cribgen.camera import look_at
from cribgen.catalogue import Model, group_by_label
from cribgen.errors import RenderError
from cribgen.lights import sample_point_lamps
from cribgen.looks import LOOKS
from cribgen.output import OutputFolder, save_image, save_json
from cribgen.pool import FrameSpec, WorkerPool
from cribgen.preparation import PreparedMesh
from cribgen.seeds import derive_rng
from cribgen.settings import LookName, Settings

_NUM_FLOORS = 9
_MIN_AREA_FRACTION = 1 / 1500  # an object that covers less of the image is marked `iscrowd`


@dataclass(frozen=True)
class Scene:
    """One image of a detection task.

    Attributes:
        task: The task's name, such as "set1-photo".
        split: "train" or "test".
        index: The image's index in its task and split, from 0.
        look: The name of its lighting and filter.
        classes: The task's class names, in the order of their COCO category IDs.
        models: The floor, and then the objects. A model's index is its value in the instance map.
    """

    task: str
    split: str
    index: int
    look: LookName
    classes: tuple[str, ...]
    models: tuple[Model, ...]

    @property
    def path(self) -> str:
        """The scene's JSON record, relative to the output folder. It also seeds the layout.

        The record is written last, so it marks the scene as done.
        """
        return f"records/{self.task}/{self.split}/{self.index:04}.json"

    def get_image_path(self, output: OutputFolder) -> str:
        """Return the path of the scene's image, relative to `output`."""
        return f"{self.task}/{self.split}/{output.format_frame_name(self.index)}"

    def render(
        self,
        pool: WorkerPool,
        meshes: Mapping[Model, PreparedMesh],
        settings: Settings,
        output: OutputFolder,
    ) -> None:
        """Render the scene, and write its image, its instance map and its record.

        Args:
            pool: The worker pool, in one of whose jobs this must be called.
            meshes: The prepared mesh of each of `self.models`.
            settings: The render's settings.
            output: The output folder, which must be open for writing.
        """
        rng = derive_rng("scene", settings.seed, self.path)
        look = LOOKS[self.look]
        frame = self._plan_frame([meshes[model].hull for model in self.models[1:]], settings, rng)
        blend_files = [meshes[model].blend_file for model in self.models]
        passes = [frame, replace(frame, segmentation=True)]
        rgba, segmentation = pool.render_frames(blend_files, passes, settings, look.ambient)

        instance_map = segmentation[..., 0]
        image = look.stylize(rgba[..., :3].astype(float), instance_map, rng).clip(0, 255)
        image = compositing.add_noise(image, settings.noise, rng)
        masks = {index: instance_map == index for index in range(1, len(self.models))}
        annotations = [self._annotate(index, mask) for index, mask in masks.items() if mask.any()]
        mask_path = f"masks/{self.task}/{self.split}/{self.index:04}.png"
        paths = [self.get_image_path(output), mask_path, self.path]
        with output.stage_files(*paths) as (image_file, mask_file, record_file):
            save_image(image, image_file)
            save_image(instance_map, mask_file)
            save_json({"objects": annotations, **frame.to_json()}, record_file)

    def _plan_frame(
        self, hulls: Sequence[np.ndarray], settings: Settings, rng: np.random.Generator
    ) -> FrameSpec:
        """Sample the layout, the camera and the lamps."""
        _, max_objects = settings.scene_objects
        layout = floors.scatter_objects(
            hulls, rng, grid_size=isqrt(max_objects) + 1, width=3, topple_probability=0.15
        )
        target = np.append(rng.uniform(-0.2, 0.2, 2), 0.25)
        azimuth, elevation, distance = rng.uniform([0, 0.55, 5.2], [2 * np.pi, 1.05, 7])
        return FrameSpec(
            camera_matrix=look_at(target, azimuth, elevation, distance),
            object_matrices=[floors.FLOOR_MATRIX, *layout],
            lamps=sample_point_lamps(rng, settings, LOOKS[self.look].watts),
            seed=int(rng.integers(2**31)),
        )

    def _annotate(self, index: int, mask: np.ndarray) -> dict[str, Any]:
        """Return the COCO annotation of `self.models[index]`, given its visible pixels."""
        left, right, top, bottom = compositing.compute_mask_bounds(mask)
        # COCO's uncompressed run-length encoding goes down the columns, and starts with zeros.
        run_starts = np.flatnonzero(np.diff(mask.ravel("F"), prepend=False))
        run_lengths = np.diff([0, *run_starts, mask.size]).tolist()
        return {
            "category_id": self.classes.index(self.models[index].label) + 1,
            "bbox": [left, top, right - left + 1, bottom - top + 1],
            "area": int(mask.sum()),
            "iscrowd": int(mask.mean() < _MIN_AREA_FRACTION),
            "segmentation": {"size": list(mask.shape), "counts": run_lengths},
            "object": self.models[index].name,
            "mask_value": index,
        }


def plan_scenes(models: Sequence[Model], settings: Settings) -> list[Scene]:
    """List the scenes of a detection data set, and sample the models in each.

    There is a task for each set of classes in each look, so that two tasks can differ by category
    alone or by domain alone.

    Args:
        models: The data set's models.
        settings: The render's settings.

    Returns:
        For each task in turn, its training scenes and then its test scenes.

    Raises:
        RenderError: If there are more class sets than classes.
    """
    models_by_label = group_by_label(models)
    if settings.class_sets > len(models_by_label):
        raise RenderError(
            f"class_sets={settings.class_sets} is more than the {len(models_by_label)} classes: "
            "lower it"
        )
    num_test = ceil(settings.scenes / 4) if settings.test_scenes is None else settings.test_scenes
    split_sizes = {"train": settings.scenes, "test": num_test}

    def sample_scene(
        task: str, split: str, index: int, look: LookName, classes: list[str]
    ) -> Scene:
        rng = derive_rng("cast", settings.seed, task, split, index)
        floor = floors.make_floor(settings.seed, int(rng.integers(_NUM_FLOORS)))
        num_objects = rng.integers(*settings.scene_objects, endpoint=True)
        objects = []
        for class_index in rng.integers(len(classes), size=num_objects):
            instances = models_by_label[classes[class_index]]
            eligible = [
                model for model in instances if (model.train if split == "train" else model.test)
            ]
            objects.append(eligible[rng.integers(len(eligible))])
        return Scene(
            task=task,
            split=split,
            index=index,
            look=look,
            classes=tuple(classes),
            models=(floor, *objects),
        )

    class_sets = np.array_split(list(models_by_label), settings.class_sets)
    return [
        sample_scene(f"set{set_number}-{look}", split, index, look, classes.tolist())
        for set_number, classes in enumerate(class_sets, 1)
        for look in dict.fromkeys(settings.looks)
        for split, num_scenes in split_sizes.items()
        for index in range(num_scenes)
    ]


def write_annotations(scenes: Sequence[Scene], settings: Settings, output: OutputFolder) -> None:
    """Gather the scenes' records into a COCO file for each task and split.

    Args:
        scenes: The scenes, all of which must have been rendered.
        settings: The render's settings.
        output: The output folder, which must be open for writing.
    """
    coco_files: dict[str, dict[str, Any]] = {}
    for scene in scenes:
        coco = coco_files.setdefault(
            f"{scene.task}/annotations/instances_{scene.split}.json",
            {
                "info": {"description": f"{scene.task}, rendered by cribgen"},
                "images": [],
                "annotations": [],
                "categories": [
                    {"id": category_id, "name": name}
                    for category_id, name in enumerate(scene.classes, 1)
                ],
            },
        )
        image_id = scene.index + 1
        coco["images"].append(
            {
                "id": image_id,
                "file_name": output.format_frame_name(scene.index),
                "width": settings.size,
                "height": settings.size,
            }
        )
        for annotation in json.loads((output.root / scene.path).read_bytes())["objects"]:
            ids = {"id": len(coco["annotations"]) + 1, "image_id": image_id}
            coco["annotations"].append(ids | annotation)
    for path, coco in coco_files.items():
        output.write_json(coco, path)
