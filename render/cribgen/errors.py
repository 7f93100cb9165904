"""The error that a user can mend."""


class RenderError(Exception):
    """A fault in a model, a setting or the installation. The message names it and the remedy."""
