"""The report of `hosts`."""

from __future__ import annotations

import re
from collections import Counter
from collections.abc import Iterator
from dataclasses import asdict
from typing import Any

from ..cluster.review import HostVerdict, Review
from ..core.units import counted, format_names
from ..launchers.quoting import quote
from ..logs.line import short_name
from .hosts_picture import hosts_picture
from .rendering.document import Block, Callout, Code, Document, Paragraph

SCHEMA = 1
_SUSPECTS_SHOWN, _NAMES_SHOWN, _LONGEST_HOSTFILE, _REASONS_SHOWN = 10, 12, 32, 3


def hosts_json(review: Review) -> dict[str, Any]:
    hosts = list(map(asdict, review.verdicts))
    return {"schema": SCHEMA, "hosts": hosts, "exclude": review.exclude, "left_out": review.collection.left_out}


def hosts_document(review: Review, hostfile: str | None = None) -> Document:
    """`hostfile` is the text of the user's own."""
    summaries, left_out = review.collection.summaries, review.collection.left_out
    checks = sum(summary.is_check for summary in summaries)
    sources = [counted(count, noun) for count, noun in ((len(summaries) - checks, "run"), (checks, "check")) if count]
    counts = Counter(host.verdict for host in review.verdicts)
    verdicts = ", ".join(f"{count:,} {verdict}" for verdict, count in counts.items())
    blocks: list[Block] = [
        Paragraph(f"{counted(len(review.verdicts), 'host')} in {' and '.join(sources)}: {verdicts}.", strong=True)
    ]
    by_verdict = {verdict: [host for host in review.verdicts if host.verdict == verdict] for verdict in counts}
    suspects = by_verdict.get("suspect", [])
    blocks += map(_callout, [*by_verdict.get("bad", []), *suspects[:_SUSPECTS_SHOWN]])
    if more := [host.name for host in suspects[_SUSPECTS_SHOWN:]]:
        blocks.append(Paragraph(f"Also suspect: {format_names(more, _NAMES_SHOWN)}. `--format json` has the evidence."))
    blocks += _the_others(by_verdict.get("unknown", []), "Unknown")
    blocks += _the_others(by_verdict.get("good", []), "Good")
    if left_out:
        reasons = "; ".join(left_out[:_REASONS_SHOWN])
        blocks.append(Paragraph(f"{counted(len(left_out), 'run')} could not be used: {reasons}."))
    return Document(
        "hvd-timeline: hosts over many runs", [*blocks, hosts_picture(review), *_to_paste(review, hostfile)]
    )


def _callout(host: HostVerdict) -> Callout:
    evidence = [f"the latest: {host.latest_trouble}"] if host.latest_trouble else []
    title = f"{host.name} is {host.verdict}. It had {'; '.join(host.evidence)}."
    return Callout("critical" if host.verdict == "bad" else "warning", title, evidence=evidence)


def _the_others(hosts: list[HostVerdict], verdict: str) -> Iterator[Block]:
    """Of a few hosts, it gives the evidence too."""
    if hosts:
        yield Paragraph(f"{verdict}: {format_names([host.name for host in hosts], _NAMES_SHOWN)}.")
    explained = [host for host in hosts if len(host.evidence) > 1 or verdict == "Unknown"]
    if len(explained) <= _REASONS_SHOWN:
        yield from (Paragraph(f"{host.name}: {'; '.join(host.evidence)}.") for host in explained)


def _to_paste(review: Review, hostfile: str | None) -> Iterator[Block]:
    if not review.exclude:
        yield Paragraph("No host is known to be bad, so there is none to leave out.")
        return
    yield Paragraph("For sbatch or srun:")
    yield Code(f"--exclude={quote(','.join(review.exclude))}")
    slots = {host: one.slots for one in review.collection.summaries if one.has_hostfile for host in one.hosts}
    if hostfile is None and len(slots) > _LONGEST_HOSTFILE:
        yield Paragraph("To get your hostfile without them, give it to --hostfile.")
    elif hostfile is not None or slots:
        lines = [f"{host} slots={count}" if count else host for host, count in sorted(slots.items())]
        yield Paragraph("The hostfile without them:")
        yield Code("\n".join(_without(lines if hostfile is None else hostfile.splitlines(), set(review.exclude))))


def _without(lines: list[str], bad: set[str]) -> Iterator[str]:
    """A hostfile may give a name with or without its domain, a user or a count of slots."""
    short_names = set(map(short_name, bad))
    for line in lines:
        name = re.split(r"[\s:#]", line.strip(), maxsplit=1)[0].rpartition("@")[2]
        if name not in bad and name not in short_names and short_name(name) not in bad:
            yield line
