"""What is known of a slow link, and the words for that."""

from __future__ import annotations

from collections.abc import Iterator

from msgspec import Struct

from ....core.libraries import when_sharded
from ....core.transport import Carrier
from ....core.units import counted, format_bytes, format_gbit_s, format_ms, format_names, format_ranks
from ....recording.collective_kinds import OPERATIONS
from ....recording.roles import DATA, EXPERT, PIPELINE, ROLES, TENSOR
from ...bandwidth import link_class
from ...faults import Words
from ...job import Job
from ...link_place import LinkPlace
from ...load.link_state import FULL_SHARE, Judged

_CARGO = {DATA: "gradients", PIPELINE: "activations", TENSOR: "activations", EXPERT: "tokens"}


class Cargo(Struct, frozen=True, kw_only=True):
    """What travels over the link in a step."""

    operation: int  # the most frequent one, or that of the program's own calls
    own_calls_ms: float | None  # only where the program's own blocking calls cost most
    gradient_bytes: float
    gbit_s: float | None
    is_mpi_stage: bool  # of a hierarchical collective

    def sentence(self, verdict: str, job: Job) -> str:
        calls, size = f"{OPERATIONS[self.operation].lower()} calls", format_bytes(self.gradient_bytes)
        if self.own_calls_ms:
            return f"{verdict}: the program waits {format_ms(self.own_calls_ms)} per step for its own {calls}."
        if not self.gradient_bytes:
            return f"{verdict} for the job's {calls}."
        if self.gbit_s is None:
            return f"{verdict} for {size} of gradients per step."
        stage = " in the MPI stage" if self.is_mpi_stage else ""
        return f"{verdict}: {job.in_each_step}, {size} of gradients travel at {format_gbit_s(self.gbit_s)}{stage}."


class Doubts(Struct, frozen=True, kw_only=True):
    """Why the cost may be another. A figure is None where it is too small to matter."""

    may_poll: bool
    hidden_ms: float | None
    slowing_ms: float | None
    late_input_ms: float | None
    may_go_on: bool

    def lines(self) -> Iterator[str]:
        if self.may_poll:
            yield "the cost is higher if MPI's polling takes cores from compute; a timeline does not show that"
        if self.hidden_ms:
            yield f"the profiler slows the compute, which may hide {format_ms(self.hidden_ms)} of the transfers"
        if self.slowing_ms:
            yield f"the transfers may make the compute beside them up to {format_ms(self.slowing_ms)} longer"
        if self.late_input_ms:
            yield f"for {format_ms(self.late_input_ms)}, the GPU also waits for its DataLoader, so cure that first"
        if self.may_go_on:
            yield "the cost is lower if the program keeps computing during its own collective calls"


class Gains(Struct, frozen=True):
    """Of the ways to send less. Each is None where it would not pay."""

    fp16_ms: float | None = None
    accumulation_share: float | None = None
    buckets_ms: float | None = None

    def sentences(self, job: Job, is_sharded: bool) -> Iterator[str]:
        framework = when_sharded(job.context.framework, is_sharded)
        if self.fp16_ms:
            yield f"With {framework.compression}, a step would be about {format_ms(self.fp16_ms)} shorter."
        if self.accumulation_share and framework.accumulation:
            yield f"With {framework.accumulation}, throughput would rise by about {self.accumulation_share:.0%}."
        if self.buckets_ms:
            yield f"Lower {framework.bucket_setting}, and a step would be up to {format_ms(self.buckets_ms)} shorter."
        if framework.sending_less:
            yield framework.sending_less


