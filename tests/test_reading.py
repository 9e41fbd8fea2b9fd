"""Timelines as users have them: other spellings, cut off, damaged, or no timeline at all."""

import bz2
import gzip
import io
import json
import lzma
import re
import sys
from dataclasses import asdict, fields

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from pytest import approx

from timeline_analyzer import InputError, analyze
from timeline_analyzer.readers.horovod.decoding.events import BEGIN
from timeline_analyzer.readers.horovod.decoding.pieces import Piece, read_pieces
from timeline_analyzer.readers.horovod.decoding.reader import decode_fast, read_trace
from timeline_analyzer.readers.horovod.decoding.records import decode
from timeline_analyzer.readers.horovod.decoding.scan import scan
from timeline_analyzer.streams import Source

from .synthetic import Job, alarms, finding, records_of, sample, write_records, zstd_compress

LATE = sample("late-rank").read_bytes()
SOURCES = [LATE, sample("queue-stall-emulated").read_bytes()[:700_000], sample("old-format").read_bytes()[:400_000]]


@pytest.fixture(scope="module")
def path(tmp_path_factory):
    return tmp_path_factory.mktemp("reading") / "timeline.json"


def analysed(path, content):
    path.write_bytes(content)
    return analyze(path)


def plain(decoded):
    events = decoded.events
    rows = zip(events.kind.tolist(), events.ts_us.tolist(), events.tensor.tolist(), events.value.tolist(), strict=True)
    named = [(kind, ts, pid, decoded.span_names[value] if kind == BEGIN else value) for kind, ts, pid, value in rows]
    return named, decoded.tensor_names, decoded.holes


RESPELLINGS = {
    "gzip": gzip.compress,
    "bzip2": lambda data: bz2.compress(data, 1),
    "xz": lzma.compress,
    "zstd": zstd_compress,
    "bom": lambda data: b"\xef\xbb\xbf" + data,
    "utf-16": lambda data: data.decode().encode("utf-16"),
    "crlf": lambda data: data.replace(b"\n", b"\r\n"),
    "one-line": lambda data: data.replace(b"\n", b""),
    "no-bracket": lambda data: data[:-1] + b",\n",
    "indented-sorted": lambda data: json.dumps(json.loads(data), indent=4, sort_keys=True).encode(),
    "compact": lambda data: json.dumps(json.loads(data), separators=(",", ":")).encode(),
    "wrapped": lambda data: b'{"unit": "ms", "traceEvents": ' + data + b', "metadata": [{"a": 1}, {"b": 2}]}',
    "float-times": lambda data: json.dumps(
        [r | {"ts": float(r["ts"])} if "ts" in r else r for r in json.loads(data)]
    ).encode(),
}


@pytest.mark.parametrize("form", RESPELLINGS)
def test_another_spelling_gives_the_same_result(path, form):
    assert analysed(path, RESPELLINGS[form](LATE)) == analyze(sample("late-rank"))


def test_standard_input(monkeypatch):
    monkeypatch.setattr(sys, "stdin", io.TextIOWrapper(io.BytesIO(gzip.compress(LATE))))
    assert analyze("-") == analyze(sample("late-rank"))


@pytest.mark.parametrize("name", ['say "hi"', "a\\b\\t\\", "wëight_名", "a}, {b", 'x"}}y', "<script>[bold]$"])
def test_unescaped_tensor_names(path, name):
    data = Job(name=lambda step, index: f"NAME{index}").write(path.parent).read_bytes()
    analysis = analysed(path, data.replace(b"NAME0", name.encode()))
    assert (analysis.tensors[0].name, analysis.timeline.damage) == (name, [])


def test_the_oldest_dialect_and_unknown_activities(path):
    records = []
    for record in Job().records():
        if record.get("name") == "MPI_ALLREDUCE":
            records += [
                record | {"name": "SCHEDULE"},
                {"ph": "E", "name": "", "ts": record["ts"], "pid": record["pid"]},
            ]
        if record["ph"] == "E" and "args" in record:
            record["args"] = {"dtype": "float", "shape": record["args"]["shape"].replace("[", "[1,1,")}
        records.append(record)
    analysis = analyze(write_records(path, records))
    assert (analysis.activities["SCHEDULE"].count, analysis.steps.bytes) == (84, 24_000_000)


def test_the_scan_takes_horovods_own_spelling(path):
    for content in SOURCES:
        path.write_bytes(content)
        assert all(scan(piece) for piece in list(read_pieces(Source(path), 20_000))[1:-1])


