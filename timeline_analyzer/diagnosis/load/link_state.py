"""Tells whether a slow link is full, lossy or underused, by the hosts' own counters."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace

from msgspec import Struct

from ...core.findings import LinkState
from ...core.units import counted, format_gbit_s
from ...host_state.load import FEWEST_LOST, HostLoad, links_in_use
from ...host_state.slow_paths import SlowPaths, find_slow_paths
from ...recording.table import StepTable
from ..faults import Explanation, Fault
from .path_words import advice_on, evidence_of, verdict_on

# A link that runs at this share of its rate is full: protocols take the rest.
FULL_SHARE = 0.7
# TCP's own measure of its path is a best case, from the moments in which it had enough to send.
_FULL_SHARE_OF_PATH = 0.5
# A shaper lets short bursts through at the full rate, so behind one that measure is several times too high.
FULL_SHARE_OF_LIMIT = 0.15
# A path that gives less than this share of the interface's rate is limited on the way, and not by the hosts.
_LIMITED_PATH_SHARE = 0.15
_WINDOW_FULL_SHARE = 0.3

_FULL, _UNDERUSED = "The link is full, and too slow", "The link could carry more, but transfers are too slow"
LOSS_ADVICE = (
    "Find where packets are dropped: `ethtool -S` on the hosts, and the switch ports' counters. Usual causes are a bad "
    "cable or optic, an overloaded switch, a policer, and RoCE without PFC or ECN. No option of the job will cure it."
)
_LIMITED_ADVICE = (
    "Look for the limit: a shaper (`tc qdisc`), a cloud instance's quota, a slower port on the way, or other traffic. "
    "If it must stay, send fewer bytes."
)
_WINDOW_ADVICE = (
    "Raise the socket buffers (net.ipv4.tcp_rmem and tcp_wmem), and check that the receiving ranks have cores to spare."
)


class Judged(Struct, frozen=True):
    state: LinkState
    words: str  # for the finding's summary: a sentence on a loss, or else the words before its figures
    evidence: list[str]
    advice: str = ""  # empty where the general advice holds
    hosts: tuple[str, ...] = ()


def judge_paths(paths: SlowPaths) -> Judged:
    evidence, hosts = list(evidence_of(paths)), tuple(paths.blame.all_hosts)
    if paths.measure == "loss":
        return Judged("lossy", f"{verdict_on(paths)}.", evidence, LOSS_ADVICE, hosts)
    return Judged("full", verdict_on(paths), evidence, advice_on(paths.blame), hosts)


def judge_loss(load: Sequence[HostLoad]) -> Judged | None:
    """A sender counts the packets that it sends again. Only the paths tell whose link has lost them."""
    if paths := find_slow_paths(load):
        return judge_paths(paths) if paths.measure == "loss" else None
    lossy = [(host, link) for host, link in links_in_use(load) if link.has_lost_much]
    if not any(link.has_lasting_loss for _, link in lossy):
        return None
    host, link = max(lossy, key=lambda entry: entry[1].lost_share)
    evidence = [f"{link.name} on {host} had to send {link.lost_packets:,} of {link.packets:,} packets again"]
    evidence += [
        f"{link.name} on {host} itself dropped {counted(link.drops, 'packet')}"
        for host, link in links_in_use(load)
        if link.drops >= FEWEST_LOST
    ][:2]
    hosts = tuple(dict.fromkeys(host for host, _ in lossy))
    return Judged("lossy", f"The link loses {link.lost_share:.2%} of its packets.", evidence, LOSS_ADVICE, hosts)


def with_packet_loss(fault: Fault, load: Sequence[HostLoad]) -> Fault:
    """For a wait whose cause is not known. Loss makes transfers stall now and then, and end at different times."""
    loss = judge_loss(load)
    if loss is None:
        return fault
    explanation = Explanation(loss.words, loss.evidence, loss.advice)
    return replace(fault, explanation=explanation, link_state=loss.state, hosts=loss.hosts)


def judge_link(load: Sequence[HostLoad], table: StepTable, running_share: float = 1) -> Judged | None:
    """None where the samples do not show what the link can do.

    `running_share` is the share of the time in which the ranks had a core. TCP's measure of its path falls with it.
    """
    if paths := find_slow_paths(load):
        return judge_paths(paths)
    links, loss = [entry for entry in links_in_use(load) if entry[1].sent_gbit_s], judge_loss(load)
    if loss or not links:
        return loss
    busy_share = min(max(table.per_step_ms(table.own.link_us) / table.mean_ms, 0.01), 1)
    host, link = min(links, key=lambda entry: entry[1].path_gbit_s or entry[1].rated_gbit_s or float("inf"))
    gbit_s, rated, path = link.sent_gbit_s / busy_share, link.rated_gbit_s, link.path_gbit_s
    name = f"{link.name} on {host}"
    if rated and gbit_s >= FULL_SHARE * rated:
        line = f"{name} sends {format_gbit_s(link.sent_gbit_s)} on average, and is rated at {format_gbit_s(rated)}"
        return Judged("full", _FULL, [f"{line}; transfers run for {busy_share:.0%} of the time"])
    sent = f"while transfers run, {name} sends {format_gbit_s(gbit_s)}"
    if link.window_full_share >= _WINDOW_FULL_SHARE * busy_share:
        waits = f"TCP waits for room in a socket's buffer for {link.window_full_share:.0%} of the time"
        return Judged("underused", _UNDERUSED, [sent, waits], _WINDOW_ADVICE)
    is_limited = path and rated and path < _LIMITED_PATH_SHARE * running_share * rated
    if path and (is_limited or not rated) and gbit_s >= path * (FULL_SHARE_OF_LIMIT if rated else _FULL_SHARE_OF_PATH):
        line = f"TCP measures the path at {format_gbit_s(path)}"
        line += f", although the interface is rated at {format_gbit_s(rated)}" if rated else ""
        return Judged("full", _FULL, [sent, line], _LIMITED_ADVICE)
    capacity = path if path and gbit_s < _FULL_SHARE_OF_PATH * path else rated
    if capacity:
        return Judged("underused", _UNDERUSED, [f"{sent}, but it can carry {format_gbit_s(capacity)}"])
    return None
