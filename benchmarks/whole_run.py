"""`make whole-run`: real PyTorch jobs on two test hosts, under a plain loop, Lightning and Hugging Face's Trainer.

It measures how soon `watch` names a fault, how well pauses are priced, and whether what `tune` advises holds when it is
pasted. Each truth comes from the job's own clock, against a twin with no fault. Nothing else may run meanwhile.
"""

from __future__ import annotations

import argparse
import contextlib
import json
import os
import subprocess
import tempfile
import time
from collections.abc import Iterator
from pathlib import Path

from tests.long_job import watching
from tests.real_hosts import LINKS, Hosts
from tests.whole_runs import on_each_host, own_starts_s, own_step_ms, paste, run_through, wrapper
from timeline_analyzer import analyze

LOOPS = ("plain", "lightning", "trainer")
PHASE_OF_LOOP = {"plain": "forward", "lightning": "backward", "trainer": "input"}
# Each has its finding's id and cause.
PAUSES = {
    "checkpoint=25": ("slow-steps", "checkpoint"),
    "validation=20": ("slow-steps", "evaluation"),
    "garbage=12000": ("gc-pauses", None),
}
CURABLE = {
    "a slow loader": ["steps=30", "load_ms=100"],
    "collections": ["steps=70", "garbage=20000"],
    "one large bucket": ["steps=24", "width=256", "step_ms=150", "bucket_mb=100"],
}


@contextlib.contextmanager
def in_a_new_folder(root: Path) -> Iterator[None]:
    os.chdir(tempfile.mkdtemp(dir=root))
    try:
        yield
    finally:
        os.chdir(root)


def delays(hosts: Hosts, loop: str, root: Path) -> None:
    phase = PHASE_OF_LOOP[loop]
    job = [f"loop={loop}", "steps=5000", f"late={phase}", "late_rank=2", "late_from=200"]
    with in_a_new_folder(root):
        Path("run").mkdir()
        with watching("run") as watch, on_each_host(hosts, *job, wrapper=wrapper()):
            told, told_s = watch.finding(id="negotiation-delay"), time.time()
            Path("stop").write_text("400")
        delay_s = told_s - own_starts_s()[200]
    named = f"ranks {told['ranks']}, {told['cause']}, from step {told['from_step']}"
    print(f"{loop}: rank 2 is late in {phase} from step 200; after {delay_s:.1f} s, watch names {named}")


def prices(hosts: Hosts, loop: str, root: Path) -> None:
    job = [f"loop={loop}", "steps=112"]
    with in_a_new_folder(root):
        run_through(hosts, *job, wrapper=wrapper())
        twin_ms, alarms = (
            own_step_ms(19, 111),
            [found.id for found in analyze("run").findings if found.severity != "note"],
        )
    print(f"{loop}: the twin takes {twin_ms:.1f} ms a step, and has the alarms {alarms}")
    for fault, kind in PAUSES.items():
        with in_a_new_folder(root):
            run_through(hosts, *job, fault, wrapper=wrapper())
            step_ms, findings = own_step_ms(19, 111), analyze("run").findings
        cost_ms = sum(found.cost_ms_per_step or 0 for found in findings if (found.id, found.cause) == kind)
        others = [found.id for found in findings if found.severity != "note" and (found.id, found.cause) != kind]
        error = (cost_ms - step_ms + twin_ms) / step_ms
        figures = f"{cost_ms:.1f} ms for a true {step_ms - twin_ms:.1f}, or {error:+.1%} of the step"
        print(f"{loop}, {fault}: {figures}; other alarms {others}")


def cures(hosts: Hosts, loop: str, root: Path) -> None:
    for fault, options in CURABLE.items():
        job, how = [f"loop={loop}", *options], {"ranks_per_host": 1}
        with in_a_new_folder(root):
            tuning = wrapper("--runs=10", "--repeats=3", "--format=json", command="tune", out="t")
            report = json.loads(run_through(hosts, *job, wrapper=tuning, **how))
            changes = report["tuning"]["script_changes"]
            run_through(hosts, *job, **how)
            before_ms = own_step_ms(3)
            paste(changes)
            run_through(hosts, *job, **how)
            pasted = before_ms / own_step_ms(3)
        proved = 1 + (report["configurations"][0]["change"] or 0)
        edits = [f"{change['call'] or 'before the loop'}: {change['code']!r}" for change in changes]
        print(f"{loop}, {fault}: tune proves {proved:.2f} times the speed; pasted, {pasted:.2f}; {edits}")


def main() -> None:
    parts = {part.__name__: part for part in (delays, prices, cures)}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--loops", nargs="+", choices=LOOPS, default=LOOPS)
    parser.add_argument("--parts", nargs="+", choices=parts, default=list(parts))
    args = parser.parse_args()
    with tempfile.TemporaryDirectory() as name:
        root = Path(name)
        (root / "hosts").mkdir()
        hosts = Hosts(root / "hosts")
        try:
            hosts.create()
            # Both links are equally slow, so that no other interface can cure a large bucket.
            for host, link in ((host, link) for host in hosts.names for link in LINKS):
                shaping = ["root", "tbf", "rate", "200mbit", "burst", "64kb", "latency", "100ms"]
                subprocess.run(["ip", "netns", "exec", host, "tc", "qdisc", "add", "dev", link, *shaping], check=True)
            for part in args.parts:
                for loop in args.loops:
                    parts[part](hosts, loop, root)
        finally:
            hosts.remove()


if __name__ == "__main__":
    main()
