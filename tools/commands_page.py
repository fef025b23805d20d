"""Writes docs/reference/commands.md from the commands' own docstrings and parameters."""

import inspect
from collections.abc import Iterator
from pathlib import Path

from cyclopts import App, Argument
from markdown_pieces import paragraphs, table

from hpcflow.cli import app
from hpcflow.cli.commands import GROUPS
from hpcflow.options import Options, Topic

PAGE = Path(__file__).resolve().parent.parent / "docs" / "reference" / "commands.md"
_HEAD = """
This page lists every command and option. `hpcflow COMMAND --help` shows the same text. `tools/commands_page.py`
generates the page from the code.
"""
_OUTPUT = """
Commands print their results to stdout, and all other messages to stderr. They use colour only on a terminal. Set the
variable `NO_COLOR` to turn colour off.
"""
_STATUSES = [
    ("0", "Success."),
    ("1", "A job or a check failed."),
    ("2", "The command line or an input is wrong."),
    ("3", "hpcflow cannot find out the answer."),
]
_JOB_OPTIONS = """
These options describe a job. `hpcflow run` accepts all of them, and the other commands accept those that their sections
list. You can change their defaults in [a settings file](settings.md).
"""
_COLUMNS = ("argument or option", "what it does", "default")
Rows = dict[str, tuple[str, str, str]]  # by the first name of each


def commands(group: App = app, path: str = "hpcflow") -> Iterator[tuple[str, App]]:
    for name in (name for name in group if not name.startswith("-")):
        if group[name].default_command:
            yield f"{path} {name}", group[name]
        else:
            yield from commands(group[name], f"{path} {name}")


def _row(argument: Argument) -> tuple[str, str, str]:
    """A help text ends with its default, if it has one."""
    text, _, default = " ".join((argument.parameter.help or "").split()).partition(" Default: ")
    if choices := argument.get_choices():
        text += f" Choices: {', '.join(f'`{choice}`' for choice in choices)}."
    unsaid = "required" if argument.required else "off" if argument.is_flag() else "-"
    return ", ".join(f"`{name}`" for name in argument.names), text, default.removesuffix(".") or unsaid


def _rows(command: App) -> Rows:
    arguments = command.assemble_argument_collection(default_parameter=app.default_parameter, parse_docstring=True)
    return {argument.names[0]: _row(argument) for argument in arguments if argument.show}


def _section(name: str, command: App, shared: Rows) -> Iterator[str]:
    rows = _rows(command)
    common = [flag for flag, row in rows.items() if shared.get(flag) == row]
    yield f"### `{name}`"
    yield (inspect.getdoc(command.default_command) or "").partition("\n\nParameters")[0]
    if own := [row for flag, row in rows.items() if flag not in common]:
        yield table(_COLUMNS, own)
    others = [flag for flag in shared if flag not in common]
    if not others:
        yield "This command also accepts all the [job options](#job-options)."
    elif len(others) < len(common):
        yield paragraphs(f"This command also accepts the [job options](#job-options), except {_listed(others)}.")
    elif common:
        yield paragraphs(f"This command also accepts these [job options](#job-options): {_listed(common)}.")


def _listed(flags: list[str]) -> str:
    return ", ".join(f"`{flag}`" for flag in flags)


def page() -> str:
    topics = {f"--{name.replace('_', '-')}": field.title for name, field in Options.model_fields.items()}
    shared = {flag: row for flag, row in _rows(app["run"]).items() if flag in topics}
    grouped = {
        title: {name: command for name, command in commands() if name.split()[1] in names}
        for title, names in GROUPS.items()
    }
    links = [
        (title, ", ".join(f"[`{name.removeprefix('hpcflow ')}`](#{name.replace(' ', '-')})" for name in members))
        for title, members in grouped.items()
    ]
    parts = ["# Commands", paragraphs(_HEAD), table(("task", "commands"), links)]
    for title, members in grouped.items():
        parts.append(f"## {title}")
        parts += [part for name, command in members.items() for part in _section(name, command, shared)]
    parts += ["## Job options", paragraphs(_JOB_OPTIONS)]
    for topic in Topic:
        rows = [row for flag, row in shared.items() if topics[flag] == topic.value]
        parts += [f"### {topic.value}", table(("option", *_COLUMNS[1:]), rows)]
    parts += ["## Output and exit status", paragraphs(_OUTPUT), table(("exit status", "meaning"), _STATUSES)]
    return "\n\n".join(parts) + "\n"


if __name__ == "__main__":
    PAGE.write_text(page(), encoding="utf-8")
