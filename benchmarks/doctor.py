"""`make bench`: what `doctor` finds among 8 and 16 test hosts, how long it takes, and its rounds on larger clusters.

It needs root, and an otherwise idle machine. The larger clusters are simulated.
"""

from __future__ import annotations

import argparse
import contextlib
import json
import statistics
import tempfile
import time
from collections import Counter
from pathlib import Path

from tests.real_hosts import TOOL, Hosts
from tests.synthetic_cluster import Fabric

_USUAL_MBIT_S, _SLOW_SHARE = 200, 0.6
_SIMULATED_RUNS = 20
# Their limited link is rated at 10 Gbit/s, and they have a faster one.
_OF_THE_TEST_HOSTS = ("link-below-rate", "faster-interface")


def _check(hosts: Hosts, fault: str) -> str:
    count = len(hosts.names)
    for number in range(count * (fault != "none, no limit")):
        is_slow = fault == "link and CPU" and number == 2
        hosts.limit_the_cable(number, f"{round(_USUAL_MBIT_S * (_SLOW_SHARE if is_slow else 1))}mbit")
    if fault == "uplink":
        hosts.limit_between(range(count // 2), range(count // 2, count), f"{_USUAL_MBIT_S // 4}mbit")
    with hosts.slow_cpu(hosts.names[5], cores=0.5) if fault == "link and CPU" else contextlib.nullcontext():
        began = time.monotonic()
        done = hosts.run(TOOL, "doctor", "--format", "json", "--", *hosts.mpirun("slow0"), hosts.python_with_mpi4py())
        seconds = time.monotonic() - began
    hosts.heal()
    findings = [found for found in json.loads(done.stdout)["findings"] if found["id"] not in _OF_THE_TEST_HOSTS]
    named = [(found["id"], found["cause"], [hosts.names.index(host) for host in found["hosts"]]) for found in findings]
    rounds = done.stderr.count(" links")
    return f"{count:3} hosts  {fault:<15}{seconds:4.0f} s  {rounds} rounds of links  {named or 'nothing'}"


def _simulate(count: int) -> str:
    rounds, outcomes = [], Counter[str]()
    for seed in range(_SIMULATED_RUNS):
        fabric = Fabric.with_bad_hosts(count, bad=max(count // 50, 1), seed=seed)
        named = {host for found in fabric.findings() for host in found.hosts}
        outcomes.update(found=len(named & fabric.bad), bad=len(fabric.bad), false=len(named - fabric.bad))
        rounds.append(fabric.rounds)
    figures = f"{outcomes['found']} of {outcomes['bad']} links at 60% found, {outcomes['false']} sound hosts named"
    return f"{count:5} hosts, simulated: {statistics.median(rounds):.0f} rounds, at most {max(rounds)}; {figures}"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--repeats", type=int, default=1, help="of each real check (default: 1)")
    parser.add_argument("--hosts", type=int, nargs="*", default=[8, 16], help="default: 8 16")
    args = parser.parse_args()
    for count in (8, 16, 256, 1024):
        print(_simulate(count), flush=True)
    for count in args.hosts:
        with tempfile.TemporaryDirectory() as folder:
            hosts = Hosts(Path(folder), count)
            try:
                hosts.create()
                for fault in ["none", "none, no limit", "link and CPU", "uplink"] * args.repeats:
                    print(_check(hosts, fault), flush=True)
            finally:
                hosts.remove()


if __name__ == "__main__":
    main()
