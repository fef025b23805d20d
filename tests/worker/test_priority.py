"""The thread that polls MPI gives way to the training step, but only on a core that the worker has to itself."""

import os
import threading

import pytest

from hpcflow.worker.engines import priority


@pytest.mark.parametrize(("times", "lowered"), [("3000 400 9", 10), ("3000 3100 9", 0), ("0 0 0", 0), (None, 0)])
def test_only_the_new_thread_is_lowered_and_not_beside_a_busy_program(monkeypatch, tmp_path, times, lowered):
    monkeypatch.setattr(priority, "_TIMES", tmp_path / "schedstat")
    if times:
        (tmp_path / "schedstat").write_text(times)
    before, own, done = priority.threads(), os.getpriority(os.PRIO_PROCESS, 0), threading.Event()
    polling = threading.Thread(target=done.wait)
    polling.start()
    try:
        priority.lower(priority.threads() - before)
        assert os.getpriority(os.PRIO_PROCESS, polling.native_id) == min(19, own + lowered)
        assert os.getpriority(os.PRIO_PROCESS, 0) == own
    finally:
        done.set()
