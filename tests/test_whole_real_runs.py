"""The light recorder, profiles on demand and metrics, on real jobs. `make whole-run` measures their figures."""

import json
import re
import subprocess
import sys
from pathlib import Path

import pytest
from prometheus_client.parser import text_string_to_metric_families

from timeline_analyzer import analyze

from .long_job import long_job, watching
from .real_hosts import CACHE, JOBS, ROOT, TOOL, further, need, need_torch, wait_until
from .recorded_directly import record
from .synthetic import finding
from .whole_runs import line_of, on_each_host, run_through, wrapper

pytestmark = pytest.mark.real

PROMETHEUS = CACHE / "prometheus" / "usr" / "bin"
_SCRAPE = "import urllib.request as web; print(web.urlopen('http://127.0.0.1:9100/metrics').read().decode(), end='')"


def samples(text):
    return [sample for family in text_string_to_metric_families(text) for sample in family.samples]


def metric(name, text=None, **labels):
    text = text or (Path("job.prom").read_text() if Path("job.prom").exists() else "")
    found = (
        one for one in samples(text) if one.name == f"hvd_timeline_{name}" and labels.items() <= one.labels.items()
    )
    return next((sample.value for sample in found), None)


def scraped(hosts):
    """By a real node_exporter, on the first test host's own loopback."""
    flags = ["--collector.disable-defaults", "--collector.textfile", "--collector.textfile.directory=."]
    with hosts.start(
        PROMETHEUS / "prometheus-node-exporter", "--web.listen-address=127.0.0.1:9100", *flags
    ) as exporter:
        try:
            wait_until(lambda: hosts.run(sys.executable, "-c", _SCRAPE).returncode == 0)
            return hosts.run(sys.executable, "-c", _SCRAPE).stdout
        finally:
            exporter.terminate()


def profiled(hosts, *flags):
    done = hosts.run(TOOL, "profile", "run", "--format=json", *flags)
    assert done.returncode == 0, done.stderr
    first = int(re.search(r"waiting for steps ([\d,]+)", done.stderr)[1].replace(",", ""))
    return first, json.loads(done.stdout)


@pytest.mark.launchers
@pytest.mark.parametrize("loop", ["plain", further("lightning"), further("trainer")])
def test_a_late_loader_is_watched_exported_and_profiled(hosts, loop):
    need((PROMETHEUS / "promtool").exists(), "node_exporter is not installed (tools/setup-stack all says why)")
    Path("run").mkdir()
    job = [f"loop={loop}", "steps=5000", "step_ms=20", "late=input", "late_rank=3", "late_from=200", "late_ms=250"]
    with watching("run", "--prometheus=job.prom") as watch, on_each_host(hosts, *job, wrapper=wrapper()):
        told = watch.finding(id="negotiation-delay", ranks=[3])
        assert (told["cause"], told["hosts"], told["from_step"]) == ("input", [hosts.b], pytest.approx(200, abs=3))

        wait_until(lambda: metric("finding", id="negotiation-delay"))
        text = scraped(hosts)
        assert metric("steps_total", text) > 200 and metric("step_seconds", text) > 0.25
        assert metric("phase_seconds", text, phase="waiting") > metric("phase_seconds", text, phase="forward")
        assert "node_textfile_scrape_error 0" in text
        subprocess.run([PROMETHEUS / "promtool", "check", "metrics"], input=Path("job.prom").read_bytes(), check=True)

        first, report = profiled(hosts, "--steps=6")
        assert first > 200 and [entry["rank"] for entry in report["profile"]["ranks"]] == [0, 1, 2, 3]
        assert (report["steps"]["count"], report["findings"][0]["ranks"]) == (6, [3])
        Path("stop").write_text(str(int(metric("steps_total")) + 30))
        watch.wait_for("end")
    late = [found for found in analyze("run").findings if found.id == "negotiation-delay" and found.ranks == [3]]
    assert [found.from_step for found in late] == [pytest.approx(200, abs=3)]
    assert (metric("running"), metric("steps_total")) == (0, int(Path("stop").read_text()))
    assert hosts.leftover_files() == []


