"""Reads the samples that `payloads/sampler/` takes, and puts them on the clock of rank 0's host."""

from __future__ import annotations

import contextlib
import math
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path

import msgspec
import numpy as np
import numpy.typing as npt

from ..streams import Source
from .load import GpuLoad, HostLoad, LinkLoad, PeerLoad, RankLoad
from .thinning import MOST_SAMPLE_BYTES, thin

Span = tuple[float, float]  # two times of day, in seconds
_Counters = dict[str, float]
_Key = tuple[str, str, str]  # a group, one of its members, and a counter: ("ranks", "3", "cpu_s")
_GROUPS = ("ranks", "interfaces", "ports", "gpus", "peers")
# Less time than this holds too few samples to say anything.
_SHORTEST_S = 2.0
# When a receiver has no core for a moment, TCP sends a whole window again, and not all of it counts as needless.
# So a link loses packets only if that goes on for this long, or for half of the time.
_LASTING_LOSS_S = 3.0
# Packets that come out of order are sent again too, and the receiver reports only about half of those as needless.
# Where packets were really dropped, it reported under a fifth.
_RETRANSMITS_A_NEEDLESS_ONE = 3


class Sample(msgspec.Struct):
    host: str
    sampler: int  # its process; a new one counts from 0 again
    time: float
    heard: float  # by the wrapper's clock
    cores: int = 0
    busiest: str = ""
    own_s: float = 0
    discarded: int = 0  # packets, since the host's start
    has_timeline: bool = False
    is_disk_full: bool = False  # the timeline's
    load: _Counters = {}
    ranks: dict[int, _Counters] = {}
    interfaces: dict[str, _Counters] = {}
    ports: dict[str, _Counters] = {}
    gpus: dict[str, _Counters] = {}
    peers: dict[str, _Counters] = {}  # by their addresses
    addresses: list[str] = []  # its own
    gpu_of_rank: dict[int, str] = {}
    rated_gbit_s: _Counters = {}

    def counters(self) -> Iterator[tuple[_Key, float]]:
        yield ("load", "", "own_s"), self.own_s
        yield ("load", "", "discarded"), self.discarded
        yield from ((("load", "", name), value) for name, value in self.load.items())
        for group in _GROUPS:
            for member, counters in getattr(self, group).items():
                yield from (((group, str(member), name), value) for name, value in counters.items())


_decode = msgspec.json.Decoder(Sample).decode


def parse_samples(lines: Iterable[bytes]) -> Iterator[Sample]:
    for line in lines:
        with contextlib.suppress(msgspec.DecodeError, UnicodeDecodeError):  # the last line may not be whole
            yield _decode(line)


