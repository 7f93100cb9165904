"""Start a Blender subprocess, and exchange lines of JSON with the worker that runs in it."""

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

MIN_VERSION = [3, 4]
# bpy is built for one Python only. Any other finds it in an environment `bpy` within its own.
BPY_SCRIPTS = Path(sys.prefix, "bpy", "Scripts" if sys.platform == "win32" else "bin")
_REPLY_PREFIX = "cribgen:"
_APT_PACKAGES = "libx11-6 libxrender1 libxfixes3 libxi6 libxkbcommon0 libsm6 libgl1"


def build_command(blender: str | None) -> list[str]:
    """Return the command line that starts a worker.

    Args:
        blender: The path or name of a Blender executable, or None for the bpy module.

    Raises:
        RenderError: If that Blender is not installed.
    """
    script = (
        f"import sys; sys.path.append({str(Path(__file__).parent)!a}); "
        f"from worker.serve import serve; serve({_REPLY_PREFIX!r})"
    )
    if blender is None:
        python = sys.executable if find_spec("bpy") else shutil.which("python", path=BPY_SCRIPTS)
        if not python:
            raise RenderError(
                "Blender is missing: install jaxinc's `render` extra on Python 3.13, "
                "or install Blender and pass --blender PATH"
            )
        return [python, "-P", "-c", "import bpy; " + script]
    executable = shutil.which(blender)
    if not executable:
        raise RenderError(
            f"--blender {blender} is not a program: install Blender, and pass its executable"
        )
    options = ["--background", "--factory-startup", "--disable-autoexec", "-noaudio"]
    return [executable, *options, "--python-expr", script]


class BlenderProcess:
    """A Blender subprocess that answers one request at a time.

    Args:
        command: The command line from `build_command`.

    Attributes:
        process: The subprocess.
        num_requests: How many requests it has been sent.
    """

    def __init__(self, command: list[str]) -> None:
        self.process = subprocess.Popen(
            command,
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            stderr=subprocess.STDOUT,
            encoding="utf-8",
            errors="replace",
        )
        self.num_requests = 0
        self._log_tail: deque[str] = deque(maxlen=20)

    def start(self, gpu: bool) -> dict[str, Any]:
        """Wait for the worker, select its device, and check that it can render.

        Args:
            gpu: Whether to render on a GPU.

        Returns:
            Blender's `version` as a list of integers, whether it has a `denoiser`, and its `gpu`
            backend, such as "OPTIX", or None on the CPU.

        Raises:
            RenderError: If Blender fails to start, is too old, or finds no GPU when `gpu` is set.
        """
        info: dict[str, Any]
        (info,) = self.request("start", gpu=gpu)
        if info["version"] < MIN_VERSION:
            major, minor = MIN_VERSION
            raise RenderError(f"this Blender is too old: install {major}.{minor} or later")
        if gpu and not info["gpu"]:
            raise RenderError("Blender finds no GPU: install its driver, or drop --gpu")
        return info

    def request(self, command: str, **arguments: Any) -> Iterator[Any]:
        """Run a command in the worker. Exhaust the iterator before making another request.

        Args:
            command: A key of `cribgen.worker.serve.COMMANDS`.
            **arguments: The command's arguments, which are sent as JSON.

        Yields:
            Each item that the command yields, as soon as it arrives.

        Raises:
            RenderError: If the command fails or Blender exits.
        """
        assert self.process.stdin and self.process.stdout
        self.num_requests += 1
        message = json.dumps({"command": command, **arguments})
        with suppress(BrokenPipeError):  # Blender has exited, and its output, read below, says why
            print(message, file=self.process.stdin, flush=True)
        for line in self.process.stdout:
            if not line.startswith(_REPLY_PREFIX):
                if line.strip():
                    self._log_tail.append(line.strip())
                continue
            reply = json.loads(line.removeprefix(_REPLY_PREFIX))
            if "error" in reply:
                raise RenderError(reply["error"])
            if "done" in reply:
                return
            yield reply["item"]
        raise RenderError(self._explain_exit())

    def close(self) -> None:
        """Close the worker's input, and kill it if it has not exited within two seconds.

        On a clean exit, Blender saves nothing and removes its own temporary folder.
        """
        try:
            self.process.communicate(timeout=2)
        except (subprocess.TimeoutExpired, ValueError, OSError):
            self.process.kill()
            self.process.wait()

    def _explain_exit(self) -> str:
        """Turn the last lines of Blender's output into a one-line error message."""
        log = "\n".join(self._log_tail)
        if library := re.search(r"(\S+): cannot open shared object file", log):
            return f"Blender needs {library[1]}: on Debian or Ubuntu, apt install {_APT_PACKAGES}"
        if "No module named 'numpy'" in log:
            return "this Blender has no NumPy: on Debian or Ubuntu, apt install python3-numpy"
        lines = [line for line in self._log_tail if line != "Blender quit"]
        last_line = lines[-1] if lines else "no message"
        return f"Blender stopped with status {self.process.wait()} ({last_line})"
