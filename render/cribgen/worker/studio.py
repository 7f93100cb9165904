"""A Cycles scene that is built once for a sequence of frames."""

from collections.abc import Iterator
from typing import Any

import _cycles
import bpy
from mathutils import Matrix

from . import importing, materials

EXPOSURE = 0.6  # at which white paint under the average rig is just short of clipping
_UNDENOISED_SAMPLES = 4  # times as many, where Blender was built without a denoiser


def start(gpu: bool) -> Iterator[dict[str, Any]]:
    """Choose the device, and say what this Blender is."""
    yield {
        "version": list(bpy.app.version),
        "denoiser": bool(_cycles.with_openimagedenoise),
        "gpu": _enable_gpu() if gpu else None,
    }


def _enable_gpu() -> str | None:
    preferences = bpy.context.preferences.addons["cycles"].preferences
    built = {kind for kind, *_ in preferences.get_device_types(bpy.context)}
    for kind in "OPTIX", "CUDA", "HIP", "METAL", "ONEAPI":
        if kind in built and any(d.type == kind for d in preferences.get_devices_for_type(kind)):
            preferences.compute_device_type = kind
            for device in preferences.devices:
                device.use = device.type == kind
            return kind
    return None


def _assign(owner: Any, **values: Any) -> None:
    """Set what this version of Blender has, where it differs: any assignment costs a re-export."""
    for key, value in values.items():
        if getattr(owner, key, value) != value:
            setattr(owner, key, value)


class Studio:
    def __init__(self, bodies: list[str], size: int, half_view: float, ambient: float) -> None:
        """What the picture shows, with the original generator's limits on the light paths."""
        self.scene = scene = importing.empty_scene()
        self.size = size
        _assign(scene.render, engine="CYCLES", film_transparent=True, dither_intensity=0)
        _assign(scene.render, resolution_x=size, resolution_y=size, resolution_percentage=100)
        _assign(scene.render.image_settings, file_format="PNG", color_mode="RGBA")
        _assign(scene.view_settings, view_transform="Standard", look="None")
        _assign(scene.cycles, max_bounces=2, film_exposure=EXPOSURE)
        _assign(scene.cycles, caustics_reflective=False, caustics_refractive=False)

        scene.world = bpy.data.worlds.new("world")
        sky = materials.node(scene.world, "BACKGROUND")
        sky.inputs["Color"].default_value = (1, 1, 1, 1)
        sky.inputs["Strength"].default_value = ambient / EXPOSURE
        scene.camera = self._add(bpy.data.cameras.new("camera"))
        scene.camera.data.lens = scene.camera.data.sensor_width / 2 / half_view

        self.bodies = [self._body(path, index) for index, path in enumerate(bodies)]
        self.lamps = {
            "point": [self._lamp("POINT", shadow_soft_size=0.1) for _ in range(4)],
            "rod": [self._lamp("AREA", shape="RECTANGLE", size=3, size_y=0.1) for _ in range(3)],
        }
        self._last: dict[str, Any] = {}

    def tune(self, samples: int, threads: int, gpu: bool) -> None:
        """Keep the scene between frames, and spend the time on samples instead of the denoiser."""
        render, cycles = self.scene.render, self.scene.cycles
        _assign(render, use_persistent_data=True, use_compositing=False, use_sequencer=False)
        _assign(render, threads_mode="FIXED", threads=threads)
        _assign(render.image_settings, compression=0)
        denoiser = bool(_cycles.with_openimagedenoise)
        _assign(cycles, device="GPU" if gpu else "CPU", use_adaptive_sampling=False)
        _assign(cycles, samples=samples * (1 if denoiser else _UNDENOISED_SAMPLES))
        _assign(cycles, use_denoising=denoiser, denoising_use_gpu=gpu)
        _assign(cycles, denoising_prefilter="FAST", denoising_quality="FAST")
        self.scene.world.cycles.sampling_method = "NONE"  # an even sky needs no importance map

    def show_numbers(self) -> None:
        """From now on a pixel's red is the index of the body at its centre."""
        bpy.context.view_layer.material_override = materials.object_colour()
        self.scene.render.use_persistent_data = False
        self.scene.view_settings.view_transform = "Raw"
        _assign(self.scene.cycles, samples=1, use_denoising=False, filter_width=0.01)
        _assign(self.scene.cycles, film_exposure=1, max_bounces=0)

    def arrange(self, frame: dict[str, Any]) -> None:
        """Cycles exports again whatever is touched, so touch only what has changed."""
        changed = {key for key, value in frame.items() if self._last.get(key) != value}
        self._last, self.scene.cycles.seed = frame, frame["seed"]
        if "camera" in changed:
            self.scene.camera.matrix_basis = Matrix(frame["camera"])
        if "bodies" in changed:
            for body, matrix in zip(self.bodies, frame["bodies"], strict=True):
                body.matrix_basis = Matrix(matrix)
        if "lamps" in changed:
            self._light(frame["lamps"])

    def _light(self, rig: list[Any]) -> None:
        spare = {kind: list(lamps) for kind, lamps in self.lamps.items()}
        for kind, location, yaw, watts, kelvin in rig:
            lamp = spare[kind].pop()
            lamp.location, lamp.rotation_euler, lamp.data.energy = location, (0, 0, yaw), watts
            materials.node(lamp.data, "BLACKBODY").inputs["Temperature"].default_value = kelvin
        for lamp in (*spare["point"], *spare["rod"]):
            lamp.data.energy = 0

    def restrict(self, window: list[int]) -> None:
        """Trace and denoise only these pixels; the rest of the picture is clear."""
        left, top, right, bottom = (edge / self.size for edge in window)
        _assign(self.scene.render, use_border=True, border_min_x=left, border_max_x=right)
        _assign(self.scene.render, border_min_y=1 - bottom, border_max_y=1 - top)

    def render(self, path: str) -> None:
        self.scene.render.filepath = path
        bpy.ops.render.render(write_still=True)

    def _add(self, data: Any) -> Any:
        thing = bpy.data.objects.new("thing", data)
        self.scene.collection.objects.link(thing)
        return thing

    def _body(self, path: str, index: int) -> Any:
        body = self._add(None)
        with bpy.data.libraries.load(path) as (stored, loaded):
            loaded.objects = [name for name in stored.objects if name.startswith("part ")]
        for part in loaded.objects:
            part.parent, part.color = body, (index / 255, 0, 0, 1)
            self.scene.collection.objects.link(part)
        return body

    def _lamp(self, kind: str, **shape: Any) -> Any:
        lamp = self._add(bpy.data.lights.new("lamp", kind))
        _assign(lamp.data, **shape)
        lamp.visible_camera = False
        materials.feed(materials.node(lamp.data, "EMISSION").inputs["Color"], "ShaderNodeBlackbody")
        return lamp


def shoot(
    stage: dict[str, Any], tuning: dict[str, Any], frames: list[dict[str, Any]], folder: str
) -> Iterator[str]:
    """Render each frame to an RGBA file in `folder`, and yield its name."""
    studio = Studio(**stage)
    studio.tune(**tuning)
    for index, frame in enumerate(frames):
        studio.arrange(frame)
        if frame["window"]:
            studio.restrict(frame["window"])
        if frame["numbers"]:
            studio.show_numbers()
        studio.render(f"{folder}/{index}.png")
        yield f"{index}.png"
