"""python -m benchmarks.footprint prints the counts of docs/explanation/large-jobs.md. It needs strace and root."""

import contextlib
import re
import subprocess
import sys
from pathlib import Path
from tempfile import TemporaryDirectory

from benchmarks.measuring import HPCFLOW, fresh, output
from benchmarks.shared_calls import traced_cluster

WORKERS_PER_NODE = 4
STEADY_FROM_SECONDS, STEADY_SECONDS = 60, 60  # A rank samples its use less often as it gets older.
# It needs no TensorFlow, so that many ranks fit on one machine.
SCRIPT = f"""\
import time
from hpcflow import worker

(worker.output_dir() / "up").touch()
started = time.monotonic()
while time.monotonic() < started + {STEADY_FROM_SECONDS + STEADY_SECONDS + 30} and not worker.should_stop():
    time.sleep(0.1)
worker.log(loss=0)
"""


def _empty_environment(cache: Path) -> dict[str, str]:
    environment = cache / "environments" / "empty"
    output(sys.executable, "-m", "venv", "--without-pip", environment)
    (environment / "ready").touch()
    return {"HPCFLOW_CACHE_DIR": str(cache), "HPCFLOW_ENVIRONMENT": str(environment)}


def counts(nodes: int) -> dict[str, float]:
    project, ranks = fresh(), nodes * WORKERS_PER_NODE
    (project / "loop.py").write_text(SCRIPT)
    size = ["--nodes", nodes, "--workers-per-node", WORKERS_PER_NODE, "--gpus-per-node", 0, "--partition", "nextgen"]
    with traced_cluster(nodes, trains=False) as cluster:
        variables = cluster.variables | _empty_environment(fresh())
        login = Path(variables["SLURM_CONF"]).with_name("login.pid").read_text().strip()
        sdiag = ["nsenter", "--target", login, "--net", "sdiag"]
        subprocess.run([*sdiag, "--reset"], env=variables, check=True, capture_output=True)
        words = ["run", "loop.py", "--engine", "none", *size, "--out", "run", "--wait"]
        output(*HPCFLOW, *words, variables=variables, cwd=project)
        said = subprocess.check_output(sdiag, env=variables, text=True)
        attempt = project / "run/attempt_1"
        ups = [path.stat().st_mtime for path in attempt.glob("worker_*/up")]
        start = min(ups) + STEADY_FROM_SECONDS
        if max(ups) > start:
            raise SystemExit("the ranks started too far apart. Run this on an idle machine")
        steady = sum(call.time < start + STEADY_SECONDS for call in cluster.calls(start))
    requests = {name: int(count) for name, count in re.findall(r"([A-Z_]{9,})\s*\(\s*\d+\) count:(\d+)", said)}
    return {
        "files and folders written for an attempt": sum(1 for _ in attempt.rglob("*")) - ranks,  # except each `up`
        "calls a second to the shared file system, for each rank": round(steady / STEADY_SECONDS / ranks, 2),
        "requests to the controller": sum(requests.values()),
        **requests,
    }


with TemporaryDirectory() as _folder, contextlib.chdir(_folder):
    for _nodes in 2, 8:
        print(f"{_nodes} nodes of {WORKERS_PER_NODE} workers:", counts(_nodes), flush=True)
