"""The rule on a log's folder, which Slurm needs before the script's first line runs."""

import os
import re
import shlex
from collections.abc import Iterator
from pathlib import PurePosixPath

from hpcflow.linter import Findings, LintFinding
from hpcflow.linter.batch_script import Script, is_inside

_START = re.compile(r"^\$\{?(SLURM_SUBMIT_DIR|PWD)\}?(/|$)")


def folder(script: Script) -> Findings:
    if any(re.search(r"\bsbatch\b.*\$\{?(0|BASH_SOURCE)", text) for text in script.lines):
        return  # It is run by hand, makes the folder and submits itself.
    logs = [script.obeyed[name] for name in ("error", "output") if name in script.obeyed]
    for wanted, directive in {PurePosixPath(log.value or "").parent: log for log in logs}.items():
        path = os.path.join(script.value("chdir") or "", wanted)
        # The job may be submitted from here, or from the script's own folder.
        if re.search("[%$~]", path) or any(os.path.isdir(os.path.join(top, path)) for top in (".", script.path.parent)):
            continue
        made = [(other != wanted, line) for line, other in _made(script) if wanted in (other, *other.parents[:-1])]
        if made:
            only_inside, line = min(made)
            message = (
                f"line {line} makes {wanted} too late. Slurm opens the log before the script starts. If the folder is "
            )
            message += "missing, Slurm before 23.02 fails the job and writes no log"
            fix = f"mkdir -p {shlex.quote(path)} && sbatch {shlex.quote(str(script.path))}"
            yield LintFinding("log-folder-missing", "note" if only_inside else "warning", message, fix, directive.line)


def _made(script: Script) -> Iterator[tuple[int, PurePosixPath]]:
    """The folders that mkdir is given, with relative ones only until the script moves elsewhere."""
    moved = False
    for command in script.commands:
        program, *rest = (_START.sub("", script.expanded(word)) for word in command.words)
        moved = moved or (program in ("cd", "pushd") and rest not in ([""], ["."]))
        for word in rest if program == "mkdir" and not is_inside(command.node, "function_definition") else ():
            if not word.startswith("-") and (word.startswith("/") or not moved):
                yield command.line, PurePosixPath(word)
