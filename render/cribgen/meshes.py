"""Meshes as NumPy arrays, the form in which generated objects, PLY and STL reach Blender.

PLY is read here because Blender's importer drops the face colours and textures that scanners write.
"""

import logging
import re
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import PIL.Image

from cribgen.errors import RenderError


class Mesh(NamedTuple):
    """A triangle mesh with V vertices and F faces.

    Attributes:
        vertices: float [V, 3], with z up, in any unit.
        faces: int [F, 3], indices into `vertices`.
        smooth: Whether to shade it smooth instead of flat.
        colours: float [F, 3, 3], sRGB from 0 to 1 at each corner of each face.
        uv: float [F, 3, 2], the texture coordinates of each corner.
        texture: uint8 [H, W, 3], or the path of an image file, which may be missing.
    """

    vertices: np.ndarray
    faces: np.ndarray
    smooth: bool = False
    colours: np.ndarray | None = None
    uv: np.ndarray | None = None
    texture: np.ndarray | Path | None = None

    def save(self, path: Path) -> None:
        """Write the mesh in the form that the worker imports.

        Args:
            path: The .npz file. A texture that is an array goes in a PNG file beside it.
        """
        texture = self.texture
        if isinstance(texture, np.ndarray):
            PIL.Image.fromarray(texture).save(path.with_suffix(".png"), compress_level=1)
            texture = path.with_suffix(".png")
        fields: dict[str, Any] = self._asdict()
        fields["texture"] = str(texture.absolute()) if texture else None
        np.savez(path, **{key: value for key, value in fields.items() if value is not None})


def read_mesh(path: Path) -> Mesh:
    """Read a PLY or STL file, with a PLY's texture, vertex colours or face colours.

    Args:
        path: The file.

    Returns:
        The mesh, which is empty if the file is a point cloud.

    Raises:
        RenderError: If the file cannot be parsed, or has more than one texture.
    """
    import trimesh

    logging.getLogger("trimesh").addHandler(logging.NullHandler())
    try:
        loaded: Any = trimesh.load(path, process=False, skip_materials=True)
    except Exception as error:  # each of trimesh's parsers fails in its own way
        raise RenderError(f"it cannot be read ({error})") from error
    if not len(getattr(loaded, "faces", ())):
        return Mesh(np.zeros((0, 3)), np.zeros((0, 3), int))
    faces, visual = np.asarray(loaded.faces), loaded.visual
    mesh = Mesh(np.asarray(loaded.vertices), faces)
    if path.suffix.lower() == ".stl":
        return mesh
    with path.open("rb") as file:
        header = file.read(2**16).partition(b"end_header")[0].decode(errors="replace")
    texture_names = re.findall(r"(?im)^comment\s+TextureFile\s+(.*\S)", header)
    if len(texture_names) > 1:
        raise RenderError("it has several textures, which need OBJ or glTF")
    if texture_names and visual.kind == "texture":
        texture = path.parent / texture_names[0].replace("\\", "/")
        return mesh._replace(uv=visual.uv[faces], texture=texture)
    if visual.kind == "vertex":
        return mesh._replace(colours=visual.vertex_colors[faces, :3] / 255)
    if visual.kind == "face":
        return mesh._replace(colours=visual.face_colors[:, None, :3].repeat(3, 1) / 255)
    return mesh
