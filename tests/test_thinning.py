"""Samples that do not fit a run's bound are thinned while they are read."""

import json

from pytest import approx

from timeline_analyzer.host_state import samples
from timeline_analyzer.host_state.thinning import thin


def lines_of(host, seconds, full_from=None):
    """Other processes take half a core, and a whole one in the second half."""
    for second in range(seconds):
        load = {"others_s": second / 2 + max(second - seconds / 2, 0) / 2}
        sample = {"host": host, "sampler": 1, "time": second, "heard": second, "load": load, "ranks": {}}
        yield json.dumps(sample | {"is_disk_full": second == full_from}).encode() + b"\n"


def test_what_fits_stays_whole():
    lines = [line for pair in zip(lines_of("a", 50), lines_of("b", 50), strict=True) for line in pair]
    assert thin([*lines, b'{"host": "a", "sam'], 10**6) == lines


def test_each_sampler_keeps_its_ends_and_is_thinned_evenly():
    lines = [line for pair in zip(lines_of("a", 5000), lines_of("b", 5000), strict=True) for line in pair]
    kept = thin(lines, 20_000)
    assert 10_000 <= sum(map(len, kept)) <= 20_500 and kept[:2] + kept[-2:] == lines[:2] + lines[-2:]
    times = [json.loads(line)["time"] for line in kept if b'"b"' in line]
    assert times[:-1] == list(range(0, 5000, times[1]))


def test_many_hosts_share_one_bound_and_keep_their_totals(tmp_path, monkeypatch):
    monkeypatch.setattr(samples, "MOST_SAMPLE_BYTES", 80_000)
    paths = [tmp_path / f"host{number}" for number in range(8)]
    for path in paths:
        path.write_bytes(b"".join(lines_of(path.name, 4000, full_from=1233 if path == paths[3] else None)))
    read = samples.read_samples(paths)
    assert [host.others_cores for host in read.load([(0, 1900)])] == approx([0.5] * 8)
    assert [host.others_cores for host in read.load([(2100, 3999)])] == approx([1] * 8)
    assert read.full_disks == {"host3"} and read.span == (0, 3999)
