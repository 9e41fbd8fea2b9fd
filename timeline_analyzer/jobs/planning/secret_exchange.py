"""A script's supervisor and the launchers that the script calls tell each other their secrets.

Each knows some that the other does not: the script's arguments, and what the script exports. Both write a log of the
same output. They talk over a socket in the stand-ins' private folder, so that no value touches a disk.
"""

from __future__ import annotations

import contextlib
import json
import os
import socket
import tempfile
import threading
from collections.abc import Iterator
from pathlib import Path

from ...options.secrets import known_secrets

_SOCKET = "exchange"
_PATIENCE_S = 5


def answer_launches(folder: str | None) -> None:
    """From now until this process ends. `folder` is None if the command is no script."""
    if folder is None:
        return
    with contextlib.suppress(OSError), _address_in(folder) as address:
        server = socket.socket(socket.AF_UNIX)
        server.bind(address)
        server.listen()
        threading.Thread(target=_serve, args=(server,), daemon=True).start()


def exchange_secrets(folder: str, own: dict[str, str]) -> dict[str, str]:
    """Returns those of both sides, once the supervisor knows them all. If it does not answer, the job starts anyway."""
    with contextlib.suppress(OSError, ValueError), _address_in(folder) as address:  # noqa: SIM117
        with socket.socket(socket.AF_UNIX) as connection:
            connection.settimeout(_PATIENCE_S)
            connection.connect(address)
            _send(connection, own)
            return _receive(connection) | own
    return own


def write_for_launches(path: Path, content: bytes) -> None:
    """What holds a secret goes to a file in memory that has no name, and `path` is a link to it. That needs Linux."""
    if known_secrets().log(content) != content:
        # Some builds of Python lack os.memfd_create.
        with contextlib.suppress(OSError), tempfile.TemporaryFile(dir="/dev/shm") as file:
            descriptor = os.dup(file.fileno())  # it stays open until this process ends
            in_memory = Path(f"/proc/{os.getpid()}/fd/{descriptor}")
            if os.write(descriptor, content) == len(content) and in_memory.read_bytes() == content:
                path.symlink_to(in_memory)
                return
    path.write_bytes(content)


def _serve(server: socket.socket) -> None:
    with server, contextlib.suppress(OSError):
        while True:
            connection, _ = server.accept()
            with connection, contextlib.suppress(OSError, ValueError):
                connection.settimeout(_PATIENCE_S)
                known_secrets().add(_receive(connection))
                _send(connection, known_secrets().names)


def _send(connection: socket.socket, names: dict[str, str]) -> None:
    connection.sendall(json.dumps(names).encode() + b"\n")


def _receive(connection: socket.socket) -> dict[str, str]:
    with connection.makefile("rb") as stream:
        return dict(json.loads(stream.readline()))


@contextlib.contextmanager
def _address_in(folder: str) -> Iterator[str]:
    """A socket's address has about 100 bytes at most, and TMPDIR can be longer."""
    descriptor = os.open(folder, os.O_RDONLY | os.O_DIRECTORY)
    try:
        short_name = f"/proc/self/fd/{descriptor}"
        yield os.path.join(short_name if os.path.isdir(short_name) else folder, _SOCKET)
    finally:
        os.close(descriptor)
