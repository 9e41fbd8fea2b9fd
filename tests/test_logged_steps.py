"""A log alone as a series of steps. The logs are synthetic, and their own step times give the truth."""

import gzip
import random
import statistics

import pytest
from pytest import approx

from timeline_analyzer import analyze
from timeline_analyzer.logs.reader import GrowingLogs

from .synthetic import alarms, finding
from .synthetic_logs import BATCH, FORMATS, TOKENS, log_of, step_times

EACH_FORMAT = pytest.mark.parametrize("name", FORMATS)
# For steps of 0.5 s.
RATES = {
    **dict.fromkeys(("megatron", "nemo", "deepspeed", "deepspeed-pipeline"), (2 * BATCH, "samples/s", "job")),
    **dict.fromkeys(("torchtitan", "maxtext"), (2 * TOKENS, "tokens/s per rank", "rank")),
    **dict.fromkeys(("tf_cnn", "horovod"), (128, "images/s per rank", "rank")),
    "fairseq": (2 * TOKENS, "words/s", "job"),
    "own-names": (2 * TOKENS, "tokens/s", "unknown"),
}
# These figures lose a digit as the run goes on, so they date a change less exactly.
RUNNING_MEANS = ("lightning", "tf_cnn")


@EACH_FORMAT
@pytest.mark.parametrize("every", [1, 10])
def test_a_steady_job_has_its_step_time_and_its_rate_and_no_alarm(read, name, every):
    times_s = step_times()
    analysis = read(log_of(name, times_s, every))
    value, *kind = RATES.get(name, (2, "steps/s per rank", "rank"))
    assert analysis.steps.mean_ms == approx(1e3 * statistics.mean(times_s[10:]), rel=0.02)
    rate = analysis.throughput
    assert (rate.value, rate.unit, rate.counts, rate.is_running_mean) == (approx(value, rel=0.02), *kind, False)
    assert [found.id for found in analysis.findings if found.cost_ms_per_step] == []


@EACH_FORMAT
@pytest.mark.parametrize("every", [1, 10])
def test_a_slowdown_has_its_onset_and_its_cost(read, name, every):
    times_s = [seconds * (1.6 if step >= 180 else 1) for step, seconds in enumerate(step_times(400), 1)]
    analysis = read(log_of(name, times_s, every))
    found = finding(analysis, "slowdown")
    assert alarms(analysis) == ["slowdown"] and "profile" not in found.advice
    assert found.from_step == approx(180, abs=every + 50 * (name in RUNNING_MEANS))
    assert found.cost_ms_per_step == approx(300, rel=0.15)


@pytest.mark.parametrize("name", [name for name in FORMATS if name not in RUNNING_MEANS])
@pytest.mark.parametrize("every", [1, 10])
def test_checkpoints_have_their_period_and_their_cost(read, name, every):
    times_s = [seconds + 30 * (step % 100 == 0) for step, seconds in enumerate(step_times(800), 1)]
    analysis = read(log_of(name, times_s, every))
    found = finding(analysis, "slow-steps")
    assert alarms(analysis) == ["slow-steps"] and "every 100 steps" in found.summary
    assert found.cost_ms_per_step == approx(300, rel=0.1)


def test_a_pause_in_every_second_step(read):
    times_s = [seconds + 9 * (step % 2 == 0) for step, seconds in enumerate(step_times(42), 1)]
    assert "every 2 steps" in finding(read(log_of("nanogpt", times_s)), "slow-steps").summary


@pytest.mark.parametrize("name", ["megatron", "trainer", "own-stamps"])
@pytest.mark.parametrize("start", [0, 500])
def test_steady_growth(read, name, start):
    times_s = [seconds + max(step - start, 0) / 1000 for step, seconds in enumerate(step_times(1000))]
    analysis = read(log_of(name, times_s, 5))
    found = finding(analysis, "slowdown")
    assert (alarms(analysis), found.cause) == (["slowdown"], "growth")
    assert (found.from_step or 0, found.cost_ms_per_step) == (approx(start, abs=50), approx(1000 - start, rel=0.1))


