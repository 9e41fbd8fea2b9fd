"""`--redact`, on stored runs whose hosts and paths are given private names."""

import gzip
import re
import shutil
from dataclasses import make_dataclass
from pathlib import Path
from typing import NamedTuple

import msgspec
import pytest
from matplotlib.figure import Figure
from matplotlib.text import Text

from timeline_analyzer.reports.redaction.aliases import Redactor
from timeline_analyzer.reports.redaction.private_names import PrivateNames

from .mock_launcher import HERE, program, run, wrapped
from .synthetic import SAMPLES

STORED = Path(__file__).parent / "stored"
NAMES = {
    b"node-a": b"kestrel-gpu-0017-of-a-very-long-rack-name",
    b"node-b": b"osprey7",
    b"train": b"/home/mwong/moonshot/train",
}
PRIVATE = re.compile(r"kestrel|osprey|rack-name|mwong|moonshot|project-x|10\.78\.", re.IGNORECASE)


@pytest.fixture(autouse=True)
def in_a_new_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def private_copy(source):
    folder = Path(shutil.copytree(source, "project-x/run"))
    for path in (path for path in folder.rglob("*") if path.is_file()):
        content = gzip.decompress(path.read_bytes()) if path.suffix == ".gz" else path.read_bytes()
        for old, new in NAMES.items():
            content = content.replace(old, new)
        path.write_bytes(gzip.compress(content) if path.suffix == ".gz" else content)
    return folder


@pytest.fixture
def drawn(monkeypatch):
    """Every text of every picture."""
    texts, save = [], Figure.savefig

    def keep_texts(figure, *arguments, **options):
        save(figure, *arguments, **options)
        texts.extend(text.get_text() for text in figure.findobj(Text))

    monkeypatch.setattr(Figure, "savefig", keep_texts)
    return texts


@pytest.mark.parametrize(
    ("command", "source"),
    [
        ("analyze", STORED / "format-1-bounded/run"),
        ("analyze", STORED / "format-1-pytorch/run"),
        ("analyze", SAMPLES / "tcp-fallback"),
        ("forecast", STORED / "format-1/run"),
        ("rank", STORED / "format-2/tuning"),
        ("scale", STORED / "format-1/ladder"),
    ],
)
def test_no_format_shows_a_private_name(cli, drawn, command, source):
    folder = private_copy(source)
    assert PRIVATE.search(cli(command, folder, "--format=markdown").out)
    formats = ["text", "markdown", "json", *["csv"] * (command == "rank")]
    shown = [cli(command, folder, "--redact", "--format", name).out for name in formats]
    assert cli(command, folder, "--redact", "--html=r.html").code == 0 and drawn
    page = re.sub(r"data:image/png[^\"]*", "", Path("r.html").read_text())
    assert [line for text in (*shown, page, *drawn) for line in text.splitlines() if PRIVATE.search(line)] == []


def test_a_host_has_one_alias_in_all_formats_and_the_figures_stay(cli, drawn):
    folder = private_copy(STORED / "format-1-pytorch/run")
    plain, redacted = (cli("analyze", folder, "--format=json", *flags).json for flags in ([], ["--redact"]))
    [alias] = redacted["findings"][0]["hosts"]
    assert redacted["steps"] == plain["steps"] and len(set(redacted["recorder"]["hosts"].values())) == 2
    assert f"Rank 1, on {alias}," in cli("analyze", folder, "--redact", "--plots=plots").out
    assert f"rank 1, {alias}" in drawn


def test_the_source_of_a_throughput_is_no_host(cli):
    plain, redacted = (
        cli("analyze", SAMPLES / "tcp-fallback", "--format=json", *flags).json for flags in ([], ["--redact"])
    )
    assert plain["throughput"]["source"] and redacted["throughput"] == plain["throughput"]


@pytest.mark.parametrize("define", [make_dataclass, msgspec.defstruct, NamedTuple])
def test_a_host_is_found_in_every_kind_of_record(define):
    inner, outer = define("Inner", [("host", str)]), define("Outer", [("parts", list)])
    names = PrivateNames()
    names.find_in(outer([inner("osprey7")]))
    assert names.hosts == {"osprey7"}


def test_watch_and_run(cli, mock_launcher):
    job = program("job", "echo '[osprey7:31] OSError: cannot read /home/mwong/moonshot'; exit 1")
    done = run(wrapped(*HERE, job, flags=["--redact"]))
    assert "HOST1" in done.stderr and not PRIVATE.search(done.stderr) and "osprey7" in done.stdout
    for form in ("text", "json"):
        out = cli("watch", "run", "--redact", "--format", form).out
        assert "HOST1" in out and not PRIVATE.search(out)


