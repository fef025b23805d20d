"""The `hpcflow` command. Each subcommand is a module that parses, calls the API and prints."""

import gc
import importlib.metadata
import io
import itertools
import logging
import os
import sys
from collections.abc import Sequence

from cyclopts import App, CycloptsError, Group, Parameter, UnknownOptionError

from hpcflow import interrupts
from hpcflow.cli.commands import GROUPS
from hpcflow.findings import HpcflowError, error

_STARTING = ("run", "render", "sweep", "scale", "container")
_SWITCHES = ("--force", "--allow-cpu", "--distribute", "--resumable", "--wait", "--dry-run")

app = App(
    name="hpcflow",
    help="Train TensorFlow models on Slurm clusters, with jobs that work the first time.",
    version=lambda: importlib.metadata.version("hpcflow"),
    default_parameter=Parameter(negative=(), show_default=False),
    group_parameters=Group.create_default_parameters("Options"),
    result_action="return_value",
    suppress_keyboard_interrupt=False,
)
for _title, _summaries in GROUPS.items():
    _group = Group.create_ordered(_title)
    for _place, (_name, _summary) in enumerate(_summaries.items()):
        # By name, so that a command loads only what it needs.
        _home = f"hpcflow.cli.{_name.replace('-', '_')}:command"
        app.command(_home, name=_name, help=_summary, group=_group, sort_key=_place)
app["--help"].group = app["--version"].group = _group  # They follow the last commands.


def execute(words: Sequence[str]) -> int:
    """Run one command line, and return its exit status."""
    log, handler = logging.getLogger("hpcflow"), logging.StreamHandler(sys.stderr)
    log.setLevel(logging.INFO)
    log.addHandler(handler)
    try:
        if words and words[0] in app and app[words[0]].default_command:
            app[words[0]].help = None  # Its docstring, in place of the summary above.
        with interrupts.undone_if_cut_short():
            return int(app(_regrouped(list(words)), exit_on_error=False, print_error=False) or 0)
    except CycloptsError as failure:
        command = " ".join(["hpcflow", *(failure.command_chain or ())])
        theirs = isinstance(failure, UnknownOptionError) and words[0] in _STARTING
        fix = f"{'if it is for your own code, put it after --. Otherwise, ' if theirs else ''}see `{command} --help`"
        log.error("%s", error("usage", str(failure), fix))
        return 2
    except HpcflowError as failure:
        log.error("%s", failure.finding)
        return failure.exit_status
    except BrokenPipeError:  # As in `hpcflow summary | head`.
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        return 0
    except OSError as failure:
        log.error("%s", error("system", str(failure), "check the path, its permissions and the free space"))
        return 1
    except KeyboardInterrupt as interruption:
        return 128 + getattr(interruption, "number", 2)
    finally:
        log.removeHandler(handler)


def _regrouped(words: list[str]) -> list[str]:
    """A built-in workload's own options need no `--` before them."""
    if words[:1] == ["shell"]:
        return _with_its_run(words)
    end = words.index("--") if "--" in words else len(words)
    if end < 2 or words[0] not in _STARTING:
        return words
    from hpcflow.api.arguments import as_one_workload, workload_options

    if (joined := as_one_workload(words[1:end])) is not None:
        return [words[0], *joined, *words[end:]]
    theirs = workload_options(word for before, word in itertools.pairwise(words[:end]) if not _takes_a_value(before))
    theirs.pop("--allow-cpu", None)  # Ours too.
    ours, moved, rest = [], [], iter(words[:end])
    for word in rest:
        if word.partition("=")[0] in theirs:
            moved += [word, *itertools.islice(rest, int(theirs.get(word, False)))]
        else:
            ours.append(word)
    return [*ours, "--", *moved, *words[end + 1 :]] if moved else words


def _takes_a_value(word: str) -> bool:
    return word.startswith("-") and "=" not in word and word not in _SWITCHES


def _with_its_run(words: list[str]) -> list[str]:
    """Where `shell` is given no run, the first word of its command must not be taken for one."""
    if "--" not in words:
        return words
    pairs = itertools.pairwise(words[: words.index("--")])
    has_run = any(not (word.startswith("-") or _takes_a_value(before)) for before, word in pairs)
    return words if has_run else [words[0], "", *words[1:]]


def main() -> None:
    if isinstance(sys.stdout, io.TextIOWrapper):  # A login node's locale may be plain ASCII.
        sys.stdout.reconfigure(errors="backslashreplace")
    # Most commands are little but imports, which leave no garbage. So it is sought seldom, and not at exit.
    gc.set_threshold(200_000)
    interrupts.treat_all_as_ctrl_c()
    status = execute(sys.argv[1:])
    gc.freeze()
    sys.exit(status)
