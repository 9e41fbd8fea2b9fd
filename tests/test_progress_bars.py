"""Which bar is that of the training, and what it counts. The logs are synthetic, and a step takes 500 ms in each."""

import pytest
from pytest import approx

from timeline_analyzer import analyze
from timeline_analyzer.logs.reader import GrowingLogs

from .synthetic import alarms, finding
from .synthetic_logs import log_of, step_times, tqdm_rate


def frames(total, step_s=0.5, title="", postfix="", by=1, until=None):
    """`by` is how far one step moves the counter."""
    for count in range(by, (until or total) + 1, by):
        elapsed_s = int(count / by * step_s)
        clock = f"{elapsed_s // 60:02}:{elapsed_s % 60:02}"
        yield f"\r{title}{count / total:4.0%}|#  | {count}/{total} [{clock}<09:59, {tqdm_rate(step_s / by)}{postfix}]"


def bar(*shape, **details):
    return "".join(frames(*shape, **details)) + "\n"


def with_losses(total, line="loss 2.1", **details):
    return "".join(frame + f"{line}\n" * (n % 10 == 0) for n, frame in enumerate(frames(total, **details), 1)) + "\n"


def titled(title, times_s):
    return "".join(title * ("%|" in line) + line for line in log_of("trainer", times_s).splitlines(keepends=True))


def epochs(*parts, count=3):
    return "".join(part.replace("<E>", str(epoch)) for epoch in range(1, count + 1) for part in parts)


def nested(title, inner_title="", printed=""):
    outer = frames(4, 20, title)
    return "".join(bar(40, title=inner_title) + printed.format(n) + frame + "\n" for n, frame in enumerate(outer))


LOSS = "Epoch <E>: loss 2.1\n"
TRAINERS_LOSS = "{'loss': 2.1, 'epoch': 0.1}"
TRAINERS_END = "{'train_runtime': 50.2, 'train_loss': 2.1, 'epoch': 1.0}\n"
# Each runs for longer than the training does.
OTHER_BARS = {
    "download": bar(90_112_000, 2, by=819_200),
    "preprocessing": bar(900, 0.25),
    "erased preprocessing": bar(900, 0.25, until=899),
    "titled preprocessing": bar(900, 0.25, title="Iterating over files: "),
}
TRAININGS = {
    "a title": bar(100, title="Training: "),
    "a loss in the frames": bar(100, postfix=", loss=2.1"),
    "a loss in the title": bar(100, title="Epoch [1/9] loss 2.1 load 0.01: "),
    "losses while it runs": with_losses(100),
    "a loss after each epoch": epochs(bar(40), LOSS),
    "losses that were held back": epochs(bar(40)) + epochs(LOSS),
    "a shorter evaluation": epochs(bar(40), bar(30, 0.1), LOSS),
    "a longer evaluation with its own loss": epochs(bar(40, postfix=", loss=2.1"), bar(300, 0.1, "", ", val_loss=2.2")),
    "a longer evaluation with a title": epochs(bar(40), bar(300, 0.1, "Validate: ", ", loss=2.2"), LOSS),
    "inside a bar of epochs": nested("Epoch: "),
    "inside a bar with a better title": nested("Training: ", printed="loss 2.1\n"),
    "inside a bar with no title": nested("", printed="loss 2.1\n"),
    "the Trainer's, with its evaluations": with_losses(100, TRAINERS_LOSS + bar(30, 0.1) + "{'eval_loss': 2.2}"),
    "the Trainer's, before its first loss": "***** Running training *****\n" + bar(9000, until=100),
    "the Trainer's, with only its last line": bar(100) + TRAINERS_END + bar(900, 0.1),
    "the Trainer's, between two evaluations": bar(700, 0.1) + bar(100) + TRAINERS_END + bar(700, 0.1),
    "no total": "".join(f"\r{n}it [00:{n // 2:02},  2.00it/s, loss=2.1]" for n in range(1, 100)),
    "no bar between the figures": bar(100, title="Train: ").replace("|#  |", ""),
    "pasted into one line": bar(40, title="Train: ").replace("\r", ""),
    "drawn in each hundredth step": "".join(list(frames(2000, title="Train: "))[99::100]),
    "Lightning's, in each sixteenth step": "".join(list(frames(320, 0.5, "Epoch 0: ", ", v_num=0"))[15::16]),
    "Lightning's, with no total": "".join(
        f"\rEpoch 0: |  | {n}/? [00:{n // 2:02}<00:00,  2.00it/s]" for n in range(1, 99)
    ),
}


@pytest.mark.parametrize("training", TRAININGS)
@pytest.mark.parametrize("other", [None, *OTHER_BARS])
def test_the_bar_of_the_training_is_found(read, training, other):
    analysis = read("loss_scale=128\n" + OTHER_BARS.get(other, "") + TRAININGS[training])
    assert (analysis.steps.mean_ms, analysis.throughput.value) == approx((500, 2), rel=0.02)
    assert alarms(analysis) == []


@pytest.mark.parametrize("other", OTHER_BARS)
@pytest.mark.parametrize("rest", [epochs(LOSS), TRAINERS_LOSS + "\n", "***** Running training *****\n"])
def test_a_training_without_a_bar_does_not_get_the_rate_of_another(read, other, rest):
    analysis = read(OTHER_BARS[other] + rest)
    assert (analysis.steps, analysis.throughput) == (None, None)


