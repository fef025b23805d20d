"""The summary, by worker, by epoch, by item and by run. docs/reference/summary.md describes the columns."""

from collections.abc import Callable, Iterable, Iterator, Sequence

from hpcflow.findings import InputError, choose_from
from hpcflow.lifecycle.outcome import Worker
from hpcflow.results import efficiency, sources
from hpcflow.results.metrics import Divergence, Metrics
from hpcflow.results.reading import Gaps
from hpcflow.results.table import Line, Row, Table, not_finite
from hpcflow.worker.format import items, records

_NO_EPOCH = Line(
    {"run": None}, {}, dict.fromkeys(["epoch", "workers"]), {}, dict.fromkeys(["data", "diverged", "not_finite"])
)


def summary(runs: Sequence[Metrics], by: str) -> Table:
    accounts = efficiency.accounted([run.folder for run in runs]) if by == "run" else {}
    tables: dict[str, Callable[[Metrics], Iterable[Line]]] = {
        "worker": _by_worker,
        "epoch": _by_epoch,
        "item": _by_item,
        "run": lambda run: [_by_run(run, accounts)],
    }
    if by not in tables:
        raise InputError("summary", f"a summary cannot have a row for each {by!r}", choose_from(by, tables))
    return Table(
        [line for run in runs for line in tables[by](run)],
        _NO_EPOCH if by == "epoch" else None,
        has_metrics=by != "item",
    )


def line_of(run: Metrics, before: Row, figures: Row, after: Row, diverged: bool | None) -> Line:
    """`diverged` is None where the figures are no metrics."""
    settings = {name: text or None for name, text in (run.folder.plan.settings or {}).items()}
    marks = {} if diverged is None else {"diverged": diverged, "not_finite": not_finite(figures)}
    return Line({"run": run.folder.path.name}, settings, before, figures, after | marks)


def _by_worker(run: Metrics) -> Iterator[Line]:
    for worker, history, training in zip(run.result.workers, run.workers, run.trainings, strict=True):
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
            "note": joined(worker.cause, diverged(history.divergence), *_of_gaps(history.gaps)),
        }
        yield line_of(run, who, history.last, rest, bool(history.divergence))


def _by_epoch(run: Metrics) -> Iterator[Line]:
    epochs, rest = run.epochs(), {"data": run.trainings[0].get("data")}
    for epoch in epochs:
        which = {"training": epoch.training} if epochs[-1].training > 1 else {}
        figures = {name: value for name, value in epoch.figures.items() if name != "epoch"}
        yield line_of(run, which | {"epoch": epoch.number, "workers": epoch.workers}, figures, rest, epoch.diverged)


def _by_item(run: Metrics) -> Iterator[Line]:
    table = run.folder.plan.task.items(run.folder.path, over=run.result.finished)
    if table is None:
        message = f"{run.folder.shell_path} was not started by `hpcflow map`, so it has no items"
        raise InputError("summary", message, "leave out --by item")
    for row in table:
        results = {name: value for name, value in row.items() if name not in ("input", *items.COLUMNS)}
        yield line_of(run, {"input": row["input"]}, results, {name: row[name] for name in items.COLUMNS}, None)


def _by_run(run: Metrics, accounts: efficiency.Accounts) -> Line:
    folder, result, trainings = run.folder, run.result, run.trainings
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
        **efficiency.of_run(folder, result.workers, [history.last for history in run.workers], accounts),
        "data": _distinct(str(training.get("data", "")) for training in trainings),
        "transport": _distinct(str(training.get("transport", "")) for training in trainings),
        "failed_worker": result.culprit and result.culprit.rank,
        "note": joined(result.cause, *(result.attempt.notes if result.attempt else ()), *notes_on(run)),
    }
    rest["advice"] = joined(*efficiency.advice(folder.plan, what | rest))
    return line_of(run, what, run.last, rest, bool(run.divergence))


def notes_on(run: Metrics) -> Iterator[str]:
    """What a reader of its figures has to know."""
    if run.divergence:
        yield str(diverged(run.divergence))
    if run.drift:
        yield run.drift.message
    if None in run.last.values():
        yield "each worker trained a model of its own, so metrics that differ are shown only with --by worker"
    gaps = [history.gaps for history in run.workers]
    damaged, too_many = sum(one.damaged_lines for one in gaps), any(one.too_many_names for one in gaps)
    yield from _of_gaps(Gaps(damaged, too_many, any(one.untold_bars for one in gaps)))


def diverged(divergence: Divergence | None) -> str | None:
    return f"the training diverged: {divergence}" if divergence else None


def _of_gaps(gaps: Gaps) -> Iterator[str]:
    if gaps.damaged_lines:
        yield f"{gaps.damaged_lines} unreadable line(s) in {records.METRICS}"
    if gaps.too_many_names:
        yield f"only the first {sources.MOST_NAMES} names of printed metrics are kept"
    if gaps.untold_bars:
        yield (
            "hpcflow cannot tell whether the metrics named bar1_, bar2_ and so on come from fit(epochs=1) or from "
            "evaluate, because Keras prints the same progress bar for both. Metrics named test_ may repeat the last of "
            "these bars. To choose the names, record the metrics with worker.log"
        )


def joined(*parts: object) -> str | None:
    return "; ".join(str(part) for part in parts if part) or None


def _numbers(workers: list[Worker], key: str) -> list[float]:
    return [value for worker in workers if isinstance(value := worker.status.get(key), int | float)]


def _seconds(workers: list[Worker]) -> float | None:
    started, heard = _numbers(workers, "started"), _numbers(workers, "ended") or _numbers(workers, "updated")
    return max(heard) - min(started) if started and heard else None


def _distinct(texts: Iterable[str]) -> str | None:
    return ", ".join(sorted(set(filter(None, texts)))) or None
