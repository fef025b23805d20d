"""The pandas summary, by worker, by epoch and by run. docs/summary.md describes the columns."""

import contextlib
from collections.abc import Callable, Iterable, Sequence
from typing import Any

import pandas as pd

from hpcflow.findings import InputError, choose_from
from hpcflow.lifecycle.outcome import Outcome, Worker, outcomes
from hpcflow.places.returns import Need
from hpcflow.results import efficiency
from hpcflow.results.metrics import History, history
from hpcflow.runs.folder import RunFolder, read_json
from hpcflow.worker.format import items, records, replicas

Row = dict[str, Any]

# Present even when nothing was logged, so that programs can count on them.
_USUAL_METRICS = dict.fromkeys(["epoch", "loss", "accuracy", "test_accuracy", "examples_per_second"])
_COMBINED: dict[str, Callable[[list[float]], float]] = {
    "examples_per_second": sum,
    "examples": sum,
    "epoch_seconds": max,
    "epoch": min,
}
_WHOLE_NUMBERS = ["exit_code", "epoch", "attempt", "failed_worker", "slowest_worker", "examples", "test_examples"]
_WHOLE_NUMBERS += ["peak_memory_mib", "gpu_memory_mib", "worker"]
_FRACTIONS = ["seconds", "cpu_utilisation", "gpu_utilisation", "slowest_vs_median", "queue_seconds", "job_seconds"]
_FRACTIONS += ["core_hours", "gpu_hours", "cost"]


def summary(folders: Sequence[RunFolder], by: str, results: Sequence[Outcome] | None = None) -> pd.DataFrame:
    """`results` are the folders' outcomes, for a caller that has them already."""
    results = results or outcomes(folders, Need.PRODUCTS)
    accounts = efficiency.accounted(folders) if by == "run" else {}
    tables: dict[str, Callable[[RunFolder, Outcome], list[Row]]] = {
        "worker": _by_worker,
        "epoch": _by_epoch,
        "item": _by_item,
        "run": lambda folder, result: _by_run(folder, result, accounts),
    }
    if by not in tables:
        raise InputError("summary", f"a summary cannot be by {by!r}", choose_from(by, tables))
    rows = [
        # A setting keeps its column even if a metric has the same name.
        {"run": folder.path.name, **settings, **{name: value for name, value in row.items() if name not in settings}}
        for folder, result in zip(folders, results, strict=True)
        for settings in [_settings(folder)]
        for row in tables[by](folder, result)
    ]
    frame = pd.DataFrame(rows) if rows else pd.DataFrame(columns=["run", *_USUAL_METRICS, "workers", "data"])
    for name in frame.columns.intersection([*_USUAL_METRICS, *_FRACTIONS, *_WHOLE_NUMBERS]):
        frame[name] = pd.to_numeric(frame[name], errors="coerce")
        if name in _WHOLE_NUMBERS and (frame[name].dropna() % 1 == 0).all():
            frame[name] = frame[name].astype("Int64")
    for name in {name for folder in folders for name in _settings(folder)} & set(frame.columns):
        with contextlib.suppress(ValueError):
            frame[name] = pd.to_numeric(frame[name])
    return frame


def present(frame: pd.DataFrame) -> list[Row]:
    """Its rows, without what is unknown."""
    rows = frame.astype(object).to_dict("records")
    return [{str(name): value for name, value in row.items() if not pd.isna(value)} for row in rows]


def _settings(folder: RunFolder) -> Row:
    own = {"run", "worker", "workers", "host", "device", "state", "epoch", "data", "note", "cluster", "advice"}
    own |= set(_FRACTIONS)
    return {f"--{name}" if name in own else name: text or None for name, text in (folder.plan.settings or {}).items()}


def _histories(folder: RunFolder, result: Outcome, by_epoch: bool = False) -> list[History]:
    """`by_epoch` also adds the ranks that only an earlier, larger attempt had."""
    attempts = folder.attempts() if result.attempt else []
    ranks = max([len(result.workers), *(attempt.workers or 0 for attempt in attempts if by_epoch)])
    return [history(attempts, rank, folder.plan.task.users_code, by_epoch) for rank in range(ranks)]


def _training(result: Outcome, rank: int) -> Row:
    return (read_json(result.attempt.worker(rank) / records.TRAINING) if result.attempt else None) or {}


def _by_worker(folder: RunFolder, result: Outcome) -> list[Row]:
    rows = []
    for worker, logged in zip(result.workers, _histories(folder, result), strict=True):
        training = _training(result, worker.rank)
        damage = logged.damaged_lines and f"{logged.damaged_lines} unreadable line(s) in {records.METRICS}"
        who = {
            "worker": worker.rank,
            "host": worker.status.get("host"),
            "device": training.get("device"),
            "state": worker.state,
            "exit_code": worker.status.get("exit_code"),
        }
        rest = {
            "seconds": _seconds([worker]),
            "peak_memory_mib": worker.status.get("peak_memory_mib"),
            **efficiency.of_worker(worker),
            "data": training.get("data"),
            "note": "; ".join(str(part) for part in (worker.cause, damage) if part) or None,
        }
        rows.append(_row(who, logged.last, rest))
    return rows


