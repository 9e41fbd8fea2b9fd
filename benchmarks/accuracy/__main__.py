"""Records fresh pairs of jobs, and prints how well they are diagnosed. It needs root, and an otherwise idle machine."""

from __future__ import annotations

import argparse
import random
import statistics
import sys
import tempfile
from collections.abc import Iterator, Sequence
from contextlib import ExitStack
from pathlib import Path
from typing import TypeVar

from tests.real_hosts import Hosts

from .bad_host_jobs import HostJob, HostPair, bad_host_pairs, record_on_hosts
from .bad_host_judge import judge_bad_hosts
from .hybrid_judge import judge_hybrids
from .hybrid_pairs import HybridPair, hybrid_pairs
from .judge import LARGE_LOSS, TOLERANCE, Verdict, judge, judge_hosts
from .pairs import Pair, bench_pairs, ddp_pair, host_pairs, random_pair
from .record import View, light_record_of, own_step_ms, record, recording_of, run_of

_RIGHT_CAUSE_GOAL, _COST_GOAL = 0.95, 0.9
_COMPUTE = (("sleeps", False), ("real compute", True))
_Pair = TypeVar("_Pair", Pair, HybridPair, HostPair)


def _recorded(pairs: Sequence[_Pair], root: Path) -> Iterator[_Pair]:
    """Yields each pair once it is recorded. A job that is there already is kept, so a stopped run resumes."""
    with ExitStack() as stack:
        hosts: dict[int, Hosts] = {}
        for pair in pairs:
            for job in (pair.faulty, pair.twin):
                if own_step_ms(job, root) is not None:
                    continue
                if job.hosts not in hosts:
                    hosts[job.hosts] = Hosts(Path(stack.enter_context(tempfile.TemporaryDirectory())), job.hosts)
                    stack.callback(hosts[job.hosts].remove)
                    hosts[job.hosts].create()
                if isinstance(job, HostJob):
                    record_on_hosts(job, root, hosts[job.hosts])
                else:
                    record(job, root, hosts[job.hosts])
            yield pair


def _line(verdict: Verdict) -> str:
    remarks = []
    if not verdict.has_right_cause:
        remarks.append(f"WRONG CAUSE: {', '.join(verdict.named) or 'none'}")
    if not verdict.cost_holds:
        remarks.append("WRONG COST")
    if verdict.is_false_all_clear:
        remarks.append("FALSE ALL-CLEAR")
    if verdict.twin_alarms:
        loses = "" if verdict.twin_loses_ms is None else f" (it loses {verdict.twin_loses_ms / verdict.twin_ms:.0%})"
        remarks.append(f"twin: {', '.join(verdict.twin_alarms)}{loses}")
    low_ms, high_ms = verdict.range_ms
    figures = f"step {verdict.step_ms:5.0f}  true {verdict.true_ms:5.0f}  said {verdict.cost_ms:5.0f}"
    return f"{verdict.pair.name:<48}{figures} ({low_ms:.0f} to {high_ms:.0f})  {'; '.join(remarks)}"


def _share(name: str, flags: list[bool]) -> None:
    print(f"{name:<60}{sum(flags):3} of {len(flags)} ({sum(flags) / max(len(flags), 1):.0%})")