@pytest.mark.parametrize(
    "log",
    [
        epochs(bar(40), bar(300, 0.1), LOSS),
        epochs("step 10 loss 2.1\nstep 20 loss 2.0\n", bar(300, 0.1)),
        bar(300, 0.1) + epochs(LOSS) + bar(300, 0.1),
        bar(90_112_000, 2, title="Training data: ", by=819_200),
    ],
    ids=["the later of two bars takes longer", "only the evaluation has a bar", "before and after", "bytes"],
)
def test_no_bar_is_chosen_in_doubt(read, log):
    analysis = read(log)
    assert (analysis.steps, analysis.throughput) == (None, None)


def test_a_download_is_not_suggested_as_a_metric(read):
    assert "throughput-unknown" not in [found.id for found in read(OTHER_BARS["download"]).findings]


def test_the_suggested_metric_reads_one_bar_only(read, tmp_path):
    (tmp_path / "two.log").write_text(log := bar(100) + bar(60, 0.1) + bar(70, 0.1))
    pattern = finding(read(log), "throughput-unknown").advice.partition("--metric ")[2].strip("'")
    assert analyze(logs=[tmp_path / "two.log"], metric=pattern).throughput.value == 2


@pytest.mark.parametrize(
    ("log", "rate", "unit"),
    [
        (bar(9, 20, "Epochs: "), 0.05, "epochs/s"),
        ("".join(f"{frame}Epoch {n} loss 2.1\n" for n, frame in enumerate(frames(9, 20))), 0.05, "epochs/s"),
        ("".join(f.replace("\r", f"\rEpoch {n}: ") for n, f in enumerate(frames(9, 20))), 0.05, "epochs/s"),
        (bar(6400, title="Epoch 1: ", by=64), 128, "items/s"),
        (bar(50_000, title="Epoch 1: ", by=500), 1000, "items/s"),
    ],
    ids=["its title", "its losses", "a title that counts along", "batches of 64", "batches of 500"],
)
def test_a_bar_of_epochs_or_samples_gives_a_rate_and_no_steps(read, log, rate, unit):
    analysis = read(log)
    assert (analysis.steps, analysis.throughput.value, analysis.throughput.unit) == (None, approx(rate, rel=0.02), unit)


@pytest.mark.parametrize("training", [epochs(bar(40), count=2), bar(9000, until=100)], ids=["epochs", "running"])
def test_bars_and_losses_in_two_files(tmp_path, training):
    (tmp_path / "job.err").write_text(OTHER_BARS["preprocessing"] + training)
    (tmp_path / "job.out").write_text(epochs(LOSS))
    assert analyze(logs=[tmp_path / "job.err", tmp_path / "job.out"]).steps.mean_ms == approx(500, rel=0.02)


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize("part", ["Epoch 1", " 50/", "/100 ", "[00:25"])
def test_a_frame_with_a_huge_number_changes_nothing(read, part):
    frame = list(frames(100, title="Epoch 1: "))[49]
    damaged = frame.replace(part, part[:-1] + "9" * 400 + part[-1])
    log = bar(100, title="Epoch 1: ").replace(frame, 2 * damaged)
    assert read(log).steps.mean_ms == approx(500, rel=0.02)


@pytest.mark.parametrize("first", [3, 5, 8])
def test_a_log_that_has_lost_most_of_its_frames(read, first):
    """The moving mean has then forgotten the slow first step, with no frame to show it."""
    lines = [line for line in log_of("trainer", step_times(60)).splitlines(keepends=True) if "%|" in line]
    log = "".join(f"Train: {line}" for line in lines[first - 1 :: 9])
    assert read(log).steps.mean_ms == approx(500, rel=0.05)


@pytest.mark.parametrize("title", ["", "Epoch 1: "])
def test_a_short_and_steady_moving_mean_is_not_read_as_a_mean_since_the_start(read, title):
    for seed in range(30):
        times_s = step_times(60, 0.11, seed=seed, first_s=0.13)
        analysis = read(titled(title, times_s))
        assert (analysis.steps.mean_ms, alarms(analysis)) == (approx(1e3 * sum(times_s[1:]) / 59, rel=0.005), []), seed


@pytest.mark.parametrize(("start", "postfix"), [("", ", v_num=0"), ("GPU available: True (cuda), used: True\n", "")])
def test_lightnings_bar_is_a_mean_since_the_start(read, start, postfix):
    """So it still holds a share of the first step."""
    log = log_of("lightning", [0.17] + [0.11] * 29).replace(", v_num=0", postfix)
    assert read(start + log).steps.mean_ms == approx(110, rel=0.005)


def test_a_growing_log_has_no_steps_until_the_training_starts():
    logs, seen_s = GrowingLogs(), []
    for part in (OTHER_BARS["download"], bar(900, 0.25, until=500), with_losses(9000, until=60)):
        logs.add("job.log", part.encode())
        steps = logs.facts().steps
        seen_s.append(steps and steps.step_s[-1])
    assert seen_s == [None, None, approx(0.5, rel=0.02)]


@pytest.mark.parametrize("title", ["", "Epoch 1: "])
def test_a_slowdown_past_one_second_a_step(read, title):
    """tqdm then turns from it/s to s/it."""
    log = titled(title, step_times(200, 0.7) + step_times(100, 1.3, first_s=0))
    assert finding(read(log), "slowdown").cost_ms_per_step == approx(600, rel=0.05)
