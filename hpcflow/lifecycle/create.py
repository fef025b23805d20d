"""Plans -> the folder of a run, a sweep or a scaling study."""

import logging
from dataclasses import dataclass
from pathlib import Path

from hpcflow import places
from hpcflow.findings import InputError
from hpcflow.lifecycle.prepare import Prepared, tell
from hpcflow.options import is_one_line
from hpcflow.planning.job_script import scripts
from hpcflow.planning.plan import Plan
from hpcflow.runs import writer
from hpcflow.runs.folder import DEFAULT_PARENT, RunFolder
from hpcflow.runs.lookup import Found
from hpcflow.runs.mirror import mirror_of
from hpcflow.runs.sweep import SweepFolder
from hpcflow.worker.format import records


class OneRun:
    via = None

    def write(self, path: Path, prepared: Prepared) -> Found:
        write_plan(RunFolder(path), prepared.plans[0])
        return RunFolder(path)


@dataclass(frozen=True)
class Group:
    """The plans of a sweep or a study, each in a point's folder."""

    kind: type[SweepFolder]
    parallel: int
    via = "sbatch"  # whatever was asked for

    def write(self, path: Path, prepared: Prepared) -> Found:
        sweep = self.kind(path)
        for index, plan in enumerate(prepared.plans):
            write_plan(new_point(sweep, index), plan)
        write_sweep_script(sweep, prepared.plans[0], len(prepared.plans), self.parallel)
        sweep.record(len(prepared.plans), self.parallel)
        return sweep


Layout = OneRun | Group
ONE_RUN = OneRun()


def create(prepared: Prepared, out: Path | None, layout: Layout = ONE_RUN) -> Found:
    """Whole or not at all."""
    plan, target = prepared.plans[0], (out or DEFAULT_PARENT).expanduser().absolute()
    check_path(plan, target)
    with writer.new_folder(target, None if out else plan.job_name) as path:
        writer.copy_shared(RunFolder(path), prepared.code, prepared.local_packages)
        found = layout.write(path, prepared)
    tell(prepared.findings)
    return found


def write_plan(folder: RunFolder, plan: Plan) -> None:
    writer.write_plan(folder, plan, scripts(plan, places.scheduler_named(plan.scheduler)))


def new_point(sweep: SweepFolder, index: int) -> RunFolder:
    """Its folder, with links to the sweep's runtime and any code, which must be there already."""
    point = sweep.point(index)
    point.path.mkdir()
    for shared in (point.runtime, point.code):
        if (sweep.path / shared.name).exists():
            shared.symlink_to(Path("..", shared.name))
    return point


def write_sweep_script(sweep: SweepFolder, plan: Plan, points: int, parallel: int) -> None:
    text = places.scheduler_named(plan.scheduler).sweep_script(plan, points, parallel, sweep.alike)
    with records.replacing(sweep.job_script) as file:
        file.write(text.encode())


def renew_runtime(folder: RunFolder) -> None:
    """Before its scripts are written anew."""
    if writer.renew_runtime(folder):
        logging.getLogger("hpcflow").info("Updated runtime/ to this version of hpcflow. The old one is kept beside it.")
        if mirror := mirror_of(folder):
            mirror.update(renewed=True)


def check_path(plan: Plan, path: Path) -> None:
    if not is_one_line(str(path)):
        raise InputError("run", f"the path {str(path)!r} contains a control character", "choose another --out")
    places.scheduler_named(plan.scheduler).check_path(path)
