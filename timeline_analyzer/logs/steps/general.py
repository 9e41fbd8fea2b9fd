"""Guesses the format of a line that no entry knows, from the names of its figures.

`step 70/900 | loss 2.1 | dt: 310.2ms | 52810 tok/s` has a step, a total, a time and a rate.
"""

from __future__ import annotations

import re

from ...core.context import Counts
from ..figures import FIGURE
from .formats import Format, has_time_of_day
from .work import is_of_other_work

_IS = r"""['"]?\s*[:=]?\s*['"]?"""
_STARTS = r"(?<![\w/.-])"
_STEP = re.compile(
    rf"(?i){_STARTS}(?P<before>(?:(?:global|train|num)[_ /])?(?:step|iter(?:ation)?|batch|update)s?(?:\(train\))?"
    rf"(?:\]|{_IS})[ #]*\[? *)\d{{1,12}}(?:,\d{{3}})*(?P<total> */ *\d{{1,12}})?(?!\.\d|\w)"
)
_CLOSES = r"(?: \( *\d+%\))?\]"
_LAST_PAIR = rf"{_CLOSES}(?!.*\[ *\d+/ *\d+{_CLOSES})"
_STEP_IN_BRACKETS = re.compile(rf"\[ *\d{{1,12}}/ *\d{{1,12}}{_LAST_PAIR}")
_EPOCH = r"(?i)\bepoch(?:\(train\))?\W{0,5}(\d{1,9})(?![.\d])"

_OF_A_STEP = r"(?:step|it|iter|iteration|batch)"
_UNIT = r"ms|msec|us|s|secs?|seconds?"
_SECONDS = {"ms": 1e-3, "msec": 1e-3, "us": 1e-6}
_UNIT_IN_A_NAME = rf"(?:[ _]?[(\[]?(?:in[ _])?(?P<named>{_UNIT})\b[)\]]?)?"
_NAMED_TIME = (
    rf"(?:\w+[_/])?{_OF_A_STEP}[ _/-]?(?:time|timing|duration|latency)"
    rf"|(?:elapsed )?time[ _]?(?:per[ _]|/){_OF_A_STEP}|dt"
)
_THEN_ITS_FIGURE = rf"{_UNIT_IN_A_NAME}{_IS}){FIGURE}(?![:\d]|\.\d)(?P<after> ?(?P<unit>{_UNIT})\b)?"
_TIMES = (
    re.compile(rf"(?i){_STARTS}(?P<before>(?P<named>{_UNIT})[ _]?(?:/|per[ _]){_OF_A_STEP}\b{_IS}){FIGURE}"),
    re.compile(rf"(?i)(?P<before>(?<![\w.])){FIGURE}(?P<after> ?(?P<unit>{_UNIT})(?:/| per ){_OF_A_STEP}\b)"),
    re.compile(rf"(?i){_STARTS}(?P<before>(?:{_NAMED_TIME}){_THEN_ITS_FIGURE}"),
    re.compile(rf"(?i){_STARTS}(?P<before>(?P<bare>(?:train_)?time){_THEN_ITS_FIGURE}"),
)
_OTHER_TIME = re.compile(r"(?i)(?:data|load\w*|total|elapsed|remaining|wall|forward|backward|fwd|bwd|comm\w*)[ _]$")
_DATA = rf"(?i){_STARTS}(?:data(?:[ _]?load(?:er|ing)?)?(?:[ _]?time)?|load[ _]time){_IS}<N>"
_ELAPSED = rf"(?i){_STARTS}(?:elapsed(?:[ _]time)?|wall(?:[ _]time)?){_IS}(\d+(?::\d\d){{1,2}}|[\d.]+(?= ?s\b|[,|]|$))"

_THINGS = {
    "samples": "samples?|examples?|items?",
    "images": "images?|imgs?",
    "tokens": "tokens?|toks?",
    "words": "words?",
    "sequences": "sequences?|seqs?|sentences?",
    "frames": "frames?",
    "": "steps?|its?|iters?|iterations?|batch(?:es)?|updates?",
}
_DEVICE = r"(?:gpu|device|rank|chip|worker|replica|cpu|tpu)"
_EACH = rf"[ _]?(?:/|per[ _]?){_DEVICE}"
_A_SECOND = rf"(?P<things>{'|'.join(_THINGS.values())})(?:{_EACH})?[ _]?(?:/|per[ _]?)s(?:ec(?:ond)?)?(?![a-z])"
_RATES = (
    re.compile(rf"(?i){_STARTS}(?P<before>[\w/]{{0,30}}?{_A_SECOND}(?:{_EACH})?[)\]]?['\"]?\s*[:=]\s*['\"]?){FIGURE}"),
    re.compile(rf"(?i)(?P<before>(?<![\w.,])){FIGURE}(?P<after> ?{_A_SECOND}(?:{_EACH})?)"),
    re.compile(rf"(?i){_STARTS}(?P<before>[\w/]{{0,30}}?{_A_SECOND}(?:{_EACH})?[)\]]? +){FIGURE}"),
)
_OF_ONE_RANK, _OF_THE_JOB = re.compile(rf"(?i){_EACH}"), re.compile(r"(?i)total|global|overall")
_RUNNING = re.compile(r"(?i)running|cumulative")
_MEAN = re.compile(r"(?i)avg|average|mean|/|per")
_LOSS = re.compile(r"(?i)loss")


