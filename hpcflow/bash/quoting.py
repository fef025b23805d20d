"""Keeps users' text as text, for bash and for sbatch, whose rules differ."""

import os
import re
import shlex
from collections.abc import Iterable

_PLAIN_IN_QUOTES = re.compile(r"[\w @%+=:,./<>()\[\]{}|&;*?#!^\"-]*", re.ASCII)


def word(text: str) -> str:
    """One bash word on one line. sbatch reads the whole script, so a raw newline or CR is not safe even in quotes."""
    if _PLAIN_IN_QUOTES.fullmatch(text):
        return shlex.quote(text)
    characters = (
        chr(byte) if 32 <= byte < 127 and byte not in b"'\\" else f"\\x{byte:02x}" for byte in os.fsencode(text)
    )
    return f"$'{''.join(characters)}'"


def words(texts: Iterable[str]) -> str:
    return " ".join(map(word, texts))


def path(text: str) -> str:
    """A word whose leading `~/` is the home folder of whoever runs the script."""
    return f'"$HOME"/{word(text[2:])}' if text.startswith("~/") else word(text)


def escaped_for_sbatch(value: str) -> str:
    """sbatch takes a backslash as an escape even inside single quotes."""
    return value.replace("\\", "\\\\")


def directive(name: str, value: str) -> str:
    return f"#SBATCH --{name}" + (f"={shlex.quote(escaped_for_sbatch(value))}" if value else "")
