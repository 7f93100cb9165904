"""Import, check and normalise every model once, before anything is rendered."""

import hashlib
import json
import re
from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple
from urllib.parse import unquote

import numpy as np
from scipy.spatial import ConvexHull

from cribgen import toys
from cribgen.catalogue import Model
from cribgen.errors import RenderError
from cribgen.meshes import read_mesh
from cribgen.pool import WorkerPool
from cribgen.progress import Progress

_MAX_LISTED_ERRORS = 5


class PreparedMesh(NamedTuple):
    """A model that is ready to render: rigid, centred, and scaled to fit the unit sphere.

    Attributes:
        blend_file: The temporary .blend file that holds it, which lasts as long as the pool.
        hull: float [N, 3], the vertices of its convex hull in object coordinates. A mesh of up to
            100 vertices keeps them all.
        digest: A hash of its source files, or the version of the toys. A render resumes only if
            this is unchanged.
        missing_files: The names of the textures and material files that could not be read.
    """

    blend_file: Path
    hull: np.ndarray
    digest: str
    missing_files: list[str]


def prepare_meshes(
    pool: WorkerPool, models: Sequence[Model], progress: Progress
) -> dict[Model, PreparedMesh]:
    """Import and normalise the models in parallel.

    Args:
        pool: A started worker pool.
        models: The models to prepare.
        progress: Receives the progress, and a warning for each model with missing files.

    Returns:
        The prepared mesh of each model, in the order of `models`.

    Raises:
        RenderError: If any model cannot be rendered. The message names them all.
    """

    def try_prepare(index: int) -> PreparedMesh | RenderError:
        try:
            return _prepare_mesh(pool, models[index], pool.scratch_dir / f"mesh-{index}")
        except RenderError as error:
            return error

    results = progress.report(pool.map(try_prepare, range(len(models))), "models", len(models))
    meshes, errors = {}, {}
    for model, result in zip(models, results, strict=True):
        if isinstance(result, RenderError):
            errors[model] = result
        else:
            meshes[model] = result
    if errors:
        reasons = [f"{model.source}: {error}" for model, error in errors.items()]
        names = json.dumps([model.name for model in errors], ensure_ascii=False)
        raise RenderError(
            f"cannot render {'; '.join(reasons[:_MAX_LISTED_ERRORS])}. "
            f"Fix or remove them, or set exclude={names}"
        )
    for model, mesh in meshes.items():
        if mesh.missing_files:
            progress.log.warning(
                "%s lacks %s: those surfaces get their plain colour",
                model.source,
                ", ".join(mesh.missing_files),
            )
    return meshes


def _prepare_mesh(pool: WorkerPool, model: Model, stem: Path) -> PreparedMesh:
    """Prepare one model, in temporary files that are named `stem` with various suffixes."""
    source = model.source
    import_file = stem.with_suffix(".npz")
    if not isinstance(source, Path):
        source().save(import_file)
    elif source.suffix.lower() in (".ply", ".stl"):
        read_mesh(source).save(import_file)
    else:
        import_file = source.absolute()
    (reply,) = pool.request("prepare", source=str(import_file), stem=str(stem))
    points = np.unique(np.load(stem.with_suffix(".npy")), axis=0)
    for suffix in ".npy", ".npz":
        stem.with_suffix(suffix).unlink(missing_ok=True)
    if len(points) > 100:
        points = points[ConvexHull(points, qhull_options="QJ").vertices]  # QJ allows a flat mesh

    missing_files = reply["missing"]
    if isinstance(source, Path):
        files = [source, *_find_sidecar_files(source), *map(Path, reply["textures"])]
        missing_files += [path.name for path in files if not path.is_file()]
        digest = _hash_files([path for path in files if path.is_file()])
    else:
        digest = f"toys {toys.VERSION}"
    return PreparedMesh(
        blend_file=stem.with_suffix(".blend"),
        hull=points.astype(float),
        digest=digest,
        missing_files=missing_files,
    )


def _hash_files(paths: Sequence[Path]) -> str:
    """Hash the files' contents, regardless of their names and order."""
    hashes = sorted(hashlib.sha256(path.read_bytes()).digest() for path in paths)
    return hashlib.sha256(b"".join(hashes)).hexdigest()[:32]


def _find_sidecar_files(path: Path) -> list[Path]:
    """Return the material files of an OBJ, or the buffers of a glTF."""
    if path.suffix.lower() == ".gltf":
        uris = [buffer.get("uri", "data:") for buffer in json.loads(path.read_bytes())["buffers"]]
        return [path.parent / unquote(uri) for uri in uris if not uri.startswith("data:")]
    if path.suffix.lower() != ".obj":
        return []
    default_mtl = path.with_suffix(".mtl")
    if default_mtl.is_file():  # Blender reads it even if no `mtllib` line names it
        return [default_mtl]
    names = re.findall(r"(?m)^mtllib\s+(.*\S)", path.read_text("utf-8", "replace"))
    return [path.parent / name.strip('"').replace("\\", "/") for name in names]
