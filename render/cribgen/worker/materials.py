"""Create and repair Blender materials and their shader nodes."""

from collections.abc import Iterator
from pathlib import Path
from typing import Any

import bpy


def find_node(owner: Any, node_type: str) -> Any:
    """Return the first shader node of a type, or None.

    Args:
        owner: A material, a light or a world.
        node_type: The node's `type`, such as "BSDF_PRINCIPLED".
    """
    if owner.node_tree is None:  # before Blender 5, nodes are optional
        owner.use_nodes = True
    return next((node for node in owner.node_tree.nodes if node.type == node_type), None)


def link_new_node(socket: Any, node_type: str, output: str = "Color") -> Any:
    """Create a shader node, connect it to an input, and return it.

    Args:
        socket: The input socket to connect to.
        node_type: The new node's class name, such as "ShaderNodeTexImage".
        output: The name of the new node's output socket.
    """
    source = socket.id_data.nodes.new(node_type)
    socket.id_data.links.new(source.outputs[output], socket)
    return source


def _find_base_colour(material: Any) -> Any:
    shader = find_node(material, "BSDF_PRINCIPLED")
    return shader.inputs["Base Color"] if shader else None


def _is_plain_grey(material: Any) -> bool:
    base = _find_base_colour(material)
    return base is not None and not base.is_linked and len(set(base.default_value[:3])) == 1


def create_textured_material(path: str) -> Any:
    """Return a material whose base colour is the image file at `path`, which may be missing."""
    material = bpy.data.materials.new("textured")
    image = bpy.data.images.new("texture", 1, 1)
    image.source = "FILE"
    image.filepath = path
    link_new_node(_find_base_colour(material), "ShaderNodeTexImage").image = image
    return material


def create_object_colour_material() -> Any:
    """Return an emissive material that shows each object's `color`, for instance maps."""
    material = bpy.data.materials.new("object colour")
    surface = find_node(material, "OUTPUT_MATERIAL").inputs["Surface"]
    emission = link_new_node(surface, "ShaderNodeEmission", "Emission")
    link_new_node(emission.inputs["Color"], "ShaderNodeObjectInfo")
    return material


def apply_vertex_colours(mesh: Any, replace_grey: bool) -> None:
    """Give a mesh materials that show its vertex colours, if it has any.

    Args:
        mesh: A Blender mesh. Its empty material slots are filled.
        replace_grey: Whether to replace plain grey materials too.
    """
    if not mesh.color_attributes:
        return
    if not mesh.materials:
        mesh.materials.append(None)
    for index, material in enumerate(mesh.materials):
        if material is None or (replace_grey and _is_plain_grey(material)):
            mesh.materials[index] = coloured = bpy.data.materials.new("vertex colours")
            source = link_new_node(_find_base_colour(coloured), "ShaderNodeVertexColor")
            source.layer_name = mesh.color_attributes[0].name


def _find_texture_nodes(tree: Any) -> Iterator[Any]:
    """Yield the connected image texture nodes of a node tree and of its groups."""
    if not tree:
        return
    for node in tree.nodes:
        if node.type == "GROUP":
            yield from _find_texture_nodes(node.node_tree)
        elif node.type == "TEX_IMAGE" and any(socket.is_linked for socket in node.outputs):
            yield node


def remove_missing_textures(materials: list[Any]) -> tuple[list[str], list[str]]:
    """Remove the textures that cannot be read, so that their surfaces are plain instead of pink.

    Args:
        materials: The Blender materials to check and change.

    Returns:
        The paths of the texture files that remain in use, and the names of the removed ones.
    """
    files = set()
    missing = set()
    nodes = {node for material in materials for node in _find_texture_nodes(material.node_tree)}
    for node in nodes:
        image = node.image
        path = bpy.path.abspath(image.filepath, library=image.library) if image else ""
        if not (image and image.size[0]):
            missing.add(Path(path.replace("\\", "/")).name or (image or node).name)
            node.id_data.nodes.remove(node)
        elif image.source == "FILE" and not image.packed_file:
            files.add(path)
    return sorted(files), sorted(missing)
