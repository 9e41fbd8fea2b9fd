"""What advice says differently for each framework. A diagnosis reads these fields, and never asks which one it has."""

from __future__ import annotations

from dataclasses import dataclass, replace

_DOCTOR = "`hvd-timeline doctor -- mpirun ...`"
_WITHOUT_A_LAUNCHER = "iperf3 or ib_write_bw"  # `doctor` needs a launcher that it knows


@dataclass(frozen=True, kw_only=True)
class Framework:
    spelling: str | None  # the launcher for which settings are spelt, where the job's own is not known
    wrapper: str
    host_checker: str
    link_meter: str
    interface_variable: str | None  # it chooses Gloo's interface; with none, the address of the host's name does
    may_use_mpi: bool

    why_gloo_uses_tcp: str  # it completes "because ..."
    in_place_of_gloo: str
    onto_nccl: str
    fewer_calls: str
    larger_buckets: str | None  # None where the library fuses tensors by itself

    # Each completes "With ..., a step would be shorter."
    compression: str
    accumulation: str | None  # None where it sends no less

    # Only PyTorch's sources show these faults. `libraries.py` has what its libraries change.
    loader_workers: str = "num_workers"
    bucket_setting: str = "DistributedDataParallel's bucket_cap_mb"
    reducing_once: str = "Run each pass but the last under `with model.no_sync():`, its forward pass too."
    sending_less: str = ""
    cheaper_checkpoints: str = (
        "Write checkpoints in the background, as torch.distributed.checkpoint.async_save does, or less often."
    )
    cheaper_evaluation: str = "Evaluate less often, or on a part of the data."
    when_to_freeze: str = "once the model and the data are built"
    fewer_launches: str = (
        "Use a larger batch, torch.compile or CUDA graphs, and a fused optimizer (fused=True). Avoid .item() "
        "and .cpu() in the step, since they empty the GPU's queue."
    )
    has_data_loaders: bool = True
    how_to_get_shapes: str = "To compare the ranks' inputs, profile with record_shapes=True."
    how_to_get_sizes: str = "profile with record_shapes=True"
    how_to_get_collectives: str = "On a GPU, the profiler needs ProfilerActivity.CUDA too."
    knows_sharding: bool = False  # the advice is for the library that shards the weights


HOROVOD = Framework(
    spelling=None,
    wrapper="hvd-mpirun",
    host_checker=_DOCTOR,
    link_meter=_DOCTOR,
    interface_variable="HOROVOD_GLOO_IFACE",
    may_use_mpi=True,
    why_gloo_uses_tcp="Gloo has no RDMA transport in Horovod",
    in_place_of_gloo="Build Horovod with NCCL (HOROVOD_GPU_OPERATIONS=NCCL), or with MPI and start it with mpirun.",
    onto_nccl="Check `horovodrun --check-build`, and reinstall on every host: "
    "`HOROVOD_GPU_OPERATIONS=NCCL pip install --no-cache-dir --force-reinstall --no-deps horovod`.",
    fewer_calls="Make fewer calls: join them with hvd.grouped_allreduce, average metrics only when they are logged, "
    "and leave gradients to Horovod's optimizer or tape.",
    larger_buckets=None,
    compression="compression=hvd.Compression.fp16",
    accumulation="backward_passes_per_step=2",
)

PYTORCH = Framework(
    spelling="torchrun",
    wrapper="`hvd-timeline run`",
    host_checker="`hvd-timeline doctor`, run on each host,",
    link_meter="`hvd-timeline doctor` with the job's launcher",
    interface_variable="GLOO_SOCKET_IFNAME",
    may_use_mpi=False,
    why_gloo_uses_tcp="PyTorch's usual builds of Gloo have no RDMA",
    in_place_of_gloo='On GPUs, use init_process_group("nccl").',
    onto_nccl='Use init_process_group("nccl").',
    fewer_calls="Make fewer calls: stack small tensors into one, average metrics only when they are logged, and leave "
    "gradients to DistributedDataParallel. "
    "SyncBatchNorm makes two calls for each layer, and FSDP three for each wrapped unit.",
    larger_buckets="Raise DistributedDataParallel's bucket_cap_mb. Its default is 25.",
    compression="16-bit gradients (DDP's fp16_compress_hook or bf16_compress_hook, or FSDP's reduce_dtype)",
    accumulation="two passes for each update, the first under no_sync()",
)

JAX = replace(
    PYTORCH,
    spelling="script",
    link_meter=_WITHOUT_A_LAUNCHER,
    interface_variable=None,
    why_gloo_uses_tcp="JAX's builds of Gloo have no RDMA",
    in_place_of_gloo="On GPUs, JAX uses NCCL.",
    onto_nccl="Install JAX's build for your GPUs, and check `jax.devices()` on every host.",
    fewer_calls="Make fewer calls: keep the whole step inside one jax.jit, and sum a whole tree with one psum.",
    larger_buckets="Raise --xla_gpu_all_reduce_combine_threshold_bytes in XLA_FLAGS.",
    compression="gradients in bfloat16",
    accumulation="two micro-batches for each update, summed before the gradients are exchanged",
    bucket_setting="--xla_gpu_all_reduce_combine_threshold_bytes in XLA_FLAGS",
    fewer_launches="Use a larger batch, and keep loops with a fixed count in jax.lax.scan.",
    has_data_loaders=False,
    how_to_get_shapes="",
    how_to_get_sizes="leave enable_hlo_proto on in the profiler's options",
    how_to_get_collectives="Call jax.block_until_ready() before the profile ends.",
    knows_sharding=True,
)

# Nsight Systems profiles any program.
ANY_GPU_JOB = replace(
    PYTORCH,
    spelling="script",
    link_meter=_WITHOUT_A_LAUNCHER,
    fewer_calls="Make fewer calls: join small tensors into one, and average metrics only when they are logged.",
    larger_buckets="Join more gradients into each call: raise DDP's bucket_cap_mb, or HOROVOD_FUSION_THRESHOLD.",
    compression="16-bit gradients",
    accumulation="two passes for each exchange of gradients",
    fewer_launches="Use a larger batch, CUDA graphs or fused kernels. Avoid reading results on the CPU in the step.",
    how_to_get_shapes="",
    how_to_get_sizes="trace nvtx, and export with --include-blobs=true",
    how_to_get_collectives="Capture some whole steps of it.",
    knows_sharding=True,
)
