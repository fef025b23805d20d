import json
from pathlib import Path

import numpy as np
import pytest

from hpcflow import worker
from hpcflow.results.sources import numbers
from hpcflow.worker import logbook


@pytest.fixture(autouse=True)
def in_a_run(monkeypatch, tmp_path):
    monkeypatch.setenv("HPCFLOW_OUTPUT_DIR", str(tmp_path))
    monkeypatch.setattr(logbook, "_warned", set())


def logged():
    return [numbers(json.loads(line)) for line in Path("metrics.jsonl").read_text().splitlines()]


def test_what_is_no_number_is_named_once_and_the_rest_is_recorded(capsys):
    for _ in range(2):
        worker.log(epoch=float("nan"), loss=np.array([0.5]), val_loss=None, tag="a", all=np.ones(3), huge=10**400)
    assert logged() == [{"loss": 0.5}] * 2
    said = capsys.readouterr().err
    assert [said.count(f"warning: {name} is") for name in ("epoch", "val_loss", "tag", "all", "huge")] == [1] * 5


def test_a_dict_and_a_metric_named_time_are_recorded(capsys):
    worker.log({"train/loss": 0.5}, 7, epoch=2.0, time=1.5)
    assert logged() == [{"train/loss": 0.5, "epoch": 2, "time": 1.5}]
    assert "a value without a name" in capsys.readouterr().err


def test_a_full_disk_does_not_end_the_training(capsys):
    Path("metrics.jsonl").symlink_to("/dev/full")
    worker.log(loss=1)
    assert "No space left on device" in capsys.readouterr().err
