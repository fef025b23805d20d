"""Writes docs/reference/commands.md from the commands' own docstrings and parameters."""

import inspect
from collections.abc import Iterator
from pathlib import Path

from cyclopts import App

from hpcflow.cli import app
from hpcflow.options import Options

PAGE = Path(__file__).resolve().parent.parent / "docs" / "reference" / "commands.md"
_HEAD = """# Commands

Made by `tools/commands_page.py`; `--help` says the same.

Exit status is 0 when all is well, 1 when a job or a check failed, 2 for bad usage or input, and 3 when hpcflow cannot
tell. Results go to stdout and all else to stderr. Colour is used only on a terminal, and not when `NO_COLOR` is set.
"""


def commands(group: App = app, path: str = "hpcflow") -> Iterator[tuple[str, App]]:
    for name in (name for name in group if not name.startswith("-")):
        if group[name].default_command:
            yield f"{path} {name}", group[name]
        else:
            yield from commands(group[name], f"{path} {name}")


def _parameters(command: App) -> dict[str, str]:
    return {
        ", ".join(f"`{name}`" for name in argument.names): " ".join(
            [argument.parameter.help or "", *(f"({', '.join(found)})" for found in [argument.get_choices()] if found)]
        ).strip()
        for argument in command.assemble_argument_collection(
            default_parameter=app.default_parameter, parse_docstring=True
        )
        if argument.show
    }


def _table(rows: dict[str, str]) -> list[str]:
    return ["\n".join(["| | |", "|---|---|", *(f"| {name} | {text} |" for name, text in rows.items())])] if rows else []


def page() -> str:
    fields = {f"`--{name.replace('_', '-')}`" for name in Options.model_fields}
    shared = {names: text for names, text in _parameters(app["run"]).items() if names.split(",")[0] in fields}
    parts = [_HEAD.strip()]
    for name, command in commands():
        rows = _parameters(command)
        common = [names for names, text in rows.items() if shared.get(names) == text]
        parts += [f"## `{name}`", (inspect.getdoc(command.default_command) or "").partition("\n\nParameters")[0]]
        parts += _table({names: text for names, text in rows.items() if names not in common})
        if common:
            listed = "all" if len(common) == len(shared) else ", ".join(names.split(",")[0] for names in common)
            parts.append(f"Of the [job options](#job-options): {listed}.")
    return "\n\n".join([*parts, "## Job options", *_table(shared)]) + "\n"


if __name__ == "__main__":
    PAGE.write_text(page(), encoding="utf-8")
