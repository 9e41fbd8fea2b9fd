"""Flight Recorder's dumps. The real ones are Gloo's; those of NCCL are synthetic."""

import gzip
import os
import pickle
import sys

import pytest
from hypothesis import given
from hypothesis import strategies as st

from timeline_analyzer import InputError, analyze

from .hanging_jobs import wrapped_job
from .real_hosts import JOBS, TORCH, need_torch
from .synthetic import alarms, finding
from .synthetic_dumps import collective, transfer, write_dumps

WORLD = {0: [0, 1, 2, 3]}
DONE = collective(0, 6, is_finished=True)
NEXT = collective(0, 7)


def verdict(folder):
    found = next(found for found in analyze(folder).findings if found.id in ("stalled-rank", "no-progress"))
    return found.id, found.cause, found.ranks


def all_but(rank, entries, others=(DONE, NEXT)):
    return {other: list(others) for other in range(4)} | {rank: entries}


@pytest.mark.parametrize("as_json", [False, True])
@pytest.mark.parametrize(
    ("entries", "expected"),
    [
        (all_but(2, [DONE]), ("stalled-rank", None, [2])),
        (all_but(2, [collective(0, 6), collective(0, 7)]), ("stalled-rank", "device", [2])),
        (all_but(2, [DONE, collective(0, 7, "barrier")]), ("stalled-rank", "different-collectives", [2])),
        (all_but(2, [DONE, collective(0, 7, elements=8)]), ("stalled-rank", "different-collectives", [2])),
        (all_but(2, [DONE, collective(0, 7)]), ("no-progress", None, [])),
        (all_but(2, [collective(0, 7, is_finished=True), collective(0, 8)]), ("no-progress", None, [])),
    ],
    ids=["absent", "left behind", "another kind", "another size", "all in one", "one is ahead"],
)
def test_one_group(tmp_path, entries, expected, as_json):
    assert verdict(write_dumps(tmp_path, entries, WORLD, as_json)) == expected


def test_a_broadcast_ends_unevenly_so_no_gpu_is_blamed(tmp_path):
    entries = all_but(
        2, [collective(0, 6, "broadcast")], [collective(0, 6, "broadcast", is_finished=True), collective(0, 7)]
    )
    assert verdict(write_dumps(tmp_path, entries, WORLD)) == ("no-progress", None, [])


def test_of_two_equal_sides_the_one_that_left_the_loop_is_named(tmp_path):
    entries = {rank: [DONE, collective(0, 7, "barrier" if rank % 2 else "all_reduce")] for rank in range(4)}
    assert verdict(write_dumps(tmp_path, entries, WORLD)) == ("stalled-rank", "different-collectives", [1, 3])


def test_two_groups_in_different_orders(tmp_path):
    first, second = collective(1, 1), collective(2, 1)
    entries = {0: [first, second], 1: [second, first], 2: [collective(0, 7)], 3: [collective(0, 7)]}
    assert verdict(write_dumps(tmp_path, entries, WORLD | {1: [0, 1], 2: [0, 1]})) == (
        "stalled-rank",
        "deadlock",
        [0, 1],
    )


@given(data=st.data(), count=st.integers(3, 24))
def test_no_victim_is_named_however_long_the_chain(tmp_path_factory, data, count):
    """Each victim waits for a rank that came before it in a random order, in a group of two or in a transfer."""
    order = data.draw(st.permutations(range(count)))
    culprits = data.draw(st.integers(1, 2).filter(lambda number: 2 * number <= count))
    groups, entries = {0: list(range(count))}, {rank: [DONE] for rank in range(count)}
    for place, rank in enumerate(order[culprits:], culprits):
        awaited = order[place - culprits if place < 2 * culprits else data.draw(st.integers(0, place - 1))]
        groups[place] = members = data.draw(st.permutations([rank, awaited]))
        kind = data.draw(st.sampled_from(["send", "recv", None]))
        entries[rank].append(transfer(place, members, rank, kind, awaited) if kind else collective(place, 1))
    folder = write_dumps(tmp_path_factory.mktemp("chain"), entries, groups)
    assert verdict(folder) == ("stalled-rank", None, sorted(order[:culprits]))


@pytest.mark.parametrize(
    "content", [None, b"", b"\x80\x02}q\x00(X\x07\x00", b"\0" * 5000, b'{"entries": 5}', b"\x80\x02}r\0\0\0\x20."]
)
def test_a_missing_or_damaged_dump_is_said_to_be_so_and_blames_nobody(tmp_path, content):
    folder = write_dumps(tmp_path, all_but(2, [DONE]), WORLD)
    (folder / "trace_2").unlink() if content is None else (folder / "trace_2").write_bytes(content)
    found = finding(analyze(folder), "no-progress")
    assert found.ranks == [] and "Nothing is known here of rank 2" in found.summary
    assert found.evidence[-1] == (
        "there is no dump of rank 2" if content is None else "1 dump could not be read: trace_2"
    )


def test_hundreds_of_dumps(tmp_path):
    entries = {rank: [DONE] if rank == 123 else [DONE, NEXT] for rank in range(256)}
    folder = write_dumps(tmp_path, entries, {0: list(range(256))})
    assert verdict(folder) == ("stalled-rank", None, [123])


def test_a_pickle_never_runs_code(tmp_path):
    class Touch:
        def __reduce__(self):
            return os.mkdir, (str(tmp_path / "ran"),)

    folder = write_dumps(tmp_path / "dumps", all_but(2, [DONE]), WORLD)
    (folder / "trace_1").write_bytes(pickle.dumps({"pg_config": {}, "entries": [Touch()]}, 2))
    assert "trace_1" in finding(analyze(folder), "stalled-rank").evidence[-1]
    assert not (tmp_path / "ran").exists()


def test_dumps_of_a_job_that_does_not_wait_give_no_alarm(tmp_path):
    assert alarms(analyze(write_dumps(tmp_path, all_but(2, [DONE], [DONE]), WORLD))) == []


def test_dumps_may_be_compressed_and_named_one_by_one(tmp_path):
    folder = write_dumps(tmp_path, all_but(2, [DONE]), WORLD)
    paths = [folder / f"job77_rank{rank}.pkl.gz" for rank in range(4)]
    for rank, path in enumerate(paths):
        path.write_bytes(gzip.compress((folder / f"trace_{rank}").read_bytes()))
    assert finding(analyze(paths), "stalled-rank").ranks == [2]
    with pytest.raises(InputError, match="second dump of rank 0"):
        analyze(folder)


@pytest.mark.real
def test_real_dumps_of_gloo_and_of_faulthandler_and_py_spy(tmp_path):
    need_torch()
    spy = os.path.join(os.path.dirname(sys.executable), "py-spy")
    torchrun = [TORCH / "torchrun", "--standalone", "--nproc-per-node=4", JOBS / "dump_ddp.py", spy]
    with wrapped_job(tmp_path, torchrun) as job:
        assert job.wait() == 1
    for kind in ("pickle", "json", "faulthandler", "py-spy", "run/traces"):
        found = finding(analyze(tmp_path / kind), "stalled-rank")
        assert found.ranks == [2], kind
        assert kind not in ("faulthandler", "py-spy") or found.stacks[0].frames[-1].function == "load_batch"
