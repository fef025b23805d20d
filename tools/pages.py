"""What the generated pages of docs/reference/ share: a template of prose in this folder, and tables."""

from collections.abc import Iterable, Sequence
from pathlib import Path

import jinja2
import markdown_pieces

TOOLS = Path(__file__).resolve().parent
REFERENCE = TOOLS.parent / "docs" / "reference"


def table(headings: str, rows: Iterable[Sequence[object]]) -> str:
    return markdown_pieces.table(headings.split(", "), ([str(cell or "") for cell in row] for row in rows))


def from_template(page: Path, **values: object) -> str:
    source = (TOOLS / f"{page.name}.j2").read_text(encoding="utf-8")
    template: jinja2.Template = jinja2.Template(source, keep_trailing_newline=True, undefined=jinja2.StrictUndefined)
    return template.render(**values)


def require_same(in_code: Iterable[str], on_page: Iterable[str], where: str) -> None:
    if differing := set(in_code) ^ set(on_page):
        raise ValueError(f"the code and tools/{where} do not both have: {', '.join(sorted(differing))}")
