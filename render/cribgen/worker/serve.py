"""Answer requests, a JSON line each, until standard input closes."""

import json
import os
import sys
from collections.abc import Callable, Iterator
from typing import Any

import bpy

from . import preparing, studio

COMMANDS: dict[str, Callable[..., Iterator[Any]]] = {
    "start": studio.start,
    "prepare": preparing.prepare,
    "shoot": studio.shoot,
}


def serve(mark: str) -> None:
    """Blender writes to standard output too, so each reply is a line that starts with `mark`."""

    def reply(**message: Any) -> None:
        os.write(1, f"\n{mark}{json.dumps(message)}\n".encode())

    bpy.context.preferences.filepaths.use_scripts_auto_execute = False
    for line in sys.stdin:
        request = json.loads(line)
        try:
            for item in COMMANDS[request.pop("command")](**request):
                reply(item=item)
        except Exception as error:  # an importer's failure can be anything
            lines = [text for text in str(error).splitlines() if text and "Location:" not in text]
            reply(error=lines[-1].removeprefix("Error: ") if lines else repr(error))
        else:
            reply(done=True)
