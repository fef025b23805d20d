"""Runs one rank's command, keeps its output, and records how it ended.

    python -m hpcflow.worker.supervisor COMMAND...

It never initialises MPI: a step may do that once, and that belongs to the training process.
"""

import contextlib
import ctypes
import functools
import os
import platform
import resource
import signal
import subprocess
import sys
import time
from pathlib import Path
from typing import IO, Any, Dict, List, Optional, Sequence

from hpcflow.worker import accelerator, placement, probe, records, rendezvous, tuning
from hpcflow.worker.probe import packages
from hpcflow.worker.problem import Problem
from hpcflow.worker.traces import Traces
from hpcflow.worker.usage import Sampler

STOP_GRACE_SECONDS = 15  # to save a checkpoint in; Slurm's KillWait is 30 by default
_PR_SET_PDEATHSIG = 1


def signal_when_orphaned(number: int) -> None:
    ctypes.CDLL(None).prctl(_PR_SET_PDEATHSIG, int(number))


def prepare_child(cores: Sequence[int] = ()) -> None:
    if cores:
        os.sched_setaffinity(0, cores)
    # USR2 is the usual warning of a time limit, and kills a process that has not asked for it.
    signal.signal(signal.SIGUSR2, signal.SIG_IGN)
    signal_when_orphaned(signal.SIGKILL)


