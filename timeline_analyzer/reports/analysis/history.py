"""The parts of a report on how a run went over time, and on what its hosts were doing."""

from __future__ import annotations

import time
from collections.abc import Iterator

from ...analysis import Analysis
from ...core.units import format_gbit_s, format_ms, format_names
from ...diagnosis.figures import StretchFigures
from ...host_state.load import HostLoad, links_in_use
from ...recording.history import time_of_day
from ...store.live import STALE_S, Heartbeat
from ..rendering.document import Block, Heading, Paragraph, Table
from .findings import short_time

_BRIEF_STRETCHES, _HOSTS_SHOWN = 6, 64


def running_in_words(heartbeat: Heartbeat) -> str:
    seen = short_time(time_of_day(heartbeat.time) or "1970-01-01")
    if time.time() - heartbeat.time < STALE_S:
        return f"The job is still running. This is its state at {seen}."
    return f"The job was running at {seen}, and nothing has been written since. Its machine may have gone down."


def stretches_table(analysis: Analysis, detailed: bool) -> Iterator[Block]:
    """A brief report has it only beside a finding with an onset."""
    stretches = analysis.stretches or []
    if not stretches or not (detailed or any(finding.step_ms for finding in analysis.findings)):
        return
    if not detailed and len(stretches) > _BRIEF_STRETCHES:
        lengths_ms = [stretch.mean_ms for stretch in stretches]
        yield Paragraph(f"The step time moves between {format_ms(min(lengths_ms))} and {format_ms(max(lengths_ms))}.")
        return
    if detailed:
        yield Heading("The levels of the step time")
    rows = [
        [
            _steps_in_words(stretch, analysis.timeline.first_unknown_step if analysis.timeline else None),
            short_time(stretch.from_time) if stretch.from_time else "",
            format_ms(stretch.mean_ms),
            "" if stretch.lost_ms is None else format_ms(stretch.lost_ms),
        ]
        for stretch in stretches
    ]
    header = ["steps", "from", "step time", "lost to communication"]
    filled = [place for place in range(len(header)) if analysis.timeline or any(row[place] for row in rows)]
    numeric = [number for number, place in enumerate(filled) if place >= 2]
    yield Table([header[place] for place in filled], [[row[place] for place in filled] for row in rows], numeric)


def _steps_in_words(stretch: StretchFigures, first_unknown: int | None) -> str:
    if first_unknown is None or stretch.until_step <= first_unknown:
        return f"{stretch.from_step:,} to {stretch.until_step - 1:,}"
    return f"from {stretch.from_step:,}" if stretch.from_step < first_unknown else "unknown"


def load_table(analysis: Analysis) -> Iterator[Block]:
    if analysis.host_load:
        yield Heading("What the hosts were doing")
        yield hosts_table(analysis.host_load, _HOSTS_SHOWN)


def hosts_table(load: list[HostLoad], most: int) -> Table:
    """The hosts with the most foreign load come first."""
    header = ["host", "ranks", "job's cores", "others' cores", "core wait", "disk wait", "sent", "lost"]
    busiest = sorted(load, key=lambda host: -round(host.others_cores, 1))[:most]
    return Table(header, [_row(host) for host in busiest], numeric=range(2, len(header)))


def _row(host: HostLoad) -> list[str]:
    links = [link for _, link in links_in_use([host])]
    return [
        host.host,
        format_names([rank.rank for rank in host.ranks]),
        f"{sum(rank.cpu_cores for rank in host.ranks):.1f}",
        f"{host.others_cores:.1f}",
        f"{max((rank.work_wait_share for rank in host.ranks), default=0):.0%}",
        f"{max((rank.disk_share for rank in host.ranks), default=0):.0%}",
        format_gbit_s(sum(link.sent_gbit_s for link in links)),
        f"{max((link.lost_share for link in links), default=0):.2%}",
    ]