def read_samples(paths: Sequence[Path], ranks_of_a_process: int = 1) -> Samples:
    """However many hosts have a file of their own, the run has one bound."""
    thinned = (thin(Source(path).lines(), MOST_SAMPLE_BYTES // len(paths)) for path in paths)
    return Samples(_renumbered(sample, ranks_of_a_process) for lines in thinned for sample in parse_samples(lines))


def _renumbered(sample: Sample, factor: int) -> Sample:
    if factor == 1:
        return sample
    ranks = {rank * factor: counters for rank, counters in sample.ranks.items()}
    return msgspec.structs.replace(sample, ranks=ranks, gpu_of_rank={})


class _Series:
    """One sampler's counters."""

    def __init__(self, samples: list[Sample], shift_s: float) -> None:
        self.samples = samples
        self.times_s = np.maximum.accumulate([sample.time + shift_s for sample in samples])
        columns: dict[_Key, int] = {}
        rows = [{columns.setdefault(key, len(columns)): value for key, value in s.counters()} for s in samples]
        self._keys, self._totals = list(columns), np.zeros((len(samples), len(columns)))
        for number, row in enumerate(rows):
            self._totals[number] = self._totals[number - 1] if number else 0  # a rank that has ended is left out
            self._totals[number, list(row)] = list(row.values())
        self._add_lossy_times(columns)

    def _add_lossy_times(self, columns: dict[_Key, int]) -> None:
        """For each link and peer, a counter of the time in which most of what it sent again had really been lost."""
        grown = np.diff(self._totals, axis=0, prepend=self._totals[:1])
        intervals_s, added = np.diff(self.times_s, prepend=self.times_s[0]), []
        for (group, member, name), column in columns.items():
            if name == "retransmits":
                needless = grown[:, columns[group, member, "needless"]] if (group, member, "needless") in columns else 0
                self._keys.append((group, member, "lossy_s"))
                added.append(np.cumsum(intervals_s * (grown[:, column] > _RETRANSMITS_A_NEEDLESS_ONE * needless)))
        self._totals = np.column_stack([self._totals, *added]) if added else self._totals

    def growth(self, spans: Sequence[Span]) -> tuple[float, dict[_Key, float]]:
        """For how long it sampled in these spans, and by how much each counter grew."""
        edges_s = np.clip(spans, self.times_s[0], self.times_s[-1])
        grown = (self._at(edges_s[:, 1]) - self._at(edges_s[:, 0])).sum(axis=0)
        return float(np.diff(edges_s).sum()), dict(zip(self._keys, np.maximum(grown, 0).tolist(), strict=True))

    def within(self, spans: Sequence[Span]) -> list[Sample]:
        """With the sample that ends each span's last interval."""
        places = np.searchsorted(self.times_s, spans).tolist()
        return [sample for start, stop in places for sample in self.samples[start : stop + 1]]

    def _at(self, times_s: npt.NDArray[np.float64]) -> npt.NDArray[np.float64]:
        place = np.interp(times_s, self.times_s, np.arange(len(self.times_s)))
        below, above, weight = np.floor(place).astype(int), np.ceil(place).astype(int), (place % 1)[:, None]
        totals: npt.NDArray[np.float64] = self._totals[below] * (1 - weight) + self._totals[above] * weight
        return totals


class Samples:
    """The sample that reached the wrapper soonest shows how far its host's clock is from the wrapper's."""

    def __init__(self, samples: Iterable[Sample] = ()) -> None:
        by_sampler: dict[tuple[str, int], list[Sample]] = {}
        self.host_of_rank: dict[int, str] = {}
        self.full_disks: set[str] = set()
        for sample in samples:
            if sample.is_disk_full:
                self.full_disks.add(sample.host)
            own = by_sampler.setdefault((sample.host, sample.sampler), [])
            # Containers that share /proc can show each other's ranks for a moment, when their own have ended.
            seen_before = own[-1].ranks if own else sample.ranks
            moved = [rank for rank in sample.ranks if rank in seen_before or rank not in self.host_of_rank]
            self.host_of_rank.update(dict.fromkeys(moved, sample.host))
            own.append(sample)
        owners = {(address, host) for (host, _), own in by_sampler.items() for address in own[-1].addresses}
        uses = Counter(address for address, _ in owners)  # a bridge for containers has the same one on each host
        self._host_of_address = {address: host for address, host in owners if uses[address] == 1}
        behind_s = {key: min(s.heard - s.time for s in own) for key, own in by_sampler.items()}
        of_rank_0_s = min((s for (host, _), s in behind_s.items() if host == self.host_of_rank.get(0)), default=0)
        self._hosts: dict[str, list[_Series]] = {}
        for key, own in sorted(by_sampler.items()):
            self._hosts.setdefault(key[0], []).append(_Series(own, behind_s[key] - of_rank_0_s))

    def __bool__(self) -> bool:
        return bool(self._hosts)

    @property
    def span(self) -> Span:
        every = [series for own in self._hosts.values() for series in own]
        return min(series.times_s[0] for series in every), max(series.times_s[-1] for series in every)

    @property
    def timeline_seen_s(self) -> float | None:
        """Horovod before 0.20 writes no time of day. Its clock starts when it makes the file."""
        own = self._hosts.get(self.host_of_rank.get(0, ""), [])
        return min((s.time for series in own for s in series.samples if s.has_timeline), default=None)

    def load(self, spans: Sequence[Span], shortest_s: float = _SHORTEST_S) -> list[HostLoad]:
        loads = []
        for host, own in self._hosts.items():
            sampled_s, samples = 0.0, list[Sample]()
            grown: dict[tuple[str, str], Counter[str]] = {}
            for series in own:
                seconds, counters = series.growth(spans)
                if seconds:
                    sampled_s, samples = sampled_s + seconds, samples + series.within(spans)
                    for (group, member, name), value in counters.items():
                        known = self._host_of_address.get(member) if group == "peers" else member
                        if known is not None:
                            grown.setdefault((group, known), Counter()).update({name: value})
            if sampled_s >= shortest_s and samples:
                loads.append(_host_load(host, sampled_s, grown, samples))
        return loads


def _host_load(
    host: str, seconds: float, grown: dict[tuple[str, str], Counter[str]], samples: list[Sample]
) -> HostLoad:
    last, load = samples[-1], grown["load", ""]
    busiest = Counter(sample.busiest for sample in samples if sample.busiest).most_common(1)
    # Containers that share /proc can show each other's ranks for a moment, when their own have ended.
    sightings = Counter(rank for sample in samples for rank in sample.ranks)
    most_sightings = max(sightings.values(), default=0)
    ranks = sorted(rank for rank, count in sightings.items() if count >= most_sightings / 2)
    return HostLoad(
        host=host,
        sampled_s=seconds,
        cores=max(sample.cores for sample in samples),
        others_cores=load["others_s"] / seconds,
        busiest=busiest[0][0] if busiest else None,
        stolen_share=min(load["stolen_s"] / seconds, 1),
        throttled_share=_throttled_share(grown, seconds),
        sampler_cores=load["own_s"] / seconds,
        ranks=[_rank(rank, grown.get(("ranks", str(rank)), Counter()), seconds, last) for rank in ranks],
        links=[
            _link(name, group, counters, seconds, last)
            for (group, name), counters in grown.items()
            if group in ("interfaces", "ports")
        ],
        gpus=[_gpu(name, counters) for (group, name), counters in grown.items() if group == "gpus"],
        peers=[
            _peer(name, counters, seconds)
            for (group, name), counters in grown.items()
            if group == "peers" and name != host and counters["sent"]
        ],
        discarded_packets=round(load["discarded"]),
        cpu_mhz=load["mhz_s"] / load["clocked_s"] if load["clocked_s"] else None,
    )


def _throttled_share(grown: dict[tuple[str, str], Counter[str]], seconds: float) -> float:
    """Release 1.0 stored `throttled_s`, the kernel's sum over all cores. That is shared out among the busy ones."""
    load = grown["load", ""]
    used_s = sum(counters["cpu_s"] for (group, _), counters in grown.items() if group == "ranks")
    busy_cores = max((load["throttled_s"] + used_s) / seconds, 1)
    return min((load["limited_s"] + load["throttled_s"] / busy_cores) / seconds, 1)


def _rank(rank: int, grown: Counter[str], seconds: float, last: Sample) -> RankLoad:
    return RankLoad(
        rank=rank,
        cpu_cores=grown["cpu_s"] / seconds,
        main_cpu_cores=grown["main_cpu_s"] / seconds,
        wait_share=min(grown["wait_s"] / seconds, 1),
        work_wait_share=min(grown["work_wait_s"] / seconds, 1),
        turn_wait_ms=1e3 * grown["wait_s"] / max(grown["turns"], 1),
        disk_share=min(grown["disk_s"] / seconds, 1),
        stopped_share=min(grown["stopped_s"] / seconds, 1),
        gpu=last.gpu_of_rank.get(rank),
    )


def _link(name: str, group: str, grown: Counter[str], seconds: float, last: Sample) -> LinkLoad:
    log_rate = grown["log_rate"] / grown["segments"] if grown["segments"] else 0
    return LinkLoad(
        name=name,
        kind="port" if group == "ports" else "interface",
        sent_gbit_s=grown["sent"] * 8e-9 / seconds,
        received_gbit_s=grown["received"] * 8e-9 / seconds,
        rated_gbit_s=last.rated_gbit_s.get(name),
        packets=round(grown["packets" if group == "ports" else "segments"]),
        lost_packets=round(max(grown["retransmits"] - grown["needless"], 0)),
        drops=round(grown["drops"]),
        path_gbit_s=math.exp(min(log_rate, 50)) * 8e-9 if log_rate else None,
        window_full_share=min(grown["window_full_s"] / seconds, 1),
        has_lasting_loss=_has_lasting_loss(grown, seconds),
    )


def _has_lasting_loss(grown: Counter[str], seconds: float) -> bool:
    return grown["lossy_s"] >= min(_LASTING_LOSS_S, seconds / 2)


def _peer(host: str, grown: Counter[str], seconds: float) -> PeerLoad:
    return PeerLoad(
        host=host,
        sent_gbit_s=grown["sent"] * 8e-9 / seconds,
        busy_share=min(grown["busy_s"] / seconds, 1),
        busy_polls=math.ceil(grown["busy_polls"]),
        packets=round(grown["segments"]),
        lost_packets=round(max(grown["retransmits"] - grown["needless"], 0)),
        has_lasting_loss=_has_lasting_loss(grown, seconds),
    )


def _gpu(index: str, grown: Counter[str]) -> GpuLoad:
    loaded_s = grown["loaded_s"] or 1
    return GpuLoad(
        index=index,
        loaded_s=grown["loaded_s"],
        clock_mhz=grown["mhz_s"] / loaded_s,
        heat_share=grown["heat_s"] / loaded_s,
        power_cap_share=grown["power_cap_s"] / loaded_s,
        hardware_slowdown_share=grown["hardware_slowdown_s"] / loaded_s,
        gen1_share=grown["gen1_s"] / loaded_s,
        narrow_share=grown["narrow_s"] / loaded_s,
    )
