"""`doctor`'s work: start the probe as the job would be started, and judge what it reports."""

from __future__ import annotations

import contextlib
import tempfile
import threading
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field, replace
from datetime import datetime, timezone
from pathlib import Path
from typing import Any

from ..core.context import JobContext
from ..core.errors import InputError
from ..core.finding_ids import FindingId
from ..core.findings import SEVERITIES, Finding
from ..core.frameworks import HOROVOD, PYTORCH
from ..core.settings import Settings
from ..core.transport import Carrier, Transport
from ..core.units import format_names
from ..diagnosis.causes.fallback import FINDING_OF_CAUSE
from ..diagnosis.checks.hosts import host_faults
from ..diagnosis.checks.interfaces import InterfaceRate, interface_findings
from ..diagnosis.checks.links import JudgedLinks, Link, best_of_each_path, link_findings
from ..diagnosis.checks.properties import differences
from ..diagnosis.checks.speeds import Speed, best_of_each, speed_findings
from ..diagnosis.detectors.failure import no_transport
from ..diagnosis.detectors.transport import tcp_fallback
from ..diagnosis.evidence import Evidence
from ..diagnosis.faults import Fault
from ..diagnosis.merge import without_repeated_causes
from ..diagnosis.transport.counters import judge_counters
from ..diagnosis.transport.verdict import judge_transport
from ..diagnosis.wording import word
from ..host_state.facts import HostFacts, read_host, with_host_facts
from ..host_state.probe_output import ProbeOutput
from ..jobs.planning.plan import RecordOptions
from ..jobs.remote.survey import Checks, is_probed_with_gloo, survey_this_host
from ..launchers.launch import Launch
from ..launchers.mpi.openmpi import major_version_of
from ..launchers.pytorch.torchrun import Torchrun
from ..logs.blocks import line_blocks
from ..logs.prefixes import Splitter
from ..logs.reader import read_logs
from ..store.run import LOG
from ..store.run_parts import parts_in
from ..streams import Source
from .results.measuring import log_tail
from .team import Alone, Job
from .trials import Interrupted

# Importing Horovod's framework, which takes minutes on a busy host, then a few seconds for each round of pairs.
_BASE_TIMEOUT_S, _TIMEOUT_PER_HOST_S = 600, 20
_PROGRESS_S = 0.2


@dataclass(frozen=True)
class Checkup:
    hosts: list[HostFacts]
    links: list[Link]
    transport: Transport | None  # MPI's, between the hosts
    findings: list[Finding]
    launcher: str | None = None
    interfaces: list[InterfaceRate] = field(default_factory=list)
    speeds: list[Speed] = field(default_factory=list)
    carrier: str | None = None  # of the links' bytes: mpi, gloo or tcp
    least_gbit_s: float | None = None  # a link is called slow under this rate, if all hosts have one kind of card
    time: str = field(default_factory=lambda: datetime.now(timezone.utc).isoformat(timespec="seconds"))


def check_this_host() -> Checkup:
    output = survey_this_host()
    if not output.hosts:
        raise InputError(f"the probe gave no answer: {'; '.join(output.problems)}")
    hosts, speeds = list(map(read_host, output.hosts)), _speeds(output)
    findings = [*map(word, host_faults(hosts)), *speed_findings(speeds)]
    return Checkup(hosts, [], None, _gravest_first(findings), speeds=speeds)


def usual_timeout_s(launch: Launch) -> float:
    return _BASE_TIMEOUT_S + _TIMEOUT_PER_HOST_S * len(launch.hosts())


def check_hosts(launch: Launch, timeout_s: float, all_pairs: bool, say: Callable[[str], None]) -> Checkup:
    """A program in the command is not run, but its Python is used, as that is where Horovod is."""
    checks = Checks(speeds=True, all_pairs=all_pairs, prints_all=isinstance(launch, Torchrun))
    with tempfile.TemporaryDirectory(prefix="hvd-timeline-doctor-") as name, _telling_progress(Path(name, LOG), say):
        return check_hosts_of(Alone(launch), Settings(), Path(name), timeout_s, checks)


@contextlib.contextmanager
def _telling_progress(log: Path, say: Callable[[str], None]) -> Iterator[None]:
    ended = threading.Event()

    def follow() -> None:
        output, offset = ProbeOutput(), 0
        while not ended.wait(_PROGRESS_S):
            with contextlib.suppress(OSError), log.open("rb") as file:
                file.seek(offset)
                lines, newline, _ = file.read().rpartition(b"\n")
                offset += len(lines + newline)
                output.take_bytes(lines)
            while output.progress:
                say(output.progress.pop(0))

    thread = threading.Thread(target=follow, daemon=True)
    thread.start()
    try:
        yield
    finally:
        ended.set()
        thread.join()


