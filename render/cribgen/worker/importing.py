"""Import a model's file into an empty Blender scene."""

from pathlib import Path
from typing import Any

import bpy
import numpy as np

from . import materials


def reset_scene() -> Any:
    """Discard all of Blender's data, and return an empty scene with the factory settings."""
    bpy.ops.wm.read_homefile(use_empty=True, use_factory_startup=True)
    return bpy.context.scene


def import_model(path: str) -> None:
    """Replace the current scene with a model. Scripts in the file never run.

    Args:
        path: A .blend, OBJ, FBX, glTF or GLB file, or an .npz from `cribgen.meshes.Mesh.save`.
    """
    reset_scene()
    suffix = Path(path).suffix.lower()
    if suffix == ".blend":
        bpy.ops.wm.open_mainfile(filepath=path, load_ui=False, use_scripts=False)
        if bpy.context.mode != "OBJECT":  # a mesh saved while it was being edited reads as empty
            bpy.ops.object.mode_set(mode="OBJECT")
    elif suffix == ".obj":
        # Validation would keep one of two opposed faces, and show its material on both sides.
        bpy.ops.wm.obj_import(filepath=path, validate_meshes=False)
    elif suffix == ".fbx":
        bpy.ops.import_scene.fbx(filepath=path, use_anim=False)
    elif suffix == ".npz":
        _import_arrays(dict(np.load(path)))
    else:
        vars(np).setdefault("bool", bool)  # Blender 3.4 needs it, and its NumPy 1.24 lacks it
        bpy.ops.import_scene.gltf(filepath=path, import_pack_images=False)


def _import_arrays(arrays: dict[str, np.ndarray]) -> None:
    """Add an object that is made from the fields of a `cribgen.meshes.Mesh`."""
    mesh = bpy.data.meshes.new("mesh")
    vertices = arrays["vertices"]
    if len(vertices):  # a surveyed scan can lie too far from the origin for float32
        vertices = vertices - vertices.mean(0)
    mesh.from_pydata(vertices.tolist(), [], arrays["faces"].tolist())
    mesh.polygons.foreach_set("use_smooth", [bool(arrays["smooth"])] * len(mesh.polygons))
    if "colours" in arrays:
        srgb = arrays["colours"].reshape(-1, 3)
        linear = np.where(srgb < 0.04045, srgb / 12.92, ((srgb + 0.055) / 1.055) ** 2.4)
        rgba = np.pad(linear, ((0, 0), (0, 1)), constant_values=1).astype(np.float32)
        colours = mesh.color_attributes.new("colours", "FLOAT_COLOR", "CORNER")
        colours.data.foreach_set("color", rgba.ravel())
    if "texture" in arrays:
        mesh.uv_layers.new().data.foreach_set("uv", arrays["uv"].astype(np.float32).ravel())
        mesh.materials.append(materials.create_textured_material(str(arrays["texture"])))
    bpy.context.scene.collection.objects.link(bpy.data.objects.new("mesh", mesh))


def extract_visible_meshes() -> list[Any]:
    """Copy each mesh that the scene would render, with its armature and modifiers applied.

    Returns:
        New Blender objects with vertices in world coordinates. They are linked to no scene, and
        their names start with "part ", by which the renderer finds them.
    """
    # Python can evaluate only the viewport's depsgraph, so give it the render's settings.
    for block in (*bpy.data.collections, *bpy.data.objects):
        block.hide_viewport = block.hide_render or (block.name == "glTF_not_exported")
        for modifier in getattr(block, "modifiers", ()):
            modifier.show_viewport = modifier.show_render
            if hasattr(modifier, "render_levels"):
                modifier.levels = modifier.render_levels

    depsgraph = bpy.context.evaluated_depsgraph_get()
    evaluated = []
    for instance in depsgraph.object_instances:
        obj = instance.object
        if obj.type == "MESH" and instance.show_self and len(obj.data.polygons):
            slot_materials = [
                slot.material and slot.material.original for slot in obj.material_slots
            ]
            mesh = bpy.data.meshes.new_from_object(obj)
            evaluated.append((mesh, slot_materials, instance.matrix_world.copy()))

    parts: list[Any] = []
    for mesh, slot_materials, matrix in evaluated:
        for index, material in enumerate(slot_materials[: len(mesh.materials)]):
            mesh.materials[index] = material
        parts.append(bpy.data.objects.new(f"part {len(parts):06}", mesh))
        mesh.transform(matrix)
        if matrix.is_negative:
            mesh.flip_normals()
    return parts
