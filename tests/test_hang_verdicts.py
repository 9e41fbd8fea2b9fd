"""Whether a running job hangs or pauses. The snapshots are synthetic."""

import argparse
from dataclasses import replace

import pytest

from timeline_analyzer.commands.arguments import duration
from timeline_analyzer.core.snapshot import EarlierPause, Operation, Process, RankState, Snapshot, StuckConnection
from timeline_analyzer.core.stacks import Frame
from timeline_analyzer.diagnosis.hangs.verdict import judge
from timeline_analyzer.diagnosis.hangs.words import hang_fault
from timeline_analyzer.jobs.hangs.other_parts import OtherParts
from timeline_analyzer.reports.rendering.text import render_text
from timeline_analyzer.reports.stacks import stacks_document
from timeline_analyzer.store.hang import SnapshotRecord, pack, unpack, write_hang, write_ranks

LIBRARY = "/v/lib/python3.11/site-packages"
MAIN = Frame("/j/train.py", 40, "train_and_evaluate")


def process(*frames, **fields):
    usual = {"state": "sleeping", "seen_s": 10, "still_s": 20, "busy_share": 0}
    return Process(stacks=[(MAIN, *frames)], **usual | fields)


def in_pytorch(rank, function="all_reduce", number=7, **fields):
    frame = Frame(f"{LIBRARY}/torch/distributed/distributed_c10d.py", 9, function)
    operations = [Operation(kind=function, group="0", number=number)] if number else []
    return RankState(
        rank=rank, process=process(frame, **fields), operations=operations, last_numbers={"0": number or 6}
    )


def in_mpi(rank, kind, peer=None):
    return RankState(rank=rank, process=process(), mpi_call=Operation(kind=kind, peer=peer))


def told(ranks, **fields):
    verdict = judge(Snapshot(ranks=ranks, world=len(ranks), **{"quiet_s": 20, "has_steps": True} | fields))
    fault = verdict and hang_fault(verdict)
    return fault and (fault.id.value, fault.severity, fault.cause, list(fault.ranks), verdict.is_hung)


def waiting_for(own, **fields):
    return [in_pytorch(0, **fields), in_pytorch(1, **fields), RankState(rank=2, process=own, operations=[])]


def own(function):
    return Frame("/j/data.py", 88, function)


BLOCKED, PAUSE = ("stalled-rank", "critical", "blocked", [2], True), ("no-progress", "warning", None, [2], False)
POLLS = {"still_s": 0, "methods": ["sleep"]}
CULPRITS = {
    "waits for a lock": (process(own("load")), BLOCKED),
    "polls for ever": (process(own("load"), is_in_open_loop=True, **POLLS), BLOCKED),
    "polls with a limit": (
        process(own("load"), is_in_open_loop=False, **POLLS),
        ("stalled-rank", "warning", "blocked", [2], False),
    ),
    "sleeps for an hour": (process(own("load"), wakes_in_s=3600), BLOCKED),
    "is about to wake": (process(own("load"), wakes_in_s=20), PAUSE),
    "writes": (process(own("dump"), bytes_per_s=1e7), PAUSE),
    "runs a model": (
        process(Frame(f"{LIBRARY}/torch/nn/modules/module.py", 9, "_call_impl"), still_s=0, busy_share=1),
        PAUSE,
    ),
    "validates": (
        process(own("runValidation"), still_s=0, busy_share=1),
        ("no-progress", "warning", "evaluation", [2], False),
    ),
    "compiles": (
        process(Frame(f"{LIBRARY}/torch/_inductor/compile_fx.py", 9, "f"), busy_share=1),
        ("no-progress", "warning", "compilation", [2], False),
    ),
    "recomputes activations": (
        process(Frame(f"{LIBRARY}/torch/utils/checkpoint.py", 9, "checkpoint"), own("f")),
        BLOCKED,
    ),
    "is idle in a checkpoint": (process(own("save_state")), ("stalled-rank", "warning", "blocked", [2], False)),
    "has left a checkpoint": (
        replace(process(seen_s=16, still_s=12), stacks=[(MAIN, own("save_state")), (MAIN, own("load"))]),
        BLOCKED,
    ),
    "was only just seen": (process(own("load"), seen_s=1), None),
}


@pytest.mark.parametrize(("culprit", "expected"), CULPRITS.values(), ids=CULPRITS)
def test_a_rank_that_the_others_wait_for(culprit, expected):
    assert told(waiting_for(culprit)) == expected


