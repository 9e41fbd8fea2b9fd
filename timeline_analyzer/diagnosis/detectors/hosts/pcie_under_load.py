"""A GPU whose PCIe link stays slow while it works. An idle GPU lowers its link, so only the samples can show this."""

from __future__ import annotations

from collections.abc import Iterator

from ....core.finding_ids import FindingId
from ....core.units import counted, format_names
from ...evidence import Evidence
from ...faults import Fault, Words

_LEAST_LOADED_S, _STAYS_SHARE = 5, 0.8


def detect_in_stretch(evidence: Evidence) -> Iterator[Fault]:
    loaded = [(host, gpu) for host in evidence.load for gpu in host.gpus if gpu.loaded_s >= _LEAST_LOADED_S]
    at_gen1 = [(host, gpu) for host, gpu in loaded if gpu.gen1_share >= _STAYS_SHARE]
    narrow = [(host, gpu) for host, gpu in loaded if gpu.narrow_share >= _STAYS_SHARE]
    if slow := at_gen1 or narrow:
        hosts = list(dict.fromkeys(host.host for host, _ in slow))
        state = "stays at Gen 1" if at_gen1 else "has fewer lanes than the GPU"
        yield Fault(
            id=FindingId.SLOW_PCIE,
            severity="warning" if at_gen1 else "note",
            facts=Words(
                summary=f"On {format_names(hosts)}, the PCIe link of {counted(len(slow), 'GPU')} {state} under load.",
                evidence=[
                    f"GPU {gpu.index} on {host.host}: in {gpu.gen1_share if at_gen1 else gpu.narrow_share:.0%} "
                    f"of {gpu.loaded_s:,.0f} s under load"
                    for host, gpu in slow[:4]
                ],
                advice="Check the slot's generation in the BIOS, and the slot or riser that the card sits in.",
            ),
            cause="under-load",
            ranks=[rank.rank for host, gpu in slow for rank in host.ranks if rank.gpu == gpu.index],
            hosts=hosts,
        )
