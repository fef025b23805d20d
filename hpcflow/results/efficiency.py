"""What a run took and what it used, and the advice that follows."""

import math
import statistics
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from datetime import timedelta
from typing import Any

from hpcflow import places
from hpcflow.lifecycle.outcome import Worker
from hpcflow.options import memory_mib
from hpcflow.planning.plan import Plan
from hpcflow.runs.folder import Attempt, RunFolder, number, read_json
from hpcflow.slurm import accounting
from hpcflow.slurm.times import format_time, in_words
from hpcflow.worker.format import records

Row = dict[str, Any]
Accounts = dict[str, list[accounting.Allocation]]
_MEANINGFUL_SECONDS = 60  # Before that, start-up outweighs everything.
_TO_USE_NCCL = {
    "MPI": "build Horovod with NCCL (`hpcflow doctor` says what is missing)",
    "gRPC": "do not set HPCFLOW_NCCL. If your script creates the strategy, choose NCCL in its communication_options",
}


@dataclass(frozen=True)
class _Held:
    """What one start of the job held."""

    seconds: float
    nodes: int
    cores: int
    gpus: int
    queue_seconds: float | None


def of_worker(worker: Worker) -> Row:
    status = worker.status
    seconds = (number(status, "ended") or number(status, "updated")) - number(status, "started")
    offered = seconds * number(status, "cores")
    return {
        "cpu_utilisation": number(status, "cpu_seconds") / offered if offered > 0 and "cpu_seconds" in status else None,
        "gpu_utilisation": status.get("gpu_utilisation"),
        "gpu_memory_mib": status.get("gpu_memory_mib"),
    }


def accounted(folders: Sequence[RunFolder]) -> Accounts:
    """With one question to each scheduler."""
    groups: dict[str, list[RunFolder]] = {}
    for folder in folders:
        groups.setdefault(folder.plan.scheduler, []).append(folder)
    each = (places.scheduler_named(name).accounts(own) for name, own in groups.items())
    return {job_id: held for accounts in each for job_id, held in accounts.items()}


def of_run(folder: RunFolder, workers: list[Worker], last: list[Row], accounts: Accounts) -> Row:
    """`last` is each worker's latest metrics. Hours, cost and waiting add up over all attempts."""
    uses, held, plan = [of_worker(worker) for worker in workers], list(_held(folder, accounts)), folder.plan

    def known(name: str) -> list[float]:
        return [use[name] for use in uses if isinstance(use[name], int | float)]

    waits = [part.queue_seconds for part in held if part.queue_seconds is not None]
    priced = held and plan.rates
    return {
        "cpu_utilisation": statistics.fmean(known("cpu_utilisation")) if known("cpu_utilisation") else None,
        "gpu_utilisation": statistics.fmean(known("gpu_utilisation")) if known("gpu_utilisation") else None,
        "gpu_memory_mib": max(known("gpu_memory_mib"), default=None),
        **_slowest(workers, last),
        "queue_seconds": sum(waits) if waits else None,
        "job_seconds": sum(part.seconds for part in held) if held else None,
        "core_hours": sum(part.seconds * part.cores for part in held) / 3600 if held else None,
        "gpu_hours": sum(part.seconds * part.gpus for part in held) / 3600 if held else None,
        "cost": sum(price(plan, one.seconds / 3600, one.nodes, one.cores, one.gpus) for one in held)
        if priced
        else None,
        "cost_unit": plan.rates.unit if priced and plan.rates else None,
    }


def _held(folder: RunFolder, accounts: Accounts) -> Iterator[_Held]:
    attempts, submission = folder.attempts(), folder.submission()
    for job_id in dict.fromkeys(attempt.job_id for attempt in attempts):
        own = [attempt for attempt in attempts if attempt.job_id == job_id]
        if listed := [one for one in accounts.get(str(job_id), []) if one.ran_in(folder.path) and one.cores]:
            for one in listed:
                gpus = one.nodes * own[0].gpus_per_node if one.gpus is None else one.gpus
                yield _Held(one.seconds, one.nodes, one.cores, gpus, one.queue_seconds)
            continue
        waiting_since = number(submission, "time") if submission.get("job_id") == job_id else 0
        for attempt in own:
            if not attempt.started:
                continue
            statuses = _statuses(attempt)
            ended = max([attempt.started, *(number(status, "updated") for status in statuses)])
            waited = max(0, attempt.started - waiting_since) if waiting_since and folder.plan.directives else None
            cores = round(sum(number(status, "cores") for status in statuses))
            yield _Held(ended - attempt.started, attempt.nodes, cores, attempt.nodes * attempt.gpus_per_node, waited)
            waiting_since = ended


def _statuses(attempt: Attempt) -> list[Row]:
    return [read_json(attempt.worker(rank) / records.STATUS) or {} for rank in range(attempt.workers or 0)]


def price(plan: Plan, hours: float, nodes: int, cores: int, gpus: int) -> float:
    rates = plan.rates
    assert rates
    whole = rates.whole_nodes_from and nodes >= rates.whole_nodes_from
    cores = max(cores, nodes * plan.node.cpus) if whole else cores
    return hours * (cores * rates.core_hour + gpus * rates.gpu_hour + nodes * rates.node_hour)