def guess_format(text: str, stamp: str) -> Format | None:
    """None unless the line has a step, and a time, a rate, or a loss with a time of day."""
    step = _STEP.search(text) or _STEP_IN_BRACKETS.search(text)
    if not step or is_of_other_work(text, step.start()):
        return None
    time, loss = _time_in(text), _LOSS.search(text)
    rate = next(filter(None, (form.search(text) for form in _RATES)), None)
    is_timed = time or has_time_of_day(stamp or text[: step.start()]) or re.search(_ELAPSED, text)
    names_a_step_time = time and step.re is _STEP and not _is_bare(time)
    if not (rate or names_a_step_time or (loss and is_timed)):  # an installer has steps too
        return None
    step_pattern, total_pattern = _counter_patterns(step)
    figure, rate_words, time_unit = rate or time, _words_of(rate) if rate else "", _unit_of(time) if time else ""
    return Format(
        name="the names in its lines",
        words=[_plain_part(figure) if figure else loss[0] if loss else ""],
        covers="run" if _RUNNING.search(rate_words) else "unknown",
        step=step_pattern,
        total=total_pattern,
        epoch=_EPOCH if re.search(_EPOCH, text) else "",
        time=_pattern_of(time) if time else "",
        seconds=_SECONDS.get(time_unit, 1),
        data=_DATA if time and re.search(_DATA.replace("<N>", FIGURE), text) else "",
        rate=_pattern_of(rate) if rate else "",
        elapsed=_ELAPSED if re.search(_ELAPSED, text) and not has_time_of_day(stamp or text[: step.start()]) else "",
        unit=_things_of(rate) if rate else "",
        counts=_counts(rate_words),
        is_guessed=True,
        has_bare_counter=step.re is _STEP_IN_BRACKETS and not time and not rate,
        has_bare_time=_is_bare(time),
        names_a_mean=bool(time and _MEAN.search(_words_of(time))),
        has_time_unit=bool(time_unit),
    )


def _counter_patterns(step: re.Match[str]) -> tuple[str, str]:
    """For the step, and for the total. Of `[2/90][70/900]`, the last pair counts."""
    if step.re is _STEP_IN_BRACKETS:
        return rf"\[ *(\d{{1,12}})/ *\d+{_LAST_PAIR}", rf"\[ *\d+/ *(\d{{1,12}}){_LAST_PAIR}"
    name = _STARTS + _loosely(step["before"])
    return rf"{name}({FIGURE})", rf"{name}[\d,]+ */ *({FIGURE})" if step["total"] else ""


def _unit_of(time: re.Match[str]) -> str:
    parts = time.groupdict()
    return (parts.get("unit") or parts.get("named") or "").lower()


def _things_of(rate: re.Match[str]) -> str:
    return next(name for name, forms in _THINGS.items() if re.fullmatch(forms, rate["things"], re.IGNORECASE))


def _time_in(text: str) -> re.Match[str] | None:
    found = (time for form in _TIMES for time in form.finditer(text))
    return next((time for time in found if not _OTHER_TIME.search(text, 0, time.start())), None)


def _is_bare(time: re.Match[str] | None) -> bool:
    return time is not None and "bare" in time.groupdict()


def _words_of(figure: re.Match[str]) -> str:
    return f"{figure['before']} {figure.groupdict().get('after') or ''}"


def _plain_part(figure: re.Match[str]) -> str:
    """What each line of this format holds, whatever its padding."""
    return max(_words_of(figure).split(), key=len)


def _loosely(words: str) -> str:
    """Figures are often padded to one width."""
    return " *".join(map(re.escape, words.split())) + " *" * bool(words)


def _pattern_of(figure: re.Match[str]) -> str:
    before, after = figure["before"], figure.groupdict().get("after") or ""
    start = f"{_STARTS}{_loosely(before)}" if before else r"(?<![\w.,])"
    return f"{start}<N>" + (" ?" + re.escape(after.strip()) if after else "")


def _counts(words: str) -> Counts:
    return "rank" if _OF_ONE_RANK.search(words) else "job" if _OF_THE_JOB.search(words) else "unknown"
