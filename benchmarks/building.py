"""The rows that start from empty caches. They download several gigabytes, and take about 20 minutes."""

import contextlib
import os
import re
import shutil
import sys
from collections.abc import Iterator, Sequence
from pathlib import Path

import hpcflow
from benchmarks.measuring import HPCFLOW, Row, fresh, timed
from hpcflow.compat.recipes import Recipe
from hpcflow.runs.folder import RunFolder
from hpcflow.sites.loader import load_site
from hpcflow.worker.format.conventions import MPICH_HERE

BASELINES = Path(__file__).with_name("baselines").absolute()
PLAIN_SCRIPT = BASELINES.parents[1] / "examples" / "keras_plain.py"
ONE_PACKAGE = "tqdm"


@contextlib.contextmanager
def _empty_caches() -> Iterator[tuple[Path, dict[str, str]]]:
    """A folder that is deleted afterwards, and the variables that put every cache in it."""
    folder = fresh()
    names = ("HPCFLOW_CACHE_DIR", "XDG_CACHE_HOME", "UV_CACHE_DIR", "PIP_CACHE_DIR", "CCACHE_DIR")
    try:
        yield folder, {name: str(folder / name.lower()) for name in names}
    finally:
        shutil.rmtree(folder)


def _recipe(workload: str | Path) -> Recipe:
    """So that pip is asked for the same versions."""
    return RunFolder(hpcflow.render(workload, cluster="local", gpus_per_node=0, out=fresh() / "run").path).plan.recipe


def _by_hand(folder: Path, variables: dict[str, str], *installs: Sequence[object]) -> float:
    """Makes a venv in the folder, and calls its pip once for each list."""
    commands = [[sys.executable, "-m", "venv", folder], *([folder / "bin/pip", "install", *one] for one in installs)]
    return sum(timed(*command, variables=variables)[0] for command in commands)


def _ours(least_accuracy: float, column: str, *words: object) -> float:
    with _empty_caches() as (folder, variables):
        place = ["--cluster", "local", "--gpus-per-node", 0, "--out", folder / "run"]
        seconds, _ = timed(*HPCFLOW, "run", *words, *place, variables=variables)
        return _if_trained(seconds, hpcflow.open_run(folder / "run").summary("run")[column].iloc[0], least_accuracy)


def _if_trained(seconds: float, accuracy: float, least: float) -> float:
    if not accuracy >= least:
        raise SystemExit(f"an accuracy of {accuracy} is below {least}, so its time does not count")
    return seconds


def first_mnist(data: Path) -> Iterator[Row]:
    recipe = _recipe("mnist")

    def theirs() -> float:
        with _empty_caches() as (folder, variables):
            venv = folder / "venv"
            variables |= load_site("local").variables | recipe.horovod_variables
            variables |= {"HOROVOD_WITH_TENSORFLOW": "1", "HOROVOD_WITH_MPI": "1", "PATH": _activated(venv)}
            first, then = [*recipe.packages, *recipe.tools, *recipe.mpi4py], ["--no-build-isolation", recipe.horovod]
            building = _by_hand(venv, variables, first, then)
            script = [venv / "bin/python", BASELINES / "keras_horovod.py", data, 1]
            training, said = timed(venv / "bin/mpiexec", "-n", 2, *MPICH_HERE, *script, variables=variables)
            return _if_trained(building + training, float(said.split()[-1]), 0.98)

    yield Row(
        "empty caches to a trained two-worker `mnist`",
        lambda: _ours(0.98, "test_accuracy", "mnist", "--data", data, "--workers-per-node", 2, "--epochs", 1),
        theirs,
        "at most 0.4",
        repeats=2,
    )


def _activated(venv: Path) -> str:
    return f"{venv / 'bin'}:{os.environ['PATH']}"


def first_script(_: Path) -> Iterator[Row]:
    recipe = _recipe(PLAIN_SCRIPT)

    def theirs() -> float:
        with _empty_caches() as (folder, variables):
            building = _by_hand(folder / "venv", variables, recipe.packages)
            training, said = timed(folder / "venv/bin/python", "-B", PLAIN_SCRIPT, variables=variables)
            return _if_trained(building + training, float(re.findall(r"val_accuracy: ([\d.]+)", said)[-1]), 0.8)

    yield Row(
        "the first run of a plain Keras script",
        lambda: _ours(0.8, "val_accuracy", PLAIN_SCRIPT),
        theirs,
        "at most 0.6",
        repeats=3,
    )


def second_environment(_: Path) -> Iterator[Row]:
    yield _second("a second environment that differs by one package", "horovod", repeats=2)
    yield _second("the same, without Horovod", "none", repeats=3)


def _second(what: str, engine: str, repeats: int) -> Row:
    """The second can be measured only after the first. So whichever side is asked first measures both."""
    unread: dict[str, float] = {}

    def seconds(side: str) -> float:
        if not unread:
            with _empty_caches() as (folder, variables):
                (folder / "requirements.txt").write_text(f"{ONE_PACKAGE}\n")
                create = [*HPCFLOW, "env", "create", "--cluster", "local", "--gpus-per-node", 0, "--engine", engine]
                unread["first"] = timed(*create, variables=variables)[0]
                unread["second"] = timed(
                    *create, "--requirements", "requirements.txt", variables=variables, cwd=folder
                )[0]
        return unread.pop(side)

    return Row(what, lambda: seconds("second"), lambda: seconds("first"), "at most 0.1", repeats=repeats)
