"""Why transfers lengthen the step: the link, a slow peer, or stalls now and then."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Literal

import numpy as np

from ..host_state.slow_paths import SlowPaths
from ..replay.model import Estimate, Replay
from ..replay.scenario import Loss, Scenario, without
from .pricing import WARNING_SHARE, is_large, may_be_large

# A cause is named if it accounts for at least this share of what the transfers cost.
_MOST_SHARE = 0.5

Cause = Literal["link", "peer", "sporadic"] | None


@dataclass(frozen=True)
class TransferFault:
    cause: Cause  # None: the recording cannot tell the link from a peer
    cure: Scenario
    cost: Estimate


def find_transfer_faults(replay: Replay, paths: SlowPaths | None = None) -> list[TransferFault]:
    """No fault, one, or a slow link beside a slow peer. A host's bad link is one even while it costs little."""
    faults = _costly_faults(replay, has_slow_paths=paths is not None and paths.measure == "rate")
    if paths and paths.is_grave and all(fault.cause != "link" for fault in faults):
        link = TransferFault("link", without(Loss.LINK), replay.saving(without(Loss.LINK)))
        return [link, *(fault for fault in faults if fault.cause)]
    return faults


def _costly_faults(replay: Replay, has_slow_paths: bool) -> list[TransferFault]:
    """`has_slow_paths` says that the samples have proved a link."""
    rows = replay.table.collectives
    both = without(Loss.LINK, Loss.SLOW_PEER)
    total = replay.saving(both)

    def fault(cause: Cause, cure: Scenario) -> TransferFault:
        return TransferFault(cause, cure, replay.saving(cure))

    if rows.ranks.max() == 1 or not may_be_large(total, replay):
        return []
    if replay.table.lacks_ranks and not has_slow_paths:
        return [fault(None, both)]
    stalls_ms = replay.saved_ms(without(Loss.STALLS))
    is_slow_anyway = total.ms - stalls_ms >= WARNING_SHARE * replay.table.mean_ms
    if is_large(total.ms, replay) and stalls_ms > _MOST_SHARE * total.ms and not (is_slow_anyway or has_slow_paths):
        return [fault("sporadic", without(Loss.STALLS))]

    is_mostly_peer = replay.saved_ms(without(Loss.SLOW_PEER)) > _MOST_SHARE * total.ms
    if not has_slow_paths and not _link_is_proved(replay, total):
        return [fault("peer" if is_mostly_peer else None, both)]
    faults = [fault("link", without(Loss.LINK))]
    # The stages inside a host always take some time, so they count only where they cost most.
    if is_mostly_peer or replay.link.peer_wait_us.any():
        faults.append(fault("peer", without(Loss.SLOW_PEER)))
    faults = [found for found in faults if may_be_large(found.cost, replay)]
    if len(faults) == 1 and faults[0].cause == "peer":
        return [fault("peer", both)]
    return faults or [fault(None, both)]


def _link_is_proved(replay: Replay, total: Estimate) -> bool:
    """Unless all ranks are known to have been ready, a transfer's time may be a wait for a peer.

    Then the link is to blame if duration follows size, and the link is too slow even at the best rate that it showed.
    """
    rows, link = replay.table.collectives, replay.link
    if rows.link_us[rows.all_were_ready].sum(dtype=np.float64) >= _MOST_SHARE * rows.link_us.sum(dtype=np.float64):
        return True
    if not link.follows_size:
        return False
    at_best_rate = Scenario(without=frozenset({Loss.SLOW_PEER}), bus_gbit_s=link.best_gbit_s)
    cost_at_best_ms = total.ms - replay.saved_ms(at_best_rate)
    return cost_at_best_ms >= min(_MOST_SHARE * total.ms, WARNING_SHARE * replay.table.mean_ms)
