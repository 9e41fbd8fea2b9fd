"""`make bench`: how well `hosts` judges simulated clusters of 500 hosts, and how long it takes for 10,000 runs."""

from __future__ import annotations

import argparse
import subprocess
import tempfile
import time
from collections import Counter
from pathlib import Path

from tests.real_hosts import TOOL
from tests.synthetic_cluster import History
from timeline_analyzer.cluster.verdicts import judge_hosts
from timeline_analyzer.store.host_summary import write_host_summary
from timeline_analyzer.store.run import RECORD


def _accuracy(runs: int, seeds: range) -> str:
    counts = Counter[str]()
    for seed in seeds:
        history = History(seed, runs=runs)
        counts["truly bad"] += len(history.bad)
        for host, found in judge_hosts(history.summaries).items():
            counts[f"{found.verdict}, {host in history.bad}"] += 1
    hits, false, suspected = counts["bad, True"], counts["bad, False"], counts["suspect, True"]
    return (
        f"{runs:6,} runs: precision {hits / (hits + false):.3f} ({hits} of {hits + false}), "
        f"recall {hits / counts['truly bad']:.3f} (of {counts['truly bad']}); "
        f"suspect: {suspected} bad and {counts['suspect, False']} sound; called good: {counts['good, True']} bad"
    )


def _seconds(history: History) -> float:
    with tempfile.TemporaryDirectory() as name:
        for summary in history.summaries:
            folder = Path(name, summary.id)
            folder.mkdir()
            (folder / RECORD).touch()
            write_host_summary(folder, summary)
        began = time.monotonic()
        subprocess.run([TOOL, "hosts", name], check=True, capture_output=True)
        return time.monotonic() - began


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--seed", type=int, default=0, help="the first one (default: 0)")
    parser.add_argument("--clusters", type=int, default=10, help="default: 10")
    args = parser.parse_args()
    for runs in (500, 2_000, 10_000):
        print(_accuracy(runs, range(args.seed, args.seed + args.clusters)), flush=True)
    print(f"`hosts` on 10,000 run folders: {_seconds(History(args.seed)):.1f} s")


if __name__ == "__main__":
    main()
