"""The error for problems that the user can fix."""


class RenderError(Exception):
    """A problem with a model, a setting or the installation. The message says how to fix it."""
