"""What the README, the docs and --help show."""

import re

from support import ROOT

PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").rglob("*.md"))]
TUTORIAL = ROOT / "docs/tutorial/index.md"
EXAMPLES = re.findall(r"For example: `(.*)`", (ROOT / "docs/reference/commands.md").read_text())
# One terminal stays open through these. The last lesson, on a real cluster, stands alone.
LESSONS = [ROOT / "docs/tutorial" / name for name in re.findall(r"\((\w\S*)\)", TUTORIAL.read_text())[:-1]]
# The starts of commands that install hpcflow, or that are for those who change it.
IN_A_CLONE = (
    "python3 -m venv",
    "source .venv/",
    "sudo apt-get",
    "python -m benchmarks",
    "pip ",
    "python tools/",
    "sphinx-",
)


def blocks(page, kind):
    return re.findall(rf"(?s)```{kind}\n(.*?)```", page.read_text())


def lines(page, kind):
    return [line for block in blocks(page, kind) for line in block.splitlines()]
