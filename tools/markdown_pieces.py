"""Markdown for the pages that are generated."""

import textwrap
from collections.abc import Iterable, Sequence


def paragraphs(text: str) -> str:
    return "\n\n".join(
        textwrap.fill(" ".join(part.split()), 120, break_on_hyphens=False, break_long_words=False)
        for part in text.strip().split("\n\n")
    )


def table(headings: Sequence[str], rows: Iterable[Sequence[str]]) -> str:
    lines = [f"| {' | '.join(' '.join(cell.split()) for cell in row)} |" for row in [headings, *rows]]
    return "\n".join([lines[0], "|---" * len(headings) + "|", *lines[1:]])
