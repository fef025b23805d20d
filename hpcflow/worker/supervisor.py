"""Runs one rank's command, keeps its output, and records how it ended.

    python -m hpcflow.worker.supervisor COMMAND...

It never initialises MPI: a step may do that once, and that belongs to the training process.
"""

import contextlib
import errno
import functools
import json
import os
import platform
import resource
import signal
import subprocess
import sys
import time
from pathlib import Path
from typing import IO, Any, Dict, List, Optional, Tuple

from hpcflow.worker import engines, probe
from hpcflow.worker.format import manifest, processes, records
from hpcflow.worker.format.problem import Problem
from hpcflow.worker.probe import packages
from hpcflow.worker.supervision import (
    accelerator,
    decoy,
    gpu_libraries,
    interruption,
    joining,
    news,
    placement,
    tuning,
    variables,
    watchdog,
)
from hpcflow.worker.supervision.complaint import last_complaint
from hpcflow.worker.supervision.orders import Orders
from hpcflow.worker.supervision.traces import Traces
from hpcflow.worker.supervision.usage import Sampler


class Supervisor:
    def __init__(self, attempt: Path, command: List[str]) -> None:
        self.command, self.attempt = command, attempt
        self.rank = placement.rank()
        self.folder = records.worker_folder(attempt, self.rank)
        self.orders = Orders(self.folder)
        self.sampler: Optional[Sampler] = None
        self.stalled: Optional[str] = None
        self.not_joined: Optional[Problem] = None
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
        processes.adopt_orphans()
        self.folder.mkdir(exist_ok=True)
        os.environ["HPCFLOW_RUN_DIR"] = str(self.folder.resolve().parents[1])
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
        # Being stopped wakes a hung process, and would hide that it hung.
        self.sampler = Sampler(child.pid, self.folder, lambda: self.orders.ending or child.returncode is not None)
        self.sampler.start()
        with (self.folder / records.STDOUT).open("rb") as output:
            self._watch(child, output)
        processes.end_descendants()
        if self.not_joined:
            with contextlib.suppress(OSError), (self.folder / records.STDERR).open("a") as errors:
                errors.write(f"{self.not_joined}\n")
            return self._finish(1, f"error: {self.not_joined.message}")
        if child.returncode == -signal.SIGTERM and not self.orders.ending:
            time.sleep(0.3)  # When a whole step is stopped, the child's signal may arrive before ours.
        return self._finish(child.returncode)

    def _examine(self) -> None:
        try:
            if placement.planned_gpus_per_node():
                os.environ.update(gpu_libraries.variables(self.attempt.parent))
            records.write_json(self.folder / records.PROBE, dict(probe.observe(), accelerator=accelerator.probe()))
            if self.rank == 0:
                records.write_json(self.attempt / manifest.PACKAGES, packages.as_requirements())
        except Exception as failure:  # No oddity of a node's should cost a job that has waited hours for it.
            sys.stderr.write(f"hpcflow: worker {self.rank} could not examine its node: {failure!r}\n")

    def _start(self) -> "subprocess.Popen[bytes]":
        environment = dict(
            tuning.tuned(os.environ), HPCFLOW_OUTPUT_DIR=str(self.folder.resolve()), PYTHONUNBUFFERED="1"
        )
        environment.update(variables.expanded(environment), **accelerator.variables(self.folder))
        environment.update(self.orders.news.open())
        if not placement.share():
            met = engines.chosen().meet(self.attempt, self._told_to_stop)
            # The user may have chosen the port, for a firewall's sake.
            environment.update({name: met[name] for name in met if not (name == "MASTER_PORT" and name in environment)})
        prepare = functools.partial(processes.prepare_child, tuning.own_cores())
        with (self.folder / records.STDOUT).open("ab") as out, (self.folder / records.STDERR).open("ab") as err:
            # PMI2 hands each task an open descriptor; closing it leaves every rank alone in a world of one.
            return subprocess.Popen(
                self.command, stdout=out, stderr=err, env=environment, close_fds=False, preexec_fn=prepare
            )

    def _told_to_stop(self) -> bool:
        self.orders.read_files()
        return self.orders.ending or self.orders.news.has(news.FIRST_TO_END)

    def _watch(self, child: "subprocess.Popen[bytes]", output: IO[bytes]) -> None:
        only_starts_it = {"hpcflow.worker.program", "hpcflow.worker.notebook"} & set(self.command[:3])
        traces, limit = Traces(child.pid, self.folder, bool(only_starts_it)), watchdog.limit_seconds()
        guard = watchdog.Watchdog(self.folder, limit) if limit else None
        start = joining.Timer(self.folder)
        while child.returncode is None:
            traces.look()
            with contextlib.suppress(subprocess.TimeoutExpired):
                child.wait(timeout=0.25)
            with contextlib.suppress(OSError):
                if self.rank == 0:
                    sys.stdout.buffer.writelines(iter(lambda: os.read(output.fileno(), 2**16), b""))
                    sys.stdout.flush()
            if self._has_news():
                self._record()
                traces.collect_logs()
            if child.returncode is None:
                processes.reap(but=child.pid)
                if guard and not self.orders.ending:
                    self._end_if_stalled(guard.verdict(traces.logs, bool(self.status.get("frozen"))))
                if not (self.not_joined or self.orders.ending):
                    self.not_joined = start.verdict(self.orders.news.informed)
                if self.not_joined:
                    child.kill()
                self.orders.read_files()
                self.orders.heed_peers()
                self.orders.pass_on(child)
        traces.collect_logs()
        traces.remove_shared_memory()

    def _has_news(self) -> bool:
        """`status` should not have to wait for the heartbeat to name a rank that is frozen or has left."""
        figures, age = self.sampler.figures if self.sampler else {}, time.time() - self.status["updated"]
        changed = any(bool(figures.get(name)) != bool(self.status.get(name)) for name in ("frozen", "left_at"))
        return bool(changed or age > (5 if figures.get("frozen") else records.HEARTBEAT_SECONDS))

    def _end_if_stalled(self, verdict: Optional[str]) -> None:
        if verdict:
            self.stalled = verdict
            with contextlib.suppress(OSError), records.replacing(self.attempt / records.STALLED) as file:
                file.write(f"{verdict}\n".encode())
            with contextlib.suppress(OSError):
                (self.attempt / records.STOP).touch()
            self.orders.stop()

    def _finish(self, code: int, cause: Optional[str] = None) -> int:
        self.orders.read_files(now=True)
        state, code, cause = self._ending(code, cause)
        if state in ("stopped", "failed"):
            records.claim_first_to_end(self.attempt, self.rank)
        else:
            self.orders.note_finished()
        used = resource.getrusage(resource.RUSAGE_CHILDREN)
        totals = {
            "cpu_seconds": round(used.ru_utime + used.ru_stime, 2),
            "peak_memory_mib": round(used.ru_maxrss / 1024),
        }
        self._record(state=state, exit_code=processes.exit_status(code), cause=cause, ended=time.time(), **totals)
        if state == "failed":
            self._say(f"failed: {cause} (see {self.folder / records.STDERR})")
        elif state == "completed" and self.orders.answers_warning:
            self._say(
                "ended after Slurm warned it of the time limit, so hpcflow counts it as completed. "
                "If it stopped before its work was done, use --resumable"
            )
        if state == "interrupted" and not self.stalled:
            return 0  # Or srun would stop the ranks that are still leaving.
        return processes.exit_status(code) or int(bool(self.stalled))

    def _ending(self, code: int, cause: Optional[str]) -> Tuple[str, int, Optional[str]]:
        """The rank's state, its command's return code, and the cause."""
        orders, saved = self.orders, records.read_own_json(self.folder / records.INTERRUPTED)
        # The death of its parent has srun stop the step, and this rank may save with the others before it is killed.
        told_to_stop = orders.stop_asked_at is not None and not orders.orphaned
        # `should_stop` leaves its note before the script saves, which may then crash.
        if orders.orphaned or (code < 0 and not told_to_stop and saved.get("saved") is False):
            saved = {}
        if saved.get("signal") == "SIGTERM" and not told_to_stop:
            # Somebody killed this rank alone, and the others stopped with it.
            code, saved = -signal.SIGTERM, {}
        if saved:
            if saved["signal"] == "SIGUSR2" or orders.warned_at:
                self._ask_for_requeue()
            return "interrupted", code, "saved its work when told to stop"
        if orders.ended_for_requeue or (interruption.resumable() and orders.answers_warning and self._left(code)):
            self._ask_for_requeue()
            return "interrupted", code, "stopped before its time limit, to be started again"
        with contextlib.suppress(OSError):
            (self.folder / records.INTERRUPTED).unlink()
        if told_to_stop:  # A script may answer a cancellation with status 0.
            return "stopped", code, "told to stop"
        return ("failed", code, cause or self._cause(code)) if code else ("completed", code, None)

    def _left(self, code: int) -> bool:
        """Whether the command chose to end, with any status."""
        return code >= 0 and "Traceback (most recent" not in records.last_lines(self.folder / records.STDERR, 50)

    def _ask_for_requeue(self) -> None:
        with contextlib.suppress(OSError):
            if not (self.folder / records.INTERRUPTED).exists():
                records.write_json(self.folder / records.INTERRUPTED, {"signal": "SIGUSR2"})
            records.requeue_file(self.attempt).touch()

    def _cause(self, code: int) -> str:
        if self.orders.orphaned:
            return "the process that started it was killed"
        if code < 0:
            return "killed by " + next((s.name for s in signal.Signals if s == -code), f"signal {-code}")
        return last_complaint(self.folder / records.STDERR) or f"exit status {code}"

    def _record(self, **changes: Any) -> None:
        self.status.update(self.sampler.figures if self.sampler else {})
        self.status.update(changes, updated=time.time())
        try:
            records.write_json(self.folder / records.STATUS, self.status)
        except OSError as failure:  # A full disk must not cost a run that could still finish.
            if failure.errno in (errno.ENOSPC, errno.EDQUOT):
                self.status["disk_full"] = True
            try:  # The block that the file has already is still ours.
                with (self.folder / records.STATUS).open("r+") as file:
                    file.write(json.dumps(self.status))
                    file.truncate()
            except OSError:
                self._say(f"cannot write its status: {failure}")

    def _say(self, message: str) -> None:
        with contextlib.suppress(OSError):
            os.write(2, f"hpcflow: worker {self.rank} {message}\n".encode(errors="replace"))


def _versions() -> Dict[str, str]:
    wanted = ("tensorflow", "tensorflow-cpu", "tensorflow-gpu", "keras", "horovod", "mpi4py")
    found = {name: version for name, version in packages.installed().items() if name in wanted}
    return dict(found, python=platform.python_version())


def main(command: List[str]) -> int:
    attempt = Path(os.environ["HPCFLOW_ATTEMPT"])
    if sys.path[0] == os.getcwd():  # The run folder has no packages, and each search of it costs every rank.
        del sys.path[0]
    if placement.launcher() in ("mpich", "openmpi"):
        decoy.step_out_of_reach(attempt)
    exit_status = Supervisor(attempt, command).run()
    # Python drops its handlers as it exits, and news of another rank's end would then fail a job that has succeeded.
    for late in (signal.SIGUSR1, signal.SIGUSR2):
        signal.signal(late, signal.SIG_IGN)
    return exit_status


if __name__ == "__main__":
    sys.exit(main(sys.argv[1:]))