class SlowLink(Struct, frozen=True, kw_only=True):
    cargo: Cargo | LinkPlace  # the second in a job with several groups
    ranks: list[int]  # whose link is slower than the others'
    is_placed: bool  # `counters` names the hosts whose link is slower than the others
    is_inside_host: bool
    is_sharded: bool
    carrier: Carrier | None
    counters: Judged | None
    may_have_idle_ports: bool

    gbit_s: float | None
    rated_gbit_s: float | None
    follows_size: bool

    # In a step:
    transfers_ms: float
    exposed_ms: float
    exit_ms: float | None  # the wait for ranks that leave the transfers later
    at_full_rate_ms: float | None  # what the rated speed would gain
    overlapping_share: float | None  # the transfers' share of it, where they seem to cost little
    doubts: Doubts
    gains: Gains

    def words(self, job: Job) -> Words:
        lines = [*(self.counters.evidence if self.counters else ()), *self._figures(), *self.doubts.lines()]
        if self.overlapping_share is not None and not self.is_placed:
            summary = (
                f"Transfers run for {self.overlapping_share:.0%} of the step. "
                "They seem to overlap with compute, but may still cost time."
            )
            return Words(summary, lines, "`hvd-timeline scale` measures the whole loss, by running each host alone.")
        gains = [] if self.is_placed else self.gains.sentences(job, self.is_sharded)
        advice = " ".join([self._advice(job), *gains])
        return Words(self._summary(job), lines, advice)

    @property
    def _is_lossy(self) -> bool:
        return self.counters is not None and self.counters.state == "lossy"

    def _summary(self, job: Job) -> str:
        verdict = self.counters.words if self.counters and not self._is_lossy else "The link is too slow"
        if self.is_inside_host:
            verdict = "Transfers inside the host are too slow"
        if isinstance(self.cargo, LinkPlace) and self.is_placed and not self._is_lossy:
            summary = f"{verdict}. {_placed('It is too slow', self.cargo, self.is_sharded, job)}"
        elif isinstance(self.cargo, LinkPlace):
            summary = _placed(verdict, self.cargo, self.is_sharded, job)
        elif self.is_placed and not self._is_lossy:
            summary = f"{verdict}. {self.cargo.sentence('That slows all transfers', job)}"
        else:
            summary = self.cargo.sentence(verdict, job)
        return f"{summary} {self.counters.words}" if self.counters and self._is_lossy else summary

    def _figures(self) -> Iterator[str]:
        transfers, exposed = format_ms(self.transfers_ms), format_ms(self.exposed_ms)
        yield f"transfers take {transfers} per step, and the program waits for {exposed} of that"
        if self.exit_ms:
            added = format_ms(self.exit_ms)
            yield f"other ranks finish these transfers after rank 0, and waiting for them adds {added}"
        if self.follows_size:
            yield "larger collectives take longer, which points to the link and not to a slow rank"
        if isinstance(self.cargo, LinkPlace) and self.cargo.siblings_gbit_s:
            yield f"the other groups of that kind reach {format_gbit_s(self.cargo.siblings_gbit_s)}"
        if self.is_placed:
            return
        if self.gbit_s and self.rated_gbit_s:
            yield self._against_the_rating(self.gbit_s, self.rated_gbit_s)
        elif self.gbit_s and not self.is_inside_host:
            yield f"this rate is typical of {link_class(self.gbit_s)}"

    def _against_the_rating(self, gbit_s: float, rated_gbit_s: float) -> str:
        subject = "these transfers" if isinstance(self.cargo, LinkPlace) else "the gradients"
        line = f"{subject} travel at {gbit_s / rated_gbit_s:.1%} of the link's {format_gbit_s(rated_gbit_s)}"
        if self.at_full_rate_ms:
            line += f"; at the full rate, the step would be {format_ms(self.at_full_rate_ms)} shorter"
        return line

    def _advice(self, job: Job) -> str:
        meter = job.context.framework.link_meter
        if self.is_inside_host and self.carrier == "gloo":
            return "Gloo uses TCP even inside a host. Check that the host has a core to spare for each rank."
        if self.is_inside_host:
            return "Check PCIe links and peer-to-peer access (`hvd-timeline doctor`)."
        if self.is_placed and self.counters:
            return self.counters.advice
        if isinstance(self.cargo, LinkPlace) and self.ranks and not self._is_lossy:
            whose = format_names(self.cargo.hosts) or format_ranks(self.ranks)
            return f"Compare the link of {whose} with the others': `hvd-timeline doctor` measures each."
        if self.counters:
            return self.counters.advice or self._by_its_use(meter, is_full=self.counters.state == "full")
        if not job.context.ranks:
            return "Give --ranks, so that the link's rate can be worked out."
        if not self.gbit_s:
            return f"Measure the link with {meter}, and check that the job uses the fastest one."
        if not self.rated_gbit_s:
            check = f"Check whether the hosts have a faster link: {meter} measures their links."
            return f"{check} If you know the rate, give --link."
        return self._by_its_use(meter, is_full=self.gbit_s >= FULL_SHARE * self.rated_gbit_s)

    def _by_its_use(self, meter: str, is_full: bool) -> str:
        if not is_full:
            return f"Measure the link with {meter}. Then run `hvd-timeline tune --out DIR -- COMMAND`."
        if self.may_have_idle_ports:
            return "That fills one port, but the hosts have several. Check that the job uses all of them."
        return "No option can speed up a full link. Send fewer bytes, or get a faster link."


def _placed(verdict: str, place: LinkPlace, is_sharded: bool, job: Job) -> str:
    first, kind = place.groups[0], f"{ROLES[place.role]} " if place.role in _CARGO else ""
    whom = f"the {kind}group of {format_ranks(first.ranks)}"
    if first.is_one_way:
        whom = f"the sends from rank {first.ranks[0]} to rank {first.ranks[-1]}"
    if len(place.groups) > 1:
        whom += f", and {counted(len(place.groups) - 1, 'more such link' if first.is_one_way else 'more such group')}"
    where = f", on {format_names(place.hosts)}" if place.hosts else ""
    if not place.gbit_s:
        return f"{verdict} for {whom}{where}."
    cargo = _CARGO.get(place.role) or f"{OPERATIONS[place.operation].lower()} calls"
    if place.role == DATA and is_sharded:
        cargo = "weights and gradients"
    figures = f"{format_bytes(place.bytes_per_step)} of {cargo} travel there at {format_gbit_s(place.gbit_s)}"
    return f"{verdict} for {whom}{where}. {job.in_each_step.capitalize()}, {figures}."
