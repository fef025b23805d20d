from typing import Literal

from hpcflow.cli import app


def command(shell: Literal["bash", "zsh", "fish"], /) -> None:
    """Print a script that completes commands and options in your shell. Save it, and source it from the shell's own.

    For example: `hpcflow completion bash > ~/.hpcflow-completion.bash`
    """
    print(app.generate_completion(shell=shell))
