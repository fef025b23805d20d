"""python -m benchmarks.footprint prints the counts of docs/explanation/large-jobs.md. It needs strace."""

import re
from pathlib import Path
from tempfile import TemporaryDirectory

import hpcflow
from benchmarks.measuring import HPCFLOW, output
from hpcflow.sandbox.cluster import sandbox

SHORT = ["--model", "softmax", "--epochs", "2"]


def on_disk(folder: Path, workers: int) -> dict[str, int]:
    run = hpcflow.render("mnist", SHORT, cluster="local", workers_per_node=workers, out=folder / f"run{workers}").path
    environment, log = hpcflow.create_environment(cluster="local"), folder / "trace"
    output("bash", "setup.sh", cwd=run)
    output("strace", "-f", "--seccomp-bpf", "-y", "-e", "trace=%file", "-o", log, "bash", "job.txt", cwd=run)
    paths = [Path(base, name) for base, name in re.findall(r'\((?:\w+<(.*?)>, )?"(.*?)"', log.read_text())]
    return {
        "files and folders written": sum(1 for _ in (run / "attempt_1").rglob("*")),
        "calls by path in the run folder": sum(path.is_relative_to(run) for path in paths),
        "calls by path in the environment": sum(path.is_relative_to(environment) for path in paths),
    }


def to_the_controller(folder: Path, nodes: int) -> dict[str, int]:
    with sandbox("owens") as variables:
        output("sdiag", "--reset", variables=variables)
        words = ["run", "mnist", "--nodes", nodes, "--wait", "--out", folder / f"job{nodes}", "--", *SHORT]
        output(*HPCFLOW, *words, variables=variables)
        said = output("sdiag", variables=variables)
    return {name: int(count) for name, count in re.findall(r"([A-Z_]{9,})\s*\(\s*\d+\) count:(\d+)", said)}


with TemporaryDirectory() as _folder:
    for _count in on_disk, to_the_controller:
        for _size in 1, 2:
            print(_count.__name__, _size, _count(Path(_folder), _size), flush=True)
