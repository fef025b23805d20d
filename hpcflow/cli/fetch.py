import sys

from hpcflow.api.fetch import fetch
from hpcflow.cli.options import RunName
from hpcflow.cli.tables import size_in_words
from hpcflow.findings import shell_path


def command(run: RunName = None, /, *patterns: str) -> None:
    """Download the models, checkpoints and other files of a run from its cluster or cloud.

    hpcflow puts the files in the run folder on this computer.

    For example: `hpcflow fetch myrun '*.keras'`

    Parameters
    ----------
    patterns
        Names of files or folders. You can use the wildcards `*` and `?`. Default: everything that the job wrote.
    """
    if paths := fetch(run, patterns):
        print(*map(shell_path, paths), sep="\n")
        print(f"{len(paths):,} file(s), {size_in_words(sum(path.stat().st_size for path in paths))}.", file=sys.stderr)
