"""What .ci/gpu runs. It needs only the worker package, so hpcflow need not be installed."""

import ctypes
import importlib.util
import os
import signal
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator
from datetime import date
from pathlib import Path
from typing import Any, NamedTuple, Optional

from hpcflow.worker.format import programs, records
from hpcflow.worker.probe import libraries, packages

DEADLINE = time.monotonic() + 9 * 60
LONGEST_JOB_SECONDS = 150
Facts = list[dict[str, Any]]


class Row(NamedTuple):
    check: str
    passed: Optional[bool]  # noqa: UP045 - None is "not run". Python 3.9 evaluates this.
    seen: str


def job(ranks: int, engine: str, *program: str) -> tuple[Facts, str]:
    """Runs it under hpcflow's supervisors. Returns each rank's status and facts, and why it failed, if it did."""
    seconds = min(LONGEST_JOB_SECONDS, DEADLINE - time.monotonic())
    if seconds < 20:
        return [], "the ten minutes were up"
    with tempfile.TemporaryDirectory() as name:
        attempt = Path(name, "attempt_1")
        attempt.mkdir()
        cards = os.environ.get("CUDA_VISIBLE_DEVICES", ",".join(map(str, range(ranks))))
        settings = {"ATTEMPT": attempt, "LAUNCHER": "spawn", "ENGINE": engine, "WORKERS": ranks, "NODE_GPUS": ranks}
        variables = {**os.environ, "CUDA_VISIBLE_DEVICES": cards} | {
            f"HPCFLOW_{k}": str(v) for k, v in settings.items()
        }
        variables["PATH"] = f"{Path(sys.executable).parent}:{variables['PATH']}"  # for its mpiexec
        python = [sys.executable, "-m"]
        command = [*python, "hpcflow.worker.spawn", str(ranks), *python, "hpcflow.worker.supervisor", sys.executable]
        with subprocess.Popen(
            [*command, *program], env=variables, stdout=sys.stderr, start_new_session=True
        ) as process:
            try:
                process.wait(seconds)
            except subprocess.TimeoutExpired:
                return [], f"it did not end in {seconds:.0f} seconds"
            finally:
                if process.returncode is None:
                    os.killpg(process.pid, signal.SIGKILL)
        folders = [records.worker_folder(attempt, rank) for rank in range(ranks)]
        facts = [
            {**records.read_own_json(f / records.STATUS), **records.read_own_json(f / records.TRAINING)}
            for f in folders
        ]
    causes = [str(one.get("cause")) for one in facts if one.get("state") != "completed"]
    return ([], causes[0]) if causes else (facts, "")


def of_the_machine(cards: Facts) -> Iterator[Row]:
    found = libraries.found_by(None)
    for name in ("libcuda.so.1", "libnvidia-ml.so.1"):
        try:
            ctypes.CDLL(name)
        except OSError:
            yield Row(f"the probe agrees with the loader on {name}", name not in found, "it does not load")
        else:
            agrees = name in found and found[name]["path"] in Path("/proc/self/maps").read_text()
            yield Row(f"the probe agrees with the loader on {name}", agrees, "it loads")
    check = "the table of GPUs agrees with nvidia-smi"
    if sys.version_info < (3, 11) or not cards[0]["capability"]:
        yield Row(check, None, "it takes Python 3.11, and a driver that tells the compute capability")
        return
    from hpcflow.compat import gpus

    agrees = all(str(gpus.identify(card["name"]).capability) == card["capability"] for card in cards)
    yield Row(check, agrees, f"compute capability {cards[0]['capability']}")


def of_a_framework(name: str, ranks: int) -> Iterator[Row]:
    title = f"{name} {packages.installed().get(name, '')}".strip()
    if not importlib.util.find_spec(name):
        yield Row(name, None, "it is not installed")
        return
    facts, failure = job(ranks, "tf", str(Path(__file__).with_name("gpu_load.py")), name)
    right = bool(facts) and all(one["on_gpu"] and one["right"] for one in facts)
    on_cpu = "it ran on the CPU" if any(not one["on_gpu"] for one in facts) else ""
    yield Row(f"{title}: a convolution is right on each rank's card", right, failure or on_cpu or f"{ranks} rank(s)")
    if facts:
        busy, memory = (min(one.get(key) or 0 for one in facts) for key in ("gpu_utilisation", "gpu_memory_mib"))
        yield Row(
            f"{title}: the supervisor sees the card at work", busy > 0 and memory > 0, f"{busy:.0%} busy, {memory} MiB"
        )
        yield Row(f"{title}: the warning reaches a busy rank", all(one["warned"] for one in facts), "")


def of_an_engine(engine: str, ranks: int) -> Iterator[Row]:
    needed = ["tensorflow", *["horovod", "mpi4py"] * (engine == "horovod")]
    check = f"{engine} engine: the probe's allreduce is right, by NCCL"
    if missing := [name for name in needed if not importlib.util.find_spec(name)]:
        yield Row(check, None, f"{missing[0]} is not installed")
    elif ranks < 2:
        yield Row(check, None, "it takes two GPUs")
    else:
        facts, failure = job(ranks, engine, "-m", "hpcflow.worker.workloads.probe")
        right = all(all(one["checks"].values()) and one.get("transport") == "NCCL" for one in facts)
        seen = failure or f"{facts[0].get('transport')}, {facts[0]['allreduce_mb_per_second']:,.0f} MB/s"
        yield Row(check, bool(facts) and right and len({one["device"] for one in facts}) == ranks, seen)


def main() -> int:
    smi = programs.nvidia_smi() or {"gpus": [], "complaint": "there is no nvidia-smi"}
    if not (cards := smi["gpus"]):
        print(
            f"error: this needs an NVIDIA GPU: {smi['complaint']}\n  fix: run it on a machine that has one",
            file=sys.stderr,
        )
        return 3
    shown = os.environ.get("CUDA_VISIBLE_DEVICES")
    ranks = min(2, len(cards) if shown is None else len(shown.split(",")))
    rows = list(of_the_machine(cards))
    rows += [row for name in ("tensorflow", "jax", "torch") for row in of_a_framework(name, ranks)]
    rows += [row for engine in ("tf", "horovod") for row in of_an_engine(engine, ranks)]
    pretend = cards[0]["name"].startswith("Pretend")
    words = {True: "passed", False: "FAILED", None: "not run"} | (
        {True: "pretend", False: "pretend"} if pretend else {}
    )
    print(f"{len(cards)} x {cards[0]['name']}, driver {cards[0]['driver']}, {date.today()}\n")
    print("| check | result | seen |\n|---|---|---|")
    for row in rows:
        print(f"| {row.check} | {words[row.passed]} | {' '.join(row.seen.replace('|', '/').split())} |")
    computed = any("convolution" in row.check for row in rows)
    return 3 if pretend else 1 if any(row.passed is False for row in rows) else 0 if computed else 3


if __name__ == "__main__":
    sys.exit(main())
