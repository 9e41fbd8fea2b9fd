"""Open MPI 3 to 5: its verbose lines."""

from __future__ import annotations

import re

from ..facts import Kind, LogFacts
from ..line import Line, short_name
from ..parser import Parser
from .btl_peers import BtlPeers
from .ucx import lanes_verdict

_PREFIX = re.compile(r"\[([A-Za-z\d][\w.-]{0,63}):(\d{1,10})\] ")
_SELECTED = re.compile(r"select: component (\w+) selected")
_BTL = re.compile(r"mca: bml: Using (\w+) btl (?:for send )?to \[\[\d+,\d+\],(\d+)\] on node ([\w.-]+)")
_SETTING = re.compile(r"(\w+)=(.*) \((?:environment|command line|API|file(?: \((.*?)(?::\d+)?\))?)")
_PML_LOADED = re.compile(r"select: initializing pml component (\w+)|found loaded component (ucx|ob1)\b")
_INTERFACE = re.compile(r"btl: ?tcp: Using interface: (\S+)")
_BINDING = re.compile(r"(?:MCW r|R)ank (\d+) bound to (.*)")
_CONNECT_FAILED = re.compile(r"connect\(\) to ([\d.]{7,15})(?::\d+)? failed")
_HCOLL = re.compile(r"coll_hcoll_module\.c|component available: hcoll|\bHCOLL_MAIN_IB=")
_HOST_ROW = re.compile(r"Host \d+ \[([\w.-]+)\] ranks ([\d, -]+)")
_OFF_HOST = re.compile(r"off-host: (?:all|most) connections are (\S+)")
_PROVIDER = re.compile(r"mtl:ofi:prov(?:ider)?: (\S+)")
_LOCAL_BTLS = {"self", "vader", "sm", "smcuda"}
_MTLS = {"psm", "psm2", "portals4"}


class OpenMpiParser(Parser):
    WORDS = (
        *("select: component", "select: initializing pml", "found loaded component", "init of component openib"),
        *("mca: bml: ", "Using interface", "openib: using port", "connect() to", "mtl:ofi:prov"),
        *("HCOLL", "hcoll", "Hcol library"),
        *("(environment", "(command line", "(API", "(file", " bound to ", "off-host", "] ranks "),
    )

    def __init__(self, facts: LogFacts) -> None:
        super().__init__(facts)
        self._btl_peers = BtlPeers()

    def finish(self) -> None:
        for host, btl, peer, line in self._btl_peers.in_use():
            self.facts.note(Kind.BTL, line, host, f"{btl} {peer}")

    def read(self, line: Line) -> None:
        text, note = line.text, self.facts.note
        if "Hcol library init failed" in text:
            note(Kind.HCOLL_FAILED, line)
        elif _HCOLL.search(text):
            note(Kind.HCOLL_SEEN, line)
        if "connect()" in text and (match := _CONNECT_FAILED.search(text)):
            note(Kind.MPI_CONNECT_FAILED, line, value=match[1])
        elif "-host" in text and (match := _OFF_HOST.search(text)):
            name, _, lanes = match[1].partition("=")
            fabric = "tcp" if name == "tcp" else "rdma" if name in _MTLS else lanes_verdict(re.split("[,;]", lanes))
            if fabric:
                note(Kind.MPI_FABRIC, line, value=fabric)
        elif "] ranks " in text and (match := _HOST_ROW.search(text)):
            note(Kind.HOST, line, match[1])
            for first, last in re.findall(r"(\d{1,6})(?: - (\d{1,6}))?", match[2]):
                for rank in range(int(first), min(int(last or first), int(first) + 1024) + 1):
                    note(Kind.PLACEMENT, line, match[1], str(rank))
        parts = _PREFIX.split(text)
        for index in range(1, len(parts), 3):
            self._message(line, *parts[index : index + 3])

    def _message(self, line: Line, host: str, pid: str, message: str) -> None:
        note = self.facts.note
        if match := _SELECTED.match(message):
            note(Kind.HOST, line, host)
            note(Kind.MPI_PROCESS, line, host, pid.lstrip("0"))
            if match[1] in _MTLS:
                note(Kind.MTL, line, host, match[1])
            elif match[1] in ("ob1", "ucx", "cm", "yalla"):
                note(Kind.PML, line, host, match[1])
        elif match := _BTL.match(message):
            btl, rank, peer = match.groups()
            note(Kind.HOST, line, host)
            note(Kind.BTL_SEEN, line)
            if btl in _LOCAL_BTLS:
                note(Kind.PLACEMENT, line, host, rank)
            elif short_name(peer) != short_name(host):
                self._btl_peers.add(short_name(host), btl, short_name(peer), line)
        elif match := _PROVIDER.search(message):
            note(Kind.MPI_PROVIDER, line, host, match[1])
        elif match := _SETTING.match(message):
            note(Kind.MCA, line, value=f"{match[1]}={match[2]}")
            note(Kind.MCA_SHOWN, line)
            if match[3]:
                note(Kind.MCA_FILE, line, value=f"{match[1]}={match[3]}")
        elif match := _PML_LOADED.search(message):
            note(Kind.PML_LOADED, line, value=match[1] or match[2])
        elif match := _INTERFACE.match(message):
            note(Kind.MPI_INTERFACE, line, host, match[1])
        elif "openib: using port" in message:
            note(Kind.MPI_RDMA_PORT, line, host)
        elif "init of component openib returned failure" in message:
            note(Kind.OPENIB_UNUSED, line, host)
        elif match := _BINDING.match(message):
            note(Kind.HOST, line, host)
            note(Kind.PLACEMENT, line, host, match[1])
            if match[2].count("[core ") == 1 or re.fullmatch(r"package\[\d+\]\[core:L?\d+\]\s*", match[2]):
                note(Kind.ONE_CORE, line, host, match[1])
