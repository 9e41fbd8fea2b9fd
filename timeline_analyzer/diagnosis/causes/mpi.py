"""Why MPI did not use RDMA. The first rule that fits wins, so the most specific come first."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace

from msgspec import Struct

from ...core.context import JobContext
from ...core.settings import Settings
from ...host_state.facts import HostFacts, are_on_roce
from ...logs.facts import Kind, LogFacts, quotes
from ...options.intent import rdma_requests
from ...options.receive_queues import PORTABLE_QUEUES, queue_problems
from ...options.values import component_allowed, component_named, is_on, mca_is_on
from ..transport.cures import DEVICE_ADVICE, MEMLOCK_ADVICE, PORT_ADVICE, QUEUES_ADVICE, Cause
from .verbs import hosts_of, symptom, verbs_cause

_UCX = Settings(mca={"pml": "ucx"})
_OPENIB = Settings(mca={"pml": "ob1", "btl": "self,vader,openib", "btl_openib_allow_ib": "1"})
# rdmacm refuses MPI_THREAD_MULTIPLE, which Horovod asks for, and needs a first queue of type P.
_FOR_RDMACM = Settings({"btl_openib_receive_queues": PORTABLE_QUEUES}, {"HOROVOD_MPI_THREADS_DISABLE": "1"})


class _Job(Struct, frozen=True):
    facts: LogFacts
    settings: Settings
    context: JobContext
    hosts: Sequence[HostFacts]

    def mca(self, name: str) -> str:
        return self.settings.mca.get(name, "")

    @property
    def is_under_ucx(self) -> bool:
        return bool(self.facts[Kind.UCX_LANES]) or "ucx" in self.facts.values(Kind.PML) or self.mca("pml") == "ucx"

    @property
    def has_ucx(self) -> bool | None:
        """Open MPI loads every PML that it has and that the settings allow."""
        loaded = self.facts.values(Kind.PML_LOADED)
        if "ucx" in loaded:
            return True
        return False if "ob1" in loaded and component_allowed(self.mca("pml"), "ucx") else None

    def way_to_rdma(self) -> tuple[str, Settings]:
        if self.has_ucx is not False:
            check = "" if self.has_ucx else " `ompi_info | grep ucx` shows whether it has that."
            return f"Let MPI use UCX.{check}", _UCX
        if (self.context.open_mpi or 0) >= 5:
            return "This Open MPI has neither UCX nor openib: install one that was built with UCX.", Settings()
        advice = "This Open MPI has no UCX, so let it use openib."
        return advice, _OPENIB | _FOR_RDMACM if are_on_roce(self.hosts) else _OPENIB


def mpi_cause(facts: LogFacts, context: JobContext, hosts: Sequence[HostFacts]) -> Cause | None:
    job = _Job(facts, context.settings | facts.settings, context, hosts)
    if lines := facts[Kind.MEMLOCK]:
        cause = symptom("memlock", "the locked-memory limit is too low", MEMLOCK_ADVICE, lines)
        return replace(cause, is_symptom=False)
    if job.is_under_ucx:
        return _ucx_restricted(job) or verbs_cause(facts, hosts, "mpi")
    stated = _switched_off(job) or _openib_refused(job) or verbs_cause(facts, hosts, "mpi")
    return stated or _openib_cannot_work(job) or _openib_unused(job)


def ucx_not_chosen(facts: LogFacts, context: JobContext, hosts: Sequence[HostFacts]) -> Cause | None:
    """What is left when the hosts are sound, and the log shows no fault: Open MPI never tried their RDMA."""
    job = _Job(facts, context.settings | facts.settings, context, hosts)
    lines = facts.with_value(Kind.PML, "ob1")
    if not lines or not hosts or not all(host.active_ports for host in hosts):
        return None
    advice, settings = job.way_to_rdma()
    clause = "Open MPI chose its ob1 PML, which made no use of the hosts' active RDMA ports"
    return Cause("ucx-not-chosen", clause, advice, quotes(lines, 1), settings)


def _ucx_restricted(job: _Job) -> Cause | None:
    for name in ("UCX_TLS", "UCX_NET_DEVICES"):
        value = job.settings.env.get(name, "all")
        only_excludes_others = value.startswith("^") and {"ib", "rc", "ud"}.isdisjoint(value[1:].split(","))
        if value != "all" and name not in rdma_requests(job.settings) and not only_excludes_others:
            advice = f"Remove {name}, or name an RDMA transport or device in it."
            return Cause("ucx-restricted", f"{name}={value} leaves RDMA out", advice, [], Settings(env={name: "all"}))
    return None


def _switched_off(job: _Job) -> Cause | None:
    btl, pml = job.mca("btl"), job.mca("pml")
    lacks_openib = (job.context.open_mpi or 0) >= 5 and not component_allowed(pml, "ucx")
    if (component_allowed(btl, "openib") and not lacks_openib) or component_named(pml, "ucx"):
        return None
    advice, settings = job.way_to_rdma()
    files = job.facts.pairs(Kind.MCA_FILE)
    if (pml, btl) == ("ob1", "^openib") or (job.context.launcher == "horovodrun" and pml == "ob1"):
        clause = "horovodrun's options (pml ob1, btl ^openib) switched off UCX and openib"
        advice = (
            "That is harmless while NCCL carries the gradients, but here MPI does. Let it use UCX; with horovodrun "
            'write --mpi-args="-x OMPI_MCA_pml=ucx", since a second -mca pml is refused.'
        )
    elif lacks_openib:
        clause = f"pml={pml} leaves UCX out, and Open MPI 5 has no openib"
    else:
        clause = f"btl={btl} leaves openib out"
        clause += "" if component_allowed(pml, "ucx") else f", and pml={pml} leaves UCX out"
    if names := [name for name in ("btl", "pml") if name in files]:
        clause += f". The file {files[names[0]]} sets {' and '.join(names)}"
    lines = quotes(job.facts.setting(Kind.MCA, "btl"), 1) + quotes(job.facts.setting(Kind.MCA, "pml"), 1)
    return Cause("mpi-rdma-off", clause, advice, lines, settings)


def _openib_refused(job: _Job) -> Cause | None:
    facts = job.facts
    if lines := facts[Kind.QUEUES_REJECTED]:
        return _bad_queues(quotes(lines, 1))
    if lines := facts[Kind.OPENIB_NO_CONNECTION_SCHEME]:
        cause = _cannot_connect(job, quotes(lines, 1) + quotes(facts[Kind.OPENIB_TRIED], 1))
        return replace(cause, hosts=hosts_of(lines))
    if lines := facts[Kind.PORT_DOWN]:
        return symptom("port-down", "no RDMA port is active", PORT_ADVICE, lines)
    if lines := facts[Kind.OPENIB_NOT_ALLOWED]:
        return _not_allowed(quotes(lines, 1))
    # A build with UCX does not say that it kept openib off. It prints only the general error.
    may_be_kept_off = not mca_is_on(job.mca("btl_openib_allow_ib")) and job.context.open_mpi != 3
    if may_be_kept_off and (lines := facts[Kind.OPENIB_INIT_FAILED]):
        cause = _not_allowed(quotes(lines, 1))
        return replace(cause, advice=f"{cause.advice} If the error stays, check `ibv_devinfo`.", is_symptom=True)
    return None


def _openib_cannot_work(job: _Job) -> Cause | None:
    """mpirun loses some help messages. The settings and the hosts' ports often show the same."""
    if not component_named(job.mca("btl"), "openib") or not job.hosts or not all(h.active_ports for h in job.hosts):
        return None
    queues = job.mca("btl_openib_receive_queues")
    suits_rdmacm = queues.startswith("P") and is_on(job.settings.env.get("HOROVOD_MPI_THREADS_DISABLE", ""))
    if job.facts[Kind.MPI_RDMA_PORT] or job.facts[Kind.OPENIB_INIT_FAILED]:
        return None  # it came further than any of these
    if problem := queues and next(queue_problems(queues, job.settings.mca), None):
        cause = _bad_queues([problem])
    elif are_on_roce(job.hosts) and not suits_rdmacm:
        cause = _cannot_connect(job, ["the hosts' RDMA ports are Ethernet ones"])
    elif not are_on_roce(job.hosts) and job.context.open_mpi == 4 and not mca_is_on(job.mca("btl_openib_allow_ib")):
        cause = _not_allowed(["btl_openib_allow_ib is not set"])
    else:
        return None
    return replace(cause, is_symptom=True)


