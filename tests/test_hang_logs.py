"""What logs say of a hang. The lines are synthetic, in the form of PyTorch's, NCCL's, CPython's and py-spy's source."""

import pytest

from .synthetic import alarms, finding


def timeout(rank, number=70, kind="ALLREDUCE", elements=64, place=None):
    work = f"WorkNCCL(SeqNum={number}, OpType={kind}, NumelIn={elements}, NumelOut={elements}, Timeout(ms)=9000)"
    start = f"[rank{rank}]:[E1225 10:10:30.1 a.cpp:9] [Rank {place or rank}]"
    return f"{start} Watchdog caught collective operation timeout: {work}\n"


def dump_signal(rank, enqueued, completed):
    start = (
        f"[rank{rank}]:[E1225 10:10:31.1 a.cpp:9] [PG ID 0 PG GUID 0(default_pg) Rank {rank}] Received a dump signal"
    )
    counters = f"Last enqueued NCCL work: {enqueued}, last completed NCCL work: {completed}."
    return f"{start} due to a collective timeout from rank 0. {counters}\n"


DESYNC = "\t - To our best knowledge, the lagging/dead/mismatched ranks that caused the desync are:\n"
BEGUN = "\t   - [0, 1] joined but didn't finish collective #69 (count from 1)\n"
TIMEOUTS = {
    "nothing is enqueued": (timeout(0) + dump_signal(1, 72, 69) + dump_signal(2, 69, 69), "collective-timeout", [2]),
    "another size": (timeout(0) + timeout(1) + timeout(2, elements=65), "ranks-differ", [2]),
    "another kind": (timeout(0) + timeout(1, kind="BROADCAST") + timeout(2), "ranks-differ", [1]),
    "an alltoall may differ": (
        timeout(0, kind="ALLTOALL_BASE") + timeout(1, 70, "ALLTOALL_BASE", 9),
        "collective-timeout",
        [],
    ),
    "other groups": (timeout(0) + timeout(1) + timeout(6, elements=9, place=2), "collective-timeout", []),
    "a desync report": (
        timeout(0) + DESYNC + BEGUN + "\t     [5, 6] finished collective #69, but didn't join collective #70\n",
        "collective-timeout",
        [5, 6],
    ),
    "a rank that never joined": (
        timeout(0) + "\t - To our best knowledge, ranks [3] are the lagging ranks that caused this timeout.\n",
        "collective-timeout",
        [3],
    ),
    "a monitored barrier": (
        "RuntimeError: [Rank 0]: Rank 3 failed to pass monitoredBarrier in 9 ms\n",
        "collective-timeout",
        [3],
    ),
}


@pytest.mark.parametrize(("text", "cause", "ranks"), TIMEOUTS.values(), ids=TIMEOUTS)
def test_a_timeout(read, text, cause, ranks):
    analysis = read(text)
    assert alarms(analysis) == ["job-failed"]
    assert (analysis.findings[0].cause, analysis.findings[0].ranks) == (cause, ranks)


def ras(section, size=8):
    summary = "Job summary\n===\n\n Nodes Processes GPUs Processes GPUs\n   2   4   1   8   8\n"
    return f"{summary}\n   0   1   2   4   {size}   8   RUNNING  MISMATCH\n\nWarnings\n\n{section}\n"


def lagging(count, others=64):
    return (
        "#0-0 (00ab) MISMATCH\n  Communicator ranks have different AllReduce operation counts\n"
        f"  7 ranks have launched up to operation {others}\n"
        f"  Rank 5 has launched up to operation {count} -- GPU 1 managed by process 77 on node 192.0.2.5\n"
    )


SILENT = "#0-0 (00ab) INCOMPLETE\n  Missing communicator data from 1 rank\n"
SILENT += "  Rank 6 -- GPU 2 managed by process 7 on node 192.0.2.5\n"


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        (ras(lagging(60)), [("no-progress", "note", [5])]),
        (ras(lagging(60)) * 2, [("stalled-rank", "critical", [5])]),
        (ras(lagging(60)).replace(" ", "\xa0") * 2, [("stalled-rank", "critical", [5])]),
        (ras(lagging(60)) + ras(lagging(160, 164)), []),
        (ras(lagging(65)), [("no-progress", "note", [])]),
        (ras(lagging(60), size=4) * 2, []),
        (ras(SILENT), [("stalled-rank", "critical", [6])]),
    ],
    ids=[
        "once",
        "twice the same",
        "from a web page",
        "it went on",
        "one is ahead",
        "a subgroup's own numbers",
        "no answer",
    ],
)
def test_ras(read, text, expected):
    found = [
        (one.id, one.severity, one.ranks) for one in read(text).findings if one.id in ("stalled-rank", "no-progress")
    ]
    assert found == expected


def faulthandlers(rank, *frames, heading="Timeout (0:01:00)!"):
    lines = [heading, "Thread 0x00007f01 (most recent call first):"]
    lines += [
        f'  File "{file}", line {line} in {name}' for file, line, name in (*frames, ("/j/train.py", 9, "<module>"))
    ]
    return [f"[1,{rank}]<stderr>:{line}\n" for line in lines]


WAITS = ("/v/lib/python3.11/site-packages/torch/distributed/distributed_c10d.py", 2000, "all_reduce")
LOADS = ("/j/d\\xe4ta.py", 88, "load")
MIXED = "".join(
    map("".join, zip(*(faulthandlers(rank, LOADS if rank == 1 else WAITS) for rank in range(3)), strict=True))
)


def test_stack_dumps_whose_lines_the_launcher_has_mixed(read):
    found = finding(read(MIXED), "stalled-rank")
    assert found.ranks == [1] and "däta.py:88" in found.summary
    assert [stack.ranks for stack in found.stacks] == [[1], [0, 2]]


def test_stack_dumps_count_neither_after_a_crash_nor_if_the_job_went_on(read):
    crash = "".join(faulthandlers(1, LOADS, heading="Fatal Python error: Segmentation fault") + faulthandlers(0, WAITS))
    assert "stalled-rank" not in alarms(read(crash))
    assert alarms(read(MIXED + "".join(f"step {step} loss 1.0\n" for step in range(4)))) == []


def test_no_local_variable_of_py_spys_dump_is_kept(read):
    text = 'Process 5: python t.py\nThread 5 (idle): "MainThread"\n    load (t.py:8)\n        Locals:\n'
    found = finding(read(text + '            note: "hidden (a.py:1)"\n    <module> (t.py:20)\n'), "no-progress")
    assert [(frame.function, frame.line) for frame in found.stacks[0].frames] == [("<module>", 20), ("load", 8)]


TRACEBACK = 'Traceback (most recent call last):\n  File "/j/{}.py", line {}, in <module>\n'


def test_an_exception_gets_its_line_unless_two_tracebacks_are_mixed(read):
    own, other, error = TRACEBACK.format("train", 58), TRACEBACK.format("other", 71), "KeyError: 7\n"
    assert "train.py:58" in finding(read(own + error + other + "ValueError: 1\n"), "job-failed").summary
    assert finding(read(own + other + error + "ValueError: 1\n"), "job-failed").stacks == []
