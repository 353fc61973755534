"""The one exception that is the user's to fix."""


class InputError(ValueError):
    """A file or setting cannot be used. The message names it, the bad value and the remedy."""