@pytest.mark.launchers
def test_the_manuals_alert_rules_fire(tmp_path):
    need((PROMETHEUS / "promtool").exists(), "promtool is not installed (tools/setup-stack all says why)")
    page = (ROOT / "docs/reference/metrics.md").read_text()
    (tmp_path / "rules.yml").write_text(re.search(r"```yaml\n(.*?)```", page, re.DOTALL)[1])
    series = {
        'hvd_timeline_progress_age_seconds{run="hung"}': "0+60x20",
        'hvd_timeline_progress_age_seconds{run="healthy"}': "0+0x20",
        'hvd_timeline_finding{run="slow",id="gc-pauses",severity="critical"}': "1+0x20",
        'hvd_timeline_finding{run="healthy",id="unfused",severity="note"}': "1+0x20",
    }
    firing = [{"labels": f'{{run="{run}"}}', "value": 1} for run in ("hung", "slow")]
    check = {"expr": 'count by (run) (ALERTS{alertstate="firing"})', "eval_time": "19m", "exp_samples": firing}
    inputs = [{"series": name, "values": values} for name, values in series.items()]
    test = {"interval": "1m", "input_series": inputs, "promql_expr_test": [check]}
    (tmp_path / "test.yml").write_text(json.dumps({"rule_files": ["rules.yml"], "tests": [test]}))
    subprocess.run([PROMETHEUS / "promtool", "test", "rules", "test.yml"], cwd=tmp_path, check=True)


def test_horovod_has_metrics_and_a_report_on_its_next_steps(hosts, stack):
    with long_job(hosts, "sleep_ms=100", flags=["--prometheus=job.prom"]) as job:
        before = job.go_on(12)
        first, report = profiled(hosts, "--steps=8")
        assert first > before - 10 and (report["steps"]["count"], report["steps"]["measured"]) == (8, 8)
        wait_until(lambda: metric("phase_seconds", phase="transfer"))
        job.stop()
    assert (metric("running"), metric("steps_total")) == (0, pytest.approx(job.step, abs=1))


@pytest.mark.further
def test_a_slowdown_that_the_phases_cannot_explain_is_profiled_by_itself(hosts):
    hosts.limit("20gbit")
    job = ["steps=100000", "width=256"]
    with on_each_host(hosts, *job, wrapper=wrapper("--prometheus=job.prom"), ranks_per_host=1, link="slow0"):
        wait_until(lambda: (metric("steps_total") or 0) > 150)
        hosts.limit("50mbit")
        wait_until(lambda: len(list(Path("run").glob("*/traces/*.from-*"))) == 2)
        Path("stop").write_text(str(int(metric("steps_total")) + 40))
    analysis = analyze("run")
    assert analysis.findings[0].id in ("slow-transfer", "faster-interface") and analysis.findings[0].from_step > 150
    assert "slowdown" not in [found.id for found in analysis.findings]


@pytest.mark.parametrize(
    ("loop", "line", "advice"),
    [
        further("plain", "the checkpoint's line", "async_save"),
        ("lightning", "trainer.fit(", "AsyncCheckpointIO"),
        ("trainer", ".train()", "save_steps"),
    ],
)
def test_checkpoints_and_validation_are_named_and_the_weights_stay(hosts, loop, line, advice):
    job = [f"loop={loop}", "steps=34", "step_ms=10", "checkpoint=10", "validation=8", "buffers"]
    line = f"**data){line}" if loop == "trainer" else line
    bare = run_through(hosts, *job, ranks_per_host=1)
    wrapped = run_through(hosts, *job, ranks_per_host=1, wrapper=wrapper())
    assert re.findall("weights .*", wrapped) == re.findall("weights .*", bare) != []
    pauses = {found.cause: found for found in analyze("run").findings if found.id == "slow-steps"}
    assert (
        f"every 10 steps, for a checkpoint, written by rank 0 at train.py:{line_of(line)}"
        in pauses["checkpoint"].summary
    )
    assert "every 8 steps" in pauses["evaluation"].summary and advice in pauses["checkpoint"].advice


def test_collections_and_a_loader_of_the_users_own_are_named(hosts):
    run_through(hosts, "steps=50", "step_ms=10", "garbage=30000", "generator", "load_ms=100", wrapper=wrapper())
    analysis = analyze("run")
    assert "outside the model" in finding(analysis, "input-bound").summary and finding(analysis, "gc-pauses")
    assert not any(found.id == "slow-steps" and found.severity != "note" for found in analysis.findings)


def test_the_hooks_make_torch_compile_compile_nothing_more(hosts, tmp_path):
    need_torch()
    bare = record(hosts, tmp_path / "bare", JOBS / "compiled_ddp.py", env={"PYTHONPATH": ""})
    recorded = record(hosts, tmp_path / "recorded", JOBS / "compiled_ddp.py", first=None)
    assert recorded.printed("loss") == bare.printed("loss")
    assert (bare.counted, recorded.counted.steps, recorded.counted.problems) == (None, 12, [])
