"""The public functions. docs/python.md is the guide."""

import logging
import os
from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any, Literal, Self

from hpcflow.analysis import examining
from hpcflow.analysis.outcome import outcome
from hpcflow.backends import backend_of
from hpcflow.compat.combination import as_typed
from hpcflow.compat.on_site import check_site
from hpcflow.compat.report import CudaReport, check_versions
from hpcflow.findings import Finding, HpcflowError, InputError, warning
from hpcflow.planning import workloads
from hpcflow.planning.defaults import with_defaults
from hpcflow.planning.request import Request
from hpcflow.planning.resolve import resolve
from hpcflow.planning.resources import probe_options
from hpcflow.runs import creating, finding
from hpcflow.runs.folder import RunFolder
from hpcflow.sites.loading import load_site
from hpcflow.slurm import commands

if TYPE_CHECKING:
    import pandas

__all__ = ["CudaReport", "Finding", "HpcflowError", "Run", "check_cuda", "open_run", "render", "run"]

_log = logging.getLogger("hpcflow")
PathLike = str | os.PathLike[str]


class Run:
    """A run folder. Every answer is read from it afresh."""

    def __init__(self, path: PathLike) -> None:
        self._folder = RunFolder(Path(path).absolute())

    def __repr__(self) -> str:
        return f"Run({str(self.path)!r})"

    @property
    def path(self) -> Path:
        return self._folder.path

    @property
    def job_id(self) -> str | None:
        return self._folder.latest()[0]

    @property
    def state(self) -> str:
        """not_submitted, pending, running, completed, failed or cancelled."""
        return outcome(self._folder).state

    def wait(self, timeout: float | None = None, *, progress: bool = False) -> Self:
        """Block until the run has finished, well or badly. Raises TimeoutError after `timeout` seconds."""
        from hpcflow.analysis.following import follow

        follow(self._folder, timeout, progress)
        return self

    def cancel(self) -> None:
        """Stop the run. Does nothing if it has finished."""
        result = outcome(self._folder)
        if result.job_id and not result.finished:
            backend_of(self._folder).cancel(self._folder, result.job_id)
            self._folder.record_cancellation(result.job_id)

    def summary(self, by: Literal["worker", "epoch", "run"] = "worker") -> "pandas.DataFrame":
        from hpcflow.analysis.summary import summary

        return summary([self._folder], by)


def open_run(run: PathLike | None = None) -> Run:
    """Reopen a run by its folder or job id. Left out, it is the latest."""
    return Run(finding.find(run).path)


def render(workload: str, args: Sequence[object] = (), *, out: PathLike | None = None, **options: Any) -> Run:
    """Write a run folder and do no more. `options` are the command's flags, with underscores."""
    return Run(_write(_request(workload, args, options), out, starts_here=False).path)


def run(
    workload: PathLike,
    args: Sequence[object] = (),
    *,
    out: PathLike | None = None,
    wait: bool | None = None,
    **options: Any,
) -> Run:
    """Plan, check and submit a workload, or submit an existing run folder again.

    Unless `wait` says otherwise, a local run is waited for and a cluster's is not.
    """
    workload = os.fspath(workload)
    folder = RunFolder(Path(os.path.expanduser(workload)).absolute())
    if workloads.is_built_in(workload) or not folder.exists():
        request = _request(workload, args, options)
        folder, via = _write(request, out, starts_here=True), request.via or "submitit"
    else:
        _check_restart(folder, {"args": args, "out": out, **options})
        via = "sbatch"
    job_id = backend_of(folder).submit(folder, via)
    local = folder.plan.scheduler == "local"
    _log.info("%s %s", "Started" if local else f"Submitted job {job_id} through {via}:", folder.shell_path)
    started = Run(folder.path)
    if local if wait is None else wait:
        try:
            started.wait()
        except KeyboardInterrupt:
            if local:
                started.cancel()
            raise
    return started


