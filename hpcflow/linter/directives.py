"""Reads #SBATCH lines as sbatch does: their words are one command line, with quoting of its own."""

import re
from collections.abc import Iterator
from dataclasses import dataclass

from hpcflow.slurm import options
from hpcflow.slurm.options import Option

# A backslash keeps the next character, even inside quotes, and # starts a comment even inside a word.
# Before Slurm 24.05, it does not keep a blank outside quotes.
_WORD = re.compile(r"""(?:\\\S?|"(?:\\.|[^"\\])*"|'(?:\\.|[^'\\])*'|[^\s\\"'#])+""", re.ASCII | re.DOTALL)
_PIECE = re.compile(r"""\\(.?)|"((?:\\.|[^"\\])*)"|'((?:\\.|[^'\\])*)'""", re.DOTALL)
PREFIX = re.compile(r"#SBATCH|#SLURM")


@dataclass(frozen=True)
class Word:
    text: str
    line: int
    start: int
    end: int


@dataclass(frozen=True)
class Directive:
    """An option with its value or, where `option` is None, a word that sbatch cannot place."""

    option: Option | None
    value: str | None
    first: Word
    last: Word

    @property
    def name(self) -> str:
        return self.option.name if self.option else ""

    @property
    def line(self) -> int:
        return self.first.line


def words_of(text: str, line: int) -> tuple[list[Word], bool]:
    """The words after the prefix, and whether a quote is left open."""
    prefix = PREFIX.search(text)
    words: list[Word] = []
    position = prefix.end() if prefix else 0
    while True:
        position = len(text) - len(text[position:].lstrip(" \t\v\f\r"))
        match = _WORD.match(text, position)
        if not match:
            return words, text[position : position + 1] in ("'", '"')
        unquoted = _PIECE.sub(lambda piece: piece[1] or re.sub(r"\\(.)", r"\1", piece[2] or piece[3] or ""), match[0])
        if not unquoted:  # An empty word ends the line.
            return words, False
        words.append(Word(unquoted, line, *match.span()))
        position = match.end()


def parse(words: list[Word]) -> Iterator[Directive]:
    """As getopt does, so an option that lacks its value takes the next word, even from the next line."""
    rest = iter(words)
    for word in rest:
        if word.text.startswith("--"):
            name, equals, attached = word.text[2:].partition("=")
            fitting = options.named(name)
            yield _with_value(fitting[0] if len(fitting) == 1 else None, attached if equals else None, word, rest)
        elif word.text.startswith("-") and len(word.text) > 1:
            for index, letter in enumerate(word.text[1:], 2):
                option = options.BY_LETTER.get(letter)
                switch = option is not None and option.value == "none"
                yield _with_value(option, None if switch else word.text[index:] or None, word, rest)
                if not switch:
                    break
        else:
            yield Directive(None, None, word, word)


def _with_value(option: Option | None, attached: str | None, word: Word, rest: Iterator[Word]) -> Directive:
    following = next(rest, None) if option and option.value == "required" and attached is None else None
    return Directive(option, following.text if following else attached, word, following or word)
