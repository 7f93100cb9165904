"""CRIB, the data generator of *Incremental Object Learning from Contiguous Views*, in Blender.

Poses, lights and layouts are planned here in NumPy; only the processes of `worker` import bpy.
"""

from cribgen.errors import RenderError
from cribgen.progress import Progress
from cribgen.rendering import Rendered, render
from cribgen.settings import Settings

__all__ = ["Progress", "RenderError", "Rendered", "Settings", "render"]
