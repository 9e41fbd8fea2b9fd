"""What `analyze` prints and draws, and that users' text stays text in it."""

import json
import os
import re
import shutil
import subprocess
import sys
from html.parser import HTMLParser

import pytest
from markdown_it import MarkdownIt

from .real_hosts import need
from .synthetic import SAMPLES, Job, sample

AWKWARD = "<script>alert(1)</script>|[bold]x[/bold]$\\frac$`*_a_*![i](http://e)"


class Page(HTMLParser):
    def __init__(self, html):
        super().__init__()
        self.tags, self.sources, self.text = set(), [], ""
        self.feed(html)

    def handle_starttag(self, tag, attrs):
        self.tags.add(tag)
        self.sources += [value for name, value in attrs if name in ("src", "href") and value[0] != "#"]

    def handle_data(self, data):
        self.text += data


@pytest.fixture
def awkward_run(tmp_path):
    folder = tmp_path / "$x^$ <b>[red]"
    folder.mkdir()
    Job(gbit_s=0.5, name=lambda step, i: f"g{i}" if i else AWKWARD).write(folder)
    line = f"[a:1] mca: bml: Using tcp btl for send to [[1,1],1] on node b {AWKWARD} \x1b]0;t\x07\x9b2J\x08\u202e"
    (folder / "job.log").write_text(line + "\n", encoding="utf-8")
    return folder


@pytest.mark.parametrize("name", [path.name for path in SAMPLES.iterdir() if path.is_dir()])
def test_text_fits_one_screen_and_json_has_its_fields(cli, name):
    lines = cli("analyze", SAMPLES / name).out.splitlines()
    assert len(lines) <= 30
    assert lines[0].startswith({"healthy": "No communication fault", "ddp-late-rank": "WARNING"}.get(name, "CRITICAL"))
    report = cli("analyze", SAMPLES / name, "--format", "json").json
    assert report["schema"] == 1
    assert {"timeline", "activities", "steps", "queue", "bandwidth", "transport", "throughput"} < set(report)
    for found in report["findings"]:
        assert {"id", "severity", "summary", "evidence", "advice", "cost_ms_per_step", "caused_by"} < set(found)


@pytest.mark.parametrize(
    ("name", "flags", "code"),
    [("healthy", ["--fail-on=warning"], 0), ("slow-link", [], 0), ("slow-link", ["--fail-on=warning"], 1)],
)
def test_fail_on(cli, name, flags, code):
    assert cli("analyze", sample(name), *flags).code == code


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        ([], "nothing to analyse"),
        (["missing.json"], "missing.json: no such file"),
        (["empty"], "has no run.json"),
        (["--log", "empty"], "holds no log"),
        (["--log", "*.out"], "*.out: no such file"),
        ([sample("healthy"), sample("late-rank")], "give one timeline or run"),
        (["-", "--log", "-"], "only once"),
        ([sample("healthy"), "--link", "100"], "with its unit"),
        ([sample("late-rank"), "--ranks", "2"], "shows 4 ranks"),
        ([sample("healthy"), "--metric", "("], "not a regular expression"),
        ([sample("healthy"), "--html", "notes.txt"], "not an HTML page"),
        ([sample("healthy"), "--plots", "notes.txt"], "cannot write"),
    ],
)
def test_bad_usage(cli, tmp_path, monkeypatch, arguments, cause):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "notes.txt").write_text("mine")
    (tmp_path / "empty").mkdir()
    result = cli("analyze", *arguments)
    assert (result.code, result.err.count("\n")) == (2, 1) and cause in result.err
    assert (tmp_path / "notes.txt").read_text() == "mine"


def test_text_on_a_terminal(cli, awkward_run):
    out = cli("analyze", awkward_run).out
    assert "[bold]x[/bold]" in out
    assert not re.search("[\x00-\x09\x0b-\x1f\x7f-\x9f\u202e]", out)


def test_text_in_markdown(cli, awkward_run):
    page = Page(MarkdownIt("commonmark").enable("table").render(cli("analyze", awkward_run, "--format=markdown").out))
    assert not page.tags & {"script", "img", "em", "a", "b"}
    assert f"\n{AWKWARD}\n" in page.text  # as one whole cell


@pytest.mark.parametrize("command", ["analyze", "rank"])
def test_text_in_a_page_and_its_pictures(cli, tmp_path, awkward_run, command):
    others = [SAMPLES / "healthy" / "timeline.json"] * (command == "rank")
    assert cli(command, awkward_run, *others, "--html", tmp_path / "r.html").code == 0
    page = Page((tmp_path / "r.html").read_text())
    assert "script" not in page.tags and awkward_run.name in page.text
    assert page.sources and all(source.startswith("data:image/png") for source in page.sources)


