"""The report of `doctor`."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import asdict
from typing import Any

from ..core.units import counted, format_gbit_s, format_names
from ..diagnosis.checks.properties import PROPERTIES, group_hosts
from ..diagnosis.checks.speeds import TESTS, by_kind, in_its_unit
from ..experiments.checkup import Checkup
from .analysis.findings import finding_callout
from .analysis.report import SCHEMA, describe_transport
from .analysis.traffic import paths_in_words
from .rendering.document import Block, Document, Heading, Paragraph, Table

_SLOWEST_LINKS_SHOWN = 12


def checkup_json(checkup: Checkup) -> dict[str, Any]:
    return {
        "schema": SCHEMA,
        "time": checkup.time,
        "hosts": list(map(asdict, checkup.hosts)),
        "links": [
            {
                "from": link.source,
                "to": link.target,
                "gbit_s": link.gbit_s,
                "latency_us": link.latency_us,
                "interfaces": link.interfaces,
            }
            for link in checkup.links
        ],
        "interfaces": [
            {"name": rate.name, "from": rate.source, "to": rate.target, "gbit_s": rate.gbit_s, "problem": rate.problem}
            for rate in checkup.interfaces
        ],
        "speeds": list(map(asdict, checkup.speeds)),
        "carrier": checkup.carrier,
        "transport": checkup.transport and asdict(checkup.transport),
        "findings": list(map(asdict, checkup.findings)),
    }


def checkup_document(checkup: Checkup) -> Document:
    blocks: list[Block] = [finding_callout(finding, checkup.launcher) for finding in checkup.findings]
    if all(finding.severity == "note" for finding in checkup.findings):
        blocks.insert(0, Paragraph("No fault in what could be checked.", strong=True))
    rows = [
        [name, value, format_names(hosts) if len(hosts) < len(checkup.hosts) else "all"]
        for name, describe in PROPERTIES.items()
        for value, hosts in group_hosts(checkup.hosts, describe).items()
    ]
    rows.sort(key=lambda row: row[2] == "all")
    columns = 3 if len(checkup.hosts) > 1 else 2
    blocks.append(
        Heading(f"{counted(len(checkup.hosts), 'host')}: {format_names([host.name for host in checkup.hosts])}")
    )
    blocks.append(Table(["check", "result", "on"][:columns], [row[:columns] for row in rows]))
    return Document(
        "hvd-timeline: hosts and links", [*blocks, *_speeds(checkup), *_links(checkup), *_interfaces(checkup)]
    )


def _speeds(checkup: Checkup) -> Iterator[Block]:
    rows = [
        [
            TESTS[test].name,
            model,
            f"{len(own):,}",
            in_its_unit(test, usual),
            f"{(own[0].value or 0) / usual:.0%}",
            own[0].place,
        ]
        for (test, model), ((usual, _), own) in by_kind(checkup.speeds).items()
    ]
    if rows:
        yield Heading("Speeds")
        yield Table(["test", "hardware", "count", "median", "slowest", "on"], rows, [2, 3, 4])
    has_gpus = any(host.cards_of("gpu") for host in checkup.hosts)
    if has_gpus and all(speed.gpu is None for speed in checkup.speeds):
        yield Paragraph("GPUs' speeds: not checked. That needs a PyTorch that sees them.")


def _links(checkup: Checkup) -> Iterator[Block]:
    if not checkup.links:
        hint = " Give a launcher with two hosts or more: `doctor -- mpirun -np 2 -H a,b`."
        yield Paragraph(f"Links: not checked.{hint if len(checkup.hosts) == 1 else ''}")
        return
    shown = sorted(checkup.links, key=lambda link: link.gbit_s)[:_SLOWEST_LINKS_SHOWN]
    is_cut = len(shown) < len(checkup.links)
    yield Heading(f"Links: the slowest {len(shown)} of {len(checkup.links)}" if is_cut else "Links")
    rows = [
        [
            link.source,
            link.target,
            format_gbit_s(link.gbit_s),
            f"{link.latency_us:,.1f} us",
            ", ".join(link.interfaces) or "none",
        ]
        for link in shown
    ]
    yield Table(["from", "to", "bandwidth", "latency", "interfaces that carried it"], rows, [2, 3])
    if checkup.least_gbit_s is not None:
        yield Paragraph(f"Beside these, a link is called slow if it stays under {format_gbit_s(checkup.least_gbit_s)}.")
    if checkup.carrier == "tcp":
        yield Paragraph("These are plain TCP connections. With mpi4py and srun's --mpi, it measures MPI's links.")
    if checkup.transport:
        library, wrapper = ("Gloo", "`hvd-timeline run`") if checkup.carrier == "gloo" else ("MPI", "hvd-mpirun")
        yield Paragraph(
            f"{library}'s transport: {describe_transport(checkup.transport)}. "
            f"NCCL chooses its own transport and interfaces: run the job under {wrapper} to see those."
        )
        yield from map(Paragraph, paths_in_words(checkup.transport))


def _interfaces(checkup: Checkup) -> Iterator[Block]:
    slowest = {rate.name: rate for rate in sorted(checkup.interfaces, key=lambda rate: -(rate.gbit_s or 0))}
    if slowest:
        yield Heading("Plain TCP on each interface that the hosts share")
        rows = [
            [name, rate.source, rate.target, format_gbit_s(rate.gbit_s) if rate.gbit_s else f"none: {rate.problem}"]
            for name, rate in slowest.items()
        ]
        yield Table(["interface", "slowest from", "to", "bandwidth"], rows, [3])
