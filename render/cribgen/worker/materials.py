"""An object's own colours, and the few materials that are made here."""

from collections.abc import Iterator
from pathlib import Path
from typing import Any

import bpy


def node(owner: Any, kind: str) -> Any:
    """The first shader node of a kind in a material, lamp or world, or None."""
    if owner.node_tree is None:  # before Blender 5, nodes are optional
        owner.use_nodes = True
    return next((found for found in owner.node_tree.nodes if found.type == kind), None)


def feed(socket: Any, kind: str, output: str = "Color") -> Any:
    """A new node that drives `socket`."""
    source = socket.id_data.nodes.new(kind)
    socket.id_data.links.new(source.outputs[output], socket)
    return source


def _base_colour(material: Any) -> Any:
    shader = node(material, "BSDF_PRINCIPLED")
    return shader and shader.inputs["Base Color"]


def textured(path: str) -> Any:
    material, image = bpy.data.materials.new("textured"), bpy.data.images.new("texture", 1, 1)
    image.source, image.filepath = "FILE", path
    feed(_base_colour(material), "ShaderNodeTexImage").image = image
    return material


def object_colour() -> Any:
    """A material that shows each object's `color`, unlit."""
    material = bpy.data.materials.new("object colour")
    surface = node(material, "OUTPUT_MATERIAL").inputs["Surface"]
    feed(feed(surface, "ShaderNodeEmission", "Emission").inputs["Color"], "ShaderNodeObjectInfo")
    return material


def show_vertex_colours(mesh: Any, over_grey: bool) -> None:
    """Use them where there is no material, and with `over_grey` in place of a plain grey one."""
    if not mesh.color_attributes:
        return
    if not mesh.materials:
        mesh.materials.append(None)
    for index, material in enumerate(mesh.materials):
        base = material and over_grey and _base_colour(material)
        if material is None or (
            base and not base.is_linked and len(set(base.default_value[:3])) == 1
        ):
            mesh.materials[index] = coloured = bpy.data.materials.new("vertex colours")
            source = feed(_base_colour(coloured), "ShaderNodeVertexColor")
            source.layer_name = mesh.color_attributes[0].name


def _texture_nodes(tree: Any) -> Iterator[Any]:
    for found in tree.nodes if tree else ():
        if found.type == "GROUP":
            yield from _texture_nodes(found.node_tree)
        elif found.type == "TEX_IMAGE" and any(socket.is_linked for socket in found.outputs):
            yield found


def check_textures(materials: list[Any]) -> tuple[list[str], list[str]]:
    """The texture files in use, and the names of those that cannot be read.

    The latter are unplugged, so that their material shows its plain colour instead of pink.
    """
    files, missing = set(), set()
    for found in {each for material in materials for each in _texture_nodes(material.node_tree)}:
        image = found.image
        path = bpy.path.abspath(image.filepath, library=image.library) if image else ""
        if not (image and image.size[0]):
            missing.add(Path(path.replace("\\", "/")).name or (image or found).name)
            found.id_data.nodes.remove(found)
        elif image.source == "FILE" and not image.packed_file:
            files.add(path)
    return sorted(files), sorted(missing)
