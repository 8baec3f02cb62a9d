"""The error that the command line shows without a traceback."""


class UserError(Exception):
    """Bad input. The message names the cause and, where there is one, the fix."""
