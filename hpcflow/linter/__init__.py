"""Reads and checks anybody's batch script. docs/reference/lint-rules.md lists the rules."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Literal

from hpcflow.findings import Finding

Rule = Literal[
    "missing-shebang",
    "dos-line-endings",
    "directive-after-command",
    "ignored-directive",
    "unicode-dash",
    "bad-directive",
    "unknown-option",
    "bad-time",
    "bad-memory",
    "bad-value",
    "variable-in-directive",
    "log-folder-missing",
    "shell-syntax",
    "sh-not-bash",
    "no-launcher",
    "double-launch",
    "no-gpu-requested",
    "pbs-leftover",
    "site-limit",
    "unknown-module",
    "cuda-mismatch",
]


@dataclass(frozen=True)
class LintFinding(Finding):
    """Its `part` is the rule. Its `fix` is the corrected line or, where that would be a guess, what to do."""

    part: Rule
    line: int = 1

    @property
    def rule(self) -> str:
        return self.part


Findings = Iterator[LintFinding]
