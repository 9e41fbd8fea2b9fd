"""Findings as the blocks and JSON objects that every report uses."""

from __future__ import annotations

from dataclasses import asdict
from typing import Any

from ..launchers.spelling import spell_settings
from ..model import Finding
from .document import Callout


def finding_callout(finding: Finding, launcher: str | None = None) -> Callout:
    options = spell_settings(finding.settings, launcher) if finding.settings else ""
    return Callout(finding.severity, finding.summary, (), finding.evidence, finding.advice, options)


def finding_json(finding: Finding) -> dict[str, Any]:
    return asdict(finding)
