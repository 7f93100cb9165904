"""Checks of the types that a caller from Python passes, which the command line cannot get wrong."""

import os

from jaxinc.errors import UserError


def require_text(**arguments: object) -> None:
    """Raise `UserError` for any of `arguments` that is neither text nor None."""
    for name, value in arguments.items():
        if not isinstance(value, str | None):
            raise UserError(f"{name} ({type(value).__name__}) is not a name: pass it as text")


def require_paths(**arguments: object) -> None:
    """Raise `UserError` for any of `arguments` that is neither a path nor None."""
    for name, value in arguments.items():
        if not isinstance(value, str | os.PathLike | None):
            raise UserError(f"{name} ({type(value).__name__}) is not a path: pass text or a Path")
