"""The words for links that are slower than the job's other links."""

from __future__ import annotations

from collections.abc import Iterator

from ...core.units import counted, format_gbit_s, format_names
from ...host_state.blame import Blame
from ...host_state.slow_paths import Figure, SlowPaths

_FIGURES_SHOWN, _PLACES_SHOWN, _HOSTS_SHOWN = 4, 2, 8
_OWN_LINK_ADVICE = (
    "On {}, check the cable and the port's rate (`ethtool`, `ibstat`), and look for a shaper (`tc qdisc`) "
    "or other traffic. Until that is mended, run the job on other hosts."
)
_BETWEEN_ADVICE = "Check the switches and uplinks between these hosts. Until then, keep the job on one side."


def place_in_words(blame: Blame) -> tuple[str, bool]:
    """A sentence's subject, and whether it is plural."""
    parts = []
    if blame.hosts:
        parts.append(f"the link{'s' * (len(blame.hosts) > 1)} of {format_names(blame.hosts, _HOSTS_SHOWN)}")
    for between in blame.between[:_PLACES_SHOWN]:
        sides = (_side(hosts) for hosts in (between.hosts, between.other_hosts))
        parts.append(f"the path between {' and '.join(sides)}")
    if len(blame.between) > _PLACES_SHOWN:
        parts.append(counted(len(blame.between) - _PLACES_SHOWN, "more path"))
    subject = ", and ".join(parts) + "," * (len(parts) > 1)
    return subject[0].upper() + subject[1:], len(parts) > 1 or len(blame.hosts) > 1


def _side(hosts: tuple[str, ...]) -> str:
    return hosts[0] if len(hosts) == 1 else f"the hosts {format_names(hosts, _HOSTS_SHOWN)}"


def verdict_on(paths: SlowPaths) -> str:
    """With no full stop."""
    subject, is_plural = place_in_words(paths.blame)
    if paths.measure == "loss":
        return f"{subject} {'lose' if is_plural else 'loses'} packets"
    return f"{subject} {'are' if is_plural else 'is'} slower than the others"


def figure_in_words(paths: SlowPaths, value: float) -> str:
    return f"{value:.2%}" if paths.measure == "loss" else format_gbit_s(value)


def evidence_of(paths: SlowPaths) -> Iterator[str]:
    yield from (_line(paths, figure) for figure in paths.slow[:_FIGURES_SHOWN])
    usual = figure_in_words(paths, paths.usual)
    yield {"rate": f"the other paths carry {usual}", "loss": f"the other paths lose {usual}"}.get(
        paths.measure, f"a usual host has {usual}"
    )
    for host, count in list(paths.dropped.items())[:_PLACES_SHOWN]:
        yield f"{host} itself counts {counted(count, 'dropped packet')}"
    if doubtful := paths.blame.doubtful:
        yield f"only one peer shows this for {format_names(doubtful)}, so the fault may also lie between those two"
    if unchecked := paths.blame.unchecked:
        yield f"this could hide a slow link of {format_names(unchecked)}, whose only peers are those hosts"
    if paths.measure == "delivery" and len(paths.slow) > 1:
        yield "a host that only sends to a slow host can have such a figure too"


def _line(paths: SlowPaths, figure: Figure) -> str:
    value = figure_in_words(paths, figure.value)
    return {
        "rate": f"{figure.host} sends to {figure.peer} at {value}",
        "loss": f"{value} of the packets from {figure.host} to {figure.peer} are lost",
        "rating": f"the link of {figure.host} is rated at {value}",
        "delivery": f"TCP measures the paths from {figure.host} at {value}",
    }[paths.measure]


def advice_on(blame: Blame) -> str:
    sentences = [_OWN_LINK_ADVICE.format(format_names(blame.hosts))] if blame.hosts else []
    if blame.between:
        sentences.append(_BETWEEN_ADVICE)
    return " ".join(sentences)
