from typing import Literal

from hpcflow.cli import app


def command(shell: Literal["bash", "zsh", "fish"], /) -> None:
    """Print a script that lets the Tab key complete commands and options.

    Save the script to a file. Then `source` that file in the start-up file of your shell, such as `~/.bashrc`.

    For example: `hpcflow completion bash > ~/.hpcflow-completion.bash`

    Parameters
    ----------
    shell
        The shell that you use.
    """
    print(app.generate_completion(shell=shell))
