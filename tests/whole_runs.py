"""Runs `jobs/whole_run.py` on the test hosts, with one wrapped torchrun on each, and pastes what `tune` advises."""

import ast
import contextlib
import json
import shutil
from pathlib import Path

from .real_hosts import JOBS, TOOL, TORCH, need_torch

_LIMIT_S = 900


def own_script():
    """A copy in the present folder, which a test may edit."""
    need_torch()
    return Path("train.py") if Path("train.py").exists() else Path(shutil.copy(JOBS / "whole_run.py", "train.py"))


@contextlib.contextmanager
def on_each_host(hosts, *options, wrapper=(), ranks_per_host=2, link="fast0"):
    """Gives the processes. Each writes into the files HOST.out and HOST.err."""
    processes = []
    for number, host in enumerate(hosts.names):
        sizes = [f"--nnodes={len(hosts.names)}", f"--node_rank={number}", f"--nproc_per_node={ranks_per_host}"]
        command = [*wrapper, TORCH / "torchrun", *sizes, "--master_addr=10.78.1.1", own_script(), *options]
        with open(f"{host}.out", "w") as out, open(f"{host}.err", "w") as err:
            processes.append(hosts.start(*command, host=host, env={"GLOO_SOCKET_IFNAME": link}, stdout=out, stderr=err))
    try:
        yield processes
        codes = [process.wait(_LIMIT_S) for process in processes]
        assert codes == [0] * len(codes), "".join(Path(f"{host}.err").read_text()[-4000:] for host in hosts.names)
    finally:
        for process in processes:
            process.terminate()
            process.wait(_LIMIT_S)


def run_through(hosts, *options, **how):
    """Returns what the first host has printed."""
    with on_each_host(hosts, *options, **how):
        pass
    return Path(f"{hosts.a}.out").read_text()


def wrapper(*flags, command="run", out="run"):
    return [TOOL, command, "--out", out, *flags, "--"]


def own_starts_s():
    return json.loads(Path("clock").read_text())


def own_step_ms(first, stop=None):
    starts_s = own_starts_s()[first : stop and stop + 1]
    return 1e3 * (starts_s[-1] - starts_s[0]) / (len(starts_s) - 1)


def line_of(words):
    [number] = [number for number, line in enumerate(own_script().read_text().splitlines(), 1) if words in line]
    return number


def paste(script_changes):
    """As a user would, from the last line to the first."""
    for change in sorted(script_changes, key=lambda change: -change["line"]):
        path, number = Path(change["file"]), change["line"]
        lines = path.read_text().splitlines()
        if change["action"] == "insert":
            indent = lines[number - 1].removesuffix(lines[number - 1].lstrip())
            lines[number - 1 : number - 1] = [indent + line for line in change["code"].splitlines()]
        else:
            calls = [node for node in ast.walk(ast.parse("\n".join(lines))) if isinstance(node, ast.Call)]
            [call] = [one for one in calls if one.lineno == number and ast.unparse(one.func).endswith(change["call"])]
            before, after = lines[number - 1][: call.col_offset], lines[call.end_lineno - 1][call.end_col_offset :]
            new = ast.parse(f"call({change['code']})", mode="eval").body.keywords
            call.keywords = [old for old in call.keywords if old.arg not in [one.arg for one in new]] + new
            lines[number - 1 : call.end_lineno] = [before + ast.unparse(call) + after]
        path.write_text("\n".join(lines) + "\n")
