"""What to do about each cause of a hang."""

from __future__ import annotations

_UNEVEN_DATA = {
    "torch": "give every rank as many batches (`drop_last=True` in the DistributedSampler), or run the loop under "
    "`torch.distributed.algorithms.Join`",
    "horovod": "give every rank as many batches, or call `hvd.join()` after the loop",
    "jax": "give every process as many batches",
    "mpi4py": "let all ranks agree on the number of steps before the loop, with an allreduce of the minimum",
}
_CURES = {
    "never-joined": "Read that rank's own output, and look at what it does before it joins the job. All ranks must "
    "reach the start. If it was never started, check the host list and the world size.",
    "blocked": "Find out why that call does not return, and give it a timeout. A lock may be held by a thread that "
    "a fork left behind, and a file may lie on a server that is gone.",
    "input": "Look at the sample that it loads, and at the files that it reads. Start the workers with "
    '`multiprocessing_context="spawn"` if they use a lock or a library\'s threads. `num_workers=0` shows the fault '
    "in the rank itself, and the DataLoader's `timeout` turns the hang into an error.",
    "tf.data": "Look at the sample that it loads, and at the files that it reads. Give that call a timeout.",
    "spinning": "Look at the condition that should end that loop, and at why only this rank does not meet it.",
    "stopped": "Detach the debugger or the profiler, or let the process go on with `kill -CONT`.",
    "silent": "Check that the host is up, and that its links work. If it is down, start the job again without it.",
    "exited": "Every rank must make the same collectives to the end. If its data ran out first, {uneven}.",
    "raised": "Mend that error. The log has its traceback. Under mpi4py, `python -m mpi4py script.py` ends the whole "
    "job when one rank raises.",
    "different-collectives": "Every rank must make the same collectives in the same order. If these ranks ran out of "
    "data first, {uneven}. Otherwise move the collective out of the branch that only some ranks take.",
    "different-tensors": "Every rank must make the same collectives, under the same names. If these ranks ran out of "
    "data first, {uneven}. Otherwise look for a branch on the rank or on the data.",
    "deadlock": "Make one side send while the other receives, or start both without waiting (`batch_isend_irecv`, "
    "MPI's `Sendrecv`). Ranks that share several groups must use them in the same order.",
    "device": "Look for Xid errors in that host's `dmesg`, and check the GPU with `nvidia-smi -q`. Run the job without "
    "that host. If it hangs on another one, look for a kernel that never ends, with CUDA_LAUNCH_BLOCKING=1.",
    "network": "Suspect the network. Check the links between these hosts, their MTU and any firewall: "
    "`hvd-timeline doctor` tests each link.",
    "pause": "If that is expected, do nothing: this warning is withdrawn when the job goes on. To shorten the wait, "
    "share that work out among the ranks, or do it in the background.",
    "unseen": "Look at those ranks. Give `analyze` the files of all hosts together. For a job with a wrapper on each "
    "host, use the same --out on a shared disk.",
    "unstarted": "Check that the command was started on every host, with the same address and port, and that each "
    "host can reach that address.",
    "absent": "See where that rank is: `hvd-timeline run` shows it by itself, and `py-spy dump --pid PID` does without "
    "the wrapper. Usual causes are a long evaluation or checkpoint on one rank, a collective behind `if rank == 0`, "
    "and uneven data. For that, {uneven}.",
    "unnamed": "To see which ranks, run the job under `hvd-timeline run`. Horovod also names them in the job's log, "
    "after one to three minutes: pass that to --log.",
    "ask-again": "A job that runs well can look like this for a moment. Ask RAS again after some seconds, and give "
    "both answers in one file. If the counts have not changed, the ranks that are behind hold the job up.",
    "unknown": "See where the ranks are: `hvd-timeline stacks RUN` for a wrapped job, or else `py-spy dump --pid PID` "
    "on each host. A first checkpoint or evaluation ends by itself.",
}


def cure(name: str, library: str = "torch") -> str:
    return _CURES[name].format(uneven=_UNEVEN_DATA[library])