def _by_epoch(folder: RunFolder, result: Outcome) -> list[Row]:
    histories, data = _histories(folder, result, by_epoch=True), _training(result, 0).get("data")
    rows, apart = [], _has_drifted(result) or _trained_apart(folder, result)
    for epoch in sorted({epoch for logged in histories for epoch in logged.epochs}):
        reports = [logged.epochs[epoch] for logged in histories if epoch in logged.epochs]
        rows.append(_row({"epoch": epoch, "workers": len(reports)}, _combined(folder, reports, apart), {"data": data}))
    return rows


def _by_item(folder: RunFolder, result: Outcome) -> list[Row]:
    table = folder.plan.task.items(folder.path, over=result.finished)
    if table is None:
        raise InputError("summary", f"{folder.shell_path} is no `map`, so it has no items", "leave out --by item")
    names = items.columns_of(table)
    return [{name: row.get(name) for name in names} for row in table]


def _by_run(folder: RunFolder, result: Outcome, accounts: efficiency.Accounts) -> list[Row]:
    histories = _histories(folder, result)
    trainings = [_training(result, worker.rank) for worker in result.workers]
    what = {
        "workload": folder.plan.workload,
        "cluster": folder.plan.site,
        "job_id": result.job_id,
        "attempt": result.attempt and result.attempt.number,
        "state": result.state,
        "workers": len(result.workers),
        "device": _distinct(str(training.get("device", "")).partition(":")[0] for training in trainings),
    }
    rest = {
        "seconds": _seconds(result.workers),
        "peak_memory_mib": max(_numbers(result.workers, "peak_memory_mib"), default=None),
        **efficiency.of_run(folder, result.workers, [logged.last for logged in histories], accounts),
        "data": _distinct(str(training.get("data", "")) for training in trainings),
        "transport": _distinct(str(training.get("transport", "")) for training in trainings),
        "failed_worker": result.culprit and result.culprit.rank,
    }
    drift = replicas.drift(trainings)
    apart = bool(drift) or _trained_apart(folder, result)
    metrics = _combined(folder, [logged.last for logged in histories], apart)
    notes = [result.cause, *(result.attempt.notes if result.attempt else ())]
    if drift:
        notes.append(drift.message)
    if None in metrics.values():
        notes.append("each worker trained a model of its own, so figures that differ are shown only by worker")
    rest["note"] = "; ".join(filter(None, notes)) or None
    rest["advice"] = "; ".join(efficiency.advice(folder.plan, what | rest)) or None
    if "transport" in metrics:  # Programs have relied on a script's own figure of that name.
        del rest["transport"]
    return [_row(what, metrics, rest)]


def _row(first: Row, metrics: Row, last: Row) -> Row:
    """A metric never overwrites one of hpcflow's own columns."""
    logged = {name: value for name, value in (_USUAL_METRICS | metrics).items() if name not in {*first, *last, "run"}}
    return first | logged | last


def _trained_apart(folder: RunFolder, result: Outcome) -> bool:
    """Whether nothing joined the ranks of a user's code, neither by its source nor as it ran."""
    task = folder.plan.task
    return task.alone and task.averages and not _training(result, 0).keys() & {"transport", "nccl_built"}


def _has_drifted(result: Outcome) -> bool:
    """The other ranks' records are read only if rank 0 has recorded a digest."""
    is_checked = replicas.FACT in _training(result, 0)
    return is_checked and bool(replicas.drift([_training(result, worker.rank) for worker in result.workers]))


def _combined(folder: RunFolder, reports: list[dict[str, float]], apart: bool) -> Row:
    """Several workers' values as one: totals for counts and rates, and otherwise the mean, if it is of one model."""
    combined: Row = {}
    for name in dict.fromkeys(name for report in reports for name in report):
        values = [report[name] for report in reports if name in report]
        # Under --distribute, each worker counts the examples of the whole batch.
        if name in _COMBINED and not (_COMBINED[name] is sum and folder.plan.task.is_shared_out):
            combined[name] = _COMBINED[name](values)
        else:
            combined[name] = None if apart and len(set(values)) > 1 else sum(values) / len(values)
    return combined


def _numbers(workers: list[Worker], key: str) -> list[float]:
    return [value for worker in workers if isinstance(value := worker.status.get(key), int | float)]


def _seconds(workers: list[Worker]) -> float | None:
    started, heard = _numbers(workers, "started"), _numbers(workers, "ended") or _numbers(workers, "updated")
    return max(heard) - min(started) if started and heard else None


def _distinct(texts: Iterable[str]) -> str | None:
    return ", ".join(sorted(set(filter(None, texts)))) or None
