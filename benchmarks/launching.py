"""The rows about what hpcflow adds around a job."""

import json
import random
import re
import sys
from collections.abc import Iterator
from functools import partial
from pathlib import Path

import hpcflow
from benchmarks.measuring import HPCFLOW, Row, fresh, output, timed
from hpcflow.sandbox.cluster import sandbox

ROOT = Path(__file__).absolute().parents[1]
SUBMITIT = """
import submitit
executor = submitit.SlurmExecutor("logs")
executor.update_parameters(time=5, partition="debug", wckey=None)
executor.submit(print, "hello")
"""
# A minute of one core's time, so that whatever takes the core from it shows.
BUSY = "import time\nwhile time.process_time() < 60:\n    sum(range(10**5))"


def _seconds(*command: object, variables: dict[str, str] | None = None, cwd: Path | None = None) -> float:
    return timed(*command, variables=variables, cwd=cwd)[0]


def start_up(_: Path) -> Iterator[Row]:
    finished = ROOT / "tests" / "release" / "format_1" / "run"
    commands = {
        "--help": lambda: [],
        "check-cuda": lambda: ["--tensorflow", "2.13", "--cuda", "11.8"],
        "render": lambda: ["mnist", "--cluster", "owens", "--out", fresh()],
        "lint": lambda: [finished / "job.txt"],
        "status": lambda: [finished],
    }
    for name, words in commands.items():
        ours = partial(lambda name, words: _seconds(*HPCFLOW, name, *words()), name, words)
        ours()  # Writes the bytecode, as installing does.
        yield Row(f"`{name}`", ours, partial(_seconds, sys.executable, "-c", "import pandas"), "at most 1", repeats=9)


def submitting(_: Path) -> Iterator[Row]:
    with sandbox("owens") as variables:
        output("scontrol", "update", "PartitionName=debug", "State=DOWN", variables=variables)  # Nothing is to start.
        Path("train.py").touch()
        ours = partial(_seconds, *HPCFLOW, "run", "train.py", "--gpus-per-node", 0, "-p", "debug", variables=variables)
        theirs = partial(_seconds, sys.executable, "-c", SUBMITIT, variables=variables)
        yield Row("`run`, until Slurm has the job", ours, theirs, "none", repeats=7)


def supervising(_: Path) -> Iterator[Row]:
    with sandbox("owens") as variables:
        script, python = fresh() / "busy.py", hpcflow.create_environment(cluster="local") / "bin" / "python"
        script.write_text(BUSY)
        run = hpcflow.render(script, cluster="owens", gpus_per_node=0, out=fresh())
        inside = {"HPCFLOW_LAUNCHER": "srun", "HPCFLOW_WORKERS": "1", "HPCFLOW_NODE_GPUS": "0", "PYTHONPATH": "runtime"}
        supervised = [python, "-m", "hpcflow.worker.supervisor", python, "-m", "hpcflow.worker.script", "code/busy.py"]

        def under_srun(*command: object) -> float:
            attempt = run.path / f"attempt_{len(list(run.path.glob('attempt_*'))) + 1}"
            attempt.mkdir()
            return _seconds(
                "srun", *command, variables=variables | inside | {"HPCFLOW_ATTEMPT": attempt.name}, cwd=run.path
            )

        ours, bare = partial(under_srun, *supervised), partial(under_srun, python, script)
        yield Row("a one-minute script under the supervisor", ours, bare, "at most 1.02", repeats=3)


def pool(_: Path) -> Iterator[Row]:
    folder, draw = fresh(), random.Random(0)
    lengths = [draw.expovariate(1 / 0.05) for _ in range(1000)]
    (folder / "list.txt").write_text("\n".join(map(str, lengths)))
    (folder / "work.py").write_text("import time\ndef process(text):\n    time.sleep(float(text))")

    def ours() -> float:
        frame = hpcflow.map(folder / "work.py", inputs=folder / "list.txt", workers=4, out=fresh()).summary("item")
        return float(frame["time"].max() - (frame["time"] - frame["seconds"]).min())

    yield Row("`map`, 1,000 items on four workers", ours, lambda: sum(lengths) / 4, "at most 1.1", repeats=3)


SUMMARISE = "import hpcflow, pandas, time; t = time.monotonic(); hpcflow.open_run('.').summary()"
READ_JSON = (
    "import glob, pandas, time; t = time.monotonic();"
    "pandas.concat([pandas.read_json(name, lines=True) for name in glob.glob('attempt_1/*/metrics.jsonl')])"
)


def summary(_: Path) -> Iterator[Row]:
    def made(records: int) -> Path:
        run = hpcflow.render("mnist", workers_per_node=1024, out=fresh()).path
        names, draw = ("loss", "accuracy", "examples_per_second", "time"), random.Random(0)
        lines = (json.dumps({"epoch": n + 1} | {name: draw.random() for name in names}) for n in range(records))
        (run / "metrics.jsonl").write_text("\n".join(lines) + "\n")
        for worker in (run / "attempt_1" / f"worker_{rank}" for rank in range(1024)):
            worker.mkdir(parents=True)
            (worker / "status.json").write_text('{"state": "completed"}')
            (worker / "metrics.jsonl").hardlink_to(run / "metrics.jsonl")
        return run

    def seconds(code: str, run: Path) -> float:
        return float(output(sys.executable, "-c", f"{code}; print(time.monotonic() - t)", cwd=run))

    def mebibytes(run: Path) -> float:
        said = output(sys.executable, "-c", f"{SUMMARISE}; print(open('/proc/self/status').read())", cwd=run)
        return int(re.findall(r"VmHWM:\s+(\d+)", said)[0]) / 1024

    small, large = made(1000), made(10_000)
    ours = partial(seconds, SUMMARISE, small)
    yield Row("`summary` of 1,024 workers x 1,000 records", ours, partial(seconds, READ_JSON, small), "at most 0.33")
    yield Row("the same with ten times the records", partial(seconds, SUMMARISE, large), ours, "at most 10", repeats=3)
    yield Row(
        "its peak memory with ten times the records",
        partial(mebibytes, large),
        partial(mebibytes, small),
        "1",
        "MiB",
        repeats=3,
    )


def diagnosis(_: Path) -> Iterator[Row]:
    def seconds(mebibytes: int) -> float:
        log = fresh() / "job.out"
        lines = "".join(
            f"[1,{n % 8}]<stdout>:step {n} loss 0.{n}\nI gpu_device.cc:1] NUMA node {n}\n" for n in range(20_000)
        )
        with log.open("wb") as file:
            file.writelines([lines.encode()[: 2**20]] * mebibytes)
        taken = _seconds(*HPCFLOW, "why", log)
        log.unlink()
        return taken

    yield Row(
        "`why` on 1 GiB, against a quarter of it", partial(seconds, 1024), partial(seconds, 256), "at most 4", repeats=3
    )
