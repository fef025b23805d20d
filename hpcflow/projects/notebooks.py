"""Reads a Jupyter notebook's code."""

import json
import re
from pathlib import Path
from typing import NamedTuple

from hpcflow.findings import InputError
from hpcflow.text_files import read_text

LIMIT_MIB = 50


class Cell(NamedTuple):
    code: str
    is_parameters: bool


def cells(path: Path) -> list[Cell]:
    fix = "open it in Jupyter, and save it again"
    try:
        notebook = json.loads(read_text(path, LIMIT_MIB))
        if notebook.get("nbformat") != 4:
            raise InputError("notebook", f"{path} is not in version 4 of the notebook format", fix)
        about = notebook.get("metadata", {})
        language = about.get("kernelspec", {}).get("language") or about.get("language_info", {}).get("name") or "python"
        found = [
            Cell("".join(cell["source"]), "parameters" in cell.get("metadata", {}).get("tags", []))
            for cell in notebook["cells"]
            if cell["cell_type"] == "code"
        ]
    except json.JSONDecodeError as failure:
        raise InputError(
            "notebook", f"{path}, line {failure.lineno}: it is not a notebook: {failure.msg}", fix
        ) from None
    except (AttributeError, KeyError, TypeError, RecursionError):
        raise InputError("notebook", f"{path} is JSON, but has no notebook cells", fix) from None
    if "python" not in str(language).lower():
        raise InputError("notebook", f"{path} is a notebook in {language}, not Python", "start it with --exec")
    return found


def as_python(cell: Cell) -> str:
    """Without IPython's own commands."""
    if re.match(r"\s*%%(?!time|capture)", cell.code):
        return ""
    return re.sub(r"(?m)^([ \t]*)(\w+[ \t]*=[ \t]*)?[%!](?![ =]\W).*", r"\1pass", cell.code.replace("\r\n", "\n"))
