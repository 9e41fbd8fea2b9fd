"""The replay of several groups, against a twin that a plain loop runs one collective at a time."""

from collections import defaultdict
from dataclasses import dataclass, fields, replace

import numpy as np
from hypothesis import given
from hypothesis import strategies as st
from pytest import approx

from timeline_analyzer.recording.collectives import Collectives, Group
from timeline_analyzer.recording.intervals import Intervals
from timeline_analyzer.recording.steps import Steps
from timeline_analyzer.recording.table import Cycle, StepTable
from timeline_analyzer.recording.work import NEEDED, Operations, Pieces, Work
from timeline_analyzer.replay.graph import Events, Graph, Lengths, Programs
from timeline_analyzer.replay.longest_paths import LongestPaths
from timeline_analyzer.replay.model import Replay
from timeline_analyzer.replay.scenario import Loss, Scenario

GROUPS = [(0, 1, 2, 3), (0, 1), (2, 3), (0, 2), (1, 3), (1, 2), (3,)]
RANKS, STEPS = GROUPS[0], 3


@dataclass(frozen=True)
class Call:
    group: int
    link_us: int
    compute_us: tuple  # for each rank, since its call before
    delay: tuple = (0, 0, 0, 0)  # each rank waits for it after this many further calls of its own


def run(program):
    """Each collective's step, call and times; each rank's parts in them; and each step's end."""
    now, worked, link_free = [0] * len(RANKS), [0] * len(RANKS), defaultdict(int)
    collectives, parts, step_ends = [], [[] for _ in RANKS], []
    for step in range(STEPS):
        for call in program:
            ranks = GROUPS[call.group]
            for rank in ranks:
                now[rank] += call.compute_us[rank]
                worked[rank] += call.compute_us[rank]
            ready = max(now[rank] for rank in ranks)
            link_free[call.group] = end = max(ready, link_free[call.group]) + call.link_us
            for rank in ranks:
                due = len(parts[rank]) + call.delay[rank]
                part = {"row": len(collectives), "step": step, "call": call, "due": due, "end": end}
                parts[rank].append(part | {"ready": now[rank], "worked": worked[rank]})
                for earlier in parts[rank]:
                    if "needed" not in earlier and (earlier["due"] < len(parts[rank]) or call is program[-1]):
                        now[rank] = max(now[rank], earlier["end"])
                        earlier |= {"needed": now[rank], "overlap": worked[rank] - earlier["worked"]}
            collectives.append((step, call, ready, end))
        now = [max(now)] * len(RANKS)
        step_ends.append(now[0])
    return collectives, parts, np.array(step_ends)


def columns(kind, count, **given):
    """What is not given is 0."""
    return kind(**{field.name: np.array(given.get(field.name, np.zeros(count, int))) for field in fields(kind)})


def work_of(parts, steps):
    rows = [part | {"rank": rank} for rank in RANKS for part in parts[rank]]
    cells = [row["rank"] * STEPS + row["step"] for row in rows]
    keys = {"collective": "row", "ready_at_us": "ready", "exit_at_us": "end", "needed_at_us": "needed"}
    values = {name: [row[key] for row in rows] for name, key in (keys | {"overlap_us": "overlap"}).items()}
    operations = columns(Operations, len(rows), cell=cells, need=[NEEDED] * len(rows), **values)
    ends = np.flatnonzero(np.diff(cells, append=-1)) + 1
    own_us = np.insert([float(row["call"].compute_us[row["rank"]]) for row in rows], ends, 0)
    pieces = columns(Pieces, len(own_us), own_us=own_us)
    begin_us, end_us = (np.tile(at_us, (len(RANKS), 1)) for at_us in (steps.begin_us, steps.end_us))
    nothing = np.zeros(begin_us.shape)
    return Work(np.array(RANKS), None, operations, pieces, [Intervals.empty()] * 4, begin_us, end_us, *[nothing] * 4)


def replay_of(program):
    calls, parts, step_ends = run(program)
    step, own, ready, end = zip(*calls, strict=True)
    collectives = columns(
        Collectives,
        len(calls),
        step=step,
        group=[call.group for call in own],
        ready_at_us=ready,
        end_at_us=end,
        link_us=[float(call.link_us) for call in own],
        **dict.fromkeys(["is_gradient", "all_were_ready", "on_cpu", "on_stream"], np.ones(len(calls), bool)),
    )
    steps = columns(Steps, STEPS, begin_us=np.append(0, step_ends[:-1]), end_us=step_ends)
    groups = [Group("", len(ranks), ranks) for ranks in GROUPS]
    table = StepTable(
        steps, groups, collectives, Cycle(1000, "none"), None, np.zeros(STEPS), work=work_of(parts, steps)
    )
    return Replay(table)