def test_after_ten_minutes_only_a_rank_that_works_is_still_a_pause():
    assert told(waiting_for(process(own("save_state")), still_s=700), quiet_s=700) == BLOCKED
    assert told(waiting_for(process(own("dump"), bytes_per_s=1e7), still_s=700), quiet_s=700) == PAUSE


def test_nothing_is_told_of_short_waits_long_steps_or_a_known_pause():
    assert told(waiting_for(process(own("load")), still_s=3), quiet_s=100) is None
    assert told(waiting_for(process(own("load"))), usual_s=15) is None
    writing, before = waiting_for(process(own("dump"), bytes_per_s=1e7)), [EarlierPause("/j/data.py", "dump", 30)]
    assert told(writing, earlier_pauses=before) is None


def test_a_rank_that_sleeps_while_another_one_writes_is_not_blamed():
    writer = RankState(rank=3, process=process(own("dump"), bytes_per_s=1e7), operations=[])
    assert told([*waiting_for(process(own("load"))), writer]) == ("no-progress", "warning", None, [3], False)


LOST = [StuckConnection("192.0.2.2", 900, 6, "node-a")]
NETWORK = ("no-progress", "critical", None, [], True)


@pytest.mark.parametrize(
    ("ranks", "expected", "if_packets_are_lost"),
    [
        ([in_pytorch(rank) for rank in range(3)], ("no-progress", "warning", None, [], True), NETWORK),
        ([in_mpi(0, "recv", 1), in_mpi(1, "recv", 0)], ("stalled-rank", "critical", "deadlock", [0, 1], True), NETWORK),
        ([in_mpi(0, "recv"), in_mpi(1, "recv")], ("stalled-rank", "critical", "deadlock", [0, 1], True), NETWORK),
        ([in_mpi(0, "recv", 1), in_mpi(1, "send", 0)], ("no-progress", "warning", None, [], True), NETWORK),
        (
            [in_pytorch(0, "new_group", None), in_pytorch(1), in_pytorch(2)],
            ("stalled-rank", "critical", "different-collectives", [0], True),
            NETWORK,
        ),
    ],
)
def test_all_ranks_wait(ranks, expected, if_packets_are_lost):
    assert (told(ranks), told(ranks, stuck_connections=LOST)) == (expected, if_packets_are_lost)


def test_a_large_collective_whose_bytes_flow_is_no_hang():
    assert told([in_pytorch(0), in_pytorch(1)], network_bytes_per_s=1e8) == ("no-progress", "warning", None, [], False)


def test_ranks_that_are_past_a_broadcast_count_for_its_side():
    root = in_pytorch(0, "broadcast")
    root = replace(root, operations=[replace(root.operations[0], repeats=50)])
    ranks = [root, in_pytorch(1, "barrier"), in_pytorch(2, number=8), in_pytorch(3, "barrier")]
    assert told(ranks)[2:4] == ("different-collectives", [1, 3])


def test_a_thousand_ranks_fit_on_a_page_and_are_stored_whole():
    ranks = [
        in_pytorch(rank) if rank != 517 else RankState(rank=rank, process=process(own("load"))) for rank in range(1000)
    ]
    snapshot = Snapshot(ranks=ranks, world=1000)
    page = render_text(stacks_document("run", snapshot, None))
    assert len(page.splitlines()) < 10 and "Ranks 0-516, 518-999:" in page and "> /j/data.py:88 in load" in page
    assert len(pack(snapshot)["table"]) == 2 and unpack(pack(snapshot)) == snapshot


def test_a_duration():
    assert [duration(text) for text in ("90", "90s", "10m", "1h30m", "5 min", "0:10:00")] == [
        90,
        90,
        600,
        5400,
        300,
        600,
    ]
    for text in ("10:00", "0", "-5m", "soon", "nan"):
        with pytest.raises(argparse.ArgumentTypeError):
            duration(text)


@pytest.mark.parametrize(("number", "seen"), [(3, 19), (15, 1)])
def test_only_the_first_few_wrappers_read_all_the_others(tmp_path, number, seen):
    parts = [tmp_path / f"host-{rank:02d}" for rank in range(20)]
    for rank, part in enumerate(parts):
        (part / "live").mkdir(parents=True)
        write_ranks(part, SnapshotRecord(time=0, packed=pack(Snapshot(ranks=[in_pytorch(rank)]))))
    write_hang(parts[0], SnapshotRecord(time=0, packed=pack(Snapshot(ranks=list(map(in_pytorch, range(20)))))))
    snapshots = OtherParts(parts[number]).snapshots()
    assert len(snapshots) == seen
    assert {state.rank for snapshot in snapshots for state in snapshot.ranks} >= set(range(20)) - {number}
