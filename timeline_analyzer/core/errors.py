"""The errors that users see without a traceback."""


class InputError(Exception):
    """Bad input or usage. The message names the file, the cause and the way out."""


class EmptyRecordingError(InputError):
    """Its files are whole, but it stopped before a step or a collective had ended."""
