"""A program written against a release keeps working. surface.json is what tools/surface.py saw of the release."""

import importlib.util
import json
import pickle
import subprocess
import sys
from pathlib import Path

import pytest
import surface

import hpcflow

RELEASED = json.loads(Path(__file__).with_name("surface.json").read_text())
# What the release's docs show after `python -m`, and what its job.txt, setup.sh and start.sh call.
PROGRAMS = [
    "hpcflow.__main__",
    *(f"hpcflow.worker.{name}" for name in ("supervisor", "script", "spawn", "workdir", "mounting", "pool.__main__")),
    *(f"hpcflow.worker.workloads.{name}.__main__" for name in ("mnist", "resnet50", "finetune", "probe")),
    *(f"hpcflow.worker.workloads.{name}.staging" for name in ("mnist", "finetune")),
    "benchmarks.__main__",
    "benchmarks.footprint",
]


def test_every_command_keeps_its_flags_and_needs_no_new_one():
    today = dict(surface.commands())
    for command, flags in RELEASED["commands"].items():
        for flag, then in flags.items():
            now = today[command][flag]
            assert now["switch"] == then["switch"], (command, flag)
            assert not now["choices"] or set(now["choices"]) >= set(then["choices"]) > set(), (command, flag)
        required = {flag for flag, now in today[command].items() if now["required"]}
        assert required <= {flag for flag, then in flags.items() if then["required"]}, command


def test_every_name_takes_the_calls_that_it_took():
    today = dict(surface.names())
    for name, then in RELEASED["names"].items():
        now = today[name]
        assert (now is None) == (then is None), name
        by_place = [one for one in then or [] if "POSITIONAL" in one[1]]
        assert (now or [])[: len(by_place)] == by_place, name
        assert all(one in now for one in then or []), name
        added = [one for one in now or [] if one not in then]
        assert all(default or kind.startswith("VAR_") for _, kind, default in added), name


@pytest.mark.parametrize("line", RELEASED["answers"])
def test_a_command_line_keeps_its_exit_status_and_json_fields(line):
    then, now = RELEASED["answers"][line], surface.answer(line)
    assert now["status"] == then["status"]
    assert set(then["fields"]) - set(now["fields"]) == set()


@pytest.mark.parametrize("program", PROGRAMS)
def test_what_was_run_with_python_m_still_can_be(program, monkeypatch):
    monkeypatch.syspath_prepend(Path(__file__).parents[2])
    assert importlib.util.find_spec(program)


def test_a_job_that_the_release_queued_through_submitit_still_finds_its_task():
    pickled = b"chpcflow.backends.submitit_task\nTask\n)\x81}Vcommand\n(Vpython\ntsb."
    assert pickle.loads(pickled).command == ("python",)


def test_a_script_imports_the_worker_as_the_docs_show():
    code = "from hpcflow import worker; import hpcflow.worker; from hpcflow.worker import log, output_dir; log(loss=1)"
    subprocess.run([sys.executable, "-c", code], check=True)


def test_no_module_hides_a_public_name():
    """Importing `hpcflow.report` would put a module in that function's place."""
    assert [name for name in hpcflow.__all__ if importlib.util.find_spec(f"hpcflow.{name}")] == []
