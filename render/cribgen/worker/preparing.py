"""Normalise a model into one rigid mesh: upright, centred, and within the unit sphere."""

from collections.abc import Iterator
from typing import Any

import bmesh
import bpy
import numpy as np
from mathutils import Matrix
from mathutils.bvhtree import BVHTree

from . import importing, materials

_Z_UP_TO_Y_UP = np.array([[1, 0, 0], [0, 0, 1], [0, -1, 0]])
_FACE_OFFSET = 1e-4  # of the radius: far less than a pixel, far more than float32's rounding


def prepare_mesh(source: str, stem: str) -> Iterator[dict[str, Any]]:
    """Import a model, normalise it, and save it for the renderer.

    Args:
        source: A file that `importing.import_model` reads.
        stem: The path of the two outputs, without a suffix. The .blend file gets the objects, and
            the .npy file gets the corners of their triangles, as float32 [N, 3].

    Yields:
        One dictionary, with the paths of the `textures` in use and the names of those `missing`.

    Raises:
        ValueError: If the model has no faces, or coordinates that are not finite.
    """
    importing.import_model(source)
    parts = importing.extract_visible_meshes()
    meshes = [part.data for part in parts]
    triangles = _collect_triangles(meshes)
    edges = np.diff(triangles, axis=1)
    areas = np.linalg.norm(np.cross(edges[:, 0], edges[:, 1]), axis=1)  # twice each area
    if not np.isfinite(areas).all():
        raise ValueError("it has coordinates that are not numbers")
    if not areas.any():
        raise ValueError("it has no faces, like a point cloud")

    # The surface's centre of mass, which unlike the volume's exists for open and doubled meshes.
    centre = np.average(triangles.mean(1), axis=0, weights=areas)
    radius = np.linalg.norm(triangles[areas > 0] - centre, axis=2).max() * (1 + 2 * _FACE_OFFSET)
    matrix = np.eye(4)
    matrix[:3] = _Z_UP_TO_Y_UP @ np.column_stack([np.eye(3), -centre]) / radius
    triangles = triangles @ matrix[:3, :3].T + matrix[:3, 3]
    np.save(f"{stem}.npy", triangles[areas > 0].reshape(-1, 3).astype(np.float32))

    has_coincident_faces = _has_coincident_faces(triangles, areas)
    for index, mesh in enumerate(meshes):
        mesh.transform(Matrix(matrix.tolist()))
        if has_coincident_faces:
            _offset_faces(mesh, np.random.default_rng(index))
        materials.apply_vertex_colours(mesh, replace_grey=source.lower().endswith(".obj"))
    used_materials = {material for mesh in meshes for material in mesh.materials if material}
    textures, missing = materials.remove_missing_textures(list(used_materials))
    bpy.data.libraries.write(f"{stem}.blend", set(parts), path_remap="ABSOLUTE")
    yield {"textures": textures, "missing": missing}


def _read_attribute(items: Any, field: str, width: int = 3, dtype: type = np.float32) -> np.ndarray:
    """Return one attribute of a Blender collection as [len(items), width]."""
    values: np.ndarray = np.empty(len(items) * width, dtype)
    items.foreach_get(field, values)
    return values.reshape(-1, width)


def _read_integers(items: Any, field: str) -> np.ndarray:
    """Return one integer attribute of a Blender collection as [len(items)]."""
    return _read_attribute(items, field, width=1, dtype=np.int32).ravel()


def _collect_triangles(meshes: list[Any]) -> np.ndarray:
    """Return the triangles of all the meshes as [triangles, corners, xyz]."""
    triangles = [np.zeros((0, 3, 3))]
    for mesh in meshes:
        mesh.calc_loop_triangles()
        corners = _read_attribute(mesh.loop_triangles, "vertices", dtype=np.int32)
        triangles.append(_read_attribute(mesh.vertices, "co")[corners])
    return np.concatenate(triangles)


def _has_coincident_faces(triangles: np.ndarray, areas: np.ndarray) -> bool:
    """Return whether more than 3 of 1,000 random points on the surface lie on two faces."""
    corners = np.arange(3 * len(triangles)).reshape(-1, 3)
    tree = BVHTree.FromPolygons(triangles.reshape(-1, 3).tolist(), corners.tolist())
    rng = np.random.default_rng(0)
    chosen = triangles[rng.choice(len(areas), 1000, p=areas / areas.sum())]
    samples = np.einsum("nc,ncx->nx", rng.dirichlet([2, 2, 2], len(chosen)), chosen)
    num_shared = sum(
        len(tree.find_nearest_range(point, _FACE_OFFSET / 20)) > 1 for point in samples
    )
    return num_shared > 3


def _offset_faces(mesh: Any, rng: np.random.Generator) -> None:
    """Move each face a little along its normal, since coincident faces shadow each other to black.

    Of two opposed faces, each then shows on its own side, with its own material.
    """
    if hasattr(mesh, "calc_normals_split"):  # before Blender 4.1
        mesh.calc_normals_split()
        mesh.use_auto_smooth = True
    loop_normals = _read_attribute(mesh.loops, "normal")
    loop_counts = _read_integers(mesh.polygons, "loop_total")
    normals = _read_attribute(mesh.polygons, "normal").repeat(loop_counts, 0)
    distances = rng.uniform(_FACE_OFFSET / 2, 2 * _FACE_OFFSET, (len(loop_counts), 1))
    offset_points = _read_attribute(mesh.vertices, "co")[_read_integers(mesh.loops, "vertex_index")]
    offset_points += normals * distances.repeat(loop_counts, 0)

    edit_mesh = bmesh.new()
    edit_mesh.from_mesh(mesh)
    bmesh.ops.split_edges(edit_mesh, edges=edit_mesh.edges)
    edit_mesh.to_mesh(mesh)
    edit_mesh.free()
    points = _read_attribute(mesh.vertices, "co")
    points[_read_integers(mesh.loops, "vertex_index")] = offset_points
    mesh.vertices.foreach_set("co", points.ravel())
    mesh.update()
    # A normal that was averaged over opposed faces is meaningless, so use the face's own there.
    is_valid = np.sum(loop_normals * normals, 1, keepdims=True) > 0.7
    mesh.normals_split_custom_set(np.where(is_valid, loop_normals, normals).tolist())
