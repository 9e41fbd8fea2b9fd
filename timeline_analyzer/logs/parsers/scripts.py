"""What job scripts and frameworks echo: the launcher's command, the environment, and whether there are GPUs."""

from __future__ import annotations

import re

from ..facts import Kind
from ..line import Line
from ..parser import Parser

_COMMAND = re.compile(r"\s*(?:[+$]+ )?\S{0,200}\b(?:mpirun|mpiexec|horovodrun) +-")
_MCA = re.compile(r"""--?mca (\w+) ["']?([^\s"']+)""")
_FORWARDED = re.compile(r"""-x ((?:NCCL|HOROVOD|UCX|FI)_\w+)=["']?([^\s"']+)""")
_EXPORTED = re.compile(r"""(?:\++ )?(?:export )?((?:NCCL|HOROVOD|UCX|FI)_\w+)=["']?([^\s"']+)["']?\s*$""")
_GPU = re.compile(
    r"Number of GPUs: [1-9]|img/sec per GPU|Created (?:TensorFlow )?device \(?/job:\S*GPU:\d|Devices: .*/gpu:\d"
)


class ScriptParser(Parser):
    WORDS = (
        *("mpirun ", "mpiexec ", "horovodrun ", "NCCL_", "HOROVOD_", "UCX_", "FI_PROVIDER"),
        *("Number of GPUs", "sec per GPU", "device (/job:", "device /job:", "/gpu:"),
    )

    def read(self, line: Line) -> None:
        text, note = line.text, self.facts.note
        if "NCCL INFO" in text:
            return
        if ("run " in text or "exec " in text) and _COMMAND.match(text):
            for name, value in _MCA.findall(text):
                note(Kind.MCA, line, value=f"{name}={value}")
            for name, value in _FORWARDED.findall(text):
                note(Kind.ENV, line, value=f"{name}={value}")
            if "--hierarchical-allreduce" in text:
                note(Kind.ENV, line, value="HOROVOD_HIERARCHICAL_ALLREDUCE=1")
        elif match := _EXPORTED.match(text):
            note(Kind.ENV, line, value=f"{match[1]}={match[2]}")
        elif ("GPU" in text or "/gpu:" in text) and _GPU.search(text):
            note(Kind.GPU_JOB, line)
