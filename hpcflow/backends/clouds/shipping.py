"""What goes up. Data is stored under its digest, so only changes are sent, and nothing is replaced or deleted."""

import hashlib
import logging
import os
import socket
import subprocess
import sys
from pathlib import Path

from hpcflow.backends.clouds.provider import Job, Provider
from hpcflow.backends.setup import cache_folder
from hpcflow.findings import HpcflowError, refusing
from hpcflow.planning.plan import Plan
from hpcflow.runs.folder import RunFolder
from hpcflow.runs.mirror import Mirror
from hpcflow.scripts import render
from hpcflow.worker.format import image_files, items, records
from hpcflow.worker.format.parser import located

_log = logging.getLogger("hpcflow")


def _sources(plan: Plan) -> dict[str, str]:
    """Each mount with its path here. Downloads are among them, as the container may have no internet."""
    staged = plan.task.downloads_to(plan.arguments)
    return plan.mounts | ({f"{records.CACHE}/{staged}": str(cache_folder() / staged)} if staged else {})


def _area_of(source: str) -> str:
    return f"data/{hashlib.sha256(os.fsencode(f'{socket.gethostname()}:{source}')).hexdigest()[:12]}"


def data_areas(plan: Plan) -> dict[str, str]:
    return {_area_of(source): source for source in _sources(plan).values()}


def _all_inputs(plan: Plan) -> list[str]:
    with refusing("data"):
        return items.listed(located(plan.mounts["inputs"]), only_images=plan.function is None)


@refusing("run")
def left_to_do(folder: RunFolder) -> list[str]:
    known = items.latest(folder.path)
    return [name for name in _all_inputs(folder.plan) if known.get(name, {}).get("state") != "done"]


def upload(folder: RunFolder, job: Job, provider: Provider) -> None:
    plan, mirror, links = folder.plan, Mirror(folder.path), dict[str, str]()
    _stage(plan)
    for mount, source in _sources(plan).items():
        area, files = _area_of(source), _files_of(mount, located(source))
        digests = {name: _digest(path) for name, path in files.items()}
        there = provider.stored(area)
        new = {digest: files[name] for name, digest in digests.items() if digest not in there}
        _log.info("Uploading %d of the %d files of %s.", len(new), len(files), source)
        # A provider may refuse to mount an area that has nothing in it.
        provider.upload(area, new or ({} if there else {_digest(folder.plan_file): folder.plan_file}))
        links |= {str(Path(mount, name)): f"{area}/{digest}" for name, digest in digests.items()}
    records.write_json(folder.path / records.LINKS, links)
    with records.replacing(folder.path / "start.sh") as file:
        file.write(render.cloud_start(plan).encode())
    names = ["job.txt", "setup.sh", "plan.json", "start.sh", records.LINKS]
    if plan.inputs:
        records.write_json(folder.path / items.INPUTS, {"inputs": _all_inputs(plan)})
        records.write_json(folder.path / items.TODO, {"inputs": left_to_do(folder)})
        names.append(items.TODO)
    paths = [folder.path / name for name in names]
    if not mirror["uploaded"] or mirror["renewed"]:
        paths += [path for top in (folder.runtime, folder.code) for path in top.rglob("*") if path.is_file()]
    provider.upload(job.area, {str(path.relative_to(folder.path)): path for path in paths})
    mirror.update(uploaded=True, renewed=False)


def _stage(plan: Plan) -> None:
    if plan.task.downloads_to(plan.arguments):
        command = [sys.executable, *plan.task.staging(plan.arguments)]
        variables = os.environ | {"HPCFLOW_CACHE_DIR": str(cache_folder())}
        if subprocess.run(command, env=variables, stdin=subprocess.DEVNULL, stdout=2).returncode:
            raise HpcflowError("setup", "what the workload needs could not be fetched, so nothing was submitted")


def _files_of(mount: str, source: Path) -> dict[str, Path]:
    from hpcflow.worker.format import model_files

    with refusing("data"):
        if mount in ("model", "weights"):  # Not the whole run that it may be in.
            weights = model_files.find(source)
            wanted = {model_files.WEIGHTS: weights, model_files.CONFIG: weights.with_name(model_files.CONFIG)}
            return {name: path for name, path in wanted.items() if path.exists()}
        if source.is_file():
            return {"": source}
        return {str(path.relative_to(source)): path for path in image_files.files_in(source)}


def _digest(path: Path) -> str:
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()
