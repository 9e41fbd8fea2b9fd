"""Nothing that was recorded is deleted before its copy is checked. The launcher is a mock, the timelines synthetic."""

import errno
import gzip
import os
import shutil
import sys
import time
from pathlib import Path

import pytest

from timeline_analyzer import analyze
from timeline_analyzer.jobs.shipping.archive import Archive
from timeline_analyzer.jobs.shipping.live_steps import file_live_steps
from timeline_analyzer.jobs.shipping.shipper import bring_here
from timeline_analyzer.jobs.shipping.source import TimelineSource
from timeline_analyzer.store.live import LIVE, timeline_so_far
from timeline_analyzer.store.run_parts import is_unfinished

from .mock_launcher import TWO_HOSTS, finish, program, run, start, stored, wrapped
from .real_hosts import TOOL, wait_until
from .synthetic import Job

pytestmark = pytest.mark.usefixtures("mock_launcher")

# It stands in for the recorder's rank 0, and then waits until the file `end` exists.
_RECORDER = """
import json, os, socket, time
out = os.path.join(os.environ["PYTHONPATH"].split(os.pathsep)[0], "out")
with open(f"{out}/rank-0.{socket.gethostname()}.{os.getpid()}.steps", "w") as log:
    print(json.dumps({"is": "header", "rank": 0, "world": 2, "host": "a", "torch": "2.5", "time": 1}), file=log)
    for last in range(2, 41):
        print(json.dumps({"is": "steps", "last": last, "count": 1, "seconds": 0.1, "state": "plain"}), file=log)
open(f"{out}/rank-1.b.1.steps", "w").close()
for _ in range(1200):
    if os.path.exists("end"):
        break
    time.sleep(0.1)
"""
# Helpers on the "other host" cannot see the run folder, and their output passes through a filter.
_THROUGH_A_FILTER = """
while [[ $1 == -* ]]; do [[ $1 == --mca ]] && shift; shift 2; done
words=("${{@//$PWD\\/run/\\/nowhere}}")
cd {folder} && "${{words[@]}}" | {filter}
exit 0
"""
# Only a piece of the timeline is so long that it takes five lines.
_LOSE_ONE_LINE = """
while read -r line; do
  [[ $line == *" 5/"* ]] && mkdir ../lost 2>/dev/null || echo "$line"
done
"""


def recorder_job():
    Path("train.py").write_text(_RECORDER)
    return wrapped(*TWO_HOSTS, sys.executable, "train.py")


def test_step_times_outlive_hosts_that_are_gone_at_the_end():
    job = start(recorder_job())
    wait_until(lambda: any(b'"last": 40' in path.read_bytes() for path in Path("run/live").glob("*.steps")))
    Path("helper.sh").write_text("exit 1")
    Path("end").touch()
    assert finish(job).returncode == 0
    assert analyze("run").recorder.steps == 40 and not Path("run/live").exists()
    assert [note for note in stored()["notes"] if "are still in" in note] and list(Path("scratch").rglob("*.steps"))


def test_a_file_that_goes_astray_stays_on_its_host():
    Path("helper.sh").write_text(_THROUGH_A_FILTER.format(folder=".", filter="grep --line-buffered -v @file@rank-1"))
    Path("end").touch()
    assert run(recorder_job()).returncode == 0
    assert "arrived damaged" in stored()["notes"][0] and list(Path("scratch").rglob("rank-1.*.steps"))


def test_a_file_whose_name_goes_astray_stays_on_its_host():
    Path("helper.sh").write_text(_THROUGH_A_FILTER.format(folder=".", filter="grep --line-buffered -v holds.*rank-1"))
    Path("end").touch()
    assert run(recorder_job()).returncode == 0
    assert "arrived damaged" in stored()["notes"][0] and list(Path("scratch").rglob("rank-1.*.steps"))


def test_step_times_are_fetched_beside_a_timeline():
    Path("end").touch()
    command = recorder_job()
    with open("train.py", "a") as script:
        script.write("open(os.environ['HOROVOD_TIMELINE'], 'w').write('[')\n")
    run(command)
    assert Path("run/timeline.json").exists() and len(list(Path("run/traces").glob("*.steps.gz"))) == 2
    assert list(Path("scratch").iterdir()) == []


