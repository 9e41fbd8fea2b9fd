"""The replay of several groups, against a twin that a plain loop runs one collective at a time."""

from dataclasses import dataclass, fields, replace

import numpy as np
from hypothesis import given
from hypothesis import strategies as st
from pytest import approx

from timeline_analyzer.recording.collectives import GOES_ON, WAITS, Collectives, Group
from timeline_analyzer.recording.operations import Operations
from timeline_analyzer.recording.steps import Steps
from timeline_analyzer.recording.table import Cycle, StepTable
from timeline_analyzer.replay.model import Replay
from timeline_analyzer.replay.scenario import Loss, Scenario

GROUPS = [(0, 1, 2, 3), (0, 1), (2, 3), (0, 2), (1, 3), (1, 2), (3,)]
RANKS, STEPS = GROUPS[0], 3


@dataclass(frozen=True)
class Call:
    group: int
    is_awaited: bool
    link_us: int
    compute_us: tuple  # for each rank, since its call before
    late_us: tuple = (0, 0, 0, 0)  # of that


def run(program):
    """Each call's arrivals, lateness and end, and each step's end."""
    goes_on, link_free, worked, late = ([0] * len(RANKS) for _ in range(4))
    calls, step_ends = [], []
    for step in range(STEPS):
        for call in program:
            ranks = GROUPS[call.group]
            for rank in ranks:
                worked[rank] += call.compute_us[rank]
                late[rank] += call.late_us[rank]
            ready = {rank: goes_on[rank] + worked[rank] for rank in ranks}
            end = max(*ready.values(), *(link_free[rank] for rank in ranks)) + call.link_us
            calls.append((step, call, ready, {rank: late[rank] for rank in ranks}, end))
            for rank in ranks:
                link_free[rank] = end
                if call.is_awaited:
                    goes_on[rank], worked[rank], late[rank] = end, 0, 0
        step_ends.append(end)
    return calls, np.array(step_ends)


def columns(kind, count, **given):
    """What is not given is 0."""
    return kind(**{field.name: np.array(given.get(field.name, np.zeros(count, int))) for field in fields(kind)})


def replay_of(program):
    calls, step_ends = run(program)
    step, own, ready, late, end = zip(*calls, strict=True)
    last_ready, link_us = [max(times.values()) for times in ready], [float(call.link_us) for call in own]
    flags = np.ones(len(calls), bool)
    collectives = columns(
        Collectives,
        len(calls),
        step=step,
        group=[call.group for call in own],
        waits=[WAITS if call.is_awaited else GOES_ON for call in own],
        ready_at_us=last_ready,
        noticed_at_us=last_ready,
        end_at_us=end,
        link_us=link_us,
        last_share=flags * 1.0,
        **dict.fromkeys(["is_gradient", "all_were_ready", "on_cpu", "on_stream"], flags),
    )
    rows = [(rank, row) for rank in RANKS for row in range(len(calls)) if rank in ready[row]]
    ready_at_us, late_us = ([times[row][rank] for rank, row in rows] for times in (ready, late))
    operations = columns(
        Operations,
        len(rows),
        rank=[rank for rank, _ in rows],
        collective=[row for _, row in rows],
        **dict.fromkeys(["ready_at_us", "earliest_ready_at_us", "latest_ready_at_us"], ready_at_us),
        **dict.fromkeys(["late_us", "least_late_us", "most_late_us"], late_us),
    )
    steps = columns(Steps, STEPS, begin_us=np.append(0, step_ends[:-1]), end_us=step_ends)
    groups = [Group("", len(ranks), ranks) for ranks in GROUPS]
    return Replay(StepTable(steps, groups, collectives, operations, Cycle(1000, "none"), None, np.zeros(STEPS)))


def step_ms(program):
    return run(program)[1][-1] / STEPS / 1e3


TIMES = st.integers(1, 500).map(lambda us: 2 * us)
CALLS = st.builds(Call, st.integers(0, len(GROUPS) - 1), st.booleans(), TIMES, st.tuples(TIMES, TIMES, TIMES, TIMES))
PROGRAMS = st.tuples(st.lists(CALLS, max_size=14), CALLS).map(
    lambda drawn: [*drawn[0], replace(drawn[1], group=0, is_awaited=True)]
)


@given(program=PROGRAMS)
def test_the_unchanged_replay_gives_the_recorded_step(program):
    assert replay_of(program).missing_ms == approx(0, abs=1e-6)


@given(program=PROGRAMS, groups=st.frozensets(st.integers(0, len(GROUPS) - 1)))
def test_a_faster_link_for_some_groups(program, groups):
    twin = [replace(call, link_us=call.link_us // 2) if call.group in groups else call for call in program]
    assert replay_of(program).step(Scenario(bandwidth_factor=2, groups=groups)).ms == approx(step_ms(twin))


@given(program=PROGRAMS, cured=st.frozensets(st.sampled_from(RANKS)))
def test_some_of_the_late_ranks_are_cured(program, cured):
    def half(call, ranks):
        return tuple(call.compute_us[rank] // 2 if rank in ranks else 0 for rank in RANKS)

    late = [replace(call, late_us=half(call, RANKS)) for call in program]
    twin = [replace(call, compute_us=tuple(np.subtract(call.compute_us, half(call, cured)))) for call in program]
    scenario = Scenario(without=frozenset({Loss.LATE_RANKS}), ranks=cured)
    assert replay_of(late).step(scenario).ms == approx(step_ms(twin))


def test_a_rank_that_only_waits_in_another_group_costs_nothing():
    """Rank 3 is late in its pair. Rank 2 waits for it there, and so comes late to all ranks' collective."""
    even = (100, 100, 100, 100)
    program = [Call(1, True, 10, even), Call(2, True, 10, (0, 0, 100, 900), (0, 0, 0, 800)), Call(0, True, 10, even)]
    savings = [
        replay_of(program).saved_ms(Scenario(without=frozenset({Loss.LATE_RANKS}), ranks=frozenset({rank})))
        for rank in RANKS
    ]
    assert savings == approx([0, 0, 0, 0.8])