class Supervisor:
    def __init__(self, attempt: Path, command: List[str]) -> None:
        self.command = command
        self.rank = placement.rank()
        self.folder = records.worker_folder(attempt, self.rank)
        self.first_to_end = records.first_to_end_file(attempt)
        self.under_srun = placement.launcher() == "srun"
        self.stop_asked_at: Optional[float] = None
        self.orphaned = False
        self.forwarded = False
        self.sampler: Optional[Sampler] = None
        self.status: Dict[str, Any] = {
            "worker": self.rank,
            "host": placement.host(),
            "state": "running",
            "started": time.time(),
            "visible_gpus": os.environ.get("CUDA_VISIBLE_DEVICES"),
            "cores": placement.granted_cores(),
            "versions": _versions(),
        }

    def run(self) -> int:
        self._handle_signals()
        self.folder.mkdir(exist_ok=True)
        self._record()
        self._examine()
        try:
            child = self._start()
        except Problem as problem:
            (self.folder / records.STDERR).write_text(f"{problem}\n")
            return self._finish(1)
        except OSError as problem:
            return self._finish(127, f"could not start {self.command[0]}: {problem.strerror}")
        self._record(pid=child.pid, supervisor_pid=os.getpid())
        self.sampler = Sampler(child.pid, self.folder)
        self.sampler.start()
        with (self.folder / records.STDOUT).open("rb") as output:
            self._watch(child, output)
        if child.returncode == -signal.SIGTERM:
            time.sleep(0.3)  # When a whole step is stopped, the child's signal may arrive before ours.
        return self._finish(child.returncode)

    def _handle_signals(self) -> None:
        def note_stop(*_: Any) -> None:
            self.stop_asked_at = self.stop_asked_at or time.monotonic()
            if self.sampler:  # Being stopped wakes a hung process, and would hide that it hung.
                self.sampler.finished = True

        def note_gone(*_: Any) -> None:
            """MPICH's mpiexec announces with USR1 that another rank has gone, even one that has simply finished."""
            signal.signal(signal.SIGUSR1, signal.SIG_IGN)  # Either answer stands, however many more ranks go.
            statuses = self.folder.parent.glob(f"worker_*/{records.STATUS}")
            if not any(records.read_own_json(path).get("state") == "completed" for path in statuses):
                note_stop()

        def note_orphaned(*_: Any) -> None:
            self.orphaned = self.stop_asked_at is None

        def note_warning(*_: Any) -> None:
            """For a training that is still starting, and so not listening yet."""
            with contextlib.suppress(OSError):
                (self.folder / records.WARNED).touch()

        signal.signal(signal.SIGUSR2, note_warning)
        signal.signal(signal.SIGTERM, note_stop)
        signal.signal(signal.SIGINT, note_stop)
        signal.signal(signal.SIGUSR1, signal.SIG_IGN if self.under_srun else note_gone)
        signal.signal(signal.SIGHUP, note_orphaned if self.under_srun else note_stop)
        signal_when_orphaned(signal.SIGHUP)

    def _examine(self) -> None:
        try:
            records.write_json(self.folder / records.PROBE, dict(probe.observe(), accelerator=accelerator.probe()))
        except Exception as failure:  # No oddity of a node's should cost a job that has waited hours for it.
            sys.stderr.write(f"hpcflow: worker {self.rank} could not examine its node: {failure!r}\n")

    def _start(self) -> "subprocess.Popen[bytes]":
        environment = dict(
            tuning.tuned(os.environ), HPCFLOW_OUTPUT_DIR=str(self.folder.resolve()), PYTHONUNBUFFERED="1"
        )
        environment["HPCFLOW_RUN_DIR"] = str(self.folder.resolve().parents[1])
        if placement.engine() == "tf" and not placement.share():
            environment.update(rendezvous.meet(self.folder.parent, self._told_to_stop))
        prepare = functools.partial(prepare_child, tuning.own_cores())
        with (self.folder / records.STDOUT).open("ab") as out, (self.folder / records.STDERR).open("ab") as err:
            # PMI2 hands each task an open descriptor; closing it leaves every rank alone in a world of one.
            return subprocess.Popen(
                self.command, stdout=out, stderr=err, env=environment, close_fds=False, preexec_fn=prepare
            )

    def _told_to_stop(self) -> bool:
        return self.stop_asked_at is not None or self.orphaned or self.first_to_end.exists()

    def _watch(self, child: "subprocess.Popen[bytes]", output: IO[bytes]) -> None:
        traces = Traces(child.pid, self.folder)
        while child.returncode is None:
            traces.look()
            with contextlib.suppress(subprocess.TimeoutExpired):
                child.wait(timeout=0.25)
            with contextlib.suppress(OSError):
                if self.rank == 0:
                    sys.stdout.buffer.write(output.read())
                    sys.stdout.flush()
                if time.time() - self.status["updated"] > records.HEARTBEAT_SECONDS:
                    self._record()
                    traces.collect_logs()
            if child.returncode is None:
                self._enforce_stop(child)
        traces.collect_logs()
        traces.remove_shared_memory()

    def _enforce_stop(self, child: "subprocess.Popen[bytes]") -> None:
        if self.orphaned:
            child.kill()
        elif self.stop_asked_at is None:
            # srun ends the other ranks itself; mpiexec does so only for those that have joined MPI.
            if not self.under_srun and self.first_to_end.exists():
                self.stop_asked_at = time.monotonic()
        elif time.monotonic() - self.stop_asked_at > STOP_GRACE_SECONDS or self._a_peer_has_failed():
            child.kill()
        elif not (self.under_srun or self.forwarded):  # Slurm signals every process of a step itself.
            self.forwarded = True
            child.terminate()

    def _a_peer_has_failed(self) -> bool:
        """Then this rank waits for it in a collective, and will save nothing however long it is given."""
        first = records.last_lines(self.first_to_end, 1)
        peer = records.worker_folder(self.folder.parent, int(first)) if first.isdecimal() else None
        return peer is not None and records.read_own_json(peer / records.STATUS).get("state") == "failed"

    def _finish(self, code: int, cause: Optional[str] = None) -> int:
        exit_code = 128 - code if code < 0 else code
        state, saved = "completed", records.read_own_json(self.folder / records.INTERRUPTED)
        # The death of its parent has srun stop the step, and this rank may save with the others before it is killed.
        told_to_stop = self.stop_asked_at is not None and not self.orphaned
        if self.orphaned:
            saved = {}
        if saved.get("signal") == "SIGTERM" and not told_to_stop:
            # Somebody killed this rank alone, and the others stopped with it.
            code, exit_code, saved = -signal.SIGTERM, 128 + signal.SIGTERM, {}
        if saved:
            state, cause = "interrupted", "saved its work when told to stop"
            if saved["signal"] == "SIGUSR2":
                records.requeue_file(self.folder.parent).touch()
        elif code != 0 or told_to_stop:  # A script may answer a cancellation with status 0.
            self._claim_first_to_end()
            if told_to_stop:
                state, cause = "stopped", "told to stop"
            else:
                state, cause = "failed", cause or self._cause(code)
        used = resource.getrusage(resource.RUSAGE_CHILDREN)
        totals = {
            "cpu_seconds": round(used.ru_utime + used.ru_stime, 2),
            "peak_memory_mib": round(used.ru_maxrss / 1024),
        }
        self._record(state=state, exit_code=exit_code, cause=cause, ended=time.time(), **totals)
        if state == "failed":
            line = f"hpcflow: worker {self.rank} failed: {cause} (see {self.folder / records.STDERR})\n"
            sys.stderr.write(line)
        return 0 if saved else exit_code  # Or srun would stop the ranks that are still leaving.

    def _claim_first_to_end(self) -> None:
        """Nodes' clocks differ, so the file system decides which rank ended badly first."""
        with contextlib.suppress(OSError), self.first_to_end.open("x") as file:
            file.write(f"{self.rank}\n")

    def _cause(self, code: int) -> str:
        if self.orphaned:
            return "the process that started it was killed"
        if code < 0:
            return "killed by " + next((s.name for s in signal.Signals if s == -code), f"signal {-code}")
        lines = records.last_lines(self.folder / records.STDERR, 20).splitlines()
        unindented = [line for line in lines if not line[0].isspace()]
        return unindented[-1][:500] if unindented else f"exit status {code}"

    def _record(self, **changes: Any) -> None:
        self.status.update(self.sampler.figures if self.sampler else {})
        self.status.update(changes, updated=time.time())
        try:
            records.write_json(self.folder / records.STATUS, self.status)
        except OSError as failure:  # A full disk must not cost a run that could still finish.
            with contextlib.suppress(OSError):
                os.write(2, f"hpcflow: worker {self.rank} cannot write its status: {failure}\n".encode())


