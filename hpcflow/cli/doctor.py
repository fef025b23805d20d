import dataclasses
import json as json_module
import textwrap
from pathlib import Path
from typing import Annotated

from cyclopts import Parameter

from hpcflow.api.doctor import doctor
from hpcflow.findings import shell_path

_ANSWERS = {
    True: ("Yes: jobs of two nodes work", 0),
    False: ("No: jobs will fail", 1),
    None: ("Cannot tell of every rung, but none failed", 3),
}


def command(
    *,
    cluster: str | None = None,
    out: Path | None = None,
    account: Annotated[str | None, Parameter(alias="-A")] = None,
    partition: Annotated[str | None, Parameter(alias="-p")] = None,
    ssh: str | None = None,
    json: bool = False,
) -> int:
    """Try a site for real, in short jobs, and write the corrections that made it work.

    For example: `hpcflow doctor --cluster pitzer --account PAS1234`

    Parameters
    ----------
    cluster
        A site's name or TOML file. Default: this host's.
    out
        The new site file, if one is needed. Default: SITE-mended.toml, in this folder.
    account
        The account that its jobs are charged to.
    partition
        The partition to try, such as one for debugging. Default: the one that a run would get.
    ssh
        Work through this login host, as HOST or HOST:FOLDER.
    json
        Print JSON.
    """
    report = doctor(cluster=cluster, out=out, account=account, partition=partition, ssh=ssh)
    answer, status = _ANSWERS[report.works]
    if json:
        print(json_module.dumps({"works": report.works, **dataclasses.asdict(report)}, indent=2, default=str))
        return status
    if report.note:
        print(f"\nFor the help desk:\n\n{textwrap.indent(report.note, '  ')}")
    print(f"\n{answer}{', with the changes' * bool(report.changes and report.works is not False)}.")
    if report.site_file:
        print(f"Wrote the changes that worked. Use them with: --cluster {shell_path(report.site_file)}")
    if report.folder:
        print(f"Each trial is a run folder in {shell_path(report.folder)}.")
    return status
