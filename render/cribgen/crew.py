"""Blender processes that work side by side."""

import os
import shutil
import tempfile
import threading
from collections.abc import Callable, Iterable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Self, TypeVar

import numpy as np
import PIL.Image

from cribgen.blender import Blender, command
from cribgen.camera import HALF_VIEW
from cribgen.errors import RenderError
from cribgen.lights import Lamp
from cribgen.settings import Settings

T = TypeVar("T")
R = TypeVar("R")

AMBIENT = 0.15
RENEW_AFTER = 50  # requests; Blender leaks a little with each scene


@dataclass(frozen=True)
class Frame:
    camera: np.ndarray
    bodies: Sequence[np.ndarray]  # a matrix for each
    lamps: Sequence[Lamp]
    seed: int
    window: list[int] | None = None  # the only pixels that need rendering
    numbers: bool = False  # show each body's index as red, in this frame and all later ones

    def as_json(self) -> dict[str, Any]:
        matrices = [matrix.tolist() for matrix in self.bodies]
        return vars(self) | {"camera": self.camera.tolist(), "bodies": matrices}


class Crew:
    """Threads that each drive a Blender. What they make depends only on what they are asked."""

    def __init__(
        self, blender: str | None = None, workers: int | None = None, gpu: bool = False
    ) -> None:
        cores = getattr(os, "process_cpu_count", os.cpu_count)() or 1
        # Much of a small frame's time is serial, so processes gain more than Cycles' threads do.
        self.workers = (2 if gpu else min(cores, 8)) if workers is None else workers
        if self.workers < 1:
            raise RenderError(f"--workers {workers} cannot render: give 1 or more")
        self._command, self._gpu, self._threads = command(blender), gpu, -(-cores // self.workers)
        self._pool = ThreadPoolExecutor(self.workers, "cribgen")
        self.blenders: dict[int, Blender] = {}  # by thread
        self._closing = False

    def __enter__(self) -> Self:
        self.scratch = Path(tempfile.mkdtemp(prefix="cribgen-"))
        try:
            self.facts = self._pool.submit(self._renew).result()
        except BaseException:
            self.__exit__()
            raise
        return self

    def __exit__(self, *_: object) -> None:
        self._closing = True
        self._pool.shutdown(cancel_futures=True)
        for blender in self.blenders.values():
            blender.close()
        shutil.rmtree(self.scratch, ignore_errors=True)

    def map(self, job: Callable[[T], R], items: Iterable[T]) -> Iterator[R]:
        """Run `job`, which may `ask` and `shoot`, for each item; the results keep their order."""
        return self._pool.map(job, items)

    def ask(self, name: str, **arguments: Any) -> Iterator[Any]:
        blender = self.blenders.get(threading.get_ident())
        if not blender or blender.requests > RENEW_AFTER or blender.process.poll() is not None:
            self._renew()
        for item in self.blenders[threading.get_ident()].ask(name, **arguments):
            if self._closing:
                raise RenderError("the render was stopped")
            yield item

    def shoot(
        self,
        bodies: Sequence[Path],
        frames: Sequence[Frame],
        settings: Settings,
        ambient: float = AMBIENT,
    ) -> Iterator[np.ndarray]:
        """uint8 [size, size, 4] for each frame, with straight alpha."""
        folder = self.scratch / f"frames-{threading.get_ident()}"
        stage = {"bodies": list(map(str, bodies)), "size": settings.size}
        for name in self.ask(
            "shoot",
            stage=stage | {"half_view": HALF_VIEW, "ambient": ambient},
            tuning={"samples": settings.samples, "threads": self._threads, "gpu": self._gpu},
            frames=[frame.as_json() for frame in frames],
            folder=str(folder),
        ):
            with PIL.Image.open(folder / name) as picture:
                pixels = np.asarray(picture)
            (folder / name).unlink()
            yield pixels

    def _renew(self) -> dict[str, Any]:
        if old := self.blenders.get(threading.get_ident()):
            old.close()
        self.blenders[threading.get_ident()] = blender = Blender(self._command)
        return blender.start(self._gpu)
