"""Compares the hosts that `analyze` names with those that were made bad."""

from __future__ import annotations

import json
from collections.abc import Iterable
from pathlib import Path

from timeline_analyzer import Finding, analyze

from .bad_host_jobs import HostJob, HostPair
from .judge import TOLERANCE, own_ms
from .record import folder_of, run_of

_RIGHT_GOAL, _FALSE_GOAL = 0.95, 0.02
# All test hosts share the machine's cores, so each counts the others' ranks as other processes.
_OF_THE_MACHINE = "cpu-starved"


def _naming(job: HostJob, root: Path) -> list[tuple[Finding, set[int]]]:
    """Each warning that names hosts, with their numbers."""
    names = json.loads((folder_of(job, root) / "hosts.json").read_text())
    findings = analyze(run_of(job, root)).findings
    alarms = [found for found in findings if found.severity != "note" and found.hosts]
    named = [(found, {names.index(host) for host in found.hosts}) for found in alarms]
    return [(found, hosts) for found, hosts in named if found.id != _OF_THE_MACHINE or len(hosts) < len(names)]


def _is_right(job: HostJob, named: list[tuple[Finding, set[int]]]) -> bool:
    """Each bad host is named for its own fault, and no other host is named."""
    of_links = {host for found, hosts in named if found.cause == "link" or found.link_state for host in hosts}
    of_the_rest = {host for found, hosts in named if found.cause != "link" and not found.link_state for host in hosts}
    if of_the_rest != set(job.slow_hosts):
        return False
    if not job.slow_between:
        return of_links == {*job.slow_cables, *job.lossy_hosts}
    is_between = any(found.summary.count("between") for found, _ in named)
    sides = [set(side) for side in job.slow_between]
    return is_between and all(of_links & side for side in sides) and of_links <= set().union(*sides)


def _in_words(named: list[tuple[Finding, set[int]]]) -> str:
    return "; ".join(f"{found.id} {sorted(hosts)} {found.cost_ms_per_step or 0:.0f}" for found, hosts in named)


def judge_bad_hosts(pairs: Iterable[HostPair], root: Path) -> bool:
    """Prints the figures, and says whether they meet the goals."""
    right: list[bool] = []
    twins: dict[str, bool] = {}
    for pair in pairs:
        job, named, of_the_twin = pair.faulty, _naming(pair.faulty, root), _naming(pair.twin, root)
        step_ms, twin_ms = own_ms(job, root), own_ms(pair.twin, root)
        costs_nothing = step_ms - twin_ms < TOLERANCE * step_ms
        remark = "" if _is_right(job, named) else "costs nothing" if costs_nothing and not named else "WRONG"
        if remark != "costs nothing":
            right.append(not remark)
        twins[repr(pair.twin)] = bool(of_the_twin)
        truth = job.slow_between or [*job.slow_cables, *job.lossy_hosts, *job.slow_hosts]
        figures = f"step {step_ms:5.0f}  true {step_ms - twin_ms:5.0f}  bad {truth}  said {_in_words(named)}"
        print(f"{pair.name:<50}{figures}  {remark}{f' TWIN: {_in_words(of_the_twin)}' * bool(of_the_twin)}", flush=True)
    print(f"\nThe right hosts, and no other: {sum(right)} of {len(right)}")
    print(f"A host is named on a healthy twin: {sum(twins.values())} of {len(twins)}")
    return sum(right) >= _RIGHT_GOAL * len(right) and sum(twins.values()) < _FALSE_GOAL * len(twins)