def step_ms(program):
    return run(program)[2][-1] / STEPS / 1e3


TIMES, DELAYS = st.integers(1, 500).map(lambda us: 2 * us), st.sampled_from([0, 0, 1, 3])
CALLS = st.builds(Call, st.integers(0, len(GROUPS) - 1), TIMES, st.tuples(*[TIMES] * 4), st.tuples(*[DELAYS] * 4))
PROGRAMS = st.tuples(st.lists(CALLS, max_size=14), CALLS).map(lambda drawn: [*drawn[0], replace(drawn[1], group=0)])


@given(program=PROGRAMS)
def test_the_unchanged_replay_gives_the_recorded_step(program):
    assert replay_of(program).missing_ms == approx(0, abs=1e-6)


@given(program=PROGRAMS, groups=st.frozensets(st.integers(0, len(GROUPS) - 1)))
def test_a_faster_link_for_some_groups(program, groups):
    twin = [replace(call, link_us=call.link_us // 2) if call.group in groups else call for call in program]
    replay = replay_of(program)
    assert replay.step(Scenario(bandwidth_factor=2, groups=groups)).ms == approx(step_ms(twin))


@given(program=PROGRAMS)
def test_the_critical_path_runs_through_the_whole_step(program):
    replay = replay_of(program)
    path = replay.all_ranks.critical_path(1)
    assert (path[0].from_us, path[-1].until_us) == (replay.table.steps.begin_us[1], replay.table.steps.end_us[1])
    assert [part.until_us for part in path[:-1]] == [part.from_us for part in path[1:]]


@given(program=PROGRAMS)
def test_no_replay_is_shorter_than_the_least_work_of_a_rank(program):
    least_us = min(sum(call.compute_us[rank] for call in program if rank in GROUPS[call.group]) for rank in RANKS)
    assert replay_of(program).step(Scenario(without=frozenset(Loss) - {Loss.PAUSES})).ms >= least_us / 1e3 - 1e-3


def test_a_rank_that_only_waits_in_another_group_costs_nothing():
    """Rank 3 is late in its pair. Rank 2 waits for it there, and so comes late to all ranks' collective."""
    even = (100, 100, 100, 100)
    replay = replay_of([Call(1, 10, even), Call(2, 10, (0, 0, 100, 900)), Call(0, 10, even)])
    cures = [Scenario(without=frozenset({Loss.LATE_RANKS}), ranks=frozenset({rank})) for rank in RANKS]
    assert list(map(replay.saved_ms, cures)) == approx([0, 0, 0, 0.8])


@given(calls=st.lists(st.tuples(TIMES, TIMES, st.booleans()), min_size=1, max_size=12), is_traced=st.booleans())
def test_collectives_that_nobody_waits_for_still_take_the_link(calls, is_traced):
    """Each call has its rank's work before it, its time on the link, and whether the rank then waits for it."""
    now, link_free, since_stop = 0, 0, 0
    call_us, after, needed = [], [], []
    for number, (work_us, link_us, waits) in enumerate(calls):
        now, since_stop = now + work_us, since_stop + work_us
        link_free = max(now, link_free) + link_us
        call_us.append(since_stop)
        after.append(len(needed) - 1)
        if waits:
            now, since_stop = link_free, 0
            needed.append(number)

    stops = columns(Events, len(needed) + 1, after=range(-1, len(needed)), collective=[*needed, -1])
    called = columns(Events, len(calls), after=after, collective=range(len(calls)))
    graph = Graph(Programs(np.zeros((1, 1)), called, stops, is_traced), columns(Collectives, len(calls)), called.cell)
    lengths = Lengths(np.array(call_us), np.array([0] * len(needed) + [since_stop]), np.array(calls)[:, 1])
    assert graph.step_lengths_us(lengths).tolist() == [now]


def test_a_circle_of_edges_is_cut_before_its_earliest_node():
    source, target = np.array([(0, 1), (1, 2), (2, 1), (2, 3)]).T
    paths = LongestPaths(source, target, recorded_at_us=np.array([0, 5, 9, 12]))
    assert paths.times_us(np.array([5, 4, 100, 3]), np.zeros(1)).tolist() == [0, 5, 9, 12]
