"""A batch script, taken apart: its directives as sbatch reads them, and its commands as bash does."""

import os
import re
from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Literal

import tree_sitter_bash
from tree_sitter import Language, Node, Parser

from hpcflow.findings import InputError
from hpcflow.linter import LintFinding, Rule, directives
from hpcflow.linter.directives import Directive

LIMIT_BYTES = 2**22  # sbatch's own default
LIMIT_DIRECTIVES = 1000
DASHES = "\u2010\u2011\u2012\u2013\u2014\u2015\u2212\ufe63\uff0d"
BRANCHES = ("if_statement", "case_statement", "function_definition")  # Code in these may never run.
_VARIABLE = re.compile(r"\$(?:(\w+)|\{(\w+)\})")
Severity = Literal["error", "warning", "note"]


@dataclass(frozen=True)
class Command:
    words: list[str]  # without their quotes
    line: int
    node: Node


class Script:
    def __init__(self, path: Path) -> None:
        self.path = path
        try:
            with path.open("rb") as file:
                self.raw = file.read(LIMIT_BYTES + 1)
        except OSError as failure:
            raise InputError("lint", f"cannot read {path}: {failure.strerror}", "name a batch script") from None
        if len(self.raw) > LIMIT_BYTES or self.raw.count(b"#SBATCH") > LIMIT_DIRECTIVES:
            message = f"{path} is over the limit of 4 MiB or 1,000 #SBATCH lines"
            raise InputError("lint", message, "check that it is the right file")
        if b"\0" in self.raw:
            raise InputError("lint", f"{path} contains NUL bytes, which sbatch refuses", "save it as UTF-8, not UTF-16")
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
    def interpreter(self) -> str:
        """The name of the program after #!, or bash where there is none."""
        line = next((text for text in self.lines if re.match(r"\s*#!\s*/", text)), "")
        names = (os.path.basename(word) for word in line.strip()[2:].split() if not re.match(r"-|\w+=", word))
        return next((name for name in names if name != "env"), "bash")

    @cached_property
    def header(self) -> list[tuple[int, str]]:
        """The directive lines that sbatch obeys."""
        return [(n, text) for n, text in self.numbered() if n < self.first_command and directives.PREFIX.match(text)]

    @cached_property
    def directives(self) -> list[Directive]:
        words = [word for number, text in self.header for word in directives.words_of(text, number)[0]]
        return list(directives.parse([word for word in words if word.text.lower() not in ("hetjob", "packjob")]))

    @cached_property
    def obeyed(self) -> dict[str, Directive]:
        """The last of each option that sbatch reads."""
        return {one.name: one for one in self.directives if one.option}

    @cached_property
    def heterogeneous(self) -> bool:
        return any(re.search(r"(?i)\b(hetjob|packjob)\b", text) for _, text in self.header)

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
    def gpus_per_node(self) -> int:
        """0 if it asks for none."""
        nodes, in_all = self.count("nodes"), _cards(self.value("gpus"))
        gres = ",".join(part for part in (self.value("gres") or "").split(",") if re.match(r"(gres[:/])?gpu\b", part))
        spread = -(-in_all // nodes) if nodes else min(1, in_all)
        per_task = _cards(self.value("gpus-per-task")) * (self.count("ntasks-per-node", "tasks-per-node") or 1)
        return _cards(gres) or _cards(self.value("gpus-per-node", "gpus-per-socket")) or spread or per_task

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
        found = (
            Command([_unquoted(part) for part in node.named_children if _is_word(part)], line_of(node), node)
            for node in self.nodes
            if node.type == "command"
        )
        return [one for one in found if one.words and self.runs(one.line)]

    def runs(self, line: int) -> bool:
        return line <= self.end and line not in self._fed_lines

    @cached_property
    def end(self) -> int:
        """The line of an `exit` that nothing guards. People keep notes and old commands after it."""
        top = (node for node in self.nodes[0].named_children if node.type == "command")
        return next((line_of(node) for node in top if re.match(r"exit\b", text_of(node))), len(self.lines))

    @cached_property
    def _fed_lines(self) -> set[int]:
        """Those of here-documents, which tree-sitter now and then takes for commands."""
        last = {text.lstrip("\t"): number for number, text in self.numbered()}
        found: set[int] = set()
        mark = None
        for number, text in self.numbered():
            if mark:
                found.add(number)
                mark = None if text.lstrip("\t") == mark else mark
            elif opened := re.match(r"""[^#]*?(?<!<)<<-?\s*\\?["']?([\w.!-]+)""", text):
                mark = opened[1] if last.get(opened[1], 0) > number else None
        return found

    @cached_property
    def assignments(self) -> list[tuple[str, str]]:
        pairs = (text_of(node).partition("=") for node in self.nodes if node.type == "variable_assignment")
        return [(name, value.strip("\"'")) for name, _, value in pairs]

    @cached_property
    def _constants(self) -> dict[str, str]:
        """The variables that are given only one value."""
        values: dict[str, set[str]] = {}
        for name, value in self.assignments:
            values.setdefault(name.rstrip("+"), set()).add(value)
        return {name: given.pop().replace("\\\n", " ") for name, given in values.items() if len(given) == 1}

    def expanded(self, text: str) -> str:
        """With the values of those variables that can be known. Others stay as they are."""
        for _ in range(3):  # Variables may hold each other, without end.
            text = _VARIABLE.sub(lambda used: self._constants.get(used[1] or used[2], used[0])[:2000], text[:8000])
        return text

    @cached_property
    def here_documents(self) -> set[int]:
        """Their lines, which may be another script."""
        quoted = (node for node in self.nodes if node.type in ("heredoc_body", "string", "raw_string"))
        return self._fed_lines | {
            n for node in quoted for n in range(line_of(node) + (node.type != "heredoc_body"), node.end_point[0] + 2)
        }

    def with_words(self, directive: Directive, replacement: str) -> str:
        """Its line, with these in its place."""
        text = self.lines[directive.line - 1]
        end = directive.last.end if directive.last.line == directive.line else directive.first.end
        return (text[: directive.first.start] + replacement + text[end:]).rstrip()

    def about(self, directive: Directive, rule: Rule, severity: Severity, message: str, value: object) -> LintFinding:
        """A finding whose fix gives the directive another value."""
        return LintFinding(
            rule, severity, message, self.with_words(directive, f"--{directive.name}={value}"), directive.line
        )


def _cards(value: str | None) -> int:
    counts = (re.search(r"(?:^|:)([0-9]{1,9})$", part) for part in (value.split(",") if value else ()))
    return sum(int(count[1]) if count else 1 for count in counts)


def _unquoted(node: Node) -> str:
    return re.sub("[\"']", "", text_of(node))


def _is_word(node: Node) -> bool:
    return node.type not in ("variable_assignment", "file_redirect", "herestring_redirect", "comment")


def text_of(node: Node) -> str:
    return (node.text or b"").decode(errors="replace")


def line_of(node: Node) -> int:
    return node.start_point[0] + 1


def is_inside(node: Node, *types: str) -> bool:
    parent = node.parent
    while parent and parent.type not in types:
        parent = parent.parent
    return parent is not None
