"""Runs a user's shell script, or any program, with the job's Python first on its PATH.

python -m hpcflow.worker.program code/SCRIPT.sh|PROGRAM ARGUMENT...
"""

import contextlib
import os
import re
import signal
import subprocess
import sys
from typing import Any, Dict, List, Tuple

from hpcflow.worker.format import manifest, records
from hpcflow.worker.format.problem import Problem
from hpcflow.worker.project import entering, installation, nested
from hpcflow.worker.supervision import interruption
from hpcflow.worker.supervision.relay import Relay


def _of_project(name: str, record: Dict[str, Any]) -> Tuple[List[str], bytes]:
    """The words that start it, and its text.

    It is started where it lies in the project, since most shell scripts find everything else from their own path.
    """
    copy = str(records.run_folder() / manifest.CODE / name)
    seen = os.path.normpath(os.path.join(record["seen"], name)) if record else copy
    usable = os.path.isfile(seen) and name not in record.get("as_submitted", ())
    with open(copy, "rb") as file:
        text = file.read(2**20)
    if text.startswith(b"#!"):
        # A login shell would set the PATH anew, and lose the job's Python.
        words = [os.fsdecode(word) for word in text.split(b"\n")[0][2:].split() if word not in (b"-l", b"--login")]
    else:
        words = [] if b"\0" in text else ["bash"]
    if usable or not any(os.path.basename(word) in ("bash", "sh") for word in words):
        return [*words, seen if usable else copy], text
    os.environ["HPCFLOW_SCRIPT"] = copy
    return [*words, "-c", '. "$HPCFLOW_SCRIPT"', seen], text


def main(words: List[str]) -> None:
    record, start = entering.enter(), f"{manifest.CODE}/"
    command, text = _of_project(words[0][len(start) :], record) if words[0].startswith(start) else ([words[0]], b"")
    # A shell cannot trap a signal that was ignored when it started.
    on_warning = signal.SIG_DFL if re.search(rb"(?m)^[^#\n]*\btrap\b.*USR2", text) else signal.SIG_IGN
    relay = Relay()
    try:
        child = subprocess.Popen(
            [os.path.expanduser(command[0]), *command[1:], *words[1:]],
            env=dict(os.environ, **{nested.GUARD: nested.OF_PROGRAM}),
            close_fds=False,  # PMI2's descriptor has to reach the training.
            preexec_fn=lambda: signal.signal(signal.SIGUSR2, on_warning),
        )
    except OSError as failure:
        relay.close()
        fix = "check the program's name; add its package to --requirements, or load its module with --module"
        print(Problem(f"the job cannot start {command[0]}: {failure.strerror}", fix), file=sys.stderr)
        sys.exit(127)
    code = child.wait()
    interrupted = (records.output_folder() / records.INTERRUPTED).exists()
    with contextlib.suppress(ChildProcessError):
        while relay.stopping or interrupted:  # The shell has gone, and the training may still be saving.
            os.wait()
    relay.close()
    entering.note_leaving()
    if interrupted and code == -signal.SIGTERM:
        code = interruption.EXIT_STATUS
    if code < 0:  # The supervisor is to see what ended it.
        with contextlib.suppress(OSError):
            signal.signal(-code, signal.SIG_DFL)
        os.kill(os.getpid(), -code)
    sys.exit(code)


if __name__ == "__main__":
    installation.enter_own_layer("hpcflow.worker.program")
    main(sys.argv[1:])
