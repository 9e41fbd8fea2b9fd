"""Which sizes of a ladder lie so near a threshold that noise could change the verdict."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import replace

from .scaling import Measurement, Reading, read_scaling

# Until a size has this many runs, its true figure is taken to be within this share of the measured one.
_RUNS_THAT_SHOW_THE_NOISE, _USUAL_NOISE = 3, 0.1


def largest_efficiency(reading: Reading) -> float:
    return min(point.efficiency for point in reading.points if point.ranks == reading.points[-1].ranks)


def in_doubt(medians: Mapping[int, Measurement], runs: Mapping[int, Sequence[float]], least: float | None) -> list[int]:
    """The sizes for which another likely figure gives other alarms, or moves the efficiency across `least`.

    `runs` holds each size's figures, as shares of its median.
    """
    if len(medians) < 2:
        return []
    verdict, doubtful = _verdict(medians, least), []
    for index, rung in medians.items():
        shares = list(runs[index])
        if len(shares) < _RUNS_THAT_SHOW_THE_NOISE:
            shares += [1 - _USUAL_NOISE, 1 + _USUAL_NOISE]
        extremes = (replace(rung, throughput=rung.throughput * share) for share in (min(shares), max(shares)))
        if any(_verdict({**medians, index: extreme}, least) != verdict for extreme in extremes):
            doubtful.append(index)
    return doubtful


def _verdict(rungs: Mapping[int, Measurement], least: float | None) -> object:
    reading = read_scaling(list(rungs.values()))
    alarms = sorted((finding.id, finding.severity) for finding in reading.findings if finding.severity != "note")
    return alarms, least is not None and largest_efficiency(reading) < least
