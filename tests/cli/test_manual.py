"""The manual says what the commands do."""

import importlib
import os
import pty
import re
import shlex
import subprocess
from pathlib import Path

import commands_page
import pytest
from support import HPCFLOW, ROOT
from support.manual import EXAMPLES, PAGES, lines

import hpcflow
from hpcflow.cli import _regrouped, app

COMMANDS = [name for name, _ in commands_page.commands()]
WORKLOAD = r" (mnist|resnet50|finetune|label|count)\b"


@pytest.mark.parametrize("name", sorted(path.stem for path in (ROOT / "tools").glob("*_page.py")))
def test_the_reference_is_what_the_code_makes(name):
    tool = importlib.import_module(name)
    assert tool.PAGE.read_text() == tool.page(), f"run tools/{name}.py"


def test_every_command_that_is_shown_is_accepted_as_typed():
    shown = [line for page in PAGES for line in lines(page, "sh")] + EXAMPLES
    commands = [one for line in shown for one in re.findall(r"hpcflow ((?:(?! -- hpcflow)[^;&#>)|])*)", line)]
    assert len(commands) > 80
    for command in commands:
        app.parse_args(_regrouped(shlex.split(command)), exit_on_error=False, print_error=False)


def test_commands_that_a_sentence_mentions_have_the_options_that_it_gives_them():
    options = {
        name: {one for argument in arguments_of(command) for one in argument.names} | {"--help"}
        for name, command in commands_page.commands()
    }
    groups = {"hpcflow", *(name.rpartition(" ")[0] for name in options)}
    mentions = [(page, one) for page in PAGES for one in re.findall(r"`(hpcflow [a-z][^`\n]*)`", page.read_text())]
    assert len(mentions) > 50
    wrong = []
    for page, mention in mentions:
        name = next((name for name in options if f"{mention} ".startswith(f"{name} ")), None)
        flags = set(re.findall(r"(?<![\w-])--[a-z][\w-]*", re.split(r" -- |&&|;", mention)[0]))
        # A built-in workload's own options need no -- before them.
        if mention not in groups and not (name and (flags <= options[name] or re.search(WORKLOAD, mention))):
            wrong.append(f"{page.name}: {mention}")
    assert wrong == []


def arguments_of(command):
    return command.assemble_argument_collection(default_parameter=app.default_parameter)


def test_nothing_is_public_but_what_is_documented():
    page = (PAGES[0].parent / "docs/reference/python.md").read_text()
    names = [*hpcflow.__all__, *(name for kind in (hpcflow.Run, hpcflow.Sweep) for name in dir(kind))]
    assert [name for name in names if name[0] != "_" and not re.search(rf"[`.]{name}[`(]", page)] == []
    assert all(getattr(hpcflow, name).__doc__ for name in hpcflow.__all__)


def test_links_between_pages_lead_somewhere():
    for page in PAGES:
        for target, anchor in re.findall(r"\]\((?!http)([^)#]*)#?([^)]*)\)", page.read_text()):
            path = page.parent / target if target else page
            assert path.exists(), f"{page.name}: {target}"
            if anchor:
                headings = re.findall(r"(?m)^#+ (.*)", path.read_text())
                assert anchor in [re.sub(r"[^\w -]", "", one.lower()).replace(" ", "-") for one in headings], page.name


@pytest.mark.parametrize("command", COMMANDS)
def test_help_has_an_example(cli, command):
    assert "For example:" in cli(*command.split()[1:], "--help").stdout


def test_bash_completes_commands_and_options(cli):
    Path("completion").write_text(cli("completion", "bash").stdout)
    for typed, offered in ("che", "check-cuda"), ("run --gp", "--gpus-per-node"), ("sites dis", "discover"):
        script = f"source ./completion; COMP_WORDS=(hpcflow {typed}); COMP_CWORD={len(typed.split())}; _hpcflow"
        assert subprocess.check_output(["bash", "-c", f"{script}; echo ${{COMPREPLY[*]}}"], text=True) == f"{offered}\n"


@pytest.mark.parametrize(("no_color", "coloured"), [("", True), ("1", False)])
def test_no_color_is_honoured_on_a_terminal(no_color, coloured):
    ours, theirs = pty.openpty()
    variables = os.environ | {"TERM": "xterm", "NO_COLOR": no_color}
    subprocess.run([*HPCFLOW, "cancel", "--help"], stdout=theirs, env=variables, check=True)
    assert bool(re.search(rb"\x1b\[(\d+;)*3\dm", os.read(ours, 4096))) == coloured
    os.close(ours), os.close(theirs)


def test_the_readmes_job_script_is_a_whole_real_one(cli):
    cli(*shlex.split(re.search(r"`hpcflow (render .*?)`", PAGES[0].read_text())[1]), "--out", "run")
    assert lines(PAGES[0], "bash") == Path("run/job.txt").read_text().splitlines()