def test_plots_are_the_pages_pictures_and_a_missing_one_says_how_to_record_it(cli, tmp_path):
    result = cli("analyze", sample("slow-link"), "--plots", tmp_path / "p", "--html", tmp_path / "r.html")
    names = {path.stem for path in (tmp_path / "p").iterdir() if path.read_bytes().startswith(b"\x89PNG")}
    assert names == {"steps", "typical-step", "worst-step", "bandwidth"}
    page = Page((tmp_path / "r.html").read_text())
    assert len(page.sources) == 4 and "--name-late-ranks" in page.text and "--name-late-ranks" in result.err


def test_a_page_stays_small_with_512_ranks_and_many_steps(cli, tmp_path):
    job = Job(ranks=512, steps=300, ticks=True, sizes=(10**6,), late=lambda step: {300: 90, step: step % 50})
    assert cli("analyze", job.write(tmp_path), "--html", tmp_path / "r.html").code == 0
    assert (tmp_path / "r.html").stat().st_size < 2_000_000
    assert "Rank 300 is late" in Page((tmp_path / "r.html").read_text()).text


def test_an_ascii_locale_and_a_closed_pipe(awkward_run):
    command = [sys.executable, "-m", "timeline_analyzer", "analyze", awkward_run.rename(awkward_run.with_name("é"))]
    done = subprocess.run([*command, "--format=markdown"], env={"PYTHONIOENCODING": "ascii"}, capture_output=True)
    assert (done.returncode, done.stderr) == (0, b"")
    reader, writer = os.pipe()
    os.close(reader)
    for form in ("text", "json"):
        done = subprocess.run([*command, "--format", form], stdout=writer, stderr=subprocess.PIPE)
        assert (done.returncode, done.stderr) == (141, b"")
    os.close(writer)


def test_a_long_read_shows_progress_on_a_terminal_only(cli, monkeypatch):
    monkeypatch.setattr("timeline_analyzer.commands.printing.progress._SHORT_READ_S", -1)
    monkeypatch.setenv("TERM", "xterm")
    assert cli("analyze", sample("healthy")).err == ""
    monkeypatch.setattr(sys.stderr, "isatty", lambda: True)
    result = cli("analyze", sample("healthy"), "--format", "json")
    assert "485.9/485.9 kB" in result.err and result.json["schema"] == 1


MEASURE = """<iframe src="r.html" width="{width}" style="border: 0" onload="
  const page = contentDocument.documentElement;
  document.body.textContent = JSON.stringify({{
    overflow: page.scrollWidth - page.clientWidth,
    drawn: [...contentDocument.images].map(image => image.naturalWidth > 0),
    scripts: contentDocument.scripts.length,
    first: page.querySelector('.callout').innerText,
  }})"></iframe>"""


@pytest.mark.real
def test_the_page_in_a_browser_at_phone_width(cli, tmp_path, awkward_run):
    need(shutil.which("chromium"), "Chromium is not installed")
    cli("analyze", awkward_run, "--html", tmp_path / "r.html")
    (tmp_path / "frame.html").write_text(MEASURE.format(width=375))
    command = [
        *("chromium", "--headless", "--disable-gpu", "--disable-quic", "--no-first-run", "--disable-sync"),
        *("--disable-background-networking", "--disable-component-update", "--host-resolver-rules=MAP * ~NOTFOUND"),
        *(f"--user-data-dir={tmp_path / 'profile'}", "--allow-file-access-from-files", "--virtual-time-budget=5000"),
        *["--no-sandbox"] * (os.geteuid() == 0),
        *("--dump-dom", (tmp_path / "frame.html").as_uri()),
    ]
    seen = json.loads(Page(subprocess.run(command, capture_output=True, text=True, timeout=120).stdout).text)
    assert (seen["overflow"], seen["drawn"], seen["scripts"]) == (0, [True] * 4, 0)
    assert "The link is too slow" in seen["first"]


def test_a_long_page_has_contents_and_sets_code_as_code(cli, tmp_path):
    cli("analyze", SAMPLES / "tcp-fallback", "--html", tmp_path / "r.html")
    html = (tmp_path / "r.html").read_text()
    assert "<code>ibv_devinfo</code>" in html and "`" not in Page(html).text
    targets = re.findall(r'href="#([\w-]+)"', html)
    assert len(targets) >= 5 and targets == re.findall(r'<h2 id="([\w-]+)"', html)
