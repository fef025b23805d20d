"""Makes docs/reference/failure-causes.md from the tables that `why` uses: `python tools/failure_causes_page.py`."""

import pages

from hpcflow.logfiles.signatures import causes

PAGE = pages.REFERENCE / "failure-causes.md"


def page() -> str:
    listed: list[str] = []

    def table(names: str) -> str:
        listed.extend(names.split())
        return pages.table("cause, meaning", ([f"`{name}`", causes()[name].says] for name in names.split()))

    text = pages.from_template(PAGE, table=table)
    pages.require_same(causes(), listed, f"{PAGE.name}.j2")
    return text


if __name__ == "__main__":
    PAGE.write_text(page(), encoding="utf-8")
