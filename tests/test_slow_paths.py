"""Whose link is slow, from the paths between the hosts. The paths and their polls are synthetic."""

import itertools
import random

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from timeline_analyzer.host_state.blame import Between, blame
from timeline_analyzer.host_state.load import HostLoad, PeerLoad
from timeline_analyzer.host_state.slow_paths import find_slow_paths

HOSTS = "abcdefgh"
RING = list(zip(HOSTS, HOSTS[1:] + HOSTS[0], strict=True))
HALVING = [(HOSTS[number], HOSTS[number ^ bit]) for number in range(8) for bit in (1, 2, 4)]
ALL = list(itertools.permutations(HOSTS, 2))
PATTERNS = pytest.mark.parametrize("paths", [RING, HALVING, ALL], ids=["ring", "halving", "all"])


def blamed(paths, is_slow):
    return blame([path for path in paths if is_slow(*path)], [path for path in paths if not is_slow(*path)])


@PATTERNS
@given(bad=st.sets(st.sampled_from(HOSTS), min_size=1, max_size=3))
def test_no_sound_host_is_blamed_and_no_bad_one_is_cleared(paths, bad):
    found = blamed(paths, lambda *ends: bool(bad & set(ends)))
    assert set(found.hosts) <= bad <= {*found.all_hosts, *found.unchecked}
    assert paths is RING or set(found.hosts) == bad


def test_a_sound_host_between_two_bad_ones_is_only_unchecked():
    found = blamed(RING, lambda *ends: bool({"b", "d"} & set(ends)))
    assert (found.hosts, found.unchecked, found.between) == (("b", "d"), ("c",), ())


@PATTERNS
def test_a_slow_uplink_lies_between_two_groups(paths):
    found = blamed(paths, lambda sender, receiver: (sender < "e") != (receiver < "e"))
    assert (found.hosts, found.between) == ((), (Between(tuple("abcd"), tuple("efgh")),))


@PATTERNS
def test_one_slow_pair_is_neither_hosts_fault(paths):
    found = blamed(paths, lambda *ends: set(ends) == {"c", "d"})
    assert (found.hosts, found.between) == ((), (Between(("c",), ("d",)),))


@pytest.mark.parametrize("end", [0, 1], ids=["sends", "receives"])
def test_a_link_that_is_slow_in_one_direction(end):
    assert blamed(HALVING, lambda *ends: ends[end] == "c").hosts == ("c",)
    in_a_ring = blamed(RING, lambda *ends: ends[end] == "c")  # its one slow path has two ends
    assert (in_a_ring.hosts, in_a_ring.all_hosts) == ((), ["b", "c"] if end else ["c", "d"])


def test_three_racks_are_not_cut_into_two_sides():
    rack = dict(zip(HOSTS, "00011122", strict=True))
    found = blamed(ALL, lambda sender, receiver: rack[sender] != rack[receiver])
    assert {(one.hosts, one.other_hosts) for one in found.between} == set(
        itertools.combinations([tuple("abc"), tuple("def"), tuple("gh")], 2)
    )


def polled(paths, busy_share, polls, seed, sent=lambda *_: 1, lost_share=lambda *_: 0, discarded=None):
    """Each poll finds a path busy by chance."""
    draw, peers = np.random.default_rng(seed), {}
    for path in paths:
        busy, lost = int(draw.binomial(polls, busy_share(*path))), int(draw.binomial(50_000, lost_share(*path)))
        figures = {"busy_share": busy / polls, "busy_polls": busy, "packets": 50_000, "lost_packets": lost}
        peers.setdefault(path[0], []).append(PeerLoad(host=path[1], sent_gbit_s=sent(*path), **figures))
    idle = {"others_cores": 0, "busiest": None, "stolen_share": 0, "throttled_share": 0, "sampler_cores": 0}
    parts = {"ranks": [], "links": [], "gpus": []}
    parts |= {"sampled_s": polls / 20, "cores": 1, **idle}
    counts = dict.fromkeys(peers, 0) | (discarded or {})
    return find_slow_paths(
        [HostLoad(host=host, peers=own, discarded_packets=counts[host], **parts) for host, own in peers.items()]
    )


@PATTERNS
def test_equal_links_get_no_blame_however_busy_they_are_and_however_few_the_polls(paths):
    draw = random.Random(0)
    for seed in range(300):
        share, polls = draw.choice([0.005, 0.03, 0.2, 0.9]), draw.choice([40, 200, 5000])
        assert polled(paths, lambda *_, share=share: share, polls, seed, lost_share=lambda *_: 0.01) is None


@PATTERNS
@pytest.mark.parametrize(("factor", "polls"), [(20, 100), (8, 200), (3, 2000)])
def test_a_slow_link_is_found_with_its_factor(paths, factor, polls):
    found = [polled(paths, lambda *ends: 0.5 if "c" in ends else 0.5 / factor, polls, seed) for seed in range(40)]
    assert {one.blame.hosts for one in found} == {("c",)}
    assert np.median([one.factor for one in found]) == pytest.approx(factor, rel=0.25)


def test_two_links_that_are_slow_by_different_factors_are_both_found():
    shares = {"b": 0.8, "f": 0.2}
    found = polled(RING, lambda *ends: max(shares.get(end, 0.01) for end in ends), 400, 0)
    assert found.blame.hosts == ("b", "f")


def test_a_parameter_server_that_shares_its_link_out_is_not_slow():
    paths = [*RING, *((host, "a") for host in "bcdefg")]
    assert polled(paths, lambda _, receiver: 0.7 if receiver == "a" else 0.1, 2000, 0) is None


def test_a_host_that_sends_much_does_not_clear_the_slow_host_that_it_sends_to():
    """As in a real job on six hosts, where a sends to three peers."""
    sent = {"ab": 39, "ac": 26, "ae": 13, "ba": 26, "cd": 38, "ca": 25, "cf": 12, "dc": 26}
    sent |= {"ef": 25, "ea": 13, "fe": 26, "fc": 13}
    for seed in range(20):
        found = polled(
            list(map(tuple, sent)),
            lambda *ends: sent["".join(ends)] * (0.008 if "e" in ends else 0.0007),
            200,
            seed,
            sent=lambda *ends: sent["".join(ends)],
        )
        assert (found.blame.hosts, found.blame.between) == (("e",), ())


@pytest.mark.parametrize(
    ("discarded", "hosts", "between"), [({}, (), ["b", "c"]), ({"c": 900}, ("c",), []), ({"f": 900}, (), ["b", "c"])]
)
def test_in_a_ring_only_a_hosts_own_counters_place_a_loss(discarded, hosts, between):
    found = polled(RING, lambda *_: 0.05, 200, 0, lost_share=lambda _, end: 0.05 * (end == "c"), discarded=discarded)
    assert (found.blame.hosts, [end for one in found.blame.between for end in one.hosts + one.other_hosts]) == (
        hosts,
        between,
    )


def test_lost_packets_are_the_fault_of_the_receiver_that_all_senders_share():
    found = polled(HALVING, lambda *_: 0.05, 200, 0, lost_share=lambda _, receiver: 0.05 * (receiver == "c"))
    assert (found.measure, found.blame.hosts) == ("loss", ("c",))
