"""A run folder's samples, step times and summary rows, when they are damaged or far larger than they seem."""

import gzip
import tracemalloc

import pytest

from timeline_analyzer.core.errors import InputError
from timeline_analyzer.host_state.samples import read_samples
from timeline_analyzer.readers.pytorch.step_logs import read_step_logs
from timeline_analyzer.recording.steps import Steps
from timeline_analyzer.recording.summary import append_summary, read_summary
from timeline_analyzer.streams import Source

READERS = {
    "samples.jsonl.gz": lambda path: read_samples([path]),
    "rank-0.a.1.steps.gz": lambda path: read_step_logs([path]),
    "steps.csv.gz": read_summary,
}


@pytest.mark.parametrize("filling", [b"\0", b"{\n"])
@pytest.mark.parametrize("name", READERS)
def test_a_file_that_unpacks_to_gigabytes_is_refused_in_little_memory(tmp_path, name, filling):
    path = tmp_path / name
    append_summary(path, Steps.none())  # a good start
    with path.open("ab") as file:
        file.write(gzip.compress(filling * (4 << 20)) * 512)
    tracemalloc.start()
    try:
        with pytest.raises(InputError, match=f"{name} is damaged"):
            READERS[name](path)
        assert tracemalloc.get_traced_memory()[1] < 64 << 20
    finally:
        tracemalloc.stop()


@pytest.mark.parametrize("pack", [bytes, lambda content: gzip.compress(content, 1)], ids=["plain", "compressed"])
def test_only_a_line_that_is_too_long_is_skipped(tmp_path, pack):
    lines = [b"%d\r\n" % number**3 for number in range(300_000)]
    path = tmp_path / "lines"
    path.write_bytes(pack(b"".join([*lines[:1000], bytes(3 << 20), b"\n", *lines[1000:], b"half a li"])))
    assert list(Source(path).lines()) == [*lines, b"half a li"]
