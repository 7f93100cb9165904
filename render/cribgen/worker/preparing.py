"""A model as one rigid body: upright, about its centre of mass, and within the unit sphere."""

from collections.abc import Iterator
from typing import Any

import bmesh
import bpy
import numpy as np
from mathutils import Matrix
from mathutils.bvhtree import BVHTree

from . import importing, materials

_Z_UP_TO_Y_UP = np.array([[1, 0, 0], [0, 0, 1], [0, -1, 0]])
_GAP = 1e-4  # of the radius: far under a pixel, and far over float32's rounding


def prepare(source: str, target: str) -> Iterator[dict[str, Any]]:
    """Write `target`.blend with the parts, and `target`.npy with the points of their surface."""
    importing.import_model(source)
    parts = importing.rendered_parts()
    meshes = [part.data for part in parts]
    triangles = _triangles(meshes)
    areas = np.linalg.norm(np.cross(*np.diff(triangles, axis=1).swapaxes(0, 1)), axis=1)
    if not np.isfinite(areas).all():
        raise ValueError("it has coordinates that are not numbers")
    if not areas.any():
        raise ValueError("it has no faces, like a point cloud")

    # The surface's centre of mass, which unlike the volume's exists for open and doubled meshes.
    centre = np.average(triangles.mean(1), 0, areas)
    radius = np.linalg.norm(triangles[areas > 0] - centre, axis=2).max() * (1 + 2 * _GAP)
    matrix = np.eye(4)
    matrix[:3] = _Z_UP_TO_Y_UP @ np.column_stack([np.eye(3), -centre]) / radius
    triangles = triangles @ matrix[:3, :3].T + matrix[:3, 3]
    np.save(f"{target}.npy", triangles[areas > 0].reshape(-1, 3).astype(np.float32))

    doubled = _has_coincident_faces(triangles, areas)
    for index, mesh in enumerate(meshes):
        mesh.transform(Matrix(matrix.tolist()))
        if doubled:
            _lift_faces(mesh, np.random.default_rng(index))
        materials.show_vertex_colours(mesh, over_grey=source.lower().endswith(".obj"))
    used = {material for mesh in meshes for material in mesh.materials if material}
    textures, missing = materials.check_textures(list(used))
    bpy.data.libraries.write(f"{target}.blend", set(parts), path_remap="ABSOLUTE")
    yield {"textures": textures, "missing": missing}


def _read(items: Any, field: str, width: int = 3, dtype: type = np.float32) -> np.ndarray:
    values: np.ndarray = np.empty(len(items) * width, dtype)
    items.foreach_get(field, values)
    return values.reshape(-1, width)


def _triangles(meshes: list[Any]) -> np.ndarray:
    found = [np.zeros((0, 3, 3))]
    for mesh in meshes:
        mesh.calc_loop_triangles()
        corners = _read(mesh.loop_triangles, "vertices", dtype=np.int32)
        found.append(_read(mesh.vertices, "co")[corners])
    return np.concatenate(found)


def _has_coincident_faces(triangles: np.ndarray, areas: np.ndarray) -> bool:
    """Whether, of 1,000 places spread over the surface, more than a few lie on two faces."""
    corners = np.arange(3 * len(triangles)).reshape(-1, 3)
    tree = BVHTree.FromPolygons(triangles.reshape(-1, 3).tolist(), corners.tolist())
    rng = np.random.default_rng(0)
    chosen = triangles[rng.choice(len(areas), 1000, p=areas / areas.sum())]
    places = np.einsum("nc,ncx->nx", rng.dirichlet([2, 2, 2], len(chosen)), chosen)
    return sum(len(tree.find_nearest_range(place, _GAP / 20)) > 1 for place in places) > 3


def _lift_faces(mesh: Any, rng: np.random.Generator) -> None:
    """Move each face a little along its normal. Coincident faces shadow each other and turn black.

    Of two opposed faces, each then shows on its own side, with its own material.
    """
    if hasattr(mesh, "calc_normals_split"):  # before Blender 4.1
        mesh.calc_normals_split()
        mesh.use_auto_smooth = True
    shading = _read(mesh.loops, "normal")
    sides = _read(mesh.polygons, "loop_total", 1, np.int32).ravel()
    normals = _read(mesh.polygons, "normal").repeat(sides, 0)
    lifted = _read(mesh.vertices, "co")[_read(mesh.loops, "vertex_index", 1, np.int32).ravel()]
    lifted += normals * rng.uniform(_GAP / 2, 2 * _GAP, (len(sides), 1)).repeat(sides, 0)

    editable = bmesh.new()
    editable.from_mesh(mesh)
    bmesh.ops.split_edges(editable, edges=editable.edges)
    editable.to_mesh(mesh)
    editable.free()
    points = _read(mesh.vertices, "co")
    points[_read(mesh.loops, "vertex_index", 1, np.int32).ravel()] = lifted
    mesh.vertices.foreach_set("co", points.ravel())
    mesh.update()
    # A normal that was averaged over opposed faces points anywhere.
    sound = np.sum(shading * normals, 1, keepdims=True) > 0.7
    mesh.normals_split_custom_set(np.where(sound, shading, normals).tolist())
