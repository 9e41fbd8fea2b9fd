"""A job on TCP that uses a slower interface than its hosts share."""

from __future__ import annotations

from collections.abc import Iterator

from msgspec import Struct

from ....core.finding_ids import FindingId
from ....core.settings import Settings
from ....core.units import format_gbit_s
from ....host_state.networks import Network, shared_networks
from ....replay.scenario import Scenario
from ...checks.links import FASTER_FACTOR
from ...evidence import Evidence
from ...faults import Cure, Fault, Words
from ...job import Job
from ...pricing import is_large
from ...transport.paths import interface_advice, interface_settings, interfaces_in_use

# A virtual or throttled interface is rated far above its speed. Under both of these, its rating is not believed.
_BELIEVED_SHARE, _BELIEVED_GBIT_S = 0.1, 1.0


class FasterInterface(Struct, frozen=True):
    used: Network
    idle: Network
    used_gbit_s: float
    is_rated: bool  # otherwise that rate is the best that the job reached
    settings: Settings  # that move the job to the idle one

    def words(self, job: Job) -> Words:
        advice = interface_advice(self.idle, self.settings, job.context)
        is_faster, runs_at = ("is faster", "is rated at") if self.is_rated else ("may be faster", "reaches only")
        return Words(
            summary=f"The job uses {self.used}, but its hosts also share {self.idle}, which {is_faster}.",
            evidence=[
                f"{self.used} {runs_at} {format_gbit_s(self.used_gbit_s)}",
                f"{self.idle} is rated at {format_gbit_s(_rated_gbit_s(self.idle))}",
            ],
            advice=advice if self.is_rated else f"{job.context.framework.link_meter} measures both. {advice}",
            settings=self.settings,
        )


def detect_in_stretch(evidence: Evidence) -> Iterator[Fault]:
    facts, context, transport, replay = evidence.facts, evidence.context, evidence.transport, evidence.replay
    if transport.fallback:
        return  # RDMA is the cure
    in_use = {host.name: interfaces_in_use(host, transport, facts, context) for host in evidence.hosts}
    networks = shared_networks(evidence.hosts)
    used = [network for network in networks if any(network.has(*entry) for entry in in_use.items())]
    if not used:
        return
    slowest = min(used, key=_rated_gbit_s)
    fastest = max(networks, key=lambda network: (_rated_gbit_s(network), network not in used))
    slow_gbit_s, is_rated = _rated_gbit_s(slowest), True
    if not slow_gbit_s or _rated_gbit_s(fastest) < FASTER_FACTOR * slow_gbit_s:
        slow_gbit_s, is_rated = _throttled_gbit_s(evidence, fastest) if fastest not in used else 0, False
    if not slow_gbit_s:
        return

    settings = interface_settings(fastest, transport.carrier, facts, context)
    faster = Scenario(bandwidth_factor=_rated_gbit_s(fastest) / slow_gbit_s)
    is_hidden = replay is not None and not is_large(replay.saved_ms(faster), replay)
    if is_rated or not is_hidden:
        yield Fault(
            id=FindingId.FASTER_INTERFACE,
            severity="note" if replay else "warning",
            facts=FasterInterface(slowest, fastest, slow_gbit_s, is_rated, settings),
            cause=None if is_rated else "below-its-rate",
            cure=Cure(faster, is_suspicion=not is_rated) if replay and not is_hidden else None,
            is_hidden=is_hidden,
        )


def _rated_gbit_s(network: Network) -> float:
    return network.gbit_s or 0


def _throttled_gbit_s(evidence: Evidence, idle: Network) -> float:
    """The best rate that the job reached, if that is far below any that the idle network should give. Otherwise 0."""
    if evidence.slow_paths:  # the interface is slow only on some hosts
        return 0
    best_gbit_s = evidence.replay.link.best_gbit_s if evidence.replay else None
    limit_gbit_s = min(_BELIEVED_SHARE * _rated_gbit_s(idle), _BELIEVED_GBIT_S)
    return best_gbit_s if best_gbit_s and best_gbit_s < limit_gbit_s else 0