def _versions() -> Dict[str, str]:
    wanted = ("tensorflow", "tensorflow-cpu", "tensorflow-gpu", "keras", "horovod", "mpi4py")
    found = {name: version for name, version in packages.installed().items() if name in wanted}
    return dict(found, python=platform.python_version())


def _step_out_of_reach() -> None:
    """When a rank dies by a signal, mpiexec kills every other's process group, and with it all last words.

    So the process that it started stays behind as a decoy, and supervising goes on in a session of its own.
    """
    supervisor = os.fork()
    if supervisor == 0:
        os.setsid()
        return

    def forward(received: int, _: Any) -> None:
        with contextlib.suppress(ProcessLookupError):
            os.kill(supervisor, received)

    for number in (signal.SIGTERM, signal.SIGINT, signal.SIGUSR1):
        signal.signal(number, forward)
    signal.signal(signal.SIGUSR2, signal.SIG_IGN)
    status = os.waitpid(supervisor, 0)[1]
    os._exit(128 + os.WTERMSIG(status) if os.WIFSIGNALED(status) else os.WEXITSTATUS(status))


if __name__ == "__main__":
    if placement.launcher() in ("mpich", "openmpi"):
        _step_out_of_reach()
    exit_status = Supervisor(Path(os.environ["HPCFLOW_ATTEMPT"]), sys.argv[1:]).run()
    # Python drops its handlers as it exits, and news of another rank's end would then fail a job that has succeeded.
    for late in (signal.SIGUSR1, signal.SIGUSR2):
        signal.signal(late, signal.SIG_IGN)
    sys.exit(exit_status)
