"""The `jaxinc` command."""

import io
import sys
from collections.abc import Sequence

import typer

from jaxinc.cli.commands import app
from jaxinc.cli.process import prepare_process
from jaxinc.errors import UserError
from jaxinc.text import printable


def invoke(arguments: Sequence[str]) -> int:
    """Run one command and return its exit code: 2, after one line, for a user's mistake."""
    try:
        return int(app(list(arguments) or ["--help"], "jaxinc", standalone_mode=False) or 0)
    except UserError as error:
        message = str(error)
    except typer.TyperException as error:
        message = f"{error.format_message()} See `jaxinc --help`."
    except OSError as error:
        message = f"{error}: check the path, its permissions and the free space"
    print(f"jaxinc: {printable(message)}", file=sys.stderr)
    return 2


def main() -> None:
    prepare_process()
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="backslashreplace")
    sys.exit(invoke(sys.argv[1:]))
