"""What carried the gradients, by the hosts' counters. Other jobs and storage move bytes too, so they can only exclude.

An exchange of gradients sends about as much as it receives. Reading a data set or writing a checkpoint does not.
So of each path, only the smaller direction counts.
"""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field

from ...core.transport import Carried, Verdict
from ...core.units import format_bytes, format_names
from ...host_state.facts import HostFacts
from ...host_state.traffic import Path, Traffic
from .volumes import Volume, volumes_of

# Whatever its algorithm, a collective moves at least this share of its size into and out of each host.
_LEAST_SHARE = 0.5
# Where the job's bytes are not known, one path must have this many bytes, and this many times the other's.
_FEWEST_BYTES, _DOMINANCE = 2e6, 10
# Its two directions must be within this factor of each other, and the other path as quiet as an idle host: 10 Mbit/s.
_SYMMETRY, _QUIET_BYTES_PER_S = 4, 1.25e6
# A port or interface is in use from this share of the busiest one's bytes.
_IN_USE_SHARE = 0.1


@dataclass(frozen=True)
class WireVerdict:
    hosts: dict[str, Verdict] = field(default_factory=dict)  # empty where the counters do not decide
    evidence: list[str] = field(default_factory=list)
    doubt: str | None = None
    overrides_log: bool = False
    traffic: list[Carried] = field(default_factory=list)


class _Host:
    def __init__(self, facts: HostFacts, traffic: Traffic, job_bytes: float | None) -> None:
        self.name, self._traffic, self._job_bytes = facts.name, traffic, job_bytes
        self._sent, self._received = volumes_of(facts, traffic, "sent"), volumes_of(facts, traffic, "received")
        self.rdma = _smaller(self._sent.rdma, self._received.rdma)
        self.tcp = _smaller(self._sent.tcp, self._received.tcp)
        self._least_bytes = _LEAST_SHARE * job_bytes if job_bytes else _FEWEST_BYTES
        self.is_idle = max(self.rdma.high, self.tcp.high) < self._least_bytes
        self.tcp_is_busy = self.tcp.low >= _QUIET_BYTES_PER_S * traffic.seconds
        self.verdict = self._judge()

    def _judge(self) -> Verdict:
        paths: list[tuple[Verdict, Volume, Volume, float]] = [
            ("rdma", self.rdma, self.tcp, max(self._sent.rdma.low, self._received.rdma.low)),
            ("tcp", self.tcp, self.rdma, max(self._sent.tcp.low, self._received.tcp.low)),
        ]
        for verdict, own, other, larger_direction in paths:
            if self._job_bytes:
                is_the_one = own.low >= self._least_bytes > other.high
            else:
                is_quiet = other.high <= min(own.low / _DOMINANCE, _QUIET_BYTES_PER_S * self._traffic.seconds)
                is_the_one = is_quiet and own.low >= max(_FEWEST_BYTES, larger_direction / _SYMMETRY)
            if is_the_one:
                return verdict
        return "unknown"

    def __str__(self) -> str:
        return f"{self.name} sent and received {_in_words(self.rdma)} by RDMA and {_in_words(self.tcp)} by TCP"

    def carried(self) -> Iterator[Carried]:
        by_port = {name: min(sent.high, self._received.ports[name].high) for name, sent in self._sent.ports.items()}
        by_interface = {
            i.name: min(i.bytes.sent, i.bytes.received) if i.bytes else 0.0 for i in self._traffic.interfaces
        }
        for port in self._traffic.ports:
            yield self._carried(port, is_port=True, in_use=self.verdict == "rdma" and _is_busy(port, by_port))
        for interface in self._traffic.interfaces:
            in_use = self.verdict == "tcp" and _is_busy(interface, by_interface)
            yield self._carried(interface, is_port=False, in_use=in_use)

    def _carried(self, path: Path, is_port: bool, in_use: bool) -> Carried:
        return Carried(
            host=self.name,
            name=path.name,
            kind="port" if is_port else "interface",
            sent_bytes=path.bytes.sent if path.bytes else None,
            received_bytes=path.bytes.received if path.bytes else None,
            sent_packets=path.packets.sent if path.packets else None,
            in_use=in_use,
        )


def judge_counters(hosts: Sequence[HostFacts], job_bytes: float | None, job_hosts: int) -> WireVerdict:
    """`job_bytes` is the size of all collectives that the job is known to have made. `job_hosts` may be 0."""
    read = [_Host(host, host.traffic, job_bytes) for host in hosts if host.traffic]
    if not read:
        return WireVerdict()
    traffic = [entry for host in read for entry in host.carried()]
    # A launcher may reach more hosts than the job uses.
    working = [host for host in read if not host.is_idle]
    if doubt := _doubt(read, working, job_bytes, max(job_hosts, 2)):
        return WireVerdict(doubt=doubt, traffic=traffic)
    examples = {host.verdict: host for host in reversed(working)}
    needed = f"; the job's collectives hold {format_bytes(job_bytes)}" if job_bytes else ""
    return WireVerdict(
        hosts={host.name: host.verdict for host in working},
        evidence=[f"by its counters, {host}{needed}" for host in examples.values()],
        # Without the job's bytes, RDMA traffic may be another job's, and a little TCP traffic may be anything.
        overrides_log=bool(job_bytes) or all(host.verdict == "tcp" and host.tcp_is_busy for host in working),
        traffic=traffic,
    )


def _doubt(read: list[_Host], working: list[_Host], job_bytes: float | None, job_hosts: int) -> str | None:
    if len(read) < job_hosts:
        return f"they were read only on {format_names([host.name for host in read])}"
    if len(working) < job_hosts:
        idle = next(host for host in read if host.is_idle)
        needed = f"too little for the job's {format_bytes(job_bytes)}" if job_bytes else "too little to tell"
        return f"{idle}, which is {needed}"
    if unclear := next((host for host in working if host.verdict == "unknown"), None):
        return f"{unclear}, and either could be the job's. Other jobs and storage count too"
    return None


def _smaller(sent: Volume, received: Volume) -> Volume:
    return Volume(min(sent.low, received.low), min(sent.high, received.high))


def _is_busy(path: Path, volumes: dict[str, float]) -> bool:
    step_times = [volume for volume in volumes.values() if volume < float("inf")]
    return _IN_USE_SHARE * max(step_times, default=0) <= volumes[path.name] < float("inf")


def _in_words(volume: Volume) -> str:
    if volume.high == float("inf"):
        return "an unknown amount"
    return format_bytes(volume.high) if volume.high <= 1.1 * volume.low else f"at most {format_bytes(volume.high)}"
