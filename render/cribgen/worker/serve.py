"""The worker's main loop, which answers the requests of `cribgen.blender.BlenderProcess`."""

import json
import os
import sys
from collections.abc import Callable, Iterator
from typing import Any

import bpy

from . import preparing, renderer

COMMANDS: dict[str, Callable[..., Iterator[Any]]] = {
    "start": renderer.start,
    "prepare": preparing.prepare_mesh,
    "render": renderer.render_frames,
}


def serve(reply_prefix: str) -> None:
    """Answer requests until standard input closes.

    A request is a line of JSON with a `command` from `COMMANDS`, and that function's arguments. The
    replies are `{"item": …}` for each item that it yields, then `{"done": true}` or `{"error": …}`.

    Args:
        reply_prefix: Starts each line of reply, to tell it from Blender's own standard output.
    """

    def reply(**message: Any) -> None:
        os.write(1, f"\n{reply_prefix}{json.dumps(message)}\n".encode())

    bpy.context.preferences.filepaths.use_scripts_auto_execute = False
    for line in sys.stdin:
        request = json.loads(line)
        try:
            for item in COMMANDS[request.pop("command")](**request):
                reply(item=item)
        except Exception as error:  # an importer's failure can be anything
            reply(error=_summarize_error(error))
        else:
            reply(done=True)


def _summarize_error(error: Exception) -> str:
    """Return the last useful line of an error. Those of Blender's operators hold a traceback."""
    lines = [line for line in str(error).splitlines() if line and "Location:" not in line]
    return lines[-1].removeprefix("Error: ") if lines else repr(error)
