"""The one error that commands show as a plain message."""


class FloodlineError(Exception):
    """Something that the user can mend. The message names the file, key or peer, and the cause."""