def _bad_queues(evidence: list[str]) -> Cause:
    clause, advice = "openib rejected btl_openib_receive_queues", f"{QUEUES_ADVICE} The value below works."
    return Cause("queues-rejected", clause, advice, evidence, Settings({"btl_openib_receive_queues": PORTABLE_QUEUES}))


def _not_allowed(evidence: list[str]) -> Cause:
    advice = "Use UCX (--mca pml ucx) if Open MPI was built with it, or allow openib."
    return Cause("openib-not-allowed", "Open MPI 4 keeps openib off InfiniBand ports", advice, evidence, _OPENIB)


def _cannot_connect(job: _Job, evidence: list[str]) -> Cause:
    advice, settings = _way_to_connect(job)
    return Cause("no-connection-scheme", "openib has no way to connect on this port", advice, evidence, settings)


def _way_to_connect(job: _Job) -> tuple[str, Settings]:
    """On RoCE and iWARP, openib connects only through rdmacm, which some builds lack."""
    has_rdmacm = any("rdmacm" in names for names in job.facts.values(Kind.OPENIB_TRIED))
    if has_rdmacm or (job.has_ucx is False and not job.facts[Kind.OPENIB_TRIED]):
        advice = (
            "On RoCE and iWARP it needs rdmacm. That needs a first receive queue of type P, and MPI without threads, "
            "so your script must not use mpi4py beside Horovod. UCX (--mca pml ucx) needs neither. To keep openib:"
        )
        return advice, _FOR_RDMACM
    if job.has_ucx is False:
        return "This Open MPI has neither rdmacm nor UCX: install one that was built with UCX.", Settings()
    lacks = "which this Open MPI lacks" if job.facts[Kind.OPENIB_TRIED] else "which many builds of Open MPI lack"
    return f"On RoCE and iWARP it needs rdmacm, {lacks}. Let MPI use UCX instead.", _UCX


def _openib_unused(job: _Job) -> Cause | None:
    if lines := job.facts[Kind.OPENIB_INIT_FAILED]:
        return symptom("device-unusable", "the RDMA device could not be opened", DEVICE_ADVICE, lines)
    if lines := job.facts[Kind.OPENIB_UNUSED]:
        advice = f"{DEVICE_ADVICE} Leave tcp out of the btl list, so that a failure stops the job."
        return replace(symptom("no-device", "openib found no usable RDMA port", advice, lines), settings=_OPENIB)
    return None
