"""The switches that commands share. They are apart from `options.py`, so that a command need not load pydantic."""

from typing import Annotated

from cyclopts import Parameter

Json = Annotated[bool, Parameter(help="Print the result as JSON.")]
Wait = Annotated[
    bool, Parameter(help="Wait until the job ends, then print its summary. hpcflow always waits for a local run.")
]
