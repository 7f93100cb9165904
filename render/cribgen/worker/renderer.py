"""Render frames with Cycles, from a scene that is built once for the whole sequence."""

from collections.abc import Iterator
from typing import Any

import _cycles
import bpy
from mathutils import Matrix

from . import importing, materials

FILM_EXPOSURE = 0.6  # at which white paint under the average rig is just short of clipping
_SAMPLE_FACTOR_WITHOUT_DENOISER = 4


def start(gpu: bool) -> Iterator[dict[str, Any]]:
    """Select the render device, and describe this Blender.

    Args:
        gpu: Whether to look for a GPU and enable it.

    Yields:
        One dictionary, with Blender's `version`, whether it has a `denoiser`, and the `gpu`
        backend that was enabled, or None.
    """
    yield {
        "version": list(bpy.app.version),
        "denoiser": bool(_cycles.with_openimagedenoise),
        "gpu": _enable_gpu() if gpu else None,
    }


def _enable_gpu() -> str | None:
    """Enable the first Cycles backend that has a device, and return its name."""
    preferences = bpy.context.preferences.addons["cycles"].preferences
    supported = {kind for kind, *_ in preferences.get_device_types(bpy.context)}
    for kind in "OPTIX", "CUDA", "HIP", "METAL", "ONEAPI":
        if kind not in supported:
            continue
        if any(device.type == kind for device in preferences.get_devices_for_type(kind)):
            preferences.compute_device_type = kind
            for device in preferences.devices:
                device.use = device.type == kind
            return kind
    return None


def _set_properties(owner: Any, **values: Any) -> None:
    """Set the properties that exist in this version of Blender and have another value.

    Any assignment, even of the same value, makes Cycles export the data again.
    """
    for key, value in values.items():
        if getattr(owner, key, value) != value:
            setattr(owner, key, value)