@given(source=st.sampled_from(SOURCES), piece_bytes=st.integers(300, 30_000))
def test_both_decoders_agree_wherever_a_boundary_falls(path, source, piece_bytes):
    path.write_bytes(source[: piece_bytes * 12])
    pieces = list(read_pieces(Source(path), piece_bytes))
    whole = Piece(b"".join(piece.data for piece in pieces), 0, last=True)
    assert [row for piece in pieces for row in plain(decode_fast(piece))[0]] == plain(decode(whole))[0]


EDITS = st.lists(
    st.tuples(
        st.floats(0, 1), st.integers(0, 40), st.binary(max_size=3) | st.sampled_from([b"0", b"9" * 9, b'"', b"}"])
    ),
    min_size=1,
    max_size=4,
)


def edited(data, edits):
    for share, length, insert in edits:
        at = int(share * len(data))
        data = data[:at] + insert + data[at + length :]
    return data


@given(start=st.integers(0, 300_000), edits=EDITS)
def test_the_scan_accepts_no_damage_that_orjson_reads_differently(start, edits):
    data = LATE[LATE.index(b'{"ph"', start) : LATE.index(b'{"ph"', start + 2000)]
    piece = Piece(edited(data, edits), 0)
    assert plain(decode_fast(piece)) == plain(decode(piece))


# Each keeps Horovod's spelling, so that the scan must read the result itself.
VALUES = {
    rb'(?<="ts": )\d+': st.integers(0, 10**15 - 1).map(str),
    rb'(?<="pid": )\d+': st.integers(1, 10**6).map(str),
    rb'(?<="X", "name": ")\d+': st.integers(0, 99_999).map(str),
    rb'(?<="B", "name": ")\w+': st.text("ABZ_", min_size=1, max_size=30),
    rb'(?<="dtype": ")\w+': st.sampled_from(["float16", "float64", "int64", "bool", "<unknown>"]),
    rb'(?<="shape": ")[^"]+': st.lists(st.integers(0, 10**5), max_size=4).map(str),
}


@given(start=st.integers(100_000, 300_000), draws=st.data())
def test_the_scan_reads_any_value_as_orjson_does(start, draws):
    data = LATE[LATE.index(b'{"ph"', start) : LATE.index(b'{"ph"', start + 2000)]
    for pattern, values in VALUES.items():
        data = re.sub(pattern, lambda _, values=values: draws.draw(values).encode(), data)
    scanned = scan(Piece(data, 0))
    assert scanned and plain(scanned) == plain(decode(Piece(data, 0)))


@given(source=st.sampled_from(SOURCES), piece_bytes=st.integers(2_000, 60_000))
def test_the_pieces_size_does_not_change_the_result(path, source, piece_bytes):
    path.write_bytes(source[: piece_bytes * 15])
    small, large = read_trace(path, piece_bytes=piece_bytes), read_trace(path)
    assert (small.activities, small.open_spans, small.damage) == (large.activities, large.open_spans, [])
    for column in fields(large.collectives):
        assert np.array_equal(getattr(small.collectives, column.name), getattr(large.collectives, column.name))


def check_consistency(analysis):
    if analysis.steps and analysis.steps.mean_ms:
        assert min(analysis.steps.breakdown_ms.values()) >= 0
        assert sum(analysis.steps.breakdown_ms.values()) == approx(analysis.steps.mean_ms)
    assert all(row.busy_ms <= row.total_ms + 1e-6 for row in analysis.activities.values())
    json.dumps(asdict(analysis), allow_nan=False)


@given(source=st.sampled_from(SOURCES), share=st.floats(0.002, 1), more=st.integers(0, 5000))
def test_a_file_cut_at_any_byte_gives_a_consistent_part(path, source, share, more):
    cut = int(share * len(source))
    part, longer = analysed(path, source[:cut]), analysed(path, source[: cut + more])
    check_consistency(part)
    assert part.timeline.damage == [] and "stalled-rank" not in alarms(part)
    assert part.timeline.collectives <= longer.timeline.collectives
    assert all(row.count <= longer.activities[name].count for name, row in part.activities.items())
    if part.steps and part.steps.bytes:
        assert part.steps.bytes in (1589288, 87190688, 1079148)


@given(source=st.sampled_from(SOURCES), edits=EDITS)
def test_any_damage_gives_a_result_that_adds_up_or_a_clear_error(path, source, edits):
    try:
        check_consistency(analysed(path, edited(source, edits)))
    except InputError as error:
        assert str(path) in str(error)


