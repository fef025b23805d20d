import dataclasses
import json as json_module
import textwrap
from pathlib import Path
from typing import Annotated

from cyclopts import Parameter

from hpcflow.api.doctor import doctor
from hpcflow.cli.switches import Json
from hpcflow.findings import shell_path

_ANSWERS = {
    True: ("Yes: jobs of two nodes work", 0),
    False: ("No: jobs will fail", 1),
    None: ("Cannot tell: some checks gave no answer, but none failed", 3),
}


def command(
    *,
    cluster: str | None = None,
    out: Path | None = None,
    account: Annotated[str | None, Parameter(alias="-A")] = None,
    partition: Annotated[str | None, Parameter(alias="-p")] = None,
    ssh: str | None = None,
    json: Json = False,
) -> int:
    """Test a cluster with short jobs, and fix its site file if necessary.

    If a check fails, hpcflow tries other settings. It writes the settings that worked to a new site file.

    For example: `hpcflow doctor --cluster pitzer --account PAS1234`

    Parameters
    ----------
    cluster
        The name of a cluster, or the path of a site file. Default: the cluster that you are logged in to.
    out
        Where to write the new site file, if one is needed. Default: `SITE-mended.toml` in the current folder.
    account
        The Slurm account that pays for the test jobs.
    partition
        The partition to test, such as a debug partition. Default: the partition that a run would use.
    ssh
        Run the test from this computer, through a login node. Give `HOST` or `HOST:FOLDER`.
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
        print(f"The run folders of the tests are in {shell_path(report.folder)}.")
    return status
