"""A pool of Blender processes, and the description of a frame that they render."""

import os
import shutil
import tempfile
import threading
from collections.abc import Callable, Iterable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from math import ceil
from pathlib import Path
from typing import Any, Self

import numpy as np
import PIL.Image

from cribgen.blender import BlenderProcess, build_command
from cribgen.camera import TAN_HALF_FOV
from cribgen.errors import RenderError
from cribgen.lights import DEFAULT_AMBIENT, Lamp
from cribgen.settings import Settings

RESTART_AFTER_REQUESTS = 50  # Blender leaks a little memory with each scene


@dataclass(frozen=True)
class FrameSpec:
    """What a worker needs to render one frame.

    Attributes:
        camera_matrix: [4, 4], from camera to world coordinates.
        object_matrices: [4, 4] for each object in the scene, from object to world coordinates.
        lamps: At most four point lamps and three rods.
        seed: The sampling seed of Cycles.
        region: [left, top, right, bottom] in pixels. Only this part is rendered, and the rest is
            transparent. None keeps the previous frame's region, which at first is the whole image.
        segmentation: Whether to render an instance map, whose red channel is the index of the
            object at each pixel. All later frames of the same request are then instance maps too.
    """

    camera_matrix: np.ndarray
    object_matrices: Sequence[np.ndarray]
    lamps: Sequence[Lamp]
    seed: int
    region: list[int] | None = None
    segmentation: bool = False

    def to_json(self) -> dict[str, Any]:
        """Return the frame as the worker reads it, and as a detection scene's record stores it."""
        # These keys and their order are part of the stored format, so they differ from the fields.
        return {
            "camera": self.camera_matrix.tolist(),
            "bodies": [matrix.tolist() for matrix in self.object_matrices],
            "lamps": self.lamps,
            "seed": self.seed,
            "window": self.region,
            "numbers": self.segmentation,
        }


class WorkerPool:
    """A pool of threads that each drive a Blender process. Use it as a context manager.

    `map` runs jobs on the threads, and a job calls `render_frames` or `request` to use its thread's
    Blender. A result depends only on the request, and never on the worker that served it.

    Args:
        blender: The path or name of a Blender executable, or None for the bpy module.
        workers: The number of processes: by default one for each core up to 8, or 2 with `gpu`.
        gpu: Whether to render on a GPU.

    Attributes:
        num_workers: The largest number of processes. They start as they are needed.
        processes: The Blender processes that have started, by thread identifier.
        scratch_dir: A temporary folder, which exists from entry until exit.
        blender_info: What `BlenderProcess.start` returned. It is set on entry.

    Raises:
        RenderError: If `workers` is below 1 or Blender is missing; on entry, if it cannot start.
    """

    def __init__(
        self, blender: str | None = None, workers: int | None = None, gpu: bool = False
    ) -> None:
        num_cores = getattr(os, "process_cpu_count", os.cpu_count)() or 1
        if workers is None:
            # Much of a small frame's time is serial, so processes gain more than Cycles' threads.
            workers = 2 if gpu else min(num_cores, 8)
        if workers < 1:
            raise RenderError(f"--workers {workers} cannot render: give 1 or more")
        self.num_workers = workers
        self.processes: dict[int, BlenderProcess] = {}
        self._command = build_command(blender)
        self._gpu = gpu
        self._threads_per_worker = ceil(num_cores / workers)
        self._executor = ThreadPoolExecutor(workers, thread_name_prefix="cribgen")
        self._closing = False

    def __enter__(self) -> Self:
        self.scratch_dir = Path(tempfile.mkdtemp(prefix="cribgen-"))
        try:
            self.blender_info = self._executor.submit(self._restart_process).result()
        except BaseException:
            self.__exit__()
            raise
        return self

    def __exit__(self, *_: object) -> None:
        self._closing = True
        self._executor.shutdown(cancel_futures=True)
        for blender in self.processes.values():
            blender.close()
        shutil.rmtree(self.scratch_dir, ignore_errors=True)

    def map[T, R](self, job: Callable[[T], R], items: Iterable[T]) -> Iterator[R]:
        """Run `job` on each item in parallel, and return the results in the order of `items`."""
        return self._executor.map(job, items)

    def request(self, command: str, **arguments: Any) -> Iterator[Any]:
        """Run `BlenderProcess.request` in the calling thread's Blender.

        The process is first replaced if it has exited, or has served more requests than
        `RESTART_AFTER_REQUESTS`.

        Args:
            command: A key of `cribgen.worker.serve.COMMANDS`.
            **arguments: The command's arguments, which are sent as JSON.

        Yields:
            Each item that the command yields, as soon as it arrives.

        Raises:
            RenderError: If the command fails, Blender exits, or the pool is closing.
        """
        blender = self.processes.get(threading.get_ident())
        if (
            blender is None
            or blender.num_requests > RESTART_AFTER_REQUESTS
            or blender.process.poll() is not None
        ):
            self._restart_process()
        for item in self.processes[threading.get_ident()].request(command, **arguments):
            if self._closing:
                raise RenderError("the render was stopped")
            yield item

    def render_frames(
        self,
        blend_files: Sequence[Path],
        frames: Sequence[FrameSpec],
        settings: Settings,
        ambient: float = DEFAULT_AMBIENT,
    ) -> Iterator[np.ndarray]:
        """Build a scene in the calling thread's Blender, and render frames of it.

        Args:
            blend_files: The `PreparedMesh.blend_file` of each object in the scene.
            frames: The frames, each with a matrix for each of `blend_files`.
            settings: Its `size` and `samples` are used.
            ambient: The brightness of the uniform white environment, where 1 is white.

        Yields:
            uint8 [size, size, 4] for each frame: sRGB with straight alpha, and transparent pixels
            wherever there is no object.
        """
        frame_dir = self.scratch_dir / f"frames-{threading.get_ident()}"
        file_names = self.request(
            "render",
            scene={
                "blend_files": [str(path) for path in blend_files],
                "size": settings.size,
                "tan_half_fov": TAN_HALF_FOV,
                "ambient": ambient,
            },
            tuning={
                "samples": settings.samples,
                "threads": self._threads_per_worker,
                "gpu": self._gpu,
            },
            frames=[frame.to_json() for frame in frames],
            folder=str(frame_dir),
        )
        for name in file_names:
            with PIL.Image.open(frame_dir / name) as image:
                pixels = np.asarray(image)
            (frame_dir / name).unlink()
            yield pixels

    def _restart_process(self) -> dict[str, Any]:
        """Give the calling thread a new Blender, and return what its `start` returns."""
        if previous := self.processes.get(threading.get_ident()):
            previous.close()
        blender = BlenderProcess(self._command)
        self.processes[threading.get_ident()] = blender
        return blender.start(self._gpu)
