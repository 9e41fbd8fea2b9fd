"""Every finding that the product can give. A test holds the manual's list to this one."""

from enum import Enum


class FindingId(str, Enum):
    """Findings of equal importance are shown in this order."""

    # The steps
    LONG_CYCLE = "long-cycle"
    SLOW_TRANSFER = "slow-transfer"
    QUEUE_STALL = "queue-stall"
    SLOW_PEER = "slow-peer"
    SLOW_HOST = "slow-host"
    NEGOTIATION_DELAY = "negotiation-delay"
    UNEVEN_WORK = "uneven-work"
    GC_PAUSES = "gc-pauses"
    UNBALANCED_PIPELINE = "unbalanced-pipeline"
    PIPELINE_BUBBLE = "pipeline-bubble"
    TENSOR_ACROSS_HOSTS = "tensor-across-hosts"
    REPEATED_REDUCTION = "repeated-reduction"
    NO_OVERLAP = "no-overlap"
    UNFUSED = "unfused"
    SPARSE_ALLGATHER = "sparse-allgather"
    SLOW_STEPS = "slow-steps"
    RECOMPILATION = "recompilation"
    INPUT_BOUND = "input-bound"
    LAUNCH_BOUND = "launch-bound"
    FASTER_INTERFACE = "faster-interface"
    IDLE_PORTS = "idle-ports"
    BETWEEN_STEPS = "between-steps"

    # What the recording lacks
    DAMAGED_TIMELINE = "damaged-timeline"
    TOO_FEW_STEPS = "too-few-steps"
    RANKS_UNKNOWN = "ranks-unknown"
    NOT_PROFILED = "not-profiled"
    PROFILER_ATTACHED = "profiler-attached"
    MISSING_RANKS = "missing-ranks"
    TRACES_LEFT_OUT = "traces-left-out"
    PROFILER_OVERHEAD = "profiler-overhead"
    DAMAGED_LOG = "damaged-log"
    SEVERAL_JOBS = "several-jobs"

    # Hangs
    STALLED_RANK = "stalled-rank"
    OPEN_NEGOTIATION = "open-negotiation"
    NO_PROGRESS = "no-progress"

    # The transport
    SEPARATE_JOBS = "separate-jobs"
    TCP_FALLBACK = "tcp-fallback"
    TCP_IN_USE = "tcp-in-use"
    RDMA_IN_DOUBT = "rdma-in-doubt"
    TRANSPORT_UNKNOWN = "transport-unknown"
    NO_GPUDIRECT = "no-gpudirect"
    PARTIAL_GPUDIRECT = "partial-gpudirect"
    WRONG_INTERFACE = "wrong-interface"
    QUEUES_REJECTED = "queues-rejected"
    NO_TRANSPORT = "no-transport"

    # Errors
    JOB_FAILED = "job-failed"
    JOB_STOPPED = "job-stopped"
    LOGGED_ERROR = "logged-error"
    COMPLETION_ERROR = "completion-error"

    # The hosts
    RDMA_DRIVER_MISSING = "rdma-driver-missing"
    RDMA_DEVICE_MISSING = "rdma-device-missing"
    RDMA_PORT_DOWN = "rdma-port-down"
    LIBIBVERBS_MISSING = "libibverbs-missing"
    RDMA_DEVICE_CLOSED = "rdma-device-closed"
    MEMLOCK_LIMIT = "memlock-limit"
    BUILT_WITHOUT_NCCL = "built-without-nccl"
    BOUND_TO_ONE_CORE = "bound-to-one-core"
    SLOW_PCIE = "slow-pcie"

    # What the run lacks
    TIMELINE_NOT_WRITTEN = "timeline-not-written"
    TIMELINE_CUT = "timeline-cut"
    TIMELINE_DROPPED = "timeline-dropped"
    THROUGHPUT_UNKNOWN = "throughput-unknown"
    METRIC_NOT_FOUND = "metric-not-found"
    INCOMPLETE_RUN = "incomplete-run"
    EARLIER_ATTEMPTS = "earlier-attempts"

    # The account of the whole step and the whole run
    UNEXPLAINED_WAIT = "unexplained-wait"
    CYCLE_UNKNOWN = "cycle-unknown"
    COMPUTE_BOUND = "compute-bound"
    SLOWDOWN = "slowdown"
    CPU_STARVED = "cpu-starved"
    UNLIKE_THE_RUN = "unlike-the-run"

    # Only from `doctor`, `scale` and `tune`
    THREAD_COUNT = "thread-count"
    SLOW_LINK = "slow-link"
    LINK_BELOW_RATE = "link-below-rate"
    HOSTS_DIFFER = "hosts-differ"
    NOT_CHECKED = "not-checked"
    RUNG_FAILED = "rung-failed"
    LADDER_UNFINISHED = "ladder-unfinished"
    SINGLE_RUNS = "single-runs"
    NEAR_THRESHOLD = "near-threshold"
    LONGER_NOT_SLOWER = "longer-not-slower"
    EQUAL_WORK_ASSUMED = "equal-work-assumed"
    TABLE_CONVERTED = "table-converted"

    def __str__(self) -> str:
        return self.value
