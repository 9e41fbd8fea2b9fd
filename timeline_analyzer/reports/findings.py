"""Findings as the blocks that every report uses."""

from __future__ import annotations

from ..launchers.spelling import spell_settings
from ..model import Finding
from .document import Callout


def finding_callout(finding: Finding, launcher: str | None = None) -> Callout:
    options = spell_settings(finding.settings, launcher) if finding.settings else ""
    return Callout(finding.severity, finding.summary, (), finding.evidence, finding.advice, options)
