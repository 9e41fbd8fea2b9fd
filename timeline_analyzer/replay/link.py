"""Fits a latency and a bandwidth to a recording, and splits each collective's time between them."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np

from ..recording.collectives import SMALL_BYTES, Collectives
from ..recording.columns import Array
from ..recording.grouped import group_count, group_quantile, members_of_each
from ..recording.table import StepTable

# The best rate is the one that this share of the bytes reached. A few spans are always recorded too short.
_BEST_SHARE = 0.2
# Of one collective's time, this many usual latencies count as latency, or this long if that is more.
_MOST_LATENCIES, _JITTER_US = 3, 2_000
# What a place takes in all but this share of the steps is steady, and so is no jitter.
_STEADY_QUANTILE, _FEWEST_STEPS = 0.05, 3
# Steady delays are blamed on a peer from this share of the transfers' time. Below it, the fit may just be rough.
_PEER_SHARE = 0.25
# Duration follows size if this share of the collectives, or of their time, is within half of the fitted time,
# and the largest of them is this many times the smallest.
_FITTING_SHARE, _SIZE_RATIO = 0.6, 2


@dataclass(frozen=True)
class Link:
    """For each row, `latency_us + wire_us + peer_wait_us` is the table's `link_us`."""

    sent_bytes: Array
    latency_us: Array
    wire_us: Array  # the part that more bandwidth would shorten
    usual_wire_us: Array  # the same at the rate of a usual step
    peer_wait_us: Array
    usual_latency_us: float  # 0 if no collective was small enough to show it
    leaves_host: Array  # where the recording does not tell groups apart by that, every collective counts
    gbit_s: float | None  # of those collectives; None if none has a known size
    group_gbit_s: Array  # each group's own, or NaN
    best_gbit_s: float | None
    rate_is_known: bool  # most of the time went to collectives of a known size
    follows_size: bool  # on a GPU stream, only this proves that the time went to the link


def fit_link(table: StepTable, hosts: int | None) -> Link:
    """Say that 1 kB takes 0.2 ms, and 10 MB take 80.2 ms. Then the latency is 0.2 ms, and the rate is 1 Gbit/s.

    If another collective of 1 MB takes 50 ms in every step, 8.2 ms of that are the link's.
    The other 41.8 ms are a wait for a peer. But where all ranks are known to have been ready, they are the link's too.
    """
    rows = table.collectives
    sent_bytes = rows.bus_bytes(hosts).astype(np.float32)
    best_us_per_byte = _best_us_per_byte(rows, sent_bytes)
    usual_latency_us = _usual_latency_us(rows, sent_bytes * best_us_per_byte)
    peer_wait_us, follows_size = _peer_waits(rows, sent_bytes * best_us_per_byte, usual_latency_us)
    peer_wait_us *= not table.shows_work  # in traces, a collective without all its ranks proves nothing
    own_us = rows.link_us - peer_wait_us

    is_sized = sent_bytes > 0
    beyond_latency_us = np.maximum(own_us - usual_latency_us, 0)
    usual_wire_us = np.zeros(len(rows), np.float32)
    for own in _rows_of_each_link(table):
        rate = _usual_us_per_byte(rows.bytes[own], rows.step[own], sent_bytes[own], beyond_latency_us[own])
        usual_wire_us[own] = sent_bytes[own] * rate
    usual_wire_us[~is_sized] = group_quantile(rows.place[~is_sized], beyond_latency_us[~is_sized], 0.5)

    latency_share = usual_latency_us / np.maximum(usual_latency_us + usual_wire_us, 1)
    latency_us = np.minimum(own_us * latency_share, max(_MOST_LATENCIES * usual_latency_us, _JITTER_US))
    wire_us = own_us - latency_us
    is_inside = np.array([len(group.hosts) == 1 for group in table.groups])[rows.group]
    leaves_host = ~is_inside | is_inside.all()
    between_hosts_us = float(wire_us[is_sized & leaves_host].sum(dtype=np.float64))
    gbit_s = _gbit_s(between_hosts_us / max(float(sent_bytes[leaves_host].sum()), 1))
    group_gbit_s = np.full(len(table.groups), gbit_s or np.nan)
    if table.shows_work:
        group_us, group_bytes = (np.bincount(rows.group, part, len(table.groups)) for part in (wire_us, sent_bytes))
        np.divide(8e-3 * group_bytes, group_us, out=group_gbit_s, where=(group_bytes > 0) & (group_us > 0))
    return Link(
        sent_bytes=sent_bytes,
        latency_us=latency_us,
        wire_us=wire_us,
        usual_wire_us=usual_wire_us,
        peer_wait_us=peer_wait_us,
        usual_latency_us=usual_latency_us,
        leaves_host=leaves_host,
        gbit_s=gbit_s,
        group_gbit_s=group_gbit_s,
        best_gbit_s=_gbit_s(best_us_per_byte),
        rate_is_known=bool(own_us[is_sized].sum() >= own_us.sum() / 2),
        follows_size=follows_size,
    )


