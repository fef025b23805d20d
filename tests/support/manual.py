"""What the README, the docs and --help show."""

import re

from support import ROOT

PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").rglob("*.md"))]
EXAMPLES = re.findall(r"For example: `(.*)`", (ROOT / "docs/reference/commands.md").read_text())


def blocks(page, kind):
    return re.findall(rf"(?s)```{kind}\n(.*?)```", page.read_text())


def lines(page, kind):
    return [line for block in blocks(page, kind) for line in block.splitlines()]