def _summarise(verdicts: list[Verdict]) -> bool:
    """Prints the figures, and says whether they meet the goals."""
    right, holds = [v.has_right_cause for v in verdicts], [v.cost_holds for v in verdicts]
    with_range = [v for v in verdicts if v.range_ms[0] < v.range_ms[1]]
    large_losses = [v for v in verdicts if v.true_ms >= LARGE_LOSS * v.step_ms]
    print()
    _share("Right cause", right)
    _share(
        "  of those, with a cause named only as possible", [v.is_only_suspected for v in verdicts if v.has_right_cause]
    )
    _share("All-clear on a job that loses a fifth of its step", [v.all_clear for v in large_losses])
    _share("No warning on such a job", [not v.alarms for v in large_losses])
    healthy = {repr(v.pair.twin): bool(v.twin_alarms) for v in verdicts if v.twin_is_healthy}
    _share("Alarm on a twin that loses under a tenth by its own clock", list(healthy.values()))
    for name, is_real in _COMPUTE:
        twins = {repr(v.pair.twin): bool(v.twin_alarms) for v in verdicts if v.pair.twin.real_compute == is_real}
        _share(f"Alarm on a twin with {name}, and no injected fault", list(twins.values()))
    _share(f"Truth inside the range, or within {TOLERANCE:.0%} of the step", holds)
    _share(f"Cost within {TOLERANCE:.0%} of the step", [v.error <= TOLERANCE for v in verdicts])
    _share("Truth inside the range, where one is given", [v.is_in_range for v in with_range])
    if with_range:
        width = statistics.median((v.range_ms[1] - v.range_ms[0]) / v.step_ms for v in with_range)
        print(f"Median width of a range, of the step: {width:.0%}")
    for name, is_real in _COMPUTE:
        if errors := [v.error for v in verdicts if v.pair.twin.real_compute == is_real]:
            figures = f"median {statistics.median(errors):.1%}, worst {max(errors):.1%}"
            print(f"Cost error, of the step, in {len(errors)} pairs with {name}: {figures}")
    has_false_all_clear = any(v.is_false_all_clear for v in verdicts)
    return (
        statistics.mean(right) >= _RIGHT_CAUSE_GOAL and statistics.mean(holds) >= _COST_GOAL and not has_false_all_clear
    )


def _judge_all(title: str, pairs: Sequence[Pair], root: Path, view: View = recording_of) -> bool:
    print(f"\n{title}:")
    verdicts = []
    for pair in _recorded(pairs, root):
        verdicts.append(judge(pair, root, view))
        print(_line(verdicts[-1]), flush=True)
    return _summarise(verdicts)


def _judge_forecasts(seed: int, root: Path) -> None:
    print("\nforecast --hosts, from two hosts:")
    for pair in _recorded(host_pairs(seed), root):
        answer, true_ms = judge_hosts(pair, root)
        limits = f"({answer.range_ms[0]:.0f} to {answer.range_ms[1]:.0f})"
        figures = f"on two {own_step_ms(pair.faulty, root):5.0f}  on more {true_ms:5.0f}  said {answer.step_ms:5.0f}"
        print(f"{pair.name:<26}{figures} {limits}  error {answer.step_ms / true_ms - 1:+.0%}", flush=True)


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--seed", type=int, default=random.randrange(10**6), help="default: a new one")
    parser.add_argument("--pairs", type=int, default=66, help="random Horovod pairs; 0 for none at all (default: 66)")
    parser.add_argument("--ddp-pairs", type=int, default=28, help="random pairs under torchrun (default: 28)")
    parser.add_argument("--hybrid-pairs", type=int, help="pairs of hybrid jobs, on four ranks or eight (default: all)")
    parser.add_argument("--bad-host-pairs", type=int, default=40, help="pairs on four to eight hosts (default: 40)")
    parser.add_argument("--hosts", type=int, default=2, help="of each random pair, with one rank on each (default: 2)")
    parser.add_argument("--out", type=Path, help="where the recordings are kept (default: build/accuracy-SEED)")
    args = parser.parse_args()
    root = (args.out or Path("build") / f"accuracy-{args.seed}").resolve()
    print(f"Seed {args.seed}. The recordings go to {root}. Times are in ms.", flush=True)
    meets_goals = True
    if args.pairs:
        pairs = [random_pair(args.seed, number, args.hosts) for number in range(args.pairs)]
        meets_goals = _judge_all("Horovod", pairs + bench_pairs() if args.hosts == 2 else pairs, root)
    if args.pairs and args.hosts == 2:
        _judge_forecasts(args.seed, root)
    if args.ddp_pairs:
        pairs = [ddp_pair(args.seed, number, args.hosts) for number in range(args.ddp_pairs)]
        meets_goals &= _judge_all("PyTorch", pairs, root)
        _judge_all("The same jobs' whole run folders", pairs, root, run_of)
        _judge_all("Those without their traces, which leaves the light record", pairs, root, light_record_of)
    if hybrids := hybrid_pairs(args.seed)[: args.hybrid_pairs]:
        print("\nHybrid jobs:")
        meets_goals &= judge_hybrids(_recorded(hybrids, root), root)
    if bad_hosts := bad_host_pairs(args.seed, args.bad_host_pairs):
        print("\nBad hosts:")
        meets_goals &= judge_bad_hosts(_recorded(bad_hosts, root), root)
    return 0 if meets_goals else 1


if __name__ == "__main__":
    sys.exit(main())
