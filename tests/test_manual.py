"""The manual's commands run, and print what it shows."""

import re
import shlex
import shutil
import subprocess
from pathlib import Path

import pytest

from timeline_analyzer import __version__
from timeline_analyzer.core.finding_ids import FindingId
from timeline_analyzer.logs.errors.rules import known_rules

from .real_hosts import JOBS, ROOT, STACK
from .synthetic import SAMPLES

PAGES = [ROOT / "README.md", ROOT / "CHANGELOG.md", *sorted((ROOT / "docs").rglob("*.md"))]


def blocks(language, pages=PAGES):
    return [block for page in pages for block in re.findall(rf"```{language}\n(.*?)```", page.read_text(), re.DOTALL)]


@pytest.fixture
def checkout(tmp_path, monkeypatch):
    (tmp_path / SAMPLES.name).symlink_to(SAMPLES)
    monkeypatch.chdir(tmp_path)


@pytest.mark.parametrize("block", blocks("console"), ids=lambda block: block.partition("\n")[0][15:70])
def test_a_command_prints_what_is_shown(cli, checkout, block):
    command, _, shown = block.partition("\n")
    result = cli(*shlex.split(command)[2:])
    assert result.code == 0 and result.out.startswith(shown.removesuffix("...\n"))


@pytest.mark.real
@pytest.mark.everyday
def test_make_demo_prints_what_the_readme_shows():
    done = subprocess.run(["make", "-s", "-C", ROOT, "demo"], capture_output=True, text=True, check=True)
    assert blocks("console")[0].partition("\n")[2].removesuffix("...\n") in done.stdout


@pytest.mark.real
@pytest.mark.everyday
def test_the_readmes_commands_for_a_job(hosts, stack):
    [script] = [block for block in blocks("sh") if "node-a" in block]
    shutil.copy(JOBS / "exchange.py", "train.py")
    done = hosts.run("sh", "-ec", script.replace("node-a,node-b", ",".join(hosts.names)), path=[STACK])
    assert done.returncode == 0 and "Ranked by" in done.stdout, done.stderr
    assert Path("report.html").exists() and Path("ranking.html").exists()


def test_the_python_example(checkout, capsys):
    exec(blocks("python")[0], {})
    assert "tcp-fallback 21" in capsys.readouterr().out


def test_the_sweep_file_example(cli, checkout):
    Path("s.toml").write_text(blocks("toml")[0])
    assert cli("sweep", "s.toml", "--dry-run", "--", "mpirun", "train").out.count("# ") == 5


def ids_in_source(folder, pattern):
    source = "".join(path.read_text() for path in (ROOT / "timeline_analyzer" / folder).rglob("*.py"))
    return set(re.findall(pattern, source))


def test_every_finding_and_cause_is_in_the_manual():
    causes = ids_in_source(".", r'Cause\(\s*"([a-z-]+)"')
    assert len(causes) > 10
    assert causes | set(FindingId) <= set(re.findall(r"`([a-z-]+)`", (ROOT / "docs/reference/findings.md").read_text()))


def test_every_id_is_used_and_none_is_spelt_as_text():
    by_rules = {rule.finding.name for rule in known_rules().all}
    assert ids_in_source(".", r"FindingId\.([A-Z_]+)") | by_rules == set(FindingId.__members__)
    assert ids_in_source(".", r'(?:\bid=|_note\()\s*"([a-z-]+)"') == set()


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links_lead_somewhere(page):
    targets = re.findall(r"\]\(([^)#]+)", page.read_text())
    assert [target for target in targets if not (page.parent / target).exists()] == []


def test_the_changelog_begins_with_this_version():
    assert re.findall(r"^## (.*)", (ROOT / "CHANGELOG.md").read_text(), re.MULTILINE)[0] == __version__
