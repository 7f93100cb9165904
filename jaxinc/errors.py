"""The error that a user can fix."""


class UserError(Exception):
    """A mistake in a file, a setting or a command. The message names it and the remedy."""
