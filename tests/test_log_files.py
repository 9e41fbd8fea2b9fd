"""Logs as people keep them: in folders, compressed, cut off, or copied from a terminal."""

import bz2
import gzip
import lzma
import os
import random
import shutil

import pytest

from timeline_analyzer import InputError, analyze
from timeline_analyzer.experiments.results.measuring import log_tail
from timeline_analyzer.logs.facts import Kind
from timeline_analyzer.logs.reader import read_logs

from .log_lines import IB, NO_VERBS, nccl, sockets, via
from .synthetic import finding, sample, zstd_compress

ON_RDMA = nccl(*IB, via("IB/0"))
ON_TCP = nccl(NO_VERBS, *sockets(), via("Socket/0"), host="gpu2")
BOTH = {"gpu1": "rdma", "gpu2": "tcp"}
CHATTER = "".join(f"reading shard {number} of the data set\n" for number in range(40_000))


@pytest.fixture
def tree(tmp_path, monkeypatch):
    """What `mpirun --output-filename logs` leaves, with a script and a checkpoint beside it."""
    monkeypatch.chdir(tmp_path)
    for rank, text in ((2, ON_RDMA), (10, ON_TCP)):
        folder = tmp_path / "logs" / "1" / f"rank.{rank}"
        folder.mkdir(parents=True)
        (folder / "stdout").write_text(text)
        (folder / "stderr").touch()
    (tmp_path / "logs" / "train.py").write_text(nccl(*sockets(), host="example"))
    (tmp_path / "logs" / "model.pt").write_bytes(random.Random(0).randbytes(5000))
    return tmp_path


FILES = [f"logs/1/rank.{rank}/{name}" for rank in (2, 10) for name in ("stdout", "stderr")]


@pytest.mark.parametrize(
    "arguments",
    [
        ["--log", "logs"],
        ["logs"],
        ["--log", "logs/1/*/stdout"],
        ["logs/1/*/stdout"],
        ["--log", "logs/1/rank.%p"],
        ["--log", *FILES],
        FILES,
        [FILES[0], "--log", FILES[2]],
        ["--log", "logs", "--log", FILES[0]],
    ],
    ids=" ".join,
)
def test_ways_to_name_a_tree_of_logs(cli, tree, arguments):
    report = cli("analyze", *arguments, "--format", "json").json
    assert report["transport"]["hosts"] == BOTH
    assert "damaged-log" not in [found["id"] for found in report["findings"]]


@pytest.mark.parametrize("order", ["--log L T", "T --log L", "T L", "L T", "--log L --log L T"])
def test_a_timeline_and_its_log_in_any_order(cli, order):
    names = {"L": sample("tcp-fallback").with_name("job.log"), "T": sample("tcp-fallback")}
    report = cli("analyze", *(names.get(word, word) for word in order.split()), "--format", "json").json
    assert (report["transport"]["verdict"], report["timeline"]["ranks"]) == ("tcp", 2)


def test_a_file_in_a_folder_that_cannot_be_read_is_named(tree):
    (tree / "logs" / "old.log").write_bytes(b"PK\x03\x04")
    analysis = analyze(logs=["logs"])
    assert analysis.transport.hosts == BOTH and "old.log cannot be read" in finding(analysis, "damaged-log").summary


def test_logs_of_several_slurm_jobs_raise_a_doubt(tmp_path):
    for job in (71, 72):
        (tmp_path / f"slurm-{job}.out").write_text(ON_RDMA)
    assert "71, 72" in finding(analyze(logs=[tmp_path]), "several-jobs").summary


PACKERS = {
    ".gz": gzip.compress,
    ".bz2": lambda data: bz2.compress(data, 1),
    ".xz": lzma.compress,
    ".zst": zstd_compress,
}


