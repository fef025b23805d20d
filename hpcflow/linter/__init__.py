"""Reads and checks anybody's batch script. docs/how-to/check-a-batch-script.md lists the rules."""

from collections.abc import Iterator
from dataclasses import dataclass

from hpcflow.findings import Finding


@dataclass(frozen=True)
class LintFinding(Finding):
    """Its `part` is the rule. Its `fix` is the corrected line or, where that would be a guess, what to do."""

    line: int = 1

    @property
    def rule(self) -> str:
        return self.part


Findings = Iterator[LintFinding]