def check_cuda(
    *,
    cluster: PathLike | None = None,
    tensorflow: str | None = None,
    cuda: str | None = None,
    cudnn: str | None = None,
    driver: str | None = None,
    gpu: str | None = None,
    python: PathLike | None = None,
    horovod: str | None = None,
    keras: str | None = None,
    probe: bool = False,
    account: str | None = None,
    partition: str | None = None,
) -> CudaReport:
    """Will TensorFlow use the GPU: with these versions, on this cluster or, given neither, on this machine?

    Give versions as text, since the number 2.10 is 2.1.
    """
    given = {name: value for name, value in locals().items() if value not in (None, False, "")}
    if numeric := [name for name, value in given.items() if isinstance(value, float)]:
        raise InputError(numeric[0], f"{numeric[0]} is a number, and 2.10 would be read as 2.1", "give it as text")
    typed = {name: str(value) for name, value in given.items() if name != "probe" and str(value).strip()}
    if probe:
        return _probe(typed)
    if account or partition:
        raise InputError("usage", "--account and --partition are for the job of --probe", "add --probe")
    if "cluster" in typed:
        site = load_site(typed.pop("cluster"))
        if site.scheduler != "local" or typed:
            return check_site(site, as_typed(typed))
    interpreter = typed.get("python", "")
    if (
        os.path.isabs(interpreter)
        or interpreter.startswith((".", "~"))
        or (os.sep in interpreter and os.path.isfile(interpreter))
    ):
        if len(typed) > 1:
            raise InputError(
                "usage", "--python names a program to examine, so no versions can be given", "leave them out"
            )
    elif typed:
        return check_versions(as_typed(typed))
    return examining.examine_here(interpreter or None, load_site(with_defaults({}).cluster))


def _probe(options: dict[str, str]) -> CudaReport:
    if extra := sorted(set(options) - {"cluster", "tensorflow", "cuda", "account", "partition"}):
        raise InputError("usage", f"--probe finds out --{extra[0]} for itself", "leave it out")
    defaults = with_defaults(options)
    site = load_site(defaults.cluster)
    started = run("probe", wait=False, force=True, **options, **probe_options(site, defaults.partition))
    try:
        started.wait(progress=_log.isEnabledFor(logging.INFO))
    except KeyboardInterrupt:
        started.cancel()
        raise
    report = examining.judge_probe(outcome(RunFolder(started.path)), site)
    return CudaReport(report.findings, report.details | {"run": str(started.path)})


def _request(workload: str, args: Sequence[object], options: dict[str, Any]) -> Request:
    if isinstance(args, str):
        raise InputError("workload", "args is one string", 'pass a list, such as ["--epochs", "2"]')
    arguments = workloads.checked_arguments(workload, [str(word) for word in args])
    return Request(workload=workload, arguments=arguments, **dict(with_defaults(options)))


def _write(request: Request, out: PathLike | None, starts_here: bool) -> RunFolder:
    plan = resolve(request, load_site(request.cluster))
    findings = list(plan.findings)
    try:
        workloads.check_inputs(request.workload, request.arguments)
    except InputError as failure:
        if plan.scheduler == "local" or (starts_here and commands.available()):
            raise
        findings.append(warning("data", failure.finding.message, "see that it is there on the cluster"))
    folder = creating.create(plan, None if out is None else Path(out))
    _tell(findings)
    return folder


def _check_restart(folder: RunFolder, given: dict[str, Any]) -> None:
    if changes := [name.replace("_", "-") for name, value in given.items() if value]:
        message = f"{folder.shell_path} is planned already, so it takes no {', '.join(changes)}"
        raise InputError("run", message, "leave that out, and edit its job.txt instead")
    creating.check_path(folder.plan, folder.path)
    job_id = folder.latest()[0]
    if job_id and backend_of(folder).state(folder, job_id).phase != "unknown" and not outcome(folder).finished:
        raise InputError("run", f"{folder.shell_path} is still under way as job {job_id}", "wait for it, or cancel it")


def _tell(findings: Iterable[Finding]) -> None:
    for found in findings:
        _log.log(logging.INFO if found.severity == "note" else logging.WARNING, "%s", found)
