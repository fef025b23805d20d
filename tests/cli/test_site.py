"""The manual builds as a site. Any warning, such as that of a broken link, is a failure."""

import functools
import http.server
import shutil
import subprocess
import sys
import threading
from pathlib import Path

import pytest
from support import ROOT


def build(source, site):
    command = [sys.executable, "-m", "sphinx", "--quiet", "--fail-on-warning", source, site]
    return subprocess.run(command, capture_output=True, text=True)


@pytest.fixture(scope="module")
def built(tmp_path_factory):
    site = tmp_path_factory.mktemp("site")
    return site, build(ROOT / "docs", site)


def test_the_manual_builds_with_no_broken_link_and_no_page_left_out(built):
    assert (built[1].returncode, built[1].stderr) == (0, "")


def test_a_broken_link_and_a_page_that_no_index_lists_fail_the_build():
    shutil.copy(ROOT / "docs/conf.py", ".")
    Path("index.md").write_text("# Start\n\n[a](gone.md), [b](lost.md#no-such-heading)\n")
    Path("lost.md").write_text("# Lost\n")
    result = build(".", "site")
    assert result.returncode != 0
    for complaint in "gone", "no-such-heading", "isn't included in any toctree":
        assert complaint in result.stderr


def test_search_leads_to_the_guide(built, chromium):
    handler = functools.partial(http.server.SimpleHTTPRequestHandler, directory=built[0])
    with http.server.ThreadingHTTPServer(("127.0.0.1", 0), handler) as server, chromium.new_page() as page:
        threading.Thread(target=server.serve_forever, daemon=True).start()
        try:
            page.goto(f"http://127.0.0.1:{server.server_port}/index.html")
            page.fill("input[name=q]", "time limit")
            page.press("input[name=q]", "Enter")
            page.locator("#search-results a[href^='how-to/survive-time-limits']").first.click()
            assert "--resumable" in page.inner_text("article")
        finally:
            server.shutdown()
