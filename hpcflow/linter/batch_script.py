"""A batch script, taken apart: its directives as sbatch reads them, and its commands as bash does."""

import re
from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Literal

import tree_sitter_bash
from tree_sitter import Language, Node, Parser

from hpcflow.findings import InputError
from hpcflow.linter import LintFinding, directives
from hpcflow.linter.directives import Directive

LIMIT_BYTES = 2**22  # sbatch's own default
LIMIT_DIRECTIVES = 1000
DASHES = "\u2010\u2011\u2012\u2013\u2014\u2015\u2212\ufe63\uff0d"
Severity = Literal["error", "warning", "note"]


@dataclass(frozen=True)
class Command:
    words: list[str]  # without their quotes
    line: int


class Script:
    def __init__(self, path: Path) -> None:
        self.path = path
        try:
            with path.open("rb") as file:
                self.raw = file.read(LIMIT_BYTES + 1)
        except OSError as failure:
            raise InputError("lint", f"cannot read {path}: {failure.strerror}", "name a batch script") from None
        if len(self.raw) > LIMIT_BYTES or self.raw.count(b"#SBATCH") > LIMIT_DIRECTIVES:
            message = f"{path} is past the limit of 4 MiB or 1,000 #SBATCH lines"
            raise InputError("lint", message, "check that it is the right file")
        if b"\0" in self.raw:
            raise InputError("lint", f"{path} holds NUL bytes, which sbatch refuses", "save it as UTF-8, not UTF-16")
        #: As they would be with the line ends put right.
        self.lines = re.split(r"\r*\n|\r", self.raw.decode("utf-8-sig", errors="replace"))
        #: The line at which sbatch stops reading.
        self.first_command = next(
            (number for number, text in self.numbered() if text.lstrip(" \t\v\f")[:1] not in ("", "#")),
            len(self.lines) + 1,
        )

    def numbered(self) -> Iterator[tuple[int, str]]:
        return enumerate(self.lines, 1)

    @cached_property
    def header(self) -> list[tuple[int, str]]:
        """The directive lines that sbatch obeys."""
        return [(n, text) for n, text in self.numbered() if n < self.first_command and directives.PREFIX.match(text)]

    @cached_property
    def directives(self) -> list[Directive]:
        words = [word for number, text in self.header for word in directives.words_of(text, number)[0]]
        return list(directives.parse([word for word in words if word.text.lower() not in ("hetjob", "packjob")]))

    @cached_property
    def intended(self) -> dict[str, Directive]:
        """The last of each option, with those that another rule finds misplaced or mistyped."""
        found: dict[str, Directive] = {}
        for number, text in self.numbered():
            if re.match(r"(?i)\s*#SBATCH", text) and number not in self.here_documents:
                plain = re.sub(rf"[{DASHES}]-?(?=[a-z-]{{3}})|-[{DASHES}]", "--", "#SBATCH" + text.strip()[7:])
                words = directives.words_of(re.sub(f"[{DASHES}]", "-", plain).replace("\xa0", " "), number)[0]
                found |= {one.name: one for one in directives.parse(words) if one.option}
        return found

    def value(self, *names: str) -> str | None:
        return next((self.intended[name].value or "" for name in names if name in self.intended), None)

    def count(self, *names: str) -> int | None:
        digits = re.match(r"\s*([0-9]{1,9})", self.value(*names) or "")
        return int(digits[1]) if digits else None

    @cached_property
    def nodes(self) -> list[Node]:
        """Every node of its syntax tree, in order."""
        tree = Parser(Language(tree_sitter_bash.language())).parse("\n".join(self.lines).encode())
        found, pending = [], [tree.root_node]
        while pending:
            found.append(pending.pop())
            pending += reversed(found[-1].named_children)
        return found

    @cached_property
    def commands(self) -> list[Command]:
        return [
            Command(
                [re.sub("[\"']", "", text_of(part)) for part in node.named_children if _is_word(part)], line_of(node)
            )
            for node in self.nodes
            if node.type == "command"
        ]

    @cached_property
    def assignments(self) -> list[tuple[str, str]]:
        pairs = (text_of(node).partition("=") for node in self.nodes if node.type == "variable_assignment")
        return [(name, value.strip("\"'")) for name, _, value in pairs]

    @cached_property
    def here_documents(self) -> set[int]:
        """Their lines, which may be another script."""
        quoted = (node for node in self.nodes if node.type in ("heredoc_body", "string", "raw_string"))
        return {
            n for node in quoted for n in range(line_of(node) + (node.type != "heredoc_body"), node.end_point[0] + 2)
        }

    def with_words(self, directive: Directive, replacement: str) -> str:
        """Its line, with these in its place."""
        text = self.lines[directive.line - 1]
        end = directive.last.end if directive.last.line == directive.line else directive.first.end
        return (text[: directive.first.start] + replacement + text[end:]).rstrip()

    def about(self, directive: Directive, rule: str, severity: Severity, message: str, value: object) -> LintFinding:
        """A finding whose fix gives the directive another value."""
        return LintFinding(
            rule, severity, message, self.with_words(directive, f"--{directive.name}={value}"), directive.line
        )


def _is_word(node: Node) -> bool:
    return node.type not in ("variable_assignment", "file_redirect", "herestring_redirect", "comment")


def text_of(node: Node) -> str:
    return (node.text or b"").decode(errors="replace")


def line_of(node: Node) -> int:
    return node.start_point[0] + 1