@pytest.mark.parametrize(
    "message",
    [
        "ssh: connect to host osprey port 22: Connection refused",
        "ssh: Could not resolve hostname osprey: Name or service not known",
        "Connection closed by osprey port 22",
        "Connection to osprey closed by remote host.",
        "Warning: Permanently added 'osprey' (ED25519) to the list of known hosts.",
        "pdsh@kestrel: osprey: ssh exited with exit code 255",
        "The client socket has timed out after 60s while trying to connect to (osprey, 29500).",
        "The IPv6 network addresses of (osprey, 29500) cannot be retrieved (gai error: -2)",
        "The client socket has failed to connect to [osprey]:29500 (errno: 110)",
        "The node 'osprey_4242_0' has failed to send a keep-alive heartbeat to the rendezvous",
        "Unable to find address for: osprey",
        "srun: error: osprey: task 3: Killed",
        "*** STEP 7.0 ON osprey CANCELLED AT 2024-01-01T00:00:00 ***",
        "=   PID 4242 RUNNING AT osprey",
        "HTTPConnectionPool(host='osprey', port=80): Max retries exceeded",
    ],
)
def test_a_host_that_only_an_error_names(cli, message):
    Path("job.log").write_text(f"Traceback (most recent call last):\nRuntimeError: {message}\n")
    assert "osprey" in cli("analyze", "job.log", "--format=json").out
    assert not PRIVATE.search(cli("analyze", "job.log", "--format=json", "--redact").out)


@pytest.mark.parametrize("name", ["kestrel-gpu-017", "10.78.201.113", "moonshot.example.org", "'/a b/project-x c/d'"])
def test_a_name_wherever_the_quote_is_cut(cli, name):
    start = "kestrel-gpu-017:1:2 [0] NCCL INFO Using network IB\nTraceback (most recent call last):\n"
    for padding in (*range(92, 106, 2), *range(172, 186, 2)):
        Path("job.log").write_text(f"{start}ValueError: {'x' * padding} {name} has failed for good and all\n")
        shown = cli("analyze", "job.log", "--format=json", "--redact").out
        assert "ValueError" in shown and not re.search(r"kes|10\.7|moo|proj", shown)


def test_the_closing_line_of_watch(cli, mock_launcher):
    run(wrapped(program("moonshot/submit.sh", "#!/no/such/shell\n")))
    closing = cli("watch", "run", "--redact").out
    assert "Watching has ended: PATH1/submit.sh" in closing and not PRIVATE.search(closing)


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("mpirun -H gpu-01:8,gpu-02:8 python a.py", "mpirun -H HOST1:8,HOST2:8 python a.py"),
        ("srun -w dgx[03-06] x; dgx117 left", "srun -w HOST1 x; HOST2 left"),
        ("connect to 10.1.2.3<4417> or fe80::1:2%ib0", "connect to ADDRESS1<4417> or ADDRESS2%ib0"),
        ("guid 0c42:a103:0012:ab34, mac 0c:42:a1:12:ab:34", "guid ADDRESS1, mac ADDRESS2"),
        ('File "/home/li wei/x/train.py", line 3', 'File "PATH1/train.py", line 3'),
        ("--data=/lustre/p1/imagenet and src/secret/model.py", "--data=PATH1 and PATH2/model.py"),
        ("ssh: amira@login.hpc.example.edu: denied to amira", "ssh: USER1@HOST1: denied to USER1"),
        ("mpirun -H 8xa100-a:8,8xa100-b:8 is 2x slower", "mpirun -H HOST1:8,HOST2:8 is 2x slower"),
        ("[3f2a9c1b7d0e:41] and [123456789012:7] wrote 123456789 B", "[HOST1:41] and [HOST2:7] wrote 123456789 B"),
        ("li@n1.hall.site: li is on n2.hall.site, see n2.log", "USER1@HOST1: USER1 is on HOST2, see HOST2.log"),
        ("[mpiexec@head] mpiexec failed", "[mpiexec@HOST1] mpiexec failed"),
        ("osprey.example.com_77.1700000000.pt.trace.json", "HOST1_77.1700000000.pt.trace.json"),
        ("file:///lustre/p/x.bin and s3://moonshot/a/b", "file:///PATH1/x.bin and s3://HOST1/PATH2"),
        ("tcp://osprey:29500 ftp://amira:${A_KEY}@10.1.2.3/", "tcp://HOST1:29500 ftp://USER1:${A_KEY}@ADDRESS1/"),
        ("/library/p/x.bin /dev/shm/p /etc/../srv/p $WORK/p/q", "PATH1/x.bin PATH2 PATH3 PATH4"),
        ("/p/run(2)/10:30/a.pt:/q and p/q/last.ckpt", "PATH1/a.pt:PATH2 and PATH3/last.ckpt"),
        ("[Errno 2] No such file or directory: 'moonshot/data'", "[Errno 2] No such file or directory: 'PATH1'"),
        ('died: "no answer from 10.78.1..." See mpirun ...', 'died: "no answer from ..." See mpirun ...'),
        ("tensors of (64, 1024) at step:1000, in train.py:1234", None),
        ("see /etc/nccl.conf and /dev/infiniband.", None),
        ("2.5 Gbit/s at 10:03:30 on 127.0.0.1 via NET/IB/0 in model/dense/kernel, NCCL 2.18.3", None),
    ],
)
def test_what_is_replaced(text, expected):
    redactor = Redactor(text)
    assert redactor.text(text) == (expected or text) == redactor.text(redactor.text(text))
