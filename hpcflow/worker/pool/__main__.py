"""One rank of a pool: python -m hpcflow.worker.pool INPUTS FUNCTION ARGUMENT..."""

import contextlib
import json
import os
import select
import signal
import subprocess
import sys
import time
from pathlib import Path
from typing import List, Optional

from hpcflow.worker import engines
from hpcflow.worker.engines import world
from hpcflow.worker.format import items, processes, records
from hpcflow.worker.format.items import Record
from hpcflow.worker.format.parser import located
from hpcflow.worker.pool import dispatch
from hpcflow.worker.supervision import interruption, placement

_TRIES = 2  # for an input under which the process dies


class Child:
    def __init__(self, words: List[str], dealer: dispatch.Dealer) -> None:
        (read_tasks, write_tasks), (read_answers, write_answers) = os.pipe(), os.pipe()
        command = [sys.executable, "-m", "hpcflow.worker.pool.child", str(read_tasks), str(write_answers), *words]
        self.process = subprocess.Popen(
            command, pass_fds=[read_tasks, write_answers], preexec_fn=processes.prepare_child
        )
        os.close(read_tasks)
        os.close(write_answers)
        self._tasks, self._answers, self._dealer = os.fdopen(write_tasks, "wb", 0), os.fdopen(read_answers), dealer
        records.add_training_facts(hand_pid=self.process.pid)
        if self._answer() is None:  # It could not load the function, and has said why.
            code = self.process.wait()
            sys.exit(128 - code if code < 0 else code or 1)

    def work(self, name: str, where: str) -> Optional[Record]:
        """None if it died."""
        with contextlib.suppress(BrokenPipeError):
            self._tasks.write(json.dumps([name, where]).encode() + b"\n")
        return self._answer()

    def _answer(self) -> Optional[Record]:
        while not select.select([self._answers], [], [], dispatch.PAUSE_SECONDS if self._dealer.attend() else None)[0]:
            pass
        line = self._answers.readline()
        return dict(json.loads(line)) if line.endswith("\n") else None

    def close(self) -> int:
        self._tasks.close()
        self._answers.close()
        return self.process.wait()


class Rank:
    def __init__(self, source: Path, words: List[str]) -> None:
        self._source, self._words, self._run = source.absolute(), words, records.run_folder()
        self._listener = interruption.Listener()
        self._child: Optional[Child] = None
        self._reported, self._total = 0, 0

    def run(self) -> None:
        dealer, done, finished = self._dealer(), 0, None
        if placement.share() is None:
            self._child = Child(self._words, dealer)  # Before it asks for work, so that none waits for a model to load.
        started, name = time.monotonic(), dealer.next(None)
        while name not in (None, dispatch.STOP):
            finished = self._work(str(name), dealer)
            done += 1
            name = dealer.next(finished)
        if done:
            rate = done / (time.monotonic() - started)
            records.append_metrics(records.output_folder(), {"examples": done, "examples_per_second": rate})
        if self._child:
            self._child.close()
        if placement.share() is None and not isinstance(dealer, dispatch.Spoke):
            items.write_frame(self._run)
        if name == dispatch.STOP:
            self._listener.leave()

    def _dealer(self) -> dispatch.Dealer:
        share = placement.share()
        if share is None and engines.chosen().USES_MPI:
            world.join()
            from mpi4py import MPI

            if placement.rank():
                return dispatch.Spoke(MPI.COMM_WORLD)
            return dispatch.Hub(MPI.COMM_WORLD, self._left(0, 1), self._report, lambda: self._listener.heard)
        mine = self._left(*(share or (placement.rank(), placement.planned_workers())))
        return dispatch.Shares(mine, self._report, lambda: self._listener.heard)

    def _left(self, rank: int, size: int) -> List[str]:
        told = items.stored(self._run / items.TODO)
        if told is not None:
            left = told[rank::size]
            self._total = len(left)
            return left
        names, known = items.listed(self._source, only_images=":" not in self._words[0]), items.latest(self._run)
        if rank == 0:
            records.write_json(self._run / items.INPUTS, {"inputs": names})
        left = [name for name in names[rank::size] if known.get(name, {}).get("state") != "done"]
        self._total = len(left)
        print(f"{len(left):,} to do, of {len(names):,} inputs")
        return left

    def _work(self, name: str, dealer: dispatch.Dealer) -> Record:
        where = str(self._source / name) if self._source.is_dir() else name
        self._record(name, {"state": "running"})
        for _ in range(_TRIES):
            self._child = self._child or Child(self._words, dealer)
            answer = self._child.work(name, where)
            if answer:
                return self._record(name, answer)
            code, self._child = self._child.close(), None
            time.sleep(0.3)  # When a whole step is stopped, its signal may arrive before ours.
            if self._listener.heard == "SIGTERM":
                return self._record(name, {"state": "waiting"})
        how = signal.Signals(-code).name if code < 0 else f"status {code}"
        return self._record(name, {"state": "failed", "error": f"the process died twice on this input, with {how}"})

    def _record(self, name: str, fields: Record) -> Record:
        record = dict(fields, input=name, worker=placement.rank(), time=time.time())
        with (records.output_folder() / items.ITEMS).open("a") as file:
            file.write(json.dumps(record) + "\n")
        return record

    def _report(self, record: Record) -> None:
        self._reported += 1
        said = record.get("error") or record.get("result", {}).get("label")
        line = f"[{self._reported}/{self._total}] {record['state']}: {record['input']}{f' -> {said}' if said else ''}"
        print(f"{line} (worker {record['worker']})".encode("utf-8", "backslashreplace").decode())


if __name__ == "__main__":
    with world.leaving_at_once_on_failure():
        Rank(located(sys.argv[1]), sys.argv[2:]).run()
