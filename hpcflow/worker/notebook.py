"""Executes a user's notebook on the job's Python, and keeps the executed copy in the worker's folder.

python -m hpcflow.worker.notebook code/NOTEBOOK.ipynb ARGUMENT...
"""

import ast
import os
import re
import sys
import tempfile
from pathlib import Path
from typing import Any, Dict, List, Optional

import nbformat
from jupyter_client.kernelspec import KernelSpecManager
from jupyter_client.manager import AsyncKernelManager
from nbclient import NotebookClient
from nbclient.exceptions import CellExecutionError, DeadKernelError

from hpcflow.worker.distribute import ending
from hpcflow.worker.format import conventions, processes, records
from hpcflow.worker.project import entering, installation, nested
from hpcflow.worker.supervision import interruption
from hpcflow.worker.supervision.relay import Relay

_COLOURS = re.compile(r"\x1b\[[\d;]*m")
_FRAME = re.compile(r"^  (?:(?:Cell|Input) In ?\[(\d+)\],? line (\d+)|File (.+?):(\d+))(?: in (.*))?$")  # IPython's
# What C libraries print goes straight to the log, and a traceback is spelt as Python's own.
_KERNEL_OPTIONS = [
    "--IPKernelApp.capture_fd_output=False",
    "--InteractiveShell.xmode=Plain",
    "--HistoryManager.enabled=False",
]


class _Client(NotebookClient):  # type: ignore[misc]
    def output(self, outs: Any, msg: Dict[str, Any], display_id: Optional[str], cell_index: int) -> Any:
        """What a cell prints goes to the worker's log too, as it comes."""
        if msg["msg_type"] == "stream":
            stream = sys.stderr if msg["content"]["name"] == "stderr" else sys.stdout
            stream.buffer.write(msg["content"]["text"].encode(errors="replace"))
            stream.flush()
        return super().output(outs, msg, display_id, cell_index)


def _literal(text: str) -> Any:
    try:
        return ast.literal_eval(text.capitalize() if text in ("true", "false") else text)
    except (ValueError, SyntaxError):
        return text


def _with_arguments(notebook: Any, name: str, arguments: List[str]) -> Dict[int, int]:
    """Adds the cells that pass them on. Returns the number of each cell of the user's, by its new place."""
    own = list(notebook.cells)

    def insert(place: int, lines: List[str]) -> None:
        cell = nbformat.v4.new_code_cell("\n".join(lines), metadata={"tags": ["injected-parameters"]})
        if notebook.nbformat_minor < 5:
            cell.pop("id", None)
        notebook.cells.insert(place, cell)

    tagged = [place for place, cell in enumerate(own) if "parameters" in cell.metadata.get("tags", [])]
    values = conventions.as_parameters(arguments)[0]
    if tagged and values:
        insert(tagged[-1] + 1, [f"{key} = {_literal(text)!r}" for key, text in values.items()])
    insert(0, [f"__import__('sys').argv = {[name, *arguments]!r}"])
    numbers = {id(cell): number for number, cell in enumerate(own, 1)}
    return {place: numbers.get(id(cell), 0) for place, cell in enumerate(notebook.cells)}


def _ending(cell: Any, cells: Dict[int, str]) -> int:
    """The exit status that a cell's exception stands for. `cells` names each by its execution count."""
    error = next(output for output in reversed(cell.outputs) if output.output_type == "error")
    if error.ename == "Interrupted":
        return interruption.EXIT_STATUS
    if error.ename == "SystemExit" and error.evalue in ("", "0", "None"):
        return 0
    interruption.retract()

    def as_pythons(frame: Any) -> str:
        where = cells.get(int(frame.group(1))) if frame.group(1) else frame.group(3)
        return '  File "{}", line {}, in {}'.format(
            where, frame.group(2) or frame.group(4), frame.group(5) or "<module>"
        )

    text = _COLOURS.sub("", "\n".join(error.traceback))
    frames = [line for line in text.partition(f"\n{error.ename}")[0].splitlines() if line.startswith("  ")]
    frames = [_FRAME.sub(as_pythons, line) for line in frames]
    lines = ["Traceback (most recent call last):", *frames, f"{error.ename}: {error.evalue}"]
    sys.stderr.buffer.write("\n".join([*lines, ""]).encode(errors="replace"))
    return 1


def _execute(client: _Client, numbers: Dict[int, int], name: str, kept: Path) -> int:
    cells = {}
    for place, cell in enumerate(client.nb.cells):
        cells[client.code_cells_executed + 1] = f"{name}, cell {numbers[place]}"
        try:
            client.execute_cell(cell, place, execution_count=client.code_cells_executed + 1)
        except CellExecutionError:
            return _ending(cell, cells)
        except DeadKernelError:
            print(f"the kernel died in cell {numbers[place]} of {name}", file=sys.stderr)
            process = getattr(getattr(client.km, "provisioner", None), "process", None) or client.km.kernel
            return processes.exit_status(process.returncode or 1)
        finally:
            with records.replacing(kept) as file:
                file.write(nbformat.writes(client.nb).encode(errors="replace"))
    return 0


def main(words: List[str]) -> int:
    record, path = entering.enter(), records.run_folder() / words[0]
    notebook = nbformat.reads(path.read_text(encoding="utf-8-sig"), as_version=4)
    for cell in notebook.cells:
        if cell.cell_type == "code":  # An old output must not pass for this run's.
            cell.update(outputs=[], execution_count=None)
    numbers = _with_arguments(notebook, path.name, words[1:])
    if records.read_own_json(records.run_folder() / "plan.json")["script"]["runs_beside"]:
        os.chdir(os.path.join(record["seen"], os.path.dirname(words[0].partition("/")[2])))
    os.environ["PYTHONPATH"] += os.pathsep + str(path.parent)  # Jupyter would find modules beside it.
    relay = Relay()
    # Through sockets in a private folder, so that no other user of the node can reach the kernel.
    with tempfile.TemporaryDirectory(dir="/tmp") as private:
        os.environ.update({nested.GUARD: nested.KERNEL, "IPYTHONDIR": private})
        manager = AsyncKernelManager(
            kernel_name="python3",
            kernel_spec_manager=KernelSpecManager(kernel_dirs=[]),
            transport="ipc",
            ip=f"{private}/socket",
            connection_file=f"{private}/kernel.json",
        )
        client = _Client(notebook, km=manager, timeout=None, startup_timeout=600, extra_arguments=_KERNEL_OPTIONS)
        client.reset_execution_trackers()
        with client.setup_kernel(cleanup_kc=True, close_fds=False):  # PMI2's descriptor has to reach the training.
            status = _execute(client, numbers, path.name, records.output_folder() / path.name)
            entering.note_leaving()
            client.shutdown_kernel = "immediate" if status == 1 else "graceful"
    relay.close()
    if not (status or relay.stopping):
        ending.check()
    return status or (128 + 15 if relay.stopping else 0)


if __name__ == "__main__":
    installation.enter_own_layer("hpcflow.worker.notebook")
    sys.exit(main(sys.argv[1:]))
