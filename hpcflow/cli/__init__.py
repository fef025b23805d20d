"""The `hpcflow` command. Each subcommand is a module that parses, calls the API and prints."""

import gc
import importlib.metadata
import io
import itertools
import logging
import os
import sys
from collections.abc import Sequence

from cyclopts import App, CycloptsError, Parameter, UnknownOptionError

from hpcflow import interrupts
from hpcflow.findings import HpcflowError, error

_STARTING = ("run", "render", "sweep", "scale", "container")
_SWITCHES = ("--force", "--allow-cpu", "--distribute", "--resumable", "--wait", "--dry-run")

app = App(
    name="hpcflow",
    help="Train TensorFlow models on Slurm clusters, with jobs that work the first time.",
    version=lambda: importlib.metadata.version("hpcflow"),
    default_parameter=Parameter(negative=(), show_default=False),
    result_action="return_value",
    suppress_keyboard_interrupt=False,
)
for _name, _summary in {
    "run": "Plan, check and submit a job.",
    "render": "Write a run folder, and submit nothing.",
    "check-cuda": "Will TensorFlow use the GPU, here or on a site?",
    "doctor": "Try a site for real, and write the corrections that made it work.",
    "sweep": "Run many settings as one job array.",
    "map": "Spread many inputs over a pool of workers.",
    "container": "Write files for Docker Compose and Apptainer.",
    "data": "Prepare data for the built-in workloads.",
    "runs": "List the runs below this folder.",
    "status": "Say how a run stands, and why it is waiting.",
    "logs": "Show or follow a worker's output.",
    "cancel": "Stop a run or a sweep.",
    "resume": "Go on with a failed or cancelled run, or a sweep's failed points.",
    "rerun": "Start a run anew, with the same code, packages and settings.",
    "shell": "Open a shell on a compute node, in a job's environment.",
    "fetch": "Bring a run's models and files from a cluster or cloud.",
    "clean": "Show what takes room, and remove what nothing needs.",
    "env": "Build, list, enter and remove the workers' environments.",
    "summary": "Tabulate what every worker did.",
    "why": "Name the cause of a failure, from a run or any job's log.",
    "report": "Write one HTML file about a run, or comparing several.",
    "tensorboard": "Serve runs' curves, behind a secret token.",
    "scale": "Measure how throughput grows with the number of nodes.",
    "sandbox": "Rehearse on a throwaway Slurm that is shaped like a site.",
    "sites": "List, show, discover and check site files.",
    "lint": "Check anybody's batch script.",
    "completion": "Print a script that completes commands and options in your shell.",
}.items():
    # By name, so that a command loads only what it needs.
    app.command(f"hpcflow.cli.{_name.replace('-', '_')}:command", name=_name, help=_summary)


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
        fix = f"{'if it is for your own code, put it after --; otherwise ' if theirs else ''}see `{command} --help`"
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
