"""Models read, checked and normalised once, before anything is rendered."""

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
from cribgen.crew import Crew
from cribgen.errors import RenderError
from cribgen.meshes import read_mesh
from cribgen.progress import Progress


class Body(NamedTuple):
    blend: Path
    hull: np.ndarray  # the corners of its convex hull
    digest: str  # of the files that it is made of
    missing: list[str]  # textures and material files that it names in vain


def prepare(crew: Crew, models: Sequence[Model], progress: Progress) -> dict[Model, Body]:
    """Refuses, by name, the models that cannot be rendered."""

    def attempt(index: int) -> Body | str:
        try:
            return _prepare(crew, models[index], crew.scratch / f"body-{index}")
        except RenderError as error:
            return str(error)

    results = progress.follow(crew.map(attempt, range(len(models))), "models", len(models))
    outcomes = dict(zip(models, results, strict=True))
    if faults := {model: why for model, why in outcomes.items() if isinstance(why, str)}:
        listed = "; ".join(f"{model.source}: {why}" for model, why in list(faults.items())[:5])
        names = json.dumps([model.name for model in faults], ensure_ascii=False)
        raise RenderError(f"cannot render {listed}. Mend or remove them, or set exclude={names}")
    bodies = {model: body for model, body in outcomes.items() if isinstance(body, Body)}
    for model, body in bodies.items():
        if body.missing:
            progress.log.warning(
                "%s lacks %s: those surfaces get their plain colour",
                model.source,
                ", ".join(body.missing),
            )
    return bodies


def _prepare(crew: Crew, model: Model, target: Path) -> Body:
    source, file = model.source, target.with_suffix(".npz")
    if not isinstance(source, Path):
        source().save(file)
    elif source.suffix.lower() in (".ply", ".stl"):
        read_mesh(source).save(file)
    else:
        file = source.absolute()
    (found,) = crew.ask("prepare", source=str(file), target=str(target))
    points = np.unique(np.load(target.with_suffix(".npy")), axis=0)
    for suffix in ".npy", ".npz":
        target.with_suffix(suffix).unlink(missing_ok=True)
    if len(points) > 100:
        points = points[ConvexHull(points, qhull_options="QJ").vertices]  # QJ: it may be flat

    digest, missing = f"toys {toys.VERSION}", found["missing"]
    if isinstance(source, Path):
        files = [source, *_companions(source), *map(Path, found["textures"])]
        missing += [path.name for path in files if not path.is_file()]
        hashes = sorted(hashlib.sha256(f.read_bytes()).digest() for f in files if f.is_file())
        digest = hashlib.sha256(b"".join(hashes)).hexdigest()[:32]
    return Body(target.with_suffix(".blend"), points.astype(float), digest, missing)


def _companions(path: Path) -> list[Path]:
    """The material files of an OBJ, or the buffers of a glTF."""
    if path.suffix.lower() == ".gltf":
        uris = [buffer.get("uri", "data:") for buffer in json.loads(path.read_bytes())["buffers"]]
        return [path.parent / unquote(uri) for uri in uris if not uri.startswith("data:")]
    if path.suffix.lower() != ".obj":
        return []
    if (twin := path.with_suffix(".mtl")).is_file():  # Blender reads it even if it is not named
        return [twin]
    names = re.findall(r"(?m)^mtllib\s+(.*\S)", path.read_text("utf-8", "replace"))
    return [path.parent / name.strip('"').replace("\\", "/") for name in names]
