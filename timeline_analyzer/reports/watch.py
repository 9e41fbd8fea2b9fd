"""The three forms of `watch`: a live view, plain lines, and JSON lines."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import asdict, replace
from typing import Any

from ..core.units import format_ms
from ..watching.alarms import News
from ..watching.watcher import NewLevel, State
from .analysis.findings import group_callout, short_time
from .analysis.history import hosts_table
from .rendering.document import Block, Document, Paragraph
from .rendering.pictures import PHASE_LABELS

_BARS, _PLAIN_BARS = "▁▂▃▄▅▆▇█", "_.-:=+*#"
_HOSTS_SHOWN = 6
# A shorter silence is the usual time between two records.
_NOTICED_SILENCE_S = 3


def status_in_words(state: State) -> str:
    if state.step is None:
        return "No step has been recorded yet."
    words = f"Step {state.step:,}." if state.is_numbered else "The step's number is unknown."
    if state.step_ms:
        phases = sorted((state.breakdown_ms or state.phase_ms or {}).items(), key=lambda entry: -entry[1])
        shown = [
            f"{PHASE_LABELS.get(phase, phase)} {format_ms(ms)}" for phase, ms in phases if ms >= state.step_ms / 100
        ]
        words += f" A step takes {format_ms(state.step_ms)}" + (f": {', '.join(shown)}." if shown else ".")
    if (state.silent_s or 0) >= max(_NOTICED_SILENCE_S, 2 * (state.step_ms or 0) / 1e3):
        words += f" Nothing new for {state.silent_s:.0f} s."
    return words


def live_view(name: str, state: State, launcher: str | None, has_unicode: bool) -> Document:
    blocks: list[Block] = [
        Paragraph(f"Watching {name}. Ctrl-C leaves the job running."),
        Paragraph(status_in_words(state), strong=True),
    ]
    if state.latest_ms:
        bars, top_ms = _BARS if has_unicode else _PLAIN_BARS, max(state.latest_ms)
        line = "".join(bars[round(ms / top_ms * (len(bars) - 1))] for ms in state.latest_ms)
        blocks.append(Paragraph(f"{line} up to {format_ms(top_ms)}"))
    if state.host_load:
        blocks.append(hosts_table(state.host_load, _HOSTS_SHOWN))
    callouts = [group_callout(group, state.step_ms, launcher, detailed=False) for group in state.groups]
    if state.step_ms and all(callout.severity == "note" for callout in callouts):
        blocks.append(
            Paragraph(
                "There is no warning now."
                if state.breakdown_ms or state.phase_ms
                else "There is no warning now. Only the step time is followed."
            )
        )
    blocks += [replace(callout, evidence=[], advice="", options="") for callout in callouts]
    return Document(name, blocks)


def news_blocks(news: NewLevel | News, launcher: str | None) -> Iterator[Block]:
    if isinstance(news, NewLevel):
        change, time = news.change, f" ({short_time(news.time)})" if news.time else ""
        old, new = format_ms(change.old_us / 1e3), format_ms(change.new_us / 1e3)
        step = f"step {change.step:,}" if news.is_numbered else "a step of unknown number"
        yield Paragraph(f"From {step}{time}, a step takes {new}. It took {old}.")
    elif news.kind == "cleared":
        yield Paragraph(f"This has ended: {news.group[0].summary}")
    else:
        yield group_callout(news.group, None, launcher, detailed=False)


def news_json(news: NewLevel | News) -> Iterator[dict[str, Any]]:
    if isinstance(news, NewLevel):
        change = news.change
        times = {"step_ms": change.new_us / 1e3, "previous_step_ms": change.old_us / 1e3}
        step = change.step if news.is_numbered else None
        yield {"event": "level", "from_step": step, "from_time": news.time, **times}
    else:
        yield from ({"event": news.kind, "finding": asdict(finding)} for finding in news.group)


def status_json(state: State) -> dict[str, Any]:
    return {
        "event": "status",
        "step": state.step if state.is_numbered else None,
        "step_ms": state.step_ms,
        "breakdown_ms": state.breakdown_ms,
        "phase_ms": state.phase_ms,
        "silent_s": state.silent_s,
        "findings": [finding.id for group in state.groups for finding in group],
    }
