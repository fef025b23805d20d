"""A file past its limit is refused without being read."""

from pathlib import Path

import pytest


@pytest.mark.parametrize(
    ("huge", "command"),
    [
        ("site.toml", "render mnist --cluster site.toml"),
        ("hpcflow.toml", "render mnist"),
        ("requirements.txt", "render work.py --requirements requirements.txt"),
        ("points.csv", "sweep work.py --settings points.csv"),
        ("job.sh", "lint job.sh"),
        ("work.py", "render work.py"),
        (".gitignore", "render work.py"),
        ("work.py", "map work.py --inputs list.txt"),
        ("list.txt", "map work.py --inputs list.txt"),
    ],
)
def test_a_file_of_a_terabyte_gets_one_message(cli, huge, command):
    Path("work.py").write_text("def process(path): pass")
    Path("list.txt").write_text("a")
    with Path(huge).open("w") as file:
        file.truncate(2**40)
    result = cli(*command.split())
    assert (result.returncode, "limit" in result.stderr) == (2, True), result.stderr
    assert not Path("hpcflow-runs").exists()
