"""A conda environment of the user's, by name or path. Unlike a virtual one, it has to be activated."""

from typing import Any

from hpcflow.bash import quoting
from hpcflow.environments.venv import Venv


class Conda(Venv):
    def stored(self) -> dict[str, Any]:
        return {"conda": self.place}

    def preparation(self) -> list[str]:
        return [
            'command -v conda > /dev/null || fail "there is no conda command" '
            '"name the module that has it, with --module"',
            'eval "$(conda shell.bash hook)"',
        ]

    def location(self, key: str) -> list[str]:
        failing = 'fail "conda could not activate the environment" "see: conda env list"'
        return [f"conda activate {quoting.path(self.place)} || {failing}", "environment=$CONDA_PREFIX"]
