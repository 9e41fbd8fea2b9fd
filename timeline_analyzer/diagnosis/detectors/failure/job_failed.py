"""A job that died, with its first error; and errors after which a job went on."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import replace

from ....core.finding_ids import FindingId
from ....core.findings import Severity
from ....core.settings import Settings
from ....core.stacks import Stack, own_frame
from ....core.units import counted, format_ranks
from ....logs.errors.record import LoggedError
from ....logs.errors.rules import TIMEOUT, Role, known_rules
from ....logs.facts import Kind
from ...evidence import Evidence
from ...failure.first_error import FirstError, first_error, is_alike
from ...failure.places import Place, failed_first, has_victims, place_of
from ...failure.raised import who_raised
from ...faults import Fault, Words, note
from ...shown_settings import not_yet_set
from ...silence import long_silence

# A hang and a missing transport have detectors of their own, which say more.
PRECEDENCE = 1
_SUMMARY_CHARACTERS = 120
_NO_FAULT_OF_THE_JOB = ("cancelled", "preempted")
_UNKNOWN_ADVICE = (
    "This is no known fault of the network or the launcher. Start with this error, not with those after it."
)
_NO_REASON_ADVICE = (
    "Give the logs of all ranks, with their standard error. If none shows an error, read `dmesg` on the hosts."
)
_TAG_FLAGS = {
    "openmpi": "mpirun --tag-output",
    "hydra": "mpiexec -l",
    "srun": "srun --label",
    "torchrun": "torchrun --tee 3",
}
_REDIRECTS_ADVICE = (
    "With --redirects, torchrun writes the ranks' output into files on each host, in {}. Give that folder to --log too."
)


def detect(evidence: Evidence) -> Iterator[Fault]:
    context = evidence.context
    errors = _in_view_of_the_end(evidence)
    has_died = bool(context.exit_code) or _proves_death(errors)
    first = first_error(errors, has_died)
    if first and (has_died or any(map(_is_alarming, errors))):
        yield _failure(first, errors, has_died, evidence)
    elif context.exit_code:
        yield _silent_failure(context.exit_code)
    elif survived := [error for error in errors if error.survived and error.rule.finding != FindingId.STALLED_RANK]:
        yield _survived(survived, evidence)
    elif first:
        summary = "The log holds a line that looks like an error, and does not show whether the job went on."
        words = Words(summary, [first.error.line.quote()], settings=_settings(first.error, evidence))
        yield _fault(FindingId.LOGGED_ERROR, "note", words, first.error, evidence)
    elif context.was_stopped and not evidence.replay and not evidence.snapshot:
        advice = "If it hung, look at its ranks with `hvd-timeline stacks RUN` before you stop it again."
        yield note(FindingId.JOB_STOPPED, "The job did not end by itself.", advice)


def _proves_death(errors: list[LoggedError]) -> bool:
    return any(error.proves_death and not error.survived for error in errors)


def _is_alarming(error: LoggedError) -> bool:
    """Whether it is worth a warning where nothing shows that the job died."""
    rule = error.rule
    if error.survived or rule.role is Role.CLUE:
        return False
    is_mere_message = rule.role is Role.CAUSE and rule.often_handled and not error.is_exception
    return error.ends_log if rule.role is Role.HINT or is_mere_message else True


def _in_view_of_the_end(evidence: Evidence) -> list[LoggedError]:
    """The log's errors, of which those are marked as survived that the run's own record shows to be so."""
    errors, context = evidence.facts.errors, evidence.context
    if context.was_stopped:  # what the ranks print when they are ended is no fault
        errors = [error for error in errors if error.rule.role is not Role.FOLLOWS and not error.rule.signals]
    if context.exit_code != 0 and not _is_alive(evidence):
        return errors
    # A script can hide a death's status, and one rank can die while the others go on.
    if _proves_death(errors):
        return errors
    return [replace(error, survived=True) for error in errors if error.rule.role.may_be_fatal or error.rule.name]


def _is_alive(evidence: Evidence) -> bool:
    """Whether the job works now, or did so until it was stopped."""
    context = evidence.context
    was_making_steps = context.silent_s is not None and evidence.replay is not None
    return (context.is_running or was_making_steps) and not long_silence(evidence) and not evidence.snapshot


def _fault(name: FindingId, severity: Severity, words: Words, error: LoggedError, evidence: Evidence) -> Fault:
    """It names the rank and the host that logged the error."""
    place = place_of(error, evidence.facts)
    ranks, hosts = [] if place.rank is None else [place.rank], [place.host] if place.host else []
    return Fault(id=name, severity=severity, facts=words, cause=error.rule.name or None, ranks=ranks, hosts=hosts)


def _advice(error: LoggedError) -> str:
    return error.rule.cure or (_NO_REASON_ADVICE if error.rule.role is Role.FOLLOWS else _UNKNOWN_ADVICE)


def _settings(error: LoggedError, evidence: Evidence) -> Settings:
    return not_yet_set(Settings(env=error.rule.env), evidence.facts, evidence.context)


def _failure(first: FirstError, errors: list[LoggedError], has_died: bool, evidence: Evidence) -> Fault:
    error, facts = first.error, evidence.facts
    lines, advice = [error.line.quote()], _advice(error)
    doubt = _doubt(error, has_died, evidence)
    if doubt:
        summary = f"The log shows an error: {_meaning(error)} {doubt}"
    elif error.rule.role is Role.FOLLOWS and not error.rule.name:
        summary = "The job died, and the log does not say why."
        if evidence.context.spelling == "torchrun":
            folder = min(facts.values(Kind.RANK_LOGS), default="its --log-dir, or else in /tmp/torchelastic_*")
            advice += f" {_REDIRECTS_ADVICE.format(folder)}"
    else:
        summary = f"The job died: {_meaning(error)}"
    place, blamed = place_of(error, facts), failed_first(facts, error.line.file)
    raisers, frames = who_raised(error, evidence.raised), error.frames
    if raisers and place.rank not in [one.rank for one in raisers]:
        place = Place(raisers[0].host, raisers[0].rank)
    frames = raisers[0].frames if raisers else frames
    if len(raisers) > 1:
        lines.append(f"{format_ranks(sorted(one.rank for one in raisers))} raised it at the same line")
    if (frame := own_frame(frames)) and error.rule.role is not Role.FOLLOWS and error.rule.name != TIMEOUT:
        summary += f" It was raised at {frame}."
    ranks, hosts = [] if place.rank is None else [place.rank], [place.host] if place.host else []
    is_anyones = not place and not _is_an_end(error) and has_victims(facts, error.line.file)
    if blamed and is_anyones and error.rule.role is not Role.FOLLOWS:
        summary += " The log does not show on which rank."
        lines.append(f"the first to exit was {blamed}, but that may be one of the ranks that failed as a result")
        flag = _TAG_FLAGS.get(evidence.context.spelling or "") or ", or ".join(_TAG_FLAGS.values())
        advice += f" To see each line's rank, give {flag}."
    elif place.rank is None and blamed and place.host in ("", blamed.host):
        summary += f" The first process to fail was {blamed}."
        ranks, hosts = [blamed.rank or 0], [blamed.host] if blamed.host else []
    elif place and error.rule.name == TIMEOUT:
        lines.append(f"that was logged by {place}" if place.rank is not None else f"logged {place}")
    elif place.rank is not None and error.rule.name and not _is_an_end(error):
        summary += f" That was logged by {place}."
    elif place:
        summary += f" That was {place}."
    fault = Fault(
        id=error.rule.finding,
        severity="warning" if doubt or error.rule.name in _NO_FAULT_OF_THE_JOB else "critical",
        facts=Words(summary, lines + _other_errors(first, errors), advice, _settings(error, evidence)),
        cause=error.rule.name or None,
        ranks=ranks,
        hosts=hosts,
        stacks=[Stack(ranks, list(frames))] if frames else [],
    )
    if error.rule.name != TIMEOUT:
        return fault
    from ...failure.timeouts import with_the_waits  # slow to import, and most jobs do not hang

    return with_the_waits(fault, error, evidence)


def _doubt(error: LoggedError, has_died: bool, evidence: Evidence) -> str:
    """Why the job may not have died of this error."""
    if evidence.context.exit_code == 0:
        return "The launcher still exited with status 0."
    if evidence.context.exit_code:
        return ""
    if any(fact.line.file != error.line.file for fact in evidence.facts[Kind.FINISHED]):
        return "Another of the logs shows that training reached its end."
    if has_died:
        return ""
    if who_raised(error, evidence.raised):
        return "It ended its rank."
    if error.rule.role.may_be_fatal:
        return "The job may have ended there, or the program may have handled it."
    return "Nothing shows that the job went on after it."


def _is_an_end(error: LoggedError) -> bool:
    """Whether the line reports the end of a process, rather than comes from one."""
    return error.rule.reads_signal or bool(error.rule.signals)


def _meaning(error: LoggedError) -> str:
    if error.rule.meaning:
        return f"{error.rule.meaning}."
    words = " ".join(error.words.split()).rstrip(".")
    return f'"{words[:_SUMMARY_CHARACTERS]}..."' if len(words) > _SUMMARY_CHARACTERS else f'"{words}".'


def _other_errors(first: FirstError, errors: list[LoggedError]) -> list[str]:
    others = [error for error in errors if not error.survived and error is not first.error]
    alike = [error for error in others if is_alike(error, first.error)]
    lines = []
    own = first.error.origin
    ranks = {error.origin.rank for error in alike if own.rank is not None} - {own.rank, None}
    processes = {error.origin[:2] for error in alike if own.pid and error.origin.pid} - {own[:2]}
    if count := max(len(ranks), len(processes)):
        lines.append(f"{counted(count, 'other rank')} logged the same")
    if first.rival:
        lines.append(f"this has no timestamp, so it may have come earlier: {first.rival.line.quote()}")
    rest = [error for error in others if not is_alike(error, first.error) and error is not first.rival]
    if telling := [error for error in rest if error.rule.role in (Role.CAUSE, Role.END)]:
        lines.append(f"another error: {telling[0].line.quote()}")
    return lines


def _silent_failure(exit_code: int) -> Fault:
    rule = known_rules().of_signal(exit_code - 128)
    return Fault(
        id=FindingId.JOB_FAILED,
        severity="critical",
        facts=Words(
            summary=f"The job died: {rule.meaning}." if rule else "The job died, and the log does not say why.",
            evidence=[f"the launcher exited with status {exit_code}"],
            advice=rule.cure if rule else _NO_REASON_ADVICE,
        ),
        cause=rule.name if rule else None,
    )


def _survived(errors: list[LoggedError], evidence: Evidence) -> Fault:
    serious = [error for error in errors if error.rule.serious]
    deaths = [error for error in errors if _is_an_end(error)]
    if deaths and evidence.context.exit_code is None:
        before = [replace(error, survived=False) for error in errors if error.stretch == deaths[0].stretch]
        first = first_error(before, has_died=True)
        error = first.error if first else deaths[0]
        summary = f"A process died, but the log goes on, so the job may have been restarted: {_meaning(error)}"
        words = Words(summary, [error.line.quote()], _advice(error), _settings(error, evidence))
        return _fault(error.rule.finding, "warning", words, error, evidence)
    error = (serious or errors)[0]
    outcome = "ended with status 0" if evidence.context.exit_code == 0 else "went on"
    summary, lines = f"The job {outcome} after an error: {_meaning(error)}", [error.line.quote()]
    if not serious:
        return _fault(FindingId.LOGGED_ERROR, "note", Words(summary, lines), error, evidence)
    name = FindingId.LOGGED_ERROR if error.rule.finding is FindingId.JOB_FAILED else error.rule.finding
    return _fault(name, "warning", Words(summary, lines, error.rule.cure), error, evidence)
