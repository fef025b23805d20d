"""Makes docs/reference/lint-rules.md by running the linter on examples: `python tools/lint_rules_page.py`."""

import contextlib
import tempfile
import tomllib
from pathlib import Path
from typing import get_args

import pages

import hpcflow
from hpcflow.linter import Rule

PAGE = pages.REFERENCE / "lint-rules.md"


def _message(rule: str, example: str, cluster: str | None) -> str:
    with tempfile.TemporaryDirectory() as folder, contextlib.chdir(folder):
        Path("job.sh").write_bytes(example.encode())
        (found,) = (one for one in hpcflow.lint("job.sh", cluster=cluster) if one.rule == rule)
    return f"`` {found.message} ``" if "`" in found.message else f"`{found.message}`"


def page() -> str:
    groups = tomllib.loads((pages.TOOLS / "lint_rules.toml").read_text(encoding="utf-8"))
    pages.require_same(get_args(Rule), (rule for group in groups.values() for rule in group), "lint_rules.toml")
    tables = {}
    for name, group in groups.items():
        cluster = "owens" if name == "site" else None
        rows = ([f"`{rule}`", row["finds"], _message(rule, row["example"], cluster)] for rule, row in group.items())
        tables[name] = pages.table("rule, what it finds, example message", rows)
    return pages.from_template(PAGE, **tables)


if __name__ == "__main__":
    PAGE.write_text(page(), encoding="utf-8")