@pytest.mark.parametrize(("fetched", "arrived"), [(0, 500), (300, 500), (500, 300)])
def test_the_longer_copy_of_the_step_times_is_kept(fetched, arrived):
    content = os.urandom(500)
    for folder in ("run/live", "run/traces"):
        Path(folder).mkdir(parents=True)
    Path("run/live/rank-0.a.1.steps").write_bytes(content[:arrived])
    filed = Path("run/traces/rank-0.a.1.steps.gz")
    if fetched:
        filed.write_bytes(gzip.compress(content[:fetched]))
    file_live_steps(Path("run"))
    assert gzip.decompress(filed.read_bytes()) == content


def no_space(*_):
    raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC))


def test_a_timeline_stays_where_it_is_if_its_copy_cannot_be_put_in_place():
    source, target = Job(steps=5).write("scratch"), Path("run/timeline.json").absolute()
    content = source.read_bytes()
    (target / "in the way").mkdir(parents=True)
    assert "could not be copied" in bring_here(TimelineSource(str(source), True, 0), target)
    assert source.read_bytes() == content


def test_a_disk_that_fills_while_the_parts_are_joined_leaves_them_whole(monkeypatch):
    content = Job(steps=30).write(".").read_bytes()
    Path("run", LIVE).mkdir(parents=True)
    archive = Archive(Path("run"), 3 * len(content))
    archive.add(1, 0, content)
    monkeypatch.setattr(shutil, "copyfileobj", lambda source, target, _: no_space(target.write(source.read(100))))
    with pytest.raises(OSError, match="No space"):
        archive.finish(b"")
    assert b"".join(timeline_so_far(Path("run")).blocks(1 << 20)) == content


def test_a_piece_of_the_timeline_that_goes_astray_is_fetched_again():
    content = Job(steps=40).write(".", "recorded.json").read_bytes()
    # The wrapper does not see the file, so it sends the shipper through the launcher.
    Path("elsewhere").mkdir()
    program("lose-one-line", _LOSE_ONE_LINE)
    Path("helper.sh").write_text(_THROUGH_A_FILTER.format(folder="elsewhere", filter="../lose-one-line"))
    job = program("job", "cp recorded.json elsewhere/own.json\nwhile [ ! -e end ]; do sleep 0.1; done")
    process = start(wrapped(*TWO_HOSTS, "-x", "HOROVOD_TIMELINE=own.json", job))
    try:
        wait_until(lambda: timeline_so_far(Path("run")), 60)
    finally:
        Path("end").touch()
        finish(process)
    assert Path("lost").exists() and Path("run/timeline.json").read_bytes() == content


def on_a_host(text, *flags):
    return start([TOOL, "run", "--per-host", "--out", "run", *flags, "--", "sh", "-c", text])


@pytest.mark.parametrize("failed_is_first", [True, False])
def test_one_host_reports_and_waits_for_the_other_hosts_log(failed_is_first):
    texts = {
        "failed": "touch failed; while [ ! -e slow ]; do sleep 0.1; done; exit 3",
        "slow": "touch slow; while [ ! -e end ]; do sleep 0.1; done; echo 'MemoryError: of the other host'",
    }
    wrappers = {}
    for name in sorted(texts, reverse=not failed_is_first):
        wrappers[name] = on_a_host(texts[name])
        wait_until(Path(name).exists)
    wait_until(lambda: any("status 3" in path.read_text() for path in Path("run").glob("*/run.json")))
    time.sleep(2)
    Path("end").touch()
    done = {name: finish(wrapper) for name, wrapper in wrappers.items()}
    first, second = (result.stderr for result in done.values())
    assert done["failed"].returncode == 3 and "had not finished" not in first and "of the other host" in first
    assert "prints the report" in second and "of the other host" not in second


@pytest.mark.parametrize(("ago_s", "flags"), [(60, []), (0, ["--fail-on=warning"])])
def test_a_later_host_reports_if_the_first_gave_up_waiting_or_if_it_must_judge_the_run(ago_s, flags):
    first = on_a_host("touch first; while [ ! -e second ]; do sleep 0.1; done")
    wait_until(Path("first").exists)
    [record] = Path("run").glob("*/run.json")
    second = on_a_host("touch second; while [ ! -e end ]; do sleep 0.1; done; echo 'MemoryError: late'; exit 3", *flags)
    wait_until(lambda: not is_unfinished(record.parent))
    os.utime(record, (time.time() - ago_s,) * 2)
    Path("end").touch()
    assert "MemoryError: late" in finish(second).stderr
    finish(first)
