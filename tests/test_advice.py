"""Advice and edits in the terms of the library that a PyTorch job runs under. The traces are synthetic."""

import json

import pytest

from timeline_analyzer import analyze
from timeline_analyzer.experiments.tuning.script_changes import script_changes
from timeline_analyzer.options.script_options import script_settings
from timeline_analyzer.recording.script import Ddp, Line, Loader, Script

from .synthetic import finding
from .synthetic_traces import GpuJob


def advice_under(libraries, job, name, folder):
    job.write(folder)
    header = {"is": "header", "rank": 0, "world": job.ranks, "host": "a", "backend": "nccl", "torch": "2.13", "time": 1}
    lines = [header, {"is": "libraries", "names": libraries}]
    (folder / "rank-0.a.1.steps").write_text("".join(json.dumps(line) + "\n" for line in lines))
    return finding(analyze(folder), name).advice


@pytest.mark.parametrize(
    ("libraries", "style", "has", "lacks"),
    [
        (["zero2"], "fsdp", "communication_data_type", ["no_sync", "FSDP", "passes for each"]),
        (["zero3", "trainer"], "fsdp", "zero_hpz_partition_size", ["no_sync", "FSDP", "passes for each"]),
        (["deepspeed"], "ddp", '"gradient_accumulation_steps"', ["no_sync", "DDP"]),
        (["fsdp2"], "fsdp", "reshard_after_forward", ["no_sync", "DeepSpeed"]),
        (["fsdp"], "fsdp", "SHARD_GRAD_OP", ["set_requires_gradient_sync", "DeepSpeed"]),
        (["ddp", "lightning"], "ddp", "accumulate_grad_batches", ["no_sync"]),
        (["ddp", "trainer"], "ddp", "gradient_accumulation_steps in TrainingArguments", ["no_sync"]),
    ],
)
def test_a_slow_link(tmp_path, libraries, style, has, lacks):
    advice = advice_under(libraries, GpuJob(style=style, gbit_s=8), "slow-transfer", tmp_path)
    assert has in advice and [word for word in lacks if word in advice] == []


@pytest.mark.parametrize(
    ("libraries", "words"),
    [(["ddp"], "no_sync()"), (["zero2"], '"stage": 1'), (["ddp", "lightning"], "sync_grad=False")],
)
def test_gradients_that_are_reduced_in_every_pass(tmp_path, libraries, words):
    advice = advice_under(libraries, GpuJob(passes=4, forgets_no_sync=True, gbit_s=8), "repeated-reduction", tmp_path)
    assert words in advice and ("no_sync" in advice) == (libraries == ["ddp"])


@pytest.mark.parametrize(
    ("libraries", "calls", "expected"),
    [
        (["ddp"], ("DataLoader", "DDP"), [("DataLoader", "num_workers=4"), ("DDP", "bucket_cap_mb=5")]),
        (
            ["ddp", "lightning"],
            ("DataLoader", "Trainer"),
            [("DataLoader", "num_workers=4"), ("Trainer", "strategy=DDPStrategy(bucket_cap_mb=5)")],
        ),
        (
            ["ddp", "trainer"],
            (None, None),
            [("TrainingArguments", "dataloader_num_workers=4"), ("TrainingArguments", "ddp_bucket_cap_mb=5")],
        ),
    ],
)
def test_the_lines_to_change(libraries, calls, expected):
    options = {"num_workers": 0, "prefetch_factor": None, "pin_memory": False}
    loader = Loader(line=Line("/a/train.py", 7, calls[0]), **options, hazard=None, seconds=1, indices=[], batches=[])
    ddp = Ddp(line=Line("/a/train.py", 9, calls[1]), bucket_cap_mb=None, gradient_as_bucket_view=False)
    script = Script(threads=1, cores=1, local_ranks=1, loaders=[loader], ddp=ddp)
    changes = script_changes(script_settings(num_workers=4, loader="train.py:7", bucket_cap_mb=5), script, libraries)
    assert [(change.call, change.code) for change in changes] == expected
    assert [change.line for change in changes] == [7, 9]
