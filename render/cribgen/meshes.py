"""Meshes as arrays: how generated objects, PLY and STL reach Blender.

Blender's PLY importer drops face colours and textures, which scanners commonly write.
"""

import logging
import re
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import PIL.Image

from cribgen.errors import RenderError


class Mesh(NamedTuple):
    vertices: np.ndarray  # [v, 3], z up
    faces: np.ndarray  # [f, 3]
    smooth: bool = False
    colours: np.ndarray | None = None  # [f, 3, 3], sRGB from 0 to 1 at each corner
    uv: np.ndarray | None = None  # [f, 3, 2]
    texture: np.ndarray | Path | None = None  # uint8 [h, w, 3], or a file that may be missing

    def save(self, path: Path) -> None:
        """As the .npz file that the worker reads."""
        texture = self.texture
        if isinstance(texture, np.ndarray):
            PIL.Image.fromarray(texture).save(path.with_suffix(".png"), compress_level=1)
            texture = path.with_suffix(".png")
        fields: dict[str, Any] = self._asdict() | {"texture": texture and str(texture.absolute())}
        np.savez(path, **{key: value for key, value in fields.items() if value is not None})


def read_mesh(path: Path) -> Mesh:
    """A PLY or STL file. A point cloud has no faces."""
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
        header = file.read(1 << 16).partition(b"end_header")[0].decode(errors="replace")
    if len(named := re.findall(r"(?im)^comment\s+TextureFile\s+(.*\S)", header)) > 1:
        raise RenderError("it has several textures, which need OBJ or glTF")
    if named and visual.kind == "texture":
        return mesh._replace(uv=visual.uv[faces], texture=path.parent / named[0].replace("\\", "/"))
    if visual.kind == "vertex":
        return mesh._replace(colours=visual.vertex_colors[faces, :3] / 255)
    if visual.kind == "face":
        return mesh._replace(colours=visual.face_colors[:, None, :3].repeat(3, 1) / 255)
    return mesh
