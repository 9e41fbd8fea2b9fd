"""What differs between two runs, beside their speed."""

from __future__ import annotations

import difflib
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Literal

from ...analysis import Study
from ...core.units import format_names
from ...diagnosis.checks.properties import NOT_CHECKED, PROPERTIES, group_hosts
from ...launchers.quoting import join

Part = Literal["setting", "command", "version", "hosts"]


@dataclass(frozen=True)
class Difference:
    part: Part
    name: str
    before: str | None  # None: it was not set
    after: str | None


def differences_between(before: Study, after: Study) -> list[Difference]:
    """A version or a fact of the hosts counts only if both runs have recorded it."""
    old, new = before.record, after.record
    found = []
    if old and new:
        found += _differing("setting", old.settings.mca | old.settings.env, new.settings.mca | new.settings.env)
        found += _in_the_command(old.command, new.command, [difference.name for difference in found])
        found += _differing("version", old.versions, new.versions, needs_both=True)
    return found + _differing("hosts", _of_the_hosts(before), _of_the_hosts(after), needs_both=True)


def _differing(part: Part, old: dict[str, str], new: dict[str, str], needs_both: bool = False) -> list[Difference]:
    names = [name for name in old | new if not needs_both or (name in old and name in new)]
    return [Difference(part, name, old.get(name), new.get(name)) for name in names if old.get(name) != new.get(name)]


def _in_the_command(old: list[str], new: list[str], settings: list[str]) -> Iterator[Difference]:
    """The words that change, but for those that spell these settings."""
    for kind, *limits in difflib.SequenceMatcher(None, old, new, autojunk=False).get_opcodes():
        if kind == "equal":
            continue
        old_start, old_stop, new_start, new_stop = limits
        old_words, new_words = old[old_start:old_stop], new[new_start:new_stop]
        leader = old[old_start - 1] if old_start and kind == "replace" else ""
        names = {word.partition("=")[0].removeprefix("OMPI_MCA_") for word in (leader, *old_words, *new_words)}
        if names.isdisjoint(settings):
            name = leader if leader.startswith("-") else "words"
            yield Difference("command", name, join(old_words) or None, join(new_words) or None)


def _of_the_hosts(study: Study) -> dict[str, str]:
    facts = {"names": ", ".join(sorted(study.context.hosts)), "ranks": str(study.context.ranks or "")}
    for name, describe in PROPERTIES.items():
        groups = group_hosts(study.hosts, describe)
        by_host = [f"{value} on {format_names(hosts)}" for value, hosts in groups.items()]
        facts[name] = "; ".join(groups if len(groups) == 1 else by_host)
    return {name: words for name, words in facts.items() if words and NOT_CHECKED not in words}
