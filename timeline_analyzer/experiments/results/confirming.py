"""The commands that would show whether an unconfirmed lead is real."""

from __future__ import annotations

import itertools
import os

from ...comparison.ranking import Row
from ...launchers.quoting import join
from ...options.script_options import script_options
from .of_a_sweep import Results

# After repeats, a smaller lead that is not beyond noise is not worth more runs.
_PROMISING_SHARE = 0.05
_PAIRS = 5
_WRAPPER = "hvd-timeline run "


def speed_of(change: float, lower_is_better: bool) -> float:
    """A figure's change, as a factor on the speed."""
    return 1 / max(1 + change, 1e-12) if lower_is_better else 1 + change


def unconfirmed_leader(results: Results) -> Row | None:
    ranking = results.ranking
    leader = ranking.challenger or next(
        (row for row in ranking.rows if row.is_searched and not _is_over(results)), None
    )
    if not leader or leader.change is None or ranking.recommended is not ranking.baseline:
        return None
    least = 1 + _PROMISING_SHARE if ranking.confirmed else 1
    return leader if speed_of(leader.change, results.lower_is_better) > least else None


def _is_over(results: Results) -> bool:
    """Whether a search has had its confirmation."""
    return any(not row.is_searched and not row.baseline for row in results.ranking.rows)


def confirming_commands(results: Results, leader: Row) -> str | None:
    """None where the two do not differ in their commands."""
    before, after = results.ranking.baseline.entry.command, leader.entry.command
    if not before or not after or before == after:
        return None
    loop = f"for n in {' '.join(map(str, range(1, _PAIRS + 1)))}; do"
    if results.measure == "run-time":
        return "\n".join([loop, f"  time {before}", f"  time {after}", "done"])
    names = itertools.chain(["confirm"], (f"confirm-{number}" for number in itertools.count(2)))
    folder = next(name for name in names if not os.path.lexists(name))
    needs_the_recorder = results.measure in ("step-time", "step-rate") or script_options(leader.entry.settings)
    flags = "" if needs_the_recorder else " --no-timeline"
    ranking = ["--metric", results.metric] if results.metric else []
    if results.metric and results.lower_is_better:
        ranking.append("--lower-is-better")
    return "\n".join(
        [
            loop,
            f"  {_wrapped(before, f'--out {folder}/before-$n{flags}')}",
            f"  {_wrapped(after, f'--out {folder}/after-$n{flags}')}",
            "done",
            f"hvd-timeline rank {folder}/before-* {folder}/after-* {join(ranking)}".rstrip(),
        ]
    )


def _wrapped(command: str, flags: str) -> str:
    """A script's settings come with a wrapper already."""
    start, wrapper, rest = command.partition(f"{_WRAPPER}--no-timeline ")
    return f"{start}{_WRAPPER}{flags} {rest}" if wrapper else f"{_WRAPPER}{flags} -- {command}"
