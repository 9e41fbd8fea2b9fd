"""The one error that users see without a traceback."""


class InputError(Exception):
    """Bad input or usage. The message names the file, the cause and the way out."""
