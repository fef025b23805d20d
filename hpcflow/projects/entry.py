"""What a job starts in a project: a script, a module, a shell script, a notebook or a program."""

import ast
import os
import re
import sys
import warnings
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from hpcflow import tasks
from hpcflow.findings import Finding, InputError, choose_from, note, warning
from hpcflow.options import is_one_line
from hpcflow.projects import notebooks, signs
from hpcflow.projects.reach import Reach
from hpcflow.tasks.script import Kind

LIMIT_BYTES = 50 * 2**20
_LAUNCHERS = r"(?m)^[^#\n]*?(?<![\w-])(srun|mpirun|mpiexec|horovodrun|sbatch)\s"
_ACTIVATES = r"(?m)^[^#\n]*?((conda|mamba|source) activate|(source|\.) \S*bin/activate)"


@dataclass(frozen=True)
class Entry:
    kind: Kind
    typed: str
    file: Path | None  # None for a module, and for a program that is not named by its path


def named(workload: str) -> Entry:
    kind, typed = tasks.start_of(workload)
    assert kind
    if not (typed and is_one_line(typed)):
        raise InputError("script", f"the name {typed!r} is empty or contains a control character", "rename it")
    if kind == "module":
        if not all(part.isidentifier() or re.fullmatch(r"[\w-]+", part) for part in typed.split(".")):
            raise InputError("script", f"-m {typed} is not the name of a module", "write it as -m package.module")
        return Entry(kind, typed, None)
    if kind == "program" and "/" not in typed:
        if " " in typed:
            fix = "put its arguments after --, as in: --exec " + typed.replace(" ", " -- ", 1)
            raise InputError("script", f"--exec takes the name of one program, not {typed!r}", fix)
        return Entry(kind, typed, None)
    # Python, too, looks for modules beside a link's target.
    path = Path(os.path.realpath(os.path.expanduser(typed)))
    if kind == "program" and typed.startswith(("/", "~")) and not (path.is_file() and path.is_relative_to(Path.cwd())):
        return Entry(kind, typed, None)  # It is installed, perhaps only on the cluster.
    if not path.is_file():
        what = kind if kind in ("notebook", "program") else "script"
        raise InputError("script", f"there is no {what} {typed} in {Path.cwd()}", "check its path")
    if path.stat().st_size > LIMIT_BYTES:
        raise InputError("script", f"{typed} is larger than the limit of 50 MiB", "keep data and outputs out of it")
    if kind == "program" and not os.access(path, os.X_OK):
        raise InputError("script", f"{typed} is not executable", f"chmod +x {typed}")
    return Entry(kind, typed, path)


def follow(entry: Entry, name: str, reach: Reach, arguments: Sequence[str], may_be_installed: bool) -> None:
    """`name` is its path in the project, or else as it was typed."""
    if entry.kind == "module":
        reach.add(_module(name, reach, may_be_installed))
    elif entry.file:
        reach.add([name])
    if entry.kind in ("shell", "program") or not reach.texts:
        reach.add_commands(" ".join([name, *arguments]))


def _module(name: str, reach: Reach, may_be_installed: bool) -> list[str]:
    found, path, top = reach.of_module(f"{name}.__main__"), name.replace(".", "/"), name.partition(".")[0]
    if any(f"/{one}".endswith((f"/{path}.py", f"/{path}/__main__.py")) for one in found):
        return found
    if found or reach.has_folder(name):
        missing = f"{path}/__main__.py" if reach.has_folder(name) else f"{path}.py"
        fix = f"leave out the .py: -m {name[:-3]}" if name.endswith(".py") else "check the module's name"
        raise InputError("script", f"-m {name}: the project has no {missing}", fix)
    if not (may_be_installed or top in sys.stdlib_module_names or signs.is_well_known(top)):
        fix = "cd into the project of the module, or use --project. If it comes from a package, use --requirements"
        raise InputError("script", f"-m {name}: there is no module {top} in the project of {Path.cwd()}", fix)
    reach.outside.add(top)
    return []


def remarks(entry: Entry, commands: dict[str, str]) -> Iterator[Finding]:
    """Raises InputError for what could not start."""
    if entry.file and entry.kind == "script":
        try:
            with warnings.catch_warnings(action="ignore"):
                ast.parse(entry.file.read_bytes(), entry.file.name)
        except (SyntaxError, ValueError) as failure:
            # Only a warning, since the job's Python is not this one.
            message = f"{entry.typed} has a syntax error: {failure}"
            yield warning("script", message, "correct it, unless the Python of the job accepts this syntax")
    elif entry.file and entry.kind == "shell":
        yield from _on_shell(entry.typed, entry.file.read_bytes().decode(errors="replace"))
    elif entry.kind == "program" and not entry.file and entry.typed not in commands:
        if os.path.isfile(entry.typed) and "/" not in entry.typed:
            fix = f"for the file in this folder, use --exec ./{entry.typed}"
            yield warning("script", f"the job will search for {entry.typed} on its PATH", fix)
        elif (hint := choose_from(entry.typed, commands)).startswith("did you"):
            yield warning("script", f"the project has no command {entry.typed}", hint)


def _on_shell(typed: str, text: str) -> Iterator[Finding]:
    if text.startswith("\ufeff") or "\r\n" in text:
        message = f"{typed} was saved with Windows line endings or a byte order mark, which a shell cannot read"
        raise InputError("script", message, f"dos2unix {typed}")
    if re.search(r"(?m)^#SBATCH", text):
        message = f"the #SBATCH lines of {typed} are ignored, since hpcflow asks for the resources"
        yield warning("script", message, "give them as options, such as --time, --gpus-per-node and --sbatch")
    if launcher := re.search(_LAUNCHERS, text):
        message = f"{typed} calls {launcher[1]}, but every worker already runs the whole of {typed}"
        yield warning("script", message, f"give the command after {launcher[1]} to hpcflow run, with --nodes")
    if activation := re.search(_ACTIVATES, text):
        message = f"{typed} has `{activation[1]}`, so it will use an environment that hpcflow has not checked"
        yield note("script", message, "name the same environment with --venv or --conda")


def of_notebook(path: Path) -> dict[str, Any]:
    """As fields of a Source. It runs where it was submitted, unless its paths only make sense from its own folder."""
    cells = notebooks.cells(path)
    code = "\n".join(cell.code for cell in cells)
    texts = {text for text in re.findall(r"""["']([\w.][\w ./-]{0,200})["']""", code) if text.strip("./")}
    here, beside = ({text for text in texts if os.path.exists(base / text)} for base in (Path.cwd(), path.parent))
    tagged = "\n".join(cell.code for cell in cells if cell.is_parameters)
    return {
        "parameters": tuple(re.findall(r"(?m)^(\w+)\s*(?::[^=\n]+)?=(?!=)", tagged)),
        "reads_arguments": bool(re.search(r"\bargv\b|parse_(known_)?args|\bFLAGS\b", code)),
        "runs_beside": len(beside - here) > len(here - beside),
    }
