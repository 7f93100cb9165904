"""CRIB, the data generator of *Incremental Object Learning from Contiguous Views*, in Blender.

`render` writes a whole data set. Poses, lights and layouts are planned in NumPy, and a pool of
Blender processes renders the plans. Only `cribgen.worker`, which runs in them, imports bpy.

The steps of `render` are public too, for scripts that run or measure one of them:

1. `select_models` lists the `Model`s in a folder, or the generated toys.
2. `prepare_meshes` imports each in a `WorkerPool`, and returns its `PreparedMesh`.
3. `Clip.plan` samples a `ClipPlan`, which gives a `FrameSpec` for each frame.
4. `WorkerPool.render_frames` renders those, and `Clip.render` writes them to an `OutputFolder`.

`camera` has the coordinate conventions, and `compositing` the operations on rendered pixels.
"""

from cribgen import camera, compositing
from cribgen.catalogue import Model, select_models
from cribgen.clips import Clip, ClipPlan
from cribgen.errors import RenderError
from cribgen.lights import DEFAULT_AMBIENT
from cribgen.output import OutputFolder
from cribgen.pool import FrameSpec, WorkerPool
from cribgen.preparation import PreparedMesh, prepare_meshes
from cribgen.progress import Progress
from cribgen.rendering import Rendered, render
from cribgen.settings import Settings

__all__ = [
    "DEFAULT_AMBIENT",
    "Clip",
    "ClipPlan",
    "FrameSpec",
    "Model",
    "OutputFolder",
    "PreparedMesh",
    "Progress",
    "RenderError",
    "Rendered",
    "Settings",
    "WorkerPool",
    "camera",
    "compositing",
    "prepare_meshes",
    "render",
    "select_models",
]