def _rows_of_each_link(table: StepTable) -> list[Array] | list[slice]:
    """Groups use different links, such as NVLink and a fabric. One rank's view shows only that rank's."""
    if not table.shows_work:
        return [slice(None)]
    return members_of_each(table.collectives.group)


def _gbit_s(us_per_byte: float) -> float | None:
    return 8e-3 / us_per_byte if us_per_byte > 0 else None


def _best_us_per_byte(rows: Collectives, sent_bytes: Array) -> float:
    large = np.flatnonzero(rows.bytes > SMALL_BYTES)
    if not len(large):
        return 0
    us_per_byte = rows.link_us[large] / sent_bytes[large]
    order = np.argsort(us_per_byte)
    bytes_so_far = np.cumsum(sent_bytes[large][order], dtype=np.float64)
    return float(us_per_byte[order[np.searchsorted(bytes_so_far, _BEST_SHARE * bytes_so_far[-1])]])


def _usual_us_per_byte(size: Array, step: Array, sent_bytes: Array, wire_us: Array) -> float:
    """Of the median step. Where all collectives are small, jitter would swamp that, so the median one counts."""
    is_large = size > SMALL_BYTES
    if not is_large.any():
        is_largest = size >= max(np.quantile(size, 0.75), 1)
        return float(np.median(wire_us[is_largest] / sent_bytes[is_largest])) if is_largest.any() else 0
    step_bytes, step_us = np.bincount(step, sent_bytes * is_large), np.bincount(step, wire_us * is_large)
    return float(np.median(step_us[step_bytes > 0] / step_bytes[step_bytes > 0]))


def _usual_latency_us(rows: Collectives, best_wire_us: Array) -> float:
    is_small = (rows.bytes > 0) & (rows.bytes <= SMALL_BYTES)
    if not is_small.any():
        return 0
    is_smallest = is_small & (rows.bytes <= np.quantile(rows.bytes[is_small], 0.25))
    # On a stream, many of them may have waited for a peer.
    quantile = 0.5 if rows.all_were_ready[is_smallest].all() else 0.25
    return max(float(np.quantile((rows.link_us - best_wire_us)[is_smallest], quantile)), 0)


def _peer_waits(rows: Collectives, best_wire_us: Array, latency_us: float) -> tuple[Array, bool]:
    """Each row's wait for a peer, and whether duration follows size.

    A slow peer delays the same places in every step. A link that jitters lets each place through at times.
    """
    peer_wait_us = np.zeros(len(rows), np.float32)
    chosen = np.flatnonzero(~rows.all_were_ready & (rows.bytes > 0))
    if not len(chosen):
        return peer_wait_us, False
    place, wire_us, link_us = rows.place[chosen], best_wire_us[chosen], rows.link_us[chosen]
    fitted_us = wire_us + latency_us
    steady_excess_us = group_quantile(place, link_us - fitted_us, _STEADY_QUANTILE)
    is_known = group_count(place) >= min(_FEWEST_STEPS, int(rows.step[-1]) + 1)

    total_us = rows.link_us.sum(dtype=np.float64)
    waits_us = np.where(is_known & (steady_excess_us > fitted_us), np.maximum(link_us - fitted_us, 0), 0)
    if waits_us.sum(dtype=np.float64) >= _PEER_SHARE * total_us:
        peer_wait_us[chosen] = waits_us

    tells_rate = wire_us > 2 * latency_us
    fits = tells_rate & (np.abs(steady_excess_us) < fitted_us / 2)
    if not fits.any() or link_us.sum(dtype=np.float64) < total_us / 2:
        return peer_wait_us, False
    smallest_us, largest_us = np.quantile(wire_us[fits], [0.05, 0.95])
    mostly_fits = max(fits.sum() / tells_rate.sum(), link_us[fits].sum() / total_us) >= _FITTING_SHARE
    return peer_wait_us, bool(mostly_fits and largest_us >= _SIZE_RATIO * smallest_us)