def check_hosts_of(team: Alone, settings: Settings, folder: Path, timeout_s: float, checks: Checks) -> Checkup:
    """The probe runs with these further settings, and its output goes to that new folder."""
    launch = team.launch.with_settings(settings) if settings else team.launch
    options = RecordOptions(timeline=False, survey=False)
    ended = team.run(Job(launch, settings, folder, options, timeout_s, is_probe=True, checks=checks))
    if ended.signal:
        raise Interrupted(128 + ended.signal)
    record, output, splitter = ended.record, ProbeOutput(), Splitter(LOG)
    logs = [part / LOG for part in parts_in(folder) or [folder]]
    for block in (block for log in logs for block in line_blocks(Source(log))):
        for line in splitter.lines_of_block(block, first_number=1):
            output.take(line.text)
    facts = read_logs(logs)
    last_words = [line for line in log_tail(folder) if "hvd-timeline-probe" not in line][-8:]
    if not output.hosts:
        raise InputError("\n".join([f"the probe did not start ({record.outcome.reason}):", *last_words]))

    hosts = sorted(map(read_host, output.hosts_with_counters()), key=lambda host: host.name)
    measured, speeds = list(map(_link, output.links)), _speeds(output)
    links = best_of_each_path(measured)
    rates = sorted(map(_interface_rate, output.interfaces), key=lambda rate: (rate.name, rate.source))
    carrier: Carrier = "gloo" if is_probed_with_gloo(launch) else "mpi"
    context = JobContext(
        framework=PYTORCH if carrier == "gloo" else HOROVOD,
        launcher=launch.NAME,
        open_mpi=major_version_of(launch.version),
        settings=facts.settings | record.settings,
        hosts=tuple(host.name for host in hosts),
    )
    context = with_host_facts(context, hosts)
    least_bytes = min((raw["bytes"] for raw in output.links), default=None)
    transport = judge_transport(facts, context, carrier, judge_counters(hosts, least_bytes, len(hosts)))
    evidence = Evidence(facts, context, transport, hosts)
    is_plain_tcp = output.carrier == "tcp"  # which says nothing of the way that a job's library takes
    fallbacks = tcp_fallback.detect(evidence) if carrier == "mpi" and not is_plain_tcp else []
    about_mpi = [fault for fault in fallbacks if fault.id is FindingId.TCP_FALLBACK]
    faults = [
        *no_transport.detect(evidence),
        *(_about_mpi_only(fault, hosts) for fault in about_mpi),
        *host_faults(hosts),
    ]
    findings = list(map(word, without_repeated_causes(faults)))
    of_speeds = list(speed_findings(speeds))
    slow_cpus = {host for finding in of_speeds if finding.cause == "cpu" for host in finding.hosts}
    findings += [*link_findings(measured, [] if is_plain_tcp else hosts, output.cards, slow_cpus), *of_speeds]
    slow = {host for finding in findings if finding.id == FindingId.SLOW_HOST for host in finding.hosts}
    if not is_plain_tcp:
        findings += interface_findings([one for one in rates if not slow & {one.source, one.target}], links, evidence)
    findings = _gravest_first(findings)
    silent = sorted(set(record.hosts)) if len(hosts) < len(record.hosts) else []
    unmeasured = {host.name for host in hosts} - {link.source for link in links}
    if (len(hosts) > 1 and (unmeasured or not output.has_ended)) or silent or not record.outcome.succeeded:
        findings.insert(0, _not_checked(output.problems[:1] or [record.outcome.reason, *last_words], silent, hosts))
    standards = list(JudgedLinks(measured, output.cards).standards.values())
    return Checkup(
        hosts=hosts,
        links=links,
        transport=transport if links and not is_plain_tcp else None,
        findings=[*differences(hosts), *findings],
        launcher=launch.NAME,
        interfaces=rates,
        speeds=speeds,
        carrier=output.carrier,
        least_gbit_s=standards[0].least if len(standards) == 1 else None,
    )


def _link(raw: dict[str, Any]) -> Link:
    return Link(raw["from"], raw["to"], raw["gbit_s"], raw["latency_us"], raw["interfaces"], raw["is_survey"])


def _speeds(output: ProbeOutput) -> list[Speed]:
    return best_of_each([Speed(**raw) for raw in output.speeds])


def _interface_rate(raw: dict[str, Any]) -> InterfaceRate:
    """Of two interfaces on one subnet, the kernel may send through the other one."""
    problem = raw.get("problem")
    if not problem and raw["name"] not in raw["interfaces"]:
        problem = f"the bytes left through {format_names(raw['interfaces']) or 'another interface'}"
    return InterfaceRate(raw["name"], raw["from"], raw["to"], None if problem else raw["gbit_s"], problem)


def _gravest_first(findings: list[Finding]) -> list[Finding]:
    return sorted(findings, key=lambda finding: SEVERITIES.index(finding.severity))


def _about_mpi_only(fault: Fault, hosts: list[HostFacts]) -> Fault:
    """A host's own fault keeps NCCL off RDMA too."""
    if FINDING_OF_CAUSE.get(fault.cause or "") in {other.id for other in host_faults(hosts)}:
        return fault
    advice = f"This matters only if MPI carries your gradients. {fault.words().advice}"
    return replace(fault, severity="warning", facts=replace(fault.words(), advice=advice))


def _not_checked(evidence: list[str], expected: list[str], hosts: list[HostFacts]) -> Finding:
    answered = (
        f" Of {format_names(expected)}, only {format_names([host.name for host in hosts])} answered."
        if expected
        else ""
    )
    return Finding(
        id=FindingId.NOT_CHECKED,
        severity="warning",
        summary=f"The probe did not finish, so some links or hosts were not checked.{answered}",
        evidence=evidence,
        advice="Under mpirun, measuring needs mpi4py on every host, built for this MPI: `pip install mpi4py`. "
        "If it timed out, the library may have chosen an interface that does not join the hosts, "
        "or needs a longer --timeout.",
    )
