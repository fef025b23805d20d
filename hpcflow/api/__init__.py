"""A module for each public function, and for each command that has no Python twin."""

import os

PathLike = str | os.PathLike[str]
