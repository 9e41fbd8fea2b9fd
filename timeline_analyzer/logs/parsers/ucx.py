"""UCX. That Open MPI chose its ucx PML proves nothing: UCX also runs on TCP."""

from __future__ import annotations

import re

from ..facts import Kind
from ..line import Line
from ..parser import Parser

_PREFIX = re.compile(r"\[([\w.-]{1,64}):(\d{1,10}) *:[\w ]{1,16}\] .{0,60}? UCX +([A-Z]+) +")
_LANES = re.compile(r"(?:ep_cfg\[\d+\]:|(?:(self|intra-node|inter-node) )?cfg#\d+) .{0,200}?\btag\(([^)]{0,1000})\)")
_VARIABLE = re.compile(r"(UCX_\w+)=(\S+)")
_RDMA = {"rc", "dc", "ud", "rc_verbs", "rc_mlx5", "dc_mlx5", "ud_verbs", "ud_mlx5", "srd", "ugni_rdma"}
_ON_HOST = {"self", "sysv", "posix", "mm", "cma", "knem", "xpmem"}


def lanes_verdict(transports: list[str]) -> str | None:
    """Given both, UCX sends large messages down the faster lane."""
    return "rdma" if _RDMA.intersection(transports) else "tcp" if "tcp" in transports else None


class UcxParser(Parser):
    WORDS = (" UCX ",)

    def read(self, line: Line) -> None:
        prefix = _PREFIX.search(line.text) if " UCX " in line.text else None
        if not prefix:
            return
        host, pid, level = prefix.groups()
        message, note = line.text[prefix.end() :], self.facts.note
        note(Kind.HOST, line, host)
        if level in ("INFO", "DEBUG", "TRACE"):
            note(Kind.UCX_INFO, line)
        if match := _LANES.search(message):
            note(Kind.MPI_PROCESS, line, host, pid)
            note(Kind.UCX_ENDPOINT, line)
            lanes = [lane.partition("/") for lane in match[2].split()]
            transports = [transport for transport, _, _ in lanes]
            verdict = lanes_verdict(transports)
            if verdict == "rdma":
                note(Kind.MPI_RDMA_PORT, line, host)
            # Without the label, only a shared-memory lane shows that the peer is on the same host.
            if verdict and (match[1] == "inter-node" if match[1] else not _ON_HOST.intersection(transports)):
                note(Kind.UCX_LANES, line, host, verdict)
                for transport, _, device in lanes:
                    if transport == "tcp":
                        note(Kind.MPI_INTERFACE, line, host, device)
        elif "env variable" in message and level == "INFO":
            for name, value in _VARIABLE.findall(message):
                note(Kind.ENV, line, value=f"{name}={value}")
        elif "max locked memory" in message:
            note(Kind.MEMLOCK, line, host, "mpi")
        elif level == "ERROR" and "ibv_" in message:
            note(Kind.DEVICE_UNUSABLE, line, host, "mpi")
