"""The job's own TCP sockets: those whose data gets no answer, and the one on which NCCL's RAS listens."""

from __future__ import annotations

import contextlib
import os
import re
import socket
import sys
from collections.abc import Iterator
from typing import Any

from .processes import open_files, read_bytes

_LISTENING, _RETRANSMIT_TIMER, _PROBE_TIMER = "0A", "01", "04"
# TCP doubles its wait each time. So this many tries in a row take seconds, which no passing loss does.
_TRIES = 4
_RAS_PORT, _RAS_S, _LARGEST_RAS_BYTES = 28028, 10.0, 1 << 20


def _rows(pids: list[int]) -> Iterator[list[str]]:
    """Those of /proc/net/tcp that belong to these processes."""
    links = {link for pid in pids for link in open_files(pid)}
    for table in ("tcp", "tcp6") if pids else ():
        with contextlib.suppress(OSError), open(f"/proc/{pids[0]}/net/{table}") as file:
            yield from (row for row in map(str.split, file) if f"socket:[{row[9]}]" in links)


def _address(text: str) -> tuple[str, int]:
    digits, port = text.split(":")
    words = [int(digits[start : start + 8], 16).to_bytes(4, sys.byteorder) for start in range(0, len(digits), 8)]
    host = socket.inet_ntop(socket.AF_INET if len(words) == 1 else socket.AF_INET6, b"".join(words))
    return host.replace("::ffff:", ""), int(port, 16)


def stuck_connections(pids: list[int]) -> list[dict[str, Any]]:
    """A peer that is stopped still answers probes of its full window, so its connection is not among them."""
    stuck = []
    for row in _rows(pids):
        tries = {_RETRANSMIT_TIMER: int(row[6], 16), _PROBE_TIMER: int(row[8])}.get(row[5][:2], 0)
        if tries >= _TRIES:
            stuck.append({"peer": _address(row[2])[0], "unsent_bytes": int(row[4].split(":")[0], 16), "tries": tries})
    return stuck


def ask_ras(pids: list[int]) -> str:
    """Jobs of one user share RAS's port. So it is asked only if one of these processes holds that port."""
    named = re.search(rb"\0NCCL_RAS_ADDR=[^\0]*:(\d+)\0", b"\0" + read_bytes(f"/proc/{pids[0]}/environ", 1 << 20))
    port = int(named[1]) if named else _RAS_PORT
    addresses = [_address(row[1]) for row in _rows(pids) if row[3] == _LISTENING]
    address = next((address for address in addresses if address[1] == port), None)
    with contextlib.suppress(OSError):
        if address and os.readlink(f"/proc/{pids[0]}/ns/net") == os.readlink("/proc/self/ns/net"):
            with socket.create_connection(address, _RAS_S) as connection, connection.makefile("rb") as answer:
                connection.sendall(b"verbose status\n")
                return answer.read(_LARGEST_RAS_BYTES).decode("latin-1")
    return ""