@pytest.mark.parametrize("suffix", PACKERS)
def test_compressed_logs(read, tmp_path, suffix):
    packed = PACKERS[suffix]((ON_RDMA + CHATTER + ON_TCP).encode())
    assert read(packed).transport.hosts == BOTH
    cut = read(packed[: len(packed) * 3 // 4])
    assert cut.transport.hosts == {"gpu1": "rdma"} and "cut off or damaged" in finding(cut, "damaged-log").summary

    (tmp_path / f"job.log{suffix}").write_bytes(packed)
    assert analyze(tmp_path).transport.hosts == BOTH
    assert log_tail(tmp_path, 1) == ["reading shard 39999 of the data set"]


def in_a_terminal(text, width):
    rows = [line[start : start + width] for line in text.splitlines() for start in range(0, len(line), width)]
    return "".join(row.rstrip() + "\n" for row in rows).encode()


FORMS = {
    "utf-16 with no mark": lambda text: text.encode("utf-16-le"),
    "a hole of NULs": lambda text: b"\0" * 300_000 + text.encode(),
    "latin-1": lambda text: ("Größe\n" + text).encode("latin-1"),
    "copied from a web page": lambda text: text.replace(" ", "\xa0").encode(),
    **{f"wrapped at {width}": lambda text, width=width: in_a_terminal(text, width) for width in range(40, 80, 3)},
}


@pytest.mark.parametrize("form", FORMS)
def test_a_log_reads_like_its_clean_twin(read, form):
    clean, other = read(ON_RDMA + ON_TCP), read(FORMS[form](ON_RDMA + ON_TCP))
    assert other.transport.hosts == BOTH
    assert [found.summary for found in other.findings] == [found.summary for found in clean.findings]


def test_a_table_of_equally_long_rows_is_not_taken_for_wrapped_lines(read):
    rows = "".join(
        f"{size:12} {size // 4:12}   float  sum  -1  50000  10.7  20.1  0  50000  10.7  20.0  0\n" for size in (64, 128)
    )
    assert read("# Avg bus bandwidth : 1\n" + rows).throughput.value == 20.1


def test_a_trainers_line_is_not_taken_for_the_rest_of_nccls_longest(read):
    steps = [f"epoch {number} is done\n" for number in range(6)]
    starts = [nccl("Using network IB", host=host) for host in ("gpu1", "gpu2")]
    log = "".join([starts[0], *steps[:3], starts[1], *steps[3:]])
    assert read(log).transport.hosts == {"gpu1": "rdma", "gpu2": "rdma"}


def test_a_binary_file_is_no_log(read):
    with pytest.raises(InputError, match="is a binary file"):
        analyze(logs=[shutil.which("ls")])
    assert "is a binary file" in finding(read(ON_RDMA, random.Random(1).randbytes(300)), "damaged-log").summary


@pytest.mark.parametrize(("text", "words"), [("", "is empty"), (ON_RDMA[:-3], "may be cut off")])
def test_a_log_that_is_not_whole_gets_no_all_clear(cli, tmp_path, text, words):
    (tmp_path / "job.out").write_text(text)
    shown = " ".join(cli("analyze", tmp_path / "job.out").out.split())
    assert words in shown and "no fault" not in shown


def test_a_pipe_in_place_of_a_runs_log_is_not_opened(tmp_path):
    shutil.copy(sample("healthy"), tmp_path)
    os.mkfifo(tmp_path / "job.log")
    assert analyze(tmp_path).steps.count > 0


@pytest.mark.parametrize("tag", ["", "[1,3]<stdout>:"])
def test_a_long_log_keeps_its_line_numbers_and_hides_its_secrets(tmp_path, tag):
    """It is long enough for the search thread. Progress bars and followed lines lie between the telling ones."""
    chance, lines, expected = random.Random(4), [], {}
    for host in (f"gpu{number}" for number in range(150)):
        lines += ["reading a shard of the data set, which takes its time"] * chance.randrange(2500)
        lines += ["warm-up 1%\rwarm-up 2%\r", "Failed to ask the cache, as in each run"] * chance.randrange(2)
        lines.append(nccl(f"Using network IB (WANDB_Api_KEY={host}a7Qx90Lm2Zr5)", host=host).rstrip())
        expected[host] = len(lines)
    path = tmp_path / "job.log"
    path.write_bytes("".join(f"{tag}{line}\n" for line in lines).encode())
    assert path.stat().st_size > 9e6
    choices = read_logs([path])[Kind.NCCL_CHOICE]
    assert {fact.host: fact.line.number for fact in choices} == expected
    assert not [fact for fact in choices if "a7Qx90Lm2Zr5" in fact.line.text]
