"""Builds the manual as a site: sphinx-build --fail-on-warning docs site"""

import re
from typing import Any

project = html_title = "hpcflow"
extensions = ["myst_parser"]
html_theme = "furo"
html_show_copyright = False
myst_heading_anchors = 4
# Without this, "--nodes" in a sentence would be shown with one long dash.
smartquotes = False
highlight_language = "text"


def _add_navigation(_: Any, name: str, source: list[str]) -> None:
    """An index page is a plain list of links, which reads well in the repository. The site's menu is made from it.

    A page that no index lists is in no menu, and Sphinx warns of that.
    """
    if name.rpartition("/")[2] == "index":
        listed = r"\w[\w-]*/index" if name == "index" else r"\w[\w-]*"
        pages = dict.fromkeys(re.findall(rf"\]\(({listed})\.md\)", source[0]))
        source[0] += "\n".join(["", "```{toctree}", ":hidden:", "", *pages, "```", ""])


def setup(app: Any) -> None:
    app.connect("source-read", _add_navigation)
