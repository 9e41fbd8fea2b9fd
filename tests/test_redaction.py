"""`--redact`, on stored runs whose hosts and paths are given private names."""

import gzip
import re
import shutil
from pathlib import Path

import pytest
from matplotlib.figure import Figure
from matplotlib.text import Text

from timeline_analyzer.reports.redaction import Redactor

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


def test_watch_and_run(cli, mock_launcher):
    job = program("job", "echo '[osprey7:31] OSError: cannot read /home/mwong/moonshot'; exit 1")
    done = run(wrapped(*HERE, job, flags=["--redact"]))
    assert "HOST1" in done.stderr and not PRIVATE.search(done.stderr) and "osprey7" in done.stdout
    for form in ("text", "json"):
        out = cli("watch", "run", "--redact", "--format", form).out
        assert "HOST1" in out and not PRIVATE.search(out)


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
        ("see /etc/nccl.conf and /dev/infiniband.", None),
        ("2.5 Gbit/s at 10:03:30 on 127.0.0.1 via NET/IB/0 in model/dense/kernel, NCCL 2.18.3", None),
    ],
)
def test_what_is_replaced(text, expected):
    redactor = Redactor(text)
    assert redactor.text(text) == (expected or text) == redactor.text(redactor.text(text))
