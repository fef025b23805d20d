import sys

from hpcflow.api import starting
from hpcflow.cli.options import Arguments, Flags, Out, given
from hpcflow.runs.folder import RunFolder


def command(workload: str, /, *args: Arguments, flags: Flags = None, out: Out = None) -> None:
    """Write a run folder. Needs no Slurm, and builds nothing.

    For example: `hpcflow render mnist --cluster owens --nodes 2 --out myrun`

    Parameters
    ----------
    workload
        mnist, resnet50, finetune, or a script.
    """
    folder = RunFolder(starting.render(workload, args, out=out, **given(flags)).path)
    print(folder.path)
    if folder.plan.cloud:
        from hpcflow.backends import clouds

        print(f"This would be sent:\n{clouds.preview(folder)}", file=sys.stderr)
    if folder.plan.scheduler != "slurm":
        advice = f"Start it with: hpcflow run {folder.shell_path}"
    else:
        advice = (
            f"On {folder.plan.site_title}'s login node, go into it, run `bash setup.sh` once, then `sbatch job.txt`."
        )
    print(advice, file=sys.stderr)
