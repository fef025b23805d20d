"""TensorBoard as a job of OVHcloud's, beside the runs that are there."""

import hashlib
import re
import time
from datetime import timedelta

from hpcflow.board.address import Board
from hpcflow.findings import InputError
from hpcflow.options import Options
from hpcflow.places.schedulers.ovh import Service
from hpcflow.places.transports.bucket import area_of
from hpcflow.runs.folder import RunFolder
from hpcflow.sites.schema import Site
from hpcflow.slurm.times import parse_time


def serve(folders: list[RunFolder], auth: bool, site: Site, options: Options) -> Board:
    if any(folder.plan.scheduler != site.scheduler or not folder.latest()[0] for folder in folders):
        message = f"{site.title} can serve TensorBoard only for runs that are there"
        raise InputError("tensorboard", message, "leave out --cluster to serve it here")
    limit = parse_time(options.time) if options.time else site.defaults.time
    areas = {re.sub(r"[^\w.-]", "-", folder.path.name, flags=re.ASCII): area_of(folder) for folder in folders}
    # The same command within the same ten minutes is the same job, in case a reply was lost.
    job_id = f"board-{hashlib.sha256(repr((areas, auth, limit, time.time() // 600)).encode()).hexdigest()[:12]}"
    theirs, url = Service(folders[0].plan).start_board(job_id, areas, auth, limit // timedelta(minutes=1))
    return Board(url, None, f"ovhai job stop {theirs}")