def _slowest(workers: list[Worker], last: list[Row]) -> Row:
    """How many times as long as the median worker the slowest took."""
    measures = (
        [1 / rate if (rate := number(metrics, "examples_per_second")) else 0 for metrics in last],
        [number(metrics, "epoch_seconds") for metrics in last],
        [max(0, number(w.status, "ended") - number(w.status, "started")) * (w.state == "completed") for w in workers],
    )
    times = next((times for times in measures if len(times) > 1 and min(times) > 0), None)
    return {
        "slowest_worker": times and times.index(max(times)),
        "slowest_vs_median": times and max(times) / statistics.median(times),
    }


def total(runs: list[Row]) -> Row:
    """Costs in different units do not add up."""
    units = {run["cost_unit"] for run in runs if "cost_unit" in run}
    names = ["core_hours", "gpu_hours", *["cost"] * (len(units) == 1)]
    return {name: sum(run.get(name, 0) for run in runs) for name in names} | {"cost_unit": "".join(units)}


def in_a_line(run: Row) -> str:
    """The figures of a row of the summary that has only its known values."""
    parts = [f"waited {in_words(timedelta(seconds=run['queue_seconds']))}"] if "queue_seconds" in run else []
    parts += [
        f"{amount(run[f'{kind.lower()}_hours'])} {kind}-hours"
        for kind in ("core", "GPU")
        if run.get(f"{kind.lower()}_hours")
    ]
    if "cost" in run:
        parts.append(f"about {amount(run['cost'])} {run['cost_unit']}")
    if run.get("slowest_vs_median", 0) >= 1.05:
        parts.append(f"worker {run['slowest_worker']} took {run['slowest_vs_median']:.2f} times as long as the median")
    return ", ".join(parts)


def amount(value: float) -> str:
    return f"{value:,.2f}" if value >= 0.1 else f"{value:.2g}" if value >= 1e-4 else f"{value:.4f}"


def advice(plan: Plan, run: Row) -> Iterator[str]:
    """`run` is its row of the summary."""
    if plan.gpus_per_node and "CPU" in (run["device"] or ""):
        next_step = "this is normal in the sandbox. Elsewhere, see `hpcflow why`"
        yield f"GPUs were allocated, but training was on the CPU: {next_step}"
    if run["device"] == "GPU" and (cure := _TO_USE_NCCL.get(run.get("transport") or "")):
        yield f"the GPUs exchanged gradients through host memory, by {run['transport']}, and NCCL is faster: {cure}"
    if run["state"] != "completed":
        return
    yield from _on_time(plan, number(run, "job_seconds"))
    yield from _on_memory(plan, number(run, "peak_memory_mib") * plan.workers_per_node)
    if number(run, "seconds") < _MEANINGFUL_SECONDS:
        return
    cpu, gpu = run["cpu_utilisation"], run["gpu_utilisation"]
    if gpu is not None and gpu < 0.5 and "GPU" in (run["device"] or ""):
        cure = "the input pipeline is too slow, so cache or simplify it" if (cpu or 0) > 0.8 else "try a larger batch"
        yield f"the GPUs were busy {gpu:.0%} of the time: {cure}"
    elif cpu is not None and cpu < 0.3 and not plan.gpus_per_node:
        yield from _on_idle_cores(plan, cpu)
    if number(run, "slowest_vs_median") > 1.2:
        slow = f"worker {run['slowest_worker']} took {run['slowest_vs_median']:.1f} times as long as the median"
        yield f"{slow}: check its node and its share of the data"


def _on_idle_cores(plan: Plan, busy: float) -> Iterator[str]:
    said = f"the cores were busy {busy:.0%} of the time"
    if plan.inputs or not plan.task.alone:
        yield f"{said}: try more --workers-per-node"
    elif plan.directives.get("cpus-per-task", "1") != "1":  # More workers would each train a model of their own.
        yield f"{said}: ask for fewer with --cpus-per-task"


def _on_time(plan: Plan, seconds: float) -> Iterator[str]:
    if not (plan.time_limit_minutes and seconds):
        return
    limit, used = timedelta(minutes=plan.time_limit_minutes), timedelta(seconds=seconds)
    step = 5 if used < timedelta(hours=1) else 30
    enough = timedelta(minutes=step * math.ceil(1.5 * seconds / 60 / step))
    said = f"used {in_words(used)} of {in_words(limit)}"
    if enough <= limit / 2:
        yield f"{said}: ask for {in_words(enough)} (--time {format_time(enough)}), and it may start sooner"
    elif 0.9 * limit < used <= limit and enough <= timedelta(minutes=plan.longest_minutes or 10**6):
        yield f"{said}, which is close to the limit: ask for {in_words(enough)} (--time {format_time(enough)})"


def _on_memory(plan: Plan, used_mib: float) -> Iterator[str]:
    asked = memory_mib(plan.options["mem"]) if "mem" in plan.directives and "mem" in plan.options else 0
    if asked and used_mib and not 0.3 * asked <= used_mib <= 0.9 * asked:
        enough = math.ceil(1.5 * used_mib / 1024)
        if enough * 1024 != asked:
            yield f"used about {used_mib / 1024:.1f}G of {asked / 1024:.3g}G on a node: ask for --mem {enough}G"