class Renderer:
    """A Cycles scene of prepared meshes, with the original generator's limits on light paths.

    Creating one discards all of Blender's current data. Sampling and denoising keep Blender's
    defaults until `tune` is called.

    Args:
        blend_files: The .blend file of each object, from `preparing.prepare_mesh`.
        size: The image's side in pixels.
        tan_half_fov: The tangent of half the camera's field of view.
        ambient: The brightness of the uniform white environment, where 1 is white.

    Attributes:
        scene: The Blender scene.
        objects: For each file, the empty that is the parent of its meshes.
        lamps: The light objects of each kind. Those that a frame does not use have no power.
    """

    def __init__(
        self, blend_files: list[str], size: int, tan_half_fov: float, ambient: float
    ) -> None:
        self.scene = scene = importing.reset_scene()
        self.size = size
        _set_properties(scene.render, engine="CYCLES", film_transparent=True, dither_intensity=0)
        _set_properties(
            scene.render, resolution_x=size, resolution_y=size, resolution_percentage=100
        )
        _set_properties(scene.render.image_settings, file_format="PNG", color_mode="RGBA")
        _set_properties(scene.view_settings, view_transform="Standard", look="None")
        _set_properties(scene.cycles, max_bounces=2, film_exposure=FILM_EXPOSURE)
        _set_properties(scene.cycles, caustics_reflective=False, caustics_refractive=False)

        scene.world = bpy.data.worlds.new("world")
        environment = materials.find_node(scene.world, "BACKGROUND")
        environment.inputs["Color"].default_value = (1, 1, 1, 1)
        environment.inputs["Strength"].default_value = ambient / FILM_EXPOSURE
        scene.camera = self._add_object(bpy.data.cameras.new("camera"))
        scene.camera.data.lens = scene.camera.data.sensor_width / 2 / tan_half_fov

        self.objects = [self._load_mesh(path, index) for index, path in enumerate(blend_files)]
        self.lamps = {
            "point": [self._add_lamp("POINT", shadow_soft_size=0.1) for _ in range(4)],
            "rod": [
                self._add_lamp("AREA", shape="RECTANGLE", size=3, size_y=0.1) for _ in range(3)
            ],
        }
        self._previous_frame: dict[str, Any] = {}

    def tune(self, samples: int, threads: int, gpu: bool) -> None:
        """Set Cycles up for speed, with persistent data and the fast denoiser.

        Args:
            samples: Samples per pixel. A Blender without a denoiser takes four times as many.
            threads: The number of CPU threads.
            gpu: Whether to render on the GPU that `start` enabled.
        """
        render = self.scene.render
        cycles = self.scene.cycles
        _set_properties(
            render, use_persistent_data=True, use_compositing=False, use_sequencer=False
        )
        _set_properties(render, threads_mode="FIXED", threads=threads)
        _set_properties(render.image_settings, compression=0)
        denoiser = bool(_cycles.with_openimagedenoise)
        _set_properties(cycles, device="GPU" if gpu else "CPU", use_adaptive_sampling=False)
        if not denoiser:
            samples *= _SAMPLE_FACTOR_WITHOUT_DENOISER
        _set_properties(cycles, samples=samples)
        _set_properties(cycles, use_denoising=denoiser, denoising_use_gpu=gpu)
        _set_properties(cycles, denoising_prefilter="FAST", denoising_quality="FAST")
        self.scene.world.cycles.sampling_method = "NONE"  # a uniform world needs no importance map

    def enable_segmentation(self) -> None:
        """Render instance maps from now on: red is the index of the object at a pixel's centre."""
        bpy.context.view_layer.material_override = materials.create_object_colour_material()
        self.scene.render.use_persistent_data = False
        self.scene.view_settings.view_transform = "Raw"
        _set_properties(self.scene.cycles, samples=1, use_denoising=False, filter_width=0.01)
        _set_properties(self.scene.cycles, film_exposure=1, max_bounces=0)

    def set_frame(self, frame: dict[str, Any]) -> None:
        """Set the camera, the object poses, the lamps and the seed.

        Args:
            frame: The result of `cribgen.FrameSpec.to_json`.
        """
        # Cycles exports again whatever is assigned to, so assign only what has changed.
        changed = {key for key, value in frame.items() if self._previous_frame.get(key) != value}
        self._previous_frame = frame
        self.scene.cycles.seed = frame["seed"]
        if "camera" in changed:
            self.scene.camera.matrix_basis = Matrix(frame["camera"])
        if "bodies" in changed:
            for root, matrix in zip(self.objects, frame["bodies"], strict=True):
                root.matrix_basis = Matrix(matrix)
        if "lamps" in changed:
            self._set_lamps(frame["lamps"])

    def _set_lamps(self, lamps: list[Any]) -> None:
        unused = {kind: list(objects) for kind, objects in self.lamps.items()}
        for kind, location, yaw, watts, kelvin in lamps:
            lamp = unused[kind].pop()
            lamp.location = location
            lamp.rotation_euler = (0, 0, yaw)
            lamp.data.energy = watts
            blackbody = materials.find_node(lamp.data, "BLACKBODY")
            blackbody.inputs["Temperature"].default_value = kelvin
        for lamp in (*unused["point"], *unused["rod"]):
            lamp.data.energy = 0

    def set_region(self, region: list[int]) -> None:
        """Trace and denoise only part of the image, and leave transparent pixels elsewhere.

        Args:
            region: [left, top, right, bottom] in pixels, from the top left corner.
        """
        left, top, right, bottom = (edge / self.size for edge in region)
        _set_properties(self.scene.render, use_border=True, border_min_x=left, border_max_x=right)
        _set_properties(self.scene.render, border_min_y=1 - bottom, border_max_y=1 - top)

    def render(self, path: str) -> None:
        """Render the current frame to an RGBA PNG file at `path`."""
        self.scene.render.filepath = path
        bpy.ops.render.render(write_still=True)

    def _add_object(self, data: Any) -> Any:
        obj = bpy.data.objects.new("thing", data)
        self.scene.collection.objects.link(obj)
        return obj

    def _load_mesh(self, path: str, index: int) -> Any:
        """Load a prepared mesh under a new empty, with `index` as its colour in instance maps."""
        root = self._add_object(None)
        with bpy.data.libraries.load(path) as (available, loaded):
            loaded.objects = [name for name in available.objects if name.startswith("part ")]
        for part in loaded.objects:
            part.parent = root
            part.color = (index / 255, 0, 0, 1)
            self.scene.collection.objects.link(part)
        return root

    def _add_lamp(self, kind: str, **shape: Any) -> Any:
        lamp = self._add_object(bpy.data.lights.new("lamp", kind))
        _set_properties(lamp.data, **shape)
        lamp.visible_camera = False
        emission = materials.find_node(lamp.data, "EMISSION")
        materials.link_new_node(emission.inputs["Color"], "ShaderNodeBlackbody")
        return lamp


def render_frames(
    scene: dict[str, Any], tuning: dict[str, Any], frames: list[dict[str, Any]], folder: str
) -> Iterator[str]:
    """Build a scene and render frames of it.

    Args:
        scene: The arguments of `Renderer`.
        tuning: The arguments of `Renderer.tune`.
        frames: The result of `cribgen.FrameSpec.to_json` for each frame.
        folder: The folder to write RGBA PNG files to.

    Yields:
        Each file's name, as soon as the file is complete.
    """
    renderer = Renderer(**scene)
    renderer.tune(**tuning)
    for index, frame in enumerate(frames):
        renderer.set_frame(frame)
        if frame["window"]:
            renderer.set_region(frame["window"])
        if frame["numbers"]:
            renderer.enable_segmentation()
        renderer.render(f"{folder}/{index}.png")
        yield f"{index}.png"
