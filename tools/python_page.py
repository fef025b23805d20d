"""Writes docs/reference/python.md from the public API's own signatures and docstrings."""

import dataclasses
import inspect
import re
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

from markdown_pieces import paragraphs, table

import hpcflow
from hpcflow import worker
from hpcflow.options import RESOURCES

PAGE = Path(__file__).resolve().parent.parent / "docs" / "reference" / "python.md"
_HEAD = """
This page lists the whole public API. Everything else inside the `hpcflow` package can change in any release. For
examples, see [Use hpcflow from Python](../how-to/use-python.md). `tools/python_page.py` generates this page from the
code.

hpcflow reports every error as an `HpcflowError`. It sends warnings and notes to the logger named `hpcflow`.
"""
_COMMON = {
    "workload": 'What to run: the name of a built-in workload, the path of your file, `"-m MODULE"` or '
    '`"--exec PROGRAM"`.',
    "args": "A list of arguments for your script or the workload.",
    "run, runs": "A `Run`, a `Sweep`, the path of its folder or a job id. The default is the latest run.",
    "cluster": "The name of a cluster, or the path of a site file.",
    "out": "The run folder to create. The default is a new folder in `hpcflow-runs`.",
    "after": "Start only after this run or sweep has completed successfully.",
    "wait": "Whether to wait until the job ends. By default, hpcflow waits only for a local job.",
    "**options": "The [job options](commands.md#job-options) of the same command, with underscores: "
    "`gpus_per_node=2`. Give a list for an option that you can repeat.",
    "**resources": f"New values for any of these job options: {', '.join(f'`{name}`' for name in RESOURCES)}.",
}
# Each name has the page that says more about it, if there is one.
_GROUPS: dict[str, dict[str, str | None]] = {
    "Start a job": {
        "run": "how-to/submit-a-job.md",
        "render": None,
        "sweep": "how-to/sweep-settings.md",
        "map": "how-to/process-many-inputs.md",
        "scale": "how-to/measure-scaling.md",
    },
    "Follow a job and read its results": {
        "open_run": None,
        "list_runs": None,
        "Run": "reference/summary.md",
        "Sweep": "reference/summary.md",
        "rerun": "how-to/fetch-and-clean-up.md",
        "report": "how-to/view-results.md",
        "fetch": "how-to/fetch-and-clean-up.md",
    },
    "Find a problem": {
        "why": "how-to/find-why-a-job-failed.md",
        "check_cuda": "reference/check-cuda.md",
        "lint": "reference/lint-rules.md",
        "shell": None,
    },
    "Set up a cluster": {
        "discover_site": "how-to/add-your-cluster.md",
        "check_site": None,
        "doctor": "reference/doctor.md",
    },
    "Manage packages, data and disk space": {
        "create_environment": None,
        "make_tfrecords": "reference/image-data.md",
        "container": "how-to/build-a-container.md",
        "clean": "how-to/fetch-and-clean-up.md",
    },
    "Results and errors": dict.fromkeys(
        ["DryRun", "Diagnosis", "CudaReport", "DoctorReport", "Finding", "HpcflowError"]
    ),
}
_WORKER = """
Your training script can call these functions after `from hpcflow import worker`. hpcflow copies this module into every
run folder, so you do not install hpcflow in the environment of the workers.
"""


def _signature(name: str, function: Callable[..., Any]) -> str:
    """Without annotations, most of which name private aliases."""
    parameters = [one for one in inspect.signature(function).parameters.values() if one.name != "self"]
    plain = inspect.Signature([one.replace(annotation=one.empty) for one in parameters])
    return f"`{name}{plain}`".replace("'", '"')


def _docstring(thing: object) -> Iterator[str]:
    """Its prose, and then a table of its parameters or attributes."""
    prose, *section = re.split(r"\n\n(Parameter|Attribute)s\n-+\n", inspect.getdoc(thing) or "")
    yield paragraphs(re.sub(r"\bdocs/(\S+\.md)", r"[\1](../\1)", prose))
    if section:
        rows = re.findall(r"(?m)^(\w+)\n((?: .*\n?)+)", section[1])
        yield table((section[0].lower(), "meaning"), [(f"`{name}`", text) for name, text in rows])
    elif dataclasses.is_dataclass(thing):
        names = [field.name for field in dataclasses.fields(thing)]
        names += [name for name, member in vars(thing).items() if isinstance(member, property)]
        yield paragraphs(f"Its attributes are {', '.join(f'`{name}`' for name in names if name[0] != '_')}.")


def _members(kind: type) -> Iterator[str]:
    for name, member in inspect.getmembers(kind):
        if not name.startswith("_"):
            path = f"{kind.__name__}.{name}"
            yield f"#### {_signature(path, member) if callable(member) else f'`{path}`'}"
            if member is getattr(hpcflow.Run, name, None) and kind is not hpcflow.Run:
                yield f"The same as `Run.{name}`, for all points together."
            else:
                yield from _docstring(member)


def _section(name: str, thing: Any, more: str | None = None) -> Iterator[str]:
    yield f"### `{name}`"
    if not inspect.isclass(thing):
        yield _signature(name, thing)
    yield from _docstring(thing)
    if more:
        yield f"Read more in [the {'how-to guide' if more.startswith('how-to') else 'reference'}](../{more})."
    if thing in (hpcflow.Run, hpcflow.Sweep):
        yield from _members(thing)


def page() -> str:
    common = [(", ".join(f"`{name}`" for name in names.split(", ")), text) for names, text in _COMMON.items()]
    parts = ["# Python API", paragraphs(_HEAD), "## Common parameters"]
    parts += ["These parameters have the same meaning in every function, unless its own table says otherwise."]
    parts += [table(("parameter", "meaning"), common)]
    for title, names in _GROUPS.items():
        parts.append(f"## {title}")
        for name, more in names.items():
            parts += _section(f"hpcflow.{name}", getattr(hpcflow, name), more)
    parts += ["## Inside a training script", paragraphs(_WORKER)]
    for name in worker.__all__:
        parts += _section(f"worker.{name}", getattr(worker, name))
    return "\n\n".join(parts) + "\n"


if __name__ == "__main__":
    PAGE.write_text(page(), encoding="utf-8")
