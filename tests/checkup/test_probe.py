"""The program that the doctor's trials run."""

from pathlib import Path

import pytest
from support import record

COUNTING = """
from hpcflow.worker.engines import collectives, world
from hpcflow.worker.format import records
from hpcflow.worker.workloads.probe import __main__ as probe

engine, calls = collectives.start(world.join(), allow_cpu=True), []
compile_ = engine.compile


def counted(*what):
    compiled = compile_(*what)
    return lambda value: calls.append(value) or compiled(value)


engine.compile = counted
for name, seconds in ("patient", 600), ("hurried", 0 if engine.world.rank else 600):
    probe._ENOUGH_SECONDS, calls[:] = seconds, []
    assert probe._megabytes_per_second(engine) > 0
    records.add_training_facts(**{name: len(calls)})
"""


@pytest.mark.full
@pytest.mark.parametrize("engine", ["horovod", "tf"])
def test_all_ranks_stop_timing_a_slow_allreduce_when_one_has_had_enough(laptop, engine):
    Path("count.py").write_text(COUNTING)
    laptop("hpcflow", "run", "count.py", "--workers-per-node", "2", "--engine", engine, "--out", "run")
    facts = [record("run", rank, "training.json") for rank in (0, 1)]
    assert [(one["patient"], one["hurried"]) for one in facts] == [(6, 2)] * 2
