"""The parts of a report that speak of all steps: the account of the wall time, and the light record's phases."""

from __future__ import annotations

from collections.abc import Iterator

from ...core.units import format_duration, format_ms
from ...diagnosis.phase_figures import PhaseFigures, RankPhases
from ...diagnosis.wall_time import WallTime
from ..rendering.document import Block, Paragraph, Table

# A smaller part of the run, or of a step, is not shown.
_SHOWN_SHARE = 0.005
_IN_OWN_SENTENCES = ("checkpoint", "evaluation")
_ALWAYS_SHOWN = ("input", "forward", "backward", "optimizer")


def wall_time_in_words(wall: WallTime | None, is_running: bool) -> Iterator[Block]:
    if wall is None:
        return
    parts = sorted(wall.parts, key=lambda part: -part.seconds)
    shown = [
        (part, f"{part.seconds / wall.seconds:.0%}") for part in parts if part.seconds > _SHOWN_SHARE * wall.seconds
    ]
    listed = [f"{share} went to {part.words}" for part, share in shown if part.what not in _IN_OWN_SENTENCES]
    listed[1:] = [words.replace(" went to ", " to ", 1) for words in listed[1:]]
    if len(listed) > 1:
        listed[-1] = f"and {listed[-1]}"
    length = format_duration(wall.seconds) if wall.seconds >= 10 else f"{wall.seconds:.1f} s"
    sentences = [f"The job {'has run' if is_running else 'ran'} for {length}."]
    sentences += [f"{share} went to {part.words}." for part, share in shown if part.what in _IN_OWN_SENTENCES]
    yield Paragraph(" ".join([*sentences, ", ".join(listed) + "." if listed else ""]).strip())


def light_phases_table(phases: PhaseFigures, most: int) -> Iterator[Block]:
    """Of many ranks, it has those that wait least and the one that waits longest."""
    ranks = sorted(phases.ranks, key=lambda entry: entry.waiting_ms)
    ranks = ranks if len(ranks) <= most else [*ranks[: most - 1], ranks[-1]]

    def is_shown(name: str) -> bool:
        return name in _ALWAYS_SHOWN or any(entry.phase_ms[name] > _SHOWN_SHARE * phases.step_ms for entry in ranks)

    def row(entry: RankPhases) -> list[str]:
        times_ms = [*(entry.phase_ms[name] for name in names), entry.waiting_ms]
        return [str(entry.rank), entry.host or "", *map(format_ms, times_ms)]

    names = list(filter(is_shown, ranks[0].phase_ms))
    header = ["rank", "host", *names, "waiting"]
    which = (
        "Each rank's" if len(ranks) == len(phases.ranks) else f"For {len(ranks)} of {len(phases.ranks):,} ranks, the"
    )
    yield Paragraph(f"{which} mean step, from step {phases.from_step:,} to step {phases.until_step - 1:,}:")
    yield Table(header, list(map(row, ranks)), numeric=[0, *range(2, len(header))])
