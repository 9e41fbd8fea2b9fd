"""What each answer of a forecast takes for granted."""

from __future__ import annotations

from collections.abc import Iterator

from ..core.units import counted, format_gbit_s, format_ms
from ..diagnosis.evidence import Evidence
from ..replay.model import Replay
from .question import Question

# A link that is faster than this is taken for RDMA, where nothing says which it is.
_FASTEST_TCP_GBIT_S = 30


def is_mpi_over_tcp(question: Question, evidence: Evidence, replay: Replay) -> bool:
    transport, gbit_s = evidence.transport, question.bus_gbit_s or replay.link.gbit_s or 0
    is_tcp = transport.verdict == "tcp" or (transport.verdict != "rdma" and gbit_s <= _FASTEST_TCP_GBIT_S)
    return transport.carrier == "mpi" and is_tcp


def assumptions(question: Question, evidence: Evidence, replay: Replay) -> Iterator[str]:
    if question.hosts:
        yield from _about_hosts(question, evidence, replay)
    if question.bandwidth_factor or question.bus_gbit_s:
        yield from _about_bandwidth(evidence, replay)
    if question.fp16:
        rows = replay.table.own
        if (rows.fp16_bytes >= rows.bytes)[rows.is_gradient].all():
            yield "The gradients are fp16 already, so nothing changes."
        else:
            yield "Gradients are cast to fp16 at no cost. Other tensors keep their size. Accuracy is not modelled."
    if question.accumulate:
        yield (
            "A step is that many of the recorded passes, and one exchange of gradients. "
            "The batch grows with it, which may need another learning rate."
        )
    if question.cycle_ms is not None:
        cycle = replay.table.cycle
        known = "is taken to be" if cycle.source in ("default", "period") else "was"
        yield f"The recorded cycle {known} {format_ms(cycle.length_us / 1e3)}."
        yield "The cycle changes neither the number of fused collectives, nor the CPU time that Horovod takes."
    if question.no_late_ranks:
        usual = "the mean of its stage's ranks that are not slow" if replay.table.shows_work else "the quickest one"
        yield f"Every rank is as quick as {usual}."
    if question.microbatches and replay.table.pipeline:
        yield f"The batch keeps its size. The recording cuts it into {replay.table.pipeline.microbatches}."
        yield "A sample takes as long in a small micro-batch as in a large one. On a GPU it takes longer."
    if question.balances_stages:
        yield "The stages' forward and backward work can be shared out evenly. Whole layers may not allow that."


def _about_bandwidth(evidence: Evidence, replay: Replay) -> Iterator[str]:
    if replay.link.gbit_s and replay.link.rate_is_known:
        yield f"Without its latency, the link's bus bandwidth is {format_gbit_s(replay.link.gbit_s)}."
        yield "Latency stays as it is."
        if not replay.link.leaves_host.all():
            yield "Groups that stay inside a host keep their rate."
    else:
        yield "The timeline lacks the size of the collectives that take longest. Their time changes by the same factor."
    if any(fault.cause is None for fault in evidence.transfer_faults):
        yield "The transfers' time is the link's. If it is a slow peer's, a faster link changes nothing."


def _about_hosts(question: Question, evidence: Evidence, replay: Replay) -> Iterator[str]:
    ranks = evidence.context.ranks or 0
    if replay.hosts:
        yield f"The recording has {counted(ranks, 'rank')} on {counted(replay.hosts, 'host')}."
    else:
        yield (
            f"The recording's {counted(ranks, 'rank')} ran on a host each. "
            "The timeline does not show that: if it is wrong, give --ranks-per-host."
        )
    yield "Each new host is like the old ones, and each rank keeps its batch size."
    if not replay.table.grows_with_hosts.all():
        yield "New hosts add copies of the model. Only the data groups grow, and the other groups keep their size."
    if replay.table.gathers_weights:
        yield "Every allgather collects sharded weights, so its result keeps its size."
    yield "Bytes grow as each collective's algorithm needs, and latency grows as in a tree."
    if is_mpi_over_tcp(question, evidence, replay):
        yield "MPI over TCP uses its link less well on more than two ranks. It sends least if they are a power of two."
    yield "At the top of the range, latency grows as in a ring, and the link loses a third of its rate."
    if not replay.link.usual_latency_us:
        yield "No collective was small enough to show the latency, so it counts as 0. Large jobs will be slower."
    yield "Congestion and new stragglers are not modelled. Both grow with the job, and can make it slower still."
