"""Reads and checks anybody's batch script. docs/lint.md lists the rules."""

from dataclasses import dataclass

from hpcflow.findings import Finding


@dataclass(frozen=True)
class LintFinding(Finding):
    """Its `part` is the rule, and its `fix` the corrected line."""

    line: int = 1

    @property
    def rule(self) -> str:
        return self.part
