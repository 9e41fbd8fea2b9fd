"""Tells the lines of training from those of evaluation and other work. A printed loss is the surest sign."""

from __future__ import annotations

import re
from functools import lru_cache

_LOSS = re.compile(
    r"""(?i)loss(?:es)?(?P<part>[/_](?!scale|weight)\w{1,40})?['"]?(?: is| of)?[\s:=]{1,20}(?:tensor\(|['"])?"""
    r"-?(?:\d|nan\b|inf\b)"
)
# Each of these two ends where the word "loss" starts.
_OF_TRAINING = re.compile(r"(?i)train\w*[ /-]?\Z")
_OF_EVALUATION = re.compile(r"(?i)(?<![a-z])(?:eval[a-z]*|valid[a-z]*|val|test|dev)(?:[ /-]|_\w{0,20})?\Z")
_LONGEST_NAME = 30

# Only words of their own count. `test_run.py` and `loading-host` are names.
_STARTS, _ENDS = r"(?i)(?<![\w/.-])", r"(?![\w/.-])"
_EVALUATION = rf"{_STARTS}(?:eval(?:uat\w+)?|valid(?:at\w+)?|val|test(?:ing)?){_ENDS}"
_WARM_UP = rf"{_STARTS}warm-?up{_ENDS}"
_OTHER_WORK = (
    rf"{_STARTS}(?:infer(?:ence|ring)|predict\w*|sampl(?:er|ing)|(?:generat|calibrat|tokeni[sz]|extract|download|load"
    rf"|(?:pre)?process|cach|index|encod|decod|convert)(?:ing|ion|ation|ed)){_ENDS}"
)
_ZEROS = str.maketrans("123456789", "0" * 9)


def has_a_loss(text: str) -> bool:
    """With its value. A setting such as `loss_scale=128` is none."""
    return bool(_LOSS.search(text))


def has_a_training_loss(text: str) -> bool:
    return any(_is_of_training(loss) for loss in _LOSS.finditer(text))


def _is_of_training(loss: re.Match[str]) -> bool:
    before = loss.string[: loss.start()]
    if _OF_TRAINING.search(before[-_LONGEST_NAME:]):
        return True
    if _OF_EVALUATION.search(before[-_LONGEST_NAME:]) or _OF_EVALUATION.search(loss["part"] or ""):
        return False
    return not re.search(rf"{_EVALUATION}(?![\s:=]*\d+\.\d)", before)  # `eval: 0.3` is another figure


def is_of_other_work(text: str, step_start: int) -> bool:
    """For a line that names a step. Most such lines differ only in their digits."""
    return _is_of_other_work(text.translate(_ZEROS), step_start)


@lru_cache(maxsize=256)
def _is_of_other_work(text: str, step_start: int) -> bool:
    before = text[:step_start]
    if re.search(_EVALUATION, before) or re.search(_WARM_UP, before):
        return True
    return not has_a_training_loss(text) and (has_a_loss(text) or bool(re.search(_OTHER_WORK, before)))