def test_two_jumps_are_no_growth(read):
    times_s = [seconds * (1 + step // 200 / 2) for step, seconds in enumerate(step_times(600))]
    assert finding(read(log_of("megatron", times_s)), "slowdown").cause is None


@pytest.mark.parametrize("name", ["megatron", "trainer", "lightning", "imagenet", "torchtitan"])
def test_noise_and_warm_up_raise_no_alarm(read, name):
    for seed in range(20):
        draw = random.Random(seed)
        times_s = step_times(draw.choice([40, 300, 1500]), draw.choice([0.1, 1, 7]), draw.choice([0.005, 0.05]), seed)
        times_s[1:4] = [4 * seconds for seconds in times_s[1:4]]
        assert alarms(read(log_of(name, times_s, draw.choice([1, 1, 10])))) == [], seed


def test_a_batch_that_ramps_up_is_no_slowdown(read):
    batches = [min(16 * (1 + step // 20), 128) for step in range(300)]
    line = "iteration {}/300 | elapsed time per iteration (ms): {} | global batch size: {} |\n"
    analysis = read("".join(line.format(step, 100 + 7 * batch, batch) for step, batch in enumerate(batches, 1)))
    assert (alarms(analysis), analysis.steps.median_ms) == ([], approx(996))


def with_data_times(waits_s):
    line = "Epoch: [3][{}/5000]\tTime {:.3f} (0.300)\tData {:.3f} (0.100)\tLoss 1.1 (1.1)\n"
    return "".join(line.format(1000 + 20 * row, 0.2 + wait_s, wait_s) for row, wait_s in enumerate(waits_s))


@pytest.mark.parametrize(
    ("waits_s", "name", "cause", "cost_ms"),
    [
        ([0.3] * 40, "input-bound", None, 300),
        ([0.001, 0.001, 0.001, 1.2] * 10, "input-bound", None, 300),
        ([0.001] * 30 + [2] * 3, "slowdown", "input", 2000),
    ],
)
def test_slow_input_is_named_where_the_log_has_its_data_time(read, waits_s, name, cause, cost_ms):
    analysis = read(with_data_times(waits_s))
    found = finding(analysis, name)
    assert (alarms(analysis), found.cause, found.cost_ms_per_step) == ([name], cause, approx(cost_ms, rel=0.05))


def test_a_mean_since_the_start_is_taken_apart(read):
    """The job took 700 s to start, and then makes a step of 80,000 words in 0.8 s."""
    line = "| epoch 001: {0} / 9000 loss=9.1, wps={1:.0f}, ups=0, wpb=80000, num_updates={0}\n"
    log = "".join(line.format(step, 80_000 * step / (700 + 0.8 * step)) for step in range(100, 900, 100))
    analysis = read(log)
    assert (analysis.throughput.value, analysis.steps.mean_ms) == approx((100_000, 800), rel=0.01)


def test_the_trainers_summary_is_known_as_a_running_mean(read):
    rate = read("{'train_runtime': '50', 'train_samples_per_second': '64', 'train_steps_per_second': '2'}\n").throughput
    assert (rate.value, rate.step_ms, rate.is_running_mean) == (64, 500, True)


@pytest.mark.parametrize(
    "bar",
    ["Loading checkpoint shards: ", "Map: ", "Validation DataLoader 0: ", "Fetching 9 files: ", "Encoding: ", ""],
)
def test_a_bar_of_other_work_is_not_the_training_rate(read, bar):
    other = "".join(f"{bar} 50%|#  | {n}/9 [00:{2 * n:02}<00:09,  2.00s/it]\r" for n in range(1, 10)) + "\n"
    assert read(other).throughput is None
    assert read(other + log_of("trainer", step_times()) + other).steps.median_ms == approx(500, rel=0.02)


@pytest.mark.parametrize(
    "line",
    [
        "Step {}/12 : RUN pip install torch",
        "eval step {} | loss 2.1 | 900.0 tok/s",
        "[{}/900] Building CXX object, time: 3.1s",
        "warmup_steps: {} save_steps=500 batch_size: 8",
        "step {}0 loss 2.1 time 412",
    ],
)
def test_lines_that_only_look_like_steps(read, line):
    analysis = read("".join(line.format(number) + "\n" for number in range(1, 12)))
    assert (analysis.steps, analysis.throughput) == (None, None)


def lines_of(line, count):
    return "".join(line.format(10 * number) + "\n" for number in range(1, count))


@pytest.mark.parametrize(
    "line",
    [
        "Tokenizing batch {}/9000, 15000 samples/s",
        "batch {}/9000 done, 15000 samples/s",
        "Generating: step {} 45.0 tokens/s",
        "calibration step {} | dt: 50.0ms",
        "step {} | val_loss 2.2 | dt: 50.0ms",
        "step {} [val] loss 2.2 | dt: 50.0ms",
    ],
)
def test_steps_of_other_work_are_not_those_of_the_training(read, line):
    training, other = lines_of("step {} | loss 2.1 | dt: 500.0ms", 20), lines_of(line, 200)
    for analysis in (read(other + training), read(training + other)):
        assert (analysis.steps.mean_ms, analysis.throughput.value, alarms(analysis)) == (500, 2, [])


@pytest.mark.parametrize(
    "line",
    [
        "test_run.py on dev-3: step {} | loss 2.1 | dt: 500.0ms",
        "[generation] step {} | loss 2.1 | dt: 500.0ms",
        "step {} | val loss 2.2 | train loss 2.1 | dt: 500.0ms",
        "step {} | eval: 0.0 | loss nan | dt: 500.0ms",
        "step {0} | loss 2.1\nstep {0} | dt: 500.0ms",
        "Train: 0 [{:4}/5004 (  1%)]  Loss: 6.9 (6.9)  Time: 0.500s,  512.00/s  LR: 1.0e-05  Data: 0.001 (0.002)",
    ],
)
def test_steps_of_the_training_that_look_like_other_work(read, line):
    assert read(lines_of(line, 20)).steps.mean_ms == approx(500)


def test_a_pause_in_the_steps_that_print_no_loss_or_one(read):
    lines = (
        f"step {n} | {'loss 2.1 | ' * (n % 10 == 0)}dt: {500 + 30_000 * (n % 100 == 0)}.0ms" for n in range(1, 800)
    )
    assert "every 100 steps" in finding(read("\n".join(lines)), "slow-steps").summary


@pytest.mark.parametrize(("counted", "step_ms", "unit"), [(640, None, "items/s"), (10, 500, "steps/s per rank")])
def test_a_counter_with_no_name_may_count_samples(read, counted, step_ms, unit):
    line = "10:{:02}:{:02}.000 Train Epoch: 1 [{}/60000 (1%)]\tLoss: 2.1\n"
    analysis = read("".join(line.format(*divmod(5 * n, 60), counted * n) for n in range(1, 60)))
    assert (analysis.steps and analysis.steps.mean_ms, analysis.throughput.unit) == (step_ms, unit)
    assert analysis.throughput.value == approx(counted / 5)


def test_ranks_that_repeat_each_step_or_flush_late_count_once(read):
    lines = log_of("nanogpt", step_times(240)).splitlines(keepends=True)
    in_turns = "".join(line * 4 for line in lines)
    in_chunks = "".join("".join(lines[start : start + 80]) * 4 for start in range(0, 240, 80))
    tagged = "".join(f"[1,{rank}]<stdout>:{line}" for rank in range(4) for line in lines)
    alone = read("".join(lines)).steps
    for log in (in_turns, tagged):
        assert read(log).steps == alone
    assert (read(in_chunks).steps.count, read(in_chunks).steps.mean_ms) == (240, approx(alone.mean_ms))


@pytest.mark.parametrize("name", ["lightning", "imagenet", "nanogpt"])
def test_epochs_that_count_from_the_start_again(read, name):
    """Each epoch begins with a slow step, and the last two epochs are slower."""
    epochs = [log_of(name, step_times(100, 0.1 + 0.1 * (n > 2), seed=n, first_s=3)) for n in range(5)]
    log = "".join(text.replace("Epoch 0", f"Epoch {n}").replace(": [0]", f": [{n}]") for n, text in enumerate(epochs))
    analysis = read(log)
    assert (alarms(analysis), analysis.steps.count) == (["slowdown"], approx(500, abs=2))
    assert finding(analysis, "slowdown").from_step == approx(301, abs=5)


def test_the_epochs_of_keras(read):
    line = "Epoch {}/20\n200/200 - {}s - loss: 0.2 - {}ms/step\n"
    analysis = read("".join(line.format(n, 60 + 60 * (n > 12), 300 + 300 * (n > 12)) for n in range(1, 21)))
    assert (alarms(analysis), finding(analysis, "slowdown").cost_ms_per_step) == (["slowdown"], approx(300))


def test_a_launchers_stamps_on_buffered_output_are_no_pauses(read):
    lines = log_of("nanogpt", step_times(800)).splitlines()
    stamps = (f"2026-12-25T10:{n // 80 * 40 // 60:02}:{n // 80 * 40 % 60:02}.{n % 80:06}Z" for n in range(800))
    analysis = read("".join(f"{stamp} {line}\n" for stamp, line in zip(stamps, lines, strict=True)))
    assert (alarms(analysis), analysis.steps.mean_ms) == ([], approx(500, rel=0.02))


def test_an_onset_has_its_time_of_day_past_midnight(read):
    times_s = [0.5] * 300 + [1] * 100
    assert finding(read(log_of("torchtitan", times_s)), "slowdown").from_time.startswith("2026-12-26T00:01:00")


@pytest.mark.parametrize("name", ["long.log", "long.log.gz"])
def test_a_very_long_log_is_read_in_pieces_and_keeps_its_onset(tmp_path, name):
    log = log_of("nanogpt", [0.5] * 60_000 + [0.8] * 30_000).encode()
    (tmp_path / name).write_bytes(gzip.compress(log, 1) if name.endswith("gz") else log)
    analysis = analyze(logs=[tmp_path / name])
    assert analysis.steps.measured < 70_000 and alarms(analysis) == ["slowdown"]
    assert finding(analysis, "slowdown").from_step == approx(60_000, rel=0.1)


def test_a_growing_log_keeps_its_numbers_when_its_older_lines_go():
    logs = GrowingLogs()
    for epoch in range(6):
        logs.add("job.log", log_of("imagenet", [0.5] * 1000).replace(": [0]", f": [{epoch}]").encode())
    steps = logs.facts().steps
    assert (steps.number[-1], len(steps.number) < 6000) == (6000, True)


def test_chosen_steps_and_the_plot(cli, tmp_path):
    (tmp_path / "job.log").write_text(with_data_times([0.001] * 30 + [2] * 10))
    assert cli("analyze", tmp_path / "job.log", "--steps", "1620:", "--format", "json").json["steps"][
        "mean_ms"
    ] == approx(2200)
    cli("analyze", tmp_path / "job.log", "--html", tmp_path / "page.html")
    assert "These are the times in the job" in (tmp_path / "page.html").read_text()


@pytest.fixture
def logs(tmp_path):
    def write(name, *seconds, start=lambda number: ""):
        paths = [tmp_path / f"{number}.log" for number in range(len(seconds))]
        for number, path in enumerate(paths):
            path.write_text(start(number) + log_of(name, step_times(100, seconds[number])))
        return paths

    return write


@pytest.mark.parametrize("name", ["megatron", "trainer", "own-names"])
def test_rank_takes_logs(cli, logs, name):
    paths = logs(name, 0.5, 0.4)
    rows = cli("rank", *paths, "--format", "json").json["configurations"]
    assert [row["name"] for row in rows] == [str(paths[1]), str(paths[0])]
    assert cli("rank", *paths[::-1], "--max-slowdown", "10%").code == 1


@pytest.mark.parametrize(
    ("name", "efficiency", "question"),
    [("megatron", 0.4, False), ("torchtitan", 0.8, False), ("trainer", 0.8, True), ("own-names", 0.4, True)],
)
def test_scale_takes_logs_and_knows_whose_rate_each_has(cli, logs, name, efficiency, question):
    """The step takes a quarter longer on twice the ranks. Megatron's global batch stays the same."""
    report = cli("scale", *logs(name, 0.4, 0.5), "--ranks", "8,16", "--format", "json").json
    assert report["points"][-1]["efficiency"] == approx(efficiency, abs=0.01)
    assert ("equal-work-assumed" in [found["id"] for found in report["findings"]]) == question


def test_scale_takes_the_sizes_from_the_logs_or_asks_for_them(cli, logs):
    paths = logs("megatron", 0.4, 0.25, start=lambda n: f"using world size: {8 * (n + 1)}, data-parallel size: 2\n")
    assert [point["ranks"] for point in cli("scale", *paths, "--format", "json").json["points"]] == [8, 16]
    assert "--ranks 8,16" in cli("scale", *logs("megatron", 0.4, 0.25)).err
    assert "give one for each" in cli("scale", *paths, "--ranks", "8").err
