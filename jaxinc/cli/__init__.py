"""The `jaxinc` command."""

import io
import sys
from collections.abc import Sequence

import typer

from jaxinc.cli import experiments, models
from jaxinc.cli.process import allow_large_images, prepare_process
from jaxinc.errors import UserError
from jaxinc.utils.text import printable

app = typer.Typer(
    help="Teach a classifier or a detector new things without the old data, and measure what "
    "it forgets.",
    add_completion=False,
    rich_markup_mode=None,
    pretty_exceptions_enable=False,
    context_settings={"help_option_names": ["-h", "--help"]},
)
app.callback()(allow_large_images)
app.add_typer(models.app)
app.add_typer(experiments.app)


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
    """Run the command line of this process, and exit."""
    prepare_process()
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="backslashreplace")
    sys.exit(invoke(sys.argv[1:]))
