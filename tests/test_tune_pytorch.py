"""`tune` on a real PyTorch script, with one command on each test host. `make whole-run` measures its gains."""

import json
import os
import re
from pathlib import Path

import pytest

from timeline_analyzer.options.script_options import script_settings
from timeline_analyzer.readers.pytorch.step_logs import read_step_logs

from .real_hosts import JOBS, TORCH, further
from .recorded_directly import record
from .whole_runs import line_of, own_script, own_step_ms, paste, run_through, wrapper

pytestmark = pytest.mark.real


def tuned(hosts, *job, runs, link="fast0", form="json"):
    tuning = wrapper(f"--runs={runs}", f"--format={form}", command="tune", out="t")
    out = run_through(hosts, *job, wrapper=tuning, ranks_per_host=1, link=link)
    assert Path(f"{hosts.b}.out").read_text() == "" and hosts.leftover_files() == []
    return json.loads(out) if form == "json" else " ".join(out.split())


def test_a_slow_loader_gets_workers_and_the_tuning_resumes(hosts):
    job = ["steps=24", "load_ms=300", "step_ms=100"]
    text = tuned(hosts, *job, runs=4, form="text")
    assert re.search(rf"train.py:{line_of('return DataLoader(')}: in the call of DataLoader, set num_workers=\d$", text)
    runs = sorted(Path("t/runs").glob("*/host-*"))
    assert len(runs) == 8 and tuned(hosts, *job, runs=4, form="text") == text
    assert sorted(Path("t/runs").glob("*/host-*")) == runs


def test_a_data_set_that_draws_random_numbers_gets_no_workers(hosts):
    text = tuned(hosts, "steps=22", "load_ms=100", "random_data", runs=10, form="text")
    assert "would change the batches: its data set draws random numbers" in text
    assert len(list(Path("t/runs").iterdir())) == 1


@pytest.mark.further
def test_more_workers_that_change_the_batches_are_dropped(hosts):
    [cure, *_] = tuned(hosts, "steps=22", "load_ms=200", "workers=1", "random_data", runs=5)["tuning"]["cures"]
    assert not cure["kept"] and "changed the batches" in cure["reason"]


@pytest.mark.timing
@pytest.mark.parametrize("loop", [further("plain"), further("lightning"), further("trainer")])
def test_the_pasted_change_gives_the_proved_gain(hosts, loop):
    job = [f"loop={loop}", "steps=30", "load_ms=100"]
    report = tuned(hosts, *job, runs=9)
    run_through(hosts, *job, ranks_per_host=1)
    before_ms = own_step_ms(3)
    paste(report["tuning"]["script_changes"])
    run_through(hosts, *job, ranks_per_host=1)
    assert 1 + report["configurations"][0]["change"] == pytest.approx(before_ms / own_step_ms(3), rel=0.15)


@pytest.mark.further
def test_the_links_are_measured_without_mpi(hosts):
    hosts.limit("50mbit")
    report = tuned(hosts, "steps=20", "width=256", runs=4, link="slow0")
    [cure, *_] = report["tuning"]["cures"]
    assert (cure["fault"], cure["name"], cure["kept"]) == ("faster-interface", "GLOO_SOCKET_IFNAME=fast0", True)
    [measured] = json.loads(Path("t/sweep.json").read_text())["tuning"]["checkup"]
    assert re.search(r"plain TCP reaches 4\d\.\d Mbit/s on slow0", measured["evidence"][0])


def test_the_cures_that_change_no_sum_leave_the_weights(hosts, tmp_path):
    """With three ranks, a changed order of a sum would show."""
    options = {"num_workers": 2, "prefetch_factor": 8, "gradient_as_bucket_view": True, "collect_every": 5}
    job = [JOBS / "whole_run.py", "steps=12", "step_ms=0"]
    plain = record(hosts, tmp_path / "plain", *job, ranks=3, first=None)
    cured = record(hosts, tmp_path / "cured", *job, ranks=3, first=None, env=script_settings(**options).env)
    assert cured.printed("weights") == plain.printed("weights")
    script = read_step_logs(sorted(cured.folder.glob("out/*.steps"))).logs[0].script
    assert (script.loaders[0].num_workers, script.loaders[0].prefetch_factor) == (2, 8)
    assert script.ddp.gradient_as_bucket_view and script.problem is None


@pytest.mark.further
@pytest.mark.timing
def test_a_rank_that_leaves_cores_idle_gets_more_threads(hosts):
    command = [TORCH / "torchrun", "--standalone", own_script(), "steps=40", "step_ms=0", "width=2000"]
    done = hosts.run(*wrapper("--runs=4", "--format=json", command="tune", out="t"), *command)
    tried = {cure["fault"]: cure["name"] for cure in json.loads(done.stdout)["tuning"]["cures"]}
    assert tried["thread-count"] == f"threads={len(os.sched_getaffinity(0))}"
