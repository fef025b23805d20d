"""A virtual environment of the user's, which is used as it is."""

import contextlib
import os
from typing import Any

from hpcflow.bash import quoting
from hpcflow.compat.observation import observe
from hpcflow.environments.environment import Contents, Environment, Observed, import_checks
from hpcflow.findings import InputError


class Venv(Environment):
    called = "your environment"

    def __init__(self, place: str) -> None:
        self.place = place

    def stored(self) -> dict[str, Any]:
        return {"venv": self.place}

    def look(self) -> Observed | None:
        """It may not be on this machine, or run only under its modules."""
        with contextlib.suppress(InputError):
            return observe(os.path.expanduser(f"{self.place}/bin/python"))
        return None

    def location(self, key: str) -> list[str]:
        return [f"environment={quoting.path(self.place)}"]

    def setup(self, contents: Contents) -> list[str]:
        return [import_checks(contents.imports, "$environment has no {}")]
