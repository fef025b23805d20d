import json as json_module
import sys
from pathlib import Path

from hpcflow.api import lint
from hpcflow.cli.switches import Json


def command(file: Path, /, *, cluster: str | None = None, json: Json = False) -> int:
    """Check any Slurm batch script for mistakes.

    hpcflow does not run or change the script. The exit status is 1 if the script has an error.

    For example: `hpcflow lint job.sh --cluster owens`

    Parameters
    ----------
    file
        The batch script to check.
    cluster
        Also check the script against the limits and modules of this cluster.
    """
    findings = lint.lint(file, cluster=cluster)
    if json:
        fields = ("rule", "line", "severity", "message", "fix")
        print(json_module.dumps([{name: getattr(found, name) for name in fields} for found in findings], indent=2))
    elif findings:
        for found in findings:
            text = f"{file}:{found.line}: {found.severity}: {found.message} [{found.rule}]\n  fix: {found.fix}"
            print("".join(char if char.isprintable() or char in "\n\t" else ascii(char)[1:-1] for char in text))
    else:
        print(f"{file}: no problems were found.", file=sys.stderr)
    return int(any(found.severity == "error" for found in findings))
