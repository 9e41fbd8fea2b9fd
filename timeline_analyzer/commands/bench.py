"""`hvd-timeline bench`. The work is in a payload, which also runs as a plain file."""

from ..payloads.bench import add_arguments, execute

__all__ = ["add_arguments", "execute"]
