"""The ports and interfaces that carried a job's bytes."""

from __future__ import annotations

from collections.abc import Iterator

from ...core.transport import Carried, Transport
from ...core.units import counted, format_bytes, format_names
from ..rendering.document import Block, Heading, Table

_ROWS_SHOWN = 256


def paths_in_words(transport: Transport) -> Iterator[str]:
    if transport.counters_doubt:
        yield f"The hosts' counters do not show the transport: {transport.counters_doubt}."
    names_by_host: dict[str, list[str]] = {}
    for entry in transport.traffic:
        if entry.in_use:
            names_by_host.setdefault(entry.host, []).append(entry.name)
    hosts_by_names: dict[str, list[str]] = {}
    for host, names in names_by_host.items():
        hosts_by_names.setdefault(format_names(names, 8), []).append(host)
    if hosts_by_names:
        paths = [f"{names} (on {format_names(hosts)})" for names, hosts in hosts_by_names.items()]
        yield f"The hosts' counters show that the job's traffic went through {'; '.join(paths[:4])}."


def traffic_table(transport: Transport) -> Iterator[Block]:
    if transport.traffic:
        yield Heading("What each port and interface carried while the job ran")
        rows = [
            [entry.host, entry.name, entry.kind, _sent(entry), _bytes(entry.received_bytes)]
            for entry in transport.traffic[:_ROWS_SHOWN]
        ]
        yield Table(["host", "name", "kind", "sent", "received"], rows, numeric=[3, 4])


def _sent(entry: Carried) -> str:
    if entry.sent_bytes is None and entry.sent_packets is not None:
        return counted(entry.sent_packets, "packet")
    return _bytes(entry.sent_bytes)


def _bytes(count: int | None) -> str:
    return "not counted" if count is None else format_bytes(count)
