"""One Blender process, from the outside."""

import json
import re
import shutil
import subprocess
import sys
from collections import deque
from collections.abc import Iterator
from contextlib import suppress
from importlib.util import find_spec
from pathlib import Path
from typing import Any

from cribgen.errors import RenderError

OLDEST = [3, 4]
_MARK = "cribgen:"
_LIBRARIES = "libx11-6 libxrender1 libxfixes3 libxi6 libxkbcommon0 libsm6 libgl1"


def command(blender: str | None) -> list[str]:
    """What starts the worker: in the Blender at that path, or else in this Python with bpy."""
    script = (
        f"import sys; sys.path.append({str(Path(__file__).parent)!a}); "
        f"from worker.serve import serve; serve({_MARK!r})"
    )
    if blender is None:
        if not find_spec("bpy"):
            raise RenderError(
                "Blender is missing: install jaxinc's `render` extra on Python 3.13, "
                "or install Blender and pass --blender PATH"
            )
        return [sys.executable, "-P", "-c", "import bpy; " + script]
    if not (program := shutil.which(blender)):
        raise RenderError(
            f"--blender {blender} is not a program: install Blender, and name its file"
        )
    options = "--background", "--factory-startup", "--disable-autoexec", "-noaudio"
    return [program, *options, "--python-expr", script]


class Blender:
    def __init__(self, arguments: list[str]) -> None:
        self.process = subprocess.Popen(
            arguments,
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            stderr=subprocess.STDOUT,
            encoding="utf-8",
            errors="replace",
        )
        self.requests = 0
        self._said: deque[str] = deque(maxlen=20)

    def start(self, gpu: bool) -> dict[str, Any]:
        """Check that it can do the work; return its `version`, `denoiser` and `gpu`."""
        facts: dict[str, Any]
        (facts,) = self.ask("start", gpu=gpu)
        if facts["version"] < OLDEST:
            raise RenderError("this Blender is too old: install {}.{} or later".format(*OLDEST))
        if gpu and not facts["gpu"]:
            raise RenderError("Blender finds no GPU: install its driver, or drop --gpu")
        return facts

    def ask(self, name: str, **arguments: Any) -> Iterator[Any]:
        """The items of the worker's reply, as they come."""
        assert self.process.stdin and self.process.stdout
        self.requests += 1
        with suppress(BrokenPipeError):  # it has died, and its last words say why
            print(json.dumps({"command": name, **arguments}), file=self.process.stdin, flush=True)
        for line in self.process.stdout:
            if not line.startswith(_MARK):
                self._said.extend(filter(None, [line.strip()]))
                continue
            reply = json.loads(line.removeprefix(_MARK))
            if "error" in reply:
                raise RenderError(reply["error"])
            if "done" in reply:
                return
            yield reply["item"]
        raise RenderError(self._cause_of_death())

    def close(self) -> None:
        """It saves nothing and removes its own temporary folder as it ends."""
        try:
            self.process.communicate(timeout=2)
        except (subprocess.TimeoutExpired, ValueError, OSError):
            self.process.kill()
            self.process.wait()

    def _cause_of_death(self) -> str:
        said = "\n".join(self._said)
        if library := re.search(r"(\S+): cannot open shared object file", said):
            return f"Blender needs {library[1]}: on Debian or Ubuntu, apt install {_LIBRARIES}"
        if "No module named 'numpy'" in said:
            return "this Blender has no NumPy: on Debian or Ubuntu, apt install python3-numpy"
        last = next((line for line in reversed(self._said) if line != "Blender quit"), "no message")
        return f"Blender stopped with status {self.process.wait()} ({last})"
