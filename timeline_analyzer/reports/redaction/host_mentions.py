"""Finds the hosts that a command or a message names, by the words around them."""

from __future__ import annotations

import re
from collections.abc import Iterator

# A name may start with a digit, as a container's often does.
_NAME = r"[A-Za-z\d][\w.-]{0,252}(?<![._-])"
# With slots, ports or Slurm's ranges.
_LIST = r"[A-Za-z\d][\w.,:\[\]-]*"
_HAS_A_DIGIT = r"(?=[\w.-]{0,252}\d)"
_STARTS = r"(?<![\w./-])"

_MENTIONS = (
    # Commands and settings
    rf"(?<!\S)(?:-H|-w|--?hosts?|--nodelist|--exclude|--include|--main_process_ip)[= ]'?({_LIST})",
    rf"(?i:(?:master|rdzv|rendezvous|coordinator)[-_](?:addr|address|endpoint|ip)(?:=|\W? *: | )['\"]?({_LIST}))",
    rf"(?i:(?:\b|_)(?:host|host_?name|nodelist|node_?name|endpoint)=['\"]?({_LIST}))",
    # The prefixes of Open MPI, NCCL, Hydra and pdsh
    rf"\[({_NAME}):\d+(?::\d+)*\]",
    rf"\[({_NAME})\]\[\[\d",
    rf"{_STARTS}({_NAME}):\d+:\d+ \[\d+\]",
    rf"{_STARTS}({_NAME})<\d+>",
    rf"\[proxy:[\d:]+@({_NAME})\]",
    rf"{_STARTS}({_NAME}): (?:ssh: |ssh exited|Host key verification|Permission denied \(|Warning: Permanently)",
    # ssh
    rf"(?:connect to host|resolve hostname|resolve host:|host key for|key is known for) ({_NAME})",
    rf"(?:closed by|reset by|negotiate with|[Cc]onnection to|isconnect(?:ed)? from) ({_NAME}) (?:port|closed)",
    rf"(?:Permanently added|authenticity of host) '\[?({_LIST})",
    # c10d, Gloo and torchrun
    rf"\b(?:to|of|on|at|for|address) \(['\"]?({_NAME})['\"]?, \d{{1,5}}\)",
    rf"\[({_NAME})\]:\d{{2,5}}\b",
    rf"\b(?:to|at|from|with|on|address) ['\"]?({_NAME}):\d{{4,5}}\b",
    rf"(?:find address for|resolve address for|failed to resolve|Failed to resolve):? ['\"]?({_NAME})",
    rf"\bnode '({_NAME})_\d+_\d+'",
    # Slurm, and the closing words of launchers
    rf"srun: error: ({_LIST})(?<=:) tasks? \d",
    rf" ON ({_NAME}) CANCELLED",
    rf"(?:slurmstepd-|RUNNING AT |Node failure on )({_NAME})",
    rf"(?i:\b(?:on node|host(?:name)? *:|node(?: name)? *:) +['\"]?({_NAME}))",
    rf"(?i:\b(?:host|hostname|node|server) ['\"]({_NAME})['\"])",
    rf"(?i:\b(?:host|node|connect(?:ing|ion)? to) +{_HAS_A_DIGIT}({_NAME}))",
    rf"://(?:[^\s/@]{{0,400}}@)?({_NAME})",
    # PyTorch's tensorboard_trace_handler names a trace HOST_PID.TIME.pt.trace.json.
    rf"(?<![\w.-])({_NAME})_\d+\.\d+\.pt\.trace\.json",
)
_PATTERNS = tuple(map(re.compile, _MENTIONS))
# They stand where a host could, but are a file, a number, or a word of the message. Docker's names can be all digits.
_NO_HOST = re.compile(
    r"(?!\d{12}$)[\d.]*|0x\w+|.*\.(?:py|cc|cpp|hpp|cu|[ch]|log|out|err|txt|json)"
    r"|(?i:none|null|the|an?|is|of|for|with|host|node|rank|step|pid|port|line|peer|remote|name)"
)


def hosts_in(text: str) -> Iterator[str]:
    for pattern in _PATTERNS:
        for listed in pattern.findall(text):
            without_ranges = re.sub(r"\[[\d,-]*\]", "0", listed)
            names = (re.split(r"[:\[\]]", entry)[0].rstrip(".") for entry in without_ranges.split(","))
            yield from (name for name in names if not _NO_HOST.fullmatch(name))