@pytest.mark.parametrize("size", [4096, 50_000])
def test_a_block_of_nuls_stretches_no_span(path, size):
    clean, at = analyze(sample("late-rank")), len(LATE) // 2
    analysis = analysed(path, LATE[:at] + bytes(size) + LATE[at + size :])
    assert analysis.timeline.damaged_records == approx(size / 60, rel=0.15)
    assert at - 120 < next(place.byte for place in analysis.timeline.damage if place.byte) <= at
    assert (alarms(analysis), analysis.findings[0].ranks) == (["negotiation-delay"], [2])
    assert (analysis.steps.mean_ms, analysis.steps.bytes) == (approx(clean.steps.mean_ms, rel=0.005), clean.steps.bytes)
    spans = read_trace(path, keep_spans=True).spans
    true = read_trace(sample("late-rank"), keep_spans=True).spans
    assert set(zip(spans.tensor, spans.begin_us, spans.end_us, strict=True)) < set(
        zip(true.tensor, true.begin_us, true.end_us, strict=True)
    )


def test_megabytes_of_nuls_are_one_hole(path):
    at = LATE.index(b'{"ph"', 200_000)
    damage = analysed(path, LATE[:at] + bytes(7 << 20) + LATE[at:]).timeline.damage
    assert [place.byte for place in damage if place.kind == "unreadable"] == [at]


@given(share=st.floats(0.2, 0.8), harm=st.sampled_from(["lost", "garbled", "future", "past"]))
def test_one_bad_record_costs_only_its_own_span(path, share, harm):
    records = json.loads(LATE)
    index = next(n for n in range(int(share * len(records)), len(records)) if records[n]["ph"] in "BE")
    lines = [json.dumps(record) for record in records]
    lines[index] = {
        "lost": "",
        "garbled": lines[index].replace(": ", "~", 1),
        "future": json.dumps(records[index] | {"ts": 10**12}),
        "past": json.dumps(records[index] | {"ts": 7}),
    }[harm]
    clean, analysis = analyze(sample("late-rank")), analysed(path, f"[{','.join(filter(None, lines))}]".encode())
    assert sum(row.count for row in clean.activities.values()) - sum(r.count for r in analysis.activities.values()) == 1
    assert analysis.timeline.damaged_records == (harm != "lost")
    assert finding(analysis, "damaged-timeline").evidence
    assert (analysis.steps.mean_ms, analysis.steps.bytes) == (approx(clean.steps.mean_ms, rel=0.005), clean.steps.bytes)


def test_an_earlier_incarnations_records_at_the_top_are_set_aside(path):
    records = records_of(sample("late-rank"))
    analysis = analyze(write_records(path, records[-50:] + records))
    assert analysis.activities == analyze(sample("late-rank")).activities
    assert [place.kind for place in analysis.timeline.damage] == ["restart"]


def test_a_gzip_file_that_is_cut_off(path):
    analysis = analysed(path, gzip.compress(LATE)[:-5000])
    assert analysis.timeline.cut_off and 15 < analysis.steps.count < 30


def test_broadcasts_only(path):
    records = [r | {"name": r["name"].replace("ALLREDUCE", "BROADCAST")} if "name" in r else r for r in Job().records()]
    analysis = analyze(write_records(path, records))
    assert (analysis.timeline.collectives, analysis.steps, analysis.bandwidth) == (84, None, None)
    assert alarms(analysis) == [] and finding(analysis, "too-few-steps")


BEGUN = b'[{"ph": "B", "name": "NEGOTIATE_ALLREDUCE", "ts": 1, "pid": 1},'


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        (b"", "only once a collective runs"),
        (b"[", "only once a collective runs"),
        (b"[\n]", "holds no events"),
        (b'[{"ph": "X", "name": "aten::add", "ts": 1, "dur": 5, "pid": 1, "tid": 2}]', "another tool's trace"),
        (b'{"traceEvents": [{"ph": "B", "name": "main", "ts": 1, "pid": 1}]}', "another tool's trace"),
        (b'{"a": 1}', "no traceEvents"),
        (b"\x7fELF\x02\x01\x00\x00", "a binary file"),
        (b"PK\x03\x04...", "zip archive"),
        (b"\x1f\x8b\x08", "damaged compressed"),
        (b"total images/sec: 1.0\n", "goes after --log"),
        (b"[1,0]<stdout>:total images/sec: 1.0\n", "goes after --log"),
        (b"[" * 100_000, "nested deeper"),
        (BEGUN + b'{"ph": "B", "name": "A", "ts": 1, "pid": 1},' * 100, "nested deeper"),
        (BEGUN + b'{"name": "' + b"x" * 3_000_000, "limit of 1 MiB"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_bad_input_gets_one_message(cli, path, content, cause):
    path.write_bytes(content)
    result = cli("analyze", path)
    assert (result.code, result.out, result.err.count("\n")) == (2, "", 1)
    assert cause in result.err and str(path) in result.err
