import os
from pathlib import Path

import pytest

from hpcflow.config import with_defaults
from hpcflow.findings import InputError


def test_flags_beat_variables_beat_the_project_beats_the_user(monkeypatch, tmp_path):
    monkeypatch.setenv("XDG_CONFIG_HOME", str(tmp_path / "config"))
    os.makedirs("config/hpcflow")
    os.makedirs("project/deep")
    Path("config/hpcflow/config.toml").write_text('account = "user"\npartition = "user"\njob-name = "user"\nnodes = 1')
    Path("project/hpcflow.toml").write_text(
        'partition = "project"\nJob_Name = "project"\nnodes = 2\ncluster = "s.toml"'
    )
    monkeypatch.chdir("project/deep")
    monkeypatch.setenv("HPCFLOW_JOB_NAME", "variable")
    monkeypatch.setenv("HPCFLOW_NODES", "3")
    options = with_defaults({"nodes": 4, "account": None})
    assert (options.account, options.partition, options.job_name, options.nodes) == ("user", "project", "variable", 4)
    assert options.cluster == str(tmp_path / "project" / "s.toml")


def test_the_sandboxs_leave_to_use_the_cpu_is_not_stored(monkeypatch):
    monkeypatch.setenv("HPCFLOW_ALLOW_CPU", "1")
    assert with_defaults({}).allow_cpu is False


@pytest.mark.parametrize(
    ("text", "said"),
    [("acount = 'x'", "did you mean account"), ("nodes = 0", "nodes"), ("job-name='a'\njob_name='b'", "twice")],
)
def test_a_bad_setting_names_its_file(text, said):
    Path("hpcflow.toml").write_text(text)
    with pytest.raises(InputError, match=rf"(?s)hpcflow\.toml.*{said}"):
        with_defaults({})


def test_a_bad_variable_is_named(monkeypatch):
    monkeypatch.setenv("HPCFLOW_TIME", "soon")
    with pytest.raises(InputError, match="HPCFLOW_TIME"):
        with_defaults({})
