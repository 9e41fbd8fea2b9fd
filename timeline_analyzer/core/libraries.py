"""Advice for the libraries that a PyTorch job runs under. Each one replaces some of PyTorch's own."""

from __future__ import annotations

from collections.abc import Collection
from dataclasses import replace
from typing import Any

from .frameworks import Framework

_WHOLE_GRADIENTS = "Each rank then holds whole gradients, so check that they fit its memory."
_SHARDED_SAVING = (
    "Let each rank save its own shard, in the background: torch.distributed.checkpoint.async_save. Or save less often."
)
_ZERO_KEYS = {
    "compression": '16-bit gradients ("communication_data_type" in DeepSpeed\'s config)',
    "bucket_setting": 'DeepSpeed\'s "reduce_bucket_size"',
    "larger_buckets": 'Raise "reduce_bucket_size" and "allgather_bucket_size" under "zero_optimization".',
    "fewer_calls": "Make fewer calls: stack small tensors into one, and average metrics only when they are logged.",
    "cheaper_checkpoints": "Call save_checkpoint less often, or write to a faster disk.",
    "knows_sharding": True,
}
_ZERO_2 = _ZERO_KEYS | {
    "accumulation": None,  # from stage 2 on, each pass reduces its gradients, and no_sync() is refused
    "reducing_once": "From stage 2 on, ZeRO reduces in every pass. Use fewer and larger passes "
    '("train_micro_batch_size_per_gpu"), or "stage": 1 if whole gradients fit the memory.',
    "sending_less": 'Set "overlap_comm": true under "zero_optimization", if it is not set.',
}
_FSDP_KEYS = {
    "larger_buckets": "Wrap larger parts of the model, so that each collective carries more.",
    "cheaper_checkpoints": _SHARDED_SAVING,
    "knows_sharding": True,
}

# The model's wrapper comes first. A trainer above it has the last word on what it sets itself.
_ADVICE: dict[str, dict[str, Any]] = {
    # For traces that show sharded weights, but not the library.
    "sharded": {
        "compression": "16-bit gradients (FSDP's reduce_dtype, or DeepSpeed's communication_data_type)",
        "accumulation": "two passes for each update, the first with FSDP's gradient sync off",
        "reducing_once": "In each pass but the last, use FSDP2's set_requires_gradient_sync(False) or FSDP's "
        f"no_sync(). {_WHOLE_GRADIENTS} DeepSpeed allows that only with ZeRO stage 1.",
    },
    "fsdp": _FSDP_KEYS
    | {
        "compression": "16-bit gradients (MixedPrecision's reduce_dtype)",
        "accumulation": "two passes for each update, the first under no_sync()",
        "reducing_once": f"Run each pass but the last under `with model.no_sync():`. {_WHOLE_GRADIENTS}",
        "sending_less": "If the weights fit the memory, ShardingStrategy.SHARD_GRAD_OP gathers them only once a step. "
        "HYBRID_SHARD keeps the gathers inside each host.",
    },
    "fsdp2": _FSDP_KEYS
    | {
        "compression": "16-bit gradients (MixedPrecisionPolicy's reduce_dtype)",
        "accumulation": "two passes for each update, the first after set_requires_gradient_sync(False)",
        "reducing_once": f"Call `set_requires_gradient_sync(False)` before each pass but the last. {_WHOLE_GRADIENTS}",
        "sending_less": "If the weights fit the memory, fully_shard's reshard_after_forward=False gathers them only "
        "once a step.",
    },
    "deepspeed": _ZERO_KEYS
    | {
        "accumulation": 'twice the "gradient_accumulation_steps" in DeepSpeed\'s config',
        "reducing_once": 'Let DeepSpeed accumulate, with "gradient_accumulation_steps" in its config.',
    },
    "zero2": _ZERO_2,
    "zero3": _ZERO_2
    | {
        "sending_less": 'If the weights fit the memory, "stage": 2 gathers them only once a step. '
        '"zero_hpz_partition_size", set to the ranks of a host, keeps the backward pass\'s gathers inside it.',
    },
    "lightning": {
        "loader_workers": "num_workers, in train_dataloader()",
        "cheaper_checkpoints": "Write checkpoints in the background, with `Trainer(plugins=[AsyncCheckpointIO()])`. "
        "Or raise ModelCheckpoint's every_n_train_steps.",
        "cheaper_evaluation": "Raise the Trainer's val_check_interval, or lower its limit_val_batches.",
        "when_to_freeze": "in the on_train_start hook",
    },
    "trainer": {
        "loader_workers": "dataloader_num_workers, in TrainingArguments",
        "cheaper_checkpoints": "Raise save_steps in TrainingArguments. save_only_model=True writes less, but such a "
        "checkpoint cannot resume the training.",
        "cheaper_evaluation": "Raise eval_steps in TrainingArguments, or evaluate on a part of the data.",
        "when_to_freeze": "in a TrainerCallback's on_train_begin",
    },
}
# These hold only where the trainer has built DDP.
_OVER_DDP: dict[str, dict[str, Any]] = {
    "lightning": {
        "compression": "16-bit gradients (DDPStrategy's ddp_comm_hook, set to fp16_compress_hook)",
        "accumulation": "twice the Trainer's accumulate_grad_batches",
        "bucket_setting": "DDPStrategy's bucket_cap_mb",
        "larger_buckets": "Raise DDPStrategy's bucket_cap_mb. Its default is 25.",
        "reducing_once": "Let Lightning accumulate, with the Trainer's accumulate_grad_batches. In manual "
        "optimization, run each pass but the last under `with optimizer.toggled_model(sync_grad=False):`.",
    },
    "trainer": {
        "compression": "16-bit gradients (the comm_hook of accelerate's DistributedDataParallelKwargs)",
        "accumulation": "twice the gradient_accumulation_steps in TrainingArguments",
        "bucket_setting": "ddp_bucket_cap_mb in TrainingArguments",
        "larger_buckets": "Raise ddp_bucket_cap_mb in TrainingArguments. Its default is 25.",
        "reducing_once": "Let the Trainer accumulate, with gradient_accumulation_steps in TrainingArguments, and "
        "leave sync_each_batch off.",
    },
}


def under_libraries(framework: Framework, libraries: Collection[str]) -> Framework:
    tables = [_ADVICE, _OVER_DDP] if "ddp" in libraries else [_ADVICE]
    for name, changes in (entry for table in tables for entry in table.items()):
        if name in libraries:
            framework = replace(framework, **changes)
    return framework


def when_sharded(framework: Framework, is_sharded: bool) -> Framework:
    return under_libraries(framework, ["sharded"]) if is_sharded and not framework.knows_sharding else framework
