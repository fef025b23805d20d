"""A pool under real MPI."""

import csv
import json
import os
import shutil
import signal
from pathlib import Path

import pytest
from support import eventually, finish, job_of, record

import hpcflow

FUNCTION = """
import os, sys, time
print("loaded")

def process(path):
    text = open(path).read()
    with open("calls", "a") as file:
        file.write(os.path.basename(path) + "\\n")
    if text == "crash":
        os.abort()
    time.sleep(float(text))
    return {"size": len(text), "worker": sys.argv[1:], "said": "=1+1"}
"""


def inputs(**contents):
    Path("in").mkdir(exist_ok=True)
    for name, text in contents.items():
        Path("in", name).write_text(str(text))
    Path("work.py").write_text(FUNCTION)


def calls():
    return sorted(Path("calls").read_text().split()) if Path("calls").exists() else []


@pytest.mark.full
def test_a_pool_of_ten_labels_each_image_once_though_one_is_corrupt_and_a_worker_is_killed(owens, tuned):
    photos = Path(shutil.copytree(tuned.parent / "photos", "photos"))
    corrupt = photos / "trouser/trouser-1.JPG"
    corrupt.write_bytes(corrupt.read_bytes()[:200])
    before = {path: path.read_bytes() for path in photos.glob("*/*")}
    words = ["--model", tuned, "--inputs", photos, "--workers", "10", "--nodes", "2", "--out", "run", "--wait"]
    process = owens.start("hpcflow", "map", "label", *words)
    eventually(lambda: len(list(Path().glob("run/labelled/*/*/[!.]*"))) >= 50, 600)
    busy = next(
        path.parent
        for path in Path().glob("run/*/worker_*/items.jsonl")
        if '"running"' in path.read_text().splitlines()[-1]
    )
    os.kill(json.loads((busy / "training.json").read_text())["hand_pid"], signal.SIGKILL)
    assert "Items: 99 done, 1 failed" in finish(process).stdout

    rows = owens.summary("run", "item")
    assert [row["input"] for row in rows if row["state"] != "done"] == ["trouser/trouser-1.JPG"]
    done = [
        line
        for path in Path().glob("run/*/*/items.jsonl")
        for line in path.read_text().splitlines()
        if '"done"' in line
    ]
    assert len(done) == len(list(Path().glob("run/labelled/*/*/[!.]*"))) == 99
    assert all(Path("run/labelled", row["label"], row["input"]).exists() for row in rows if row["label"])
    assert sum(row["label"] == row["input"].split("/")[0] for row in rows) >= 95
    assert {path: path.read_bytes() for path in photos.glob("*/*")} == before
    header = Path("run/items.csv").read_text().splitlines()[0]
    assert header == "input,label,confidence,state,worker,seconds,time,error"


def test_work_goes_to_whoever_is_free_and_a_rerun_does_only_what_is_left(laptop):
    inputs(a="crash", b="oops", **{f"n{index}": 0.05 for index in range(10)})
    words = ["hpcflow", "map", "work.py", "--inputs", "in", "--workers", "2", "--", "x"]
    result = laptop(*words)
    assert "2 input(s) failed, such as 'a': the process died twice on this input, with SIGABRT" in result.stderr
    assert "] failed: b -> ValueError" in result.stderr
    Path("calls").unlink()
    inputs(a=0, b=0, new=0)
    laptop(*words)
    assert calls() == ["a", "b", "new"]
    frame = hpcflow.open_run().summary("item")
    assert (frame["state"].tolist(), frame.loc[0, "result_worker"]) == (["done"] * 13, ["x"])
    assert next(csv.DictReader((hpcflow.open_run().path / "items.csv").read_text().splitlines()))["said"] == "'=1+1"


def test_a_slow_input_holds_up_only_its_own_worker(laptop):
    Path("list.txt").write_bytes("\ufeffslow\r\n\r\n".encode() + b"".join(b"%d\r\n" % index for index in range(20)))
    Path("work.py").write_text(
        "import os, time\ndef label(name):\n    open(f'did-{name}', 'x')\n"
        "    while name == 'slow' and not os.path.exists('did-19'): time.sleep(0.05)\n    return name"
    )
    frame = hpcflow.map("work.py", inputs="list.txt", workers=2).summary("item")
    assert sorted(frame["worker"].value_counts()) == [1, 20]
    assert frame["result"].tolist() == ["slow", *map(str, range(20))]


@pytest.mark.parametrize("how", ["killed", "warned"])
@pytest.mark.full
def test_a_pool_that_is_stopped_half_way_finishes_the_rest(owens, how):
    inputs(**{f"n{index:02}": 0.2 for index in range(40)})
    process = owens.start("hpcflow", "map", "work.py", "--inputs", "in", "--workers", "3", "--out", "run", "--wait")
    eventually(lambda: len(calls()) >= 12 and len(list(Path().glob("run/*/worker_*/items.jsonl"))) == 3)
    if how == "killed":
        os.kill(record("run", 1, "status.json")["pid"], signal.SIGKILL)
        finish(process, status=1)
        assert set(hpcflow.open_run("run").summary("item")["state"]) == {"done", "waiting"}
        owens("hpcflow", "resume", "run", "--wait")
    else:
        owens("scancel", "--signal=USR2", job_of("run"))
        finish(process)
    assert [row["state"] for row in owens.summary("run", "item")] == ["done"] * 40
    assert owens.summary("run", "run")[0]["attempt"] == 2
    assert len(calls()) <= 40 + 3 * (how == "killed")  # Those in hand at the time are done again.


@pytest.mark.parametrize(
    ("words", "said"),
    [
        (["work.py", "--inputs", "nowhere"], "cannot read"),
        (["work.py", "--inputs", "in", "--function", "proces"], "did you mean process?"),
        (["work.py", "--inputs", "in", "--workers", "5", "--nodes", "2"], "divided evenly over 2 nodes"),
        (["label", "--inputs", "in", "--model", "in"], "does not contain model.safetensors"),
        (["mnist", "--inputs", "in"], "use: hpcflow run mnist"),
    ],
)
def test_a_pool_that_cannot_work_is_refused(cli, words, said):
    inputs(a=0)
    result = cli("map", *words)
    assert (result.returncode, said in result.stderr) == (2, True), result.stderr
    assert not Path("hpcflow-runs").exists()


def test_a_result_too_large_to_record_fails_alone(laptop):
    Path("sizes.txt").write_text("10\n2000000\n")
    Path("work.py").write_text("def process(size): return 'x' * int(size)")
    frame = hpcflow.map("work.py", inputs="sizes.txt").summary("item")
    assert (frame["state"].tolist(), "limit of 1 MiB" in frame["error"][1]) == (["done", "failed"], True)
