import json
import os
import tomllib
from pathlib import Path

import jsonschema
import pytest

from hpcflow.findings import InputError
from hpcflow.shipped import SITE_CONFIGS
from hpcflow.sites.loader import load_site, site_files


def site_from(text, name="mine.toml"):
    Path(name).write_bytes(text if isinstance(text, bytes) else text.encode())
    return load_site(name)


@pytest.mark.parametrize("name", sorted(set(site_files()) - {"local"}))
def test_every_shipped_cluster_names_its_sources_and_caveat(name):
    site = load_site(name)
    assert site.name == name
    assert site.sources and site.note and site.as_of


def test_osc_stacks_are_as_osc_documents_them():
    def table(name):
        return {version: (s.python_module, *s.cuda_modules) for version, s in load_site(name).stacks.items()}

    shared = {"1.9.0": ("python/3.6-conda5.2", "cuda/9.2.88"), "2.0.0": ("python/3.7-2019.10", "cuda/10.0.130")}
    assert table("pitzer") == table("pitzer-rhel9") | shared
    assert table("Owens") == {"1.3.0": ("python/3.6", "cuda/8.0.44"), **shared}


def test_a_file_extends_a_shipped_site_key_by_key():
    site = site_from(
        'extends = "owens"\nnote = false\nstacks."1.3.0" = false\ngpu_request = { gres = "gpu:{per_node}" }\n'
        '[node_types.gpu]\ngpus = 4\n[defaults]\naccount = "PAS1"'
    )
    assert (site.node_types["gpu"].gpus, site.node_types["gpu"].cores) == (4, 28)
    assert (site.defaults.account, site.defaults.tensorflow, site.note) == ("PAS1", "1.9.0", None)
    assert list(site.stacks) == ["1.9.0", "2.0.0"]
    assert site.gpu_request == {"gres": "gpu:{per_node}"}


def test_a_file_extends_its_neighbour_wherever_it_is_loaded_from():
    os.mkdir("lab")
    Path("lab/base.toml").write_text('extends = "pitzer"\ntitle = "Lab"')
    assert site_from('extends = "base.toml"', "lab/mine.toml").title == "Lab"


def test_a_users_site_may_take_the_name_of_the_one_it_extends(monkeypatch, tmp_path):
    monkeypatch.setenv("XDG_CONFIG_HOME", str(tmp_path))
    os.makedirs("hpcflow/sites")
    Path("hpcflow/sites/owens.toml").write_text('extends = "owens"\ntitle = "Our Owens"')
    assert load_site("owens").title == "Our Owens"


@pytest.mark.parametrize(("host", "site"), [("pitzer-login02.hpc.osc.edu", "pitzer-rhel9"), ("laptop", "local")])
def test_the_host_name_picks_the_site(monkeypatch, host, site):
    monkeypatch.setattr("socket.gethostname", lambda: host)
    assert load_site(None).name == site


def test_a_file_saved_on_windows_is_the_same_site():
    text = (SITE_CONFIGS / "owens.toml").read_text()
    assert site_from(text.replace("\n", "\r\n").encode("utf-8-sig"), "owens.toml") == load_site("owens")


@pytest.mark.parametrize(
    ("text", "said"),
    [
        ("[node_types.gpu]\ncors = 2", "unknown key node_types.gpu.cors\n  fix: did you mean cores?"),
        ("[MPI]\npmi = 'pmix'", "did you mean mpi?"),
        ("[node_types.gpu]\ncores = -1", "node_types.gpu.cores: -1 should be greater than 0"),
        ('[stacks."1.9.0"]\npython = 3.10', 'stacks."1.9.0".python must be text'),
        ('[stacks."2.4.0"]\npython = "3.8"', 'stacks."2.4.0".build is missing'),
        ('[partitions.serial]\nnode_types = ["standart"]', "did you mean standard?"),
        ('[partitions.serial]\nmax_time = "soon"', "partitions.serial.max_time: 'soon' is not a time limit"),
        ('[mpi]\nmodules = ["a; rm -rf x"]', "is not one module"),
        ('[mpi]\nmodules = "openmpi"', "list in [brackets]"),
        ('[storage]\nscratch = "/x/$(reboot)"', "is not an absolute path"),
        ('title = "a\\nb"', "is not one line"),
        ('title = ""', "as a title must be"),
        ("title = “x”", "line 2"),
        ("#" * 2**20, "limit of 1 MiB"),
    ],
    ids=lambda value: value[:30],
)
def test_a_mistake_is_named_with_its_file_and_key(text, said):
    with pytest.raises(InputError) as refusal:
        site_from(f'extends = "owens"\n{text}')
    assert "mine.toml" in str(refusal.value)
    assert said in str(refusal.value)


@pytest.mark.parametrize(
    ("text", "said"),
    [(b'extends = "mine.toml"', "extends itself"), (b'extends = "owen"', "did you mean owens"), (b"\xff\xfe", "UTF-8")],
)
def test_a_file_that_cannot_be_layered_says_why(text, said):
    with pytest.raises(InputError, match=said):
        site_from(text)


def test_a_mistake_is_reported_in_the_file_that_has_it():
    Path("base.toml").write_text('extends = "owens"\nrates.gpu_huor = 1')
    with pytest.raises(InputError, match=r"base.toml: unknown key rates.gpu_huor\n  fix: did you mean gpu_hour"):
        site_from('extends = "base.toml"')
    with pytest.raises(InputError, match=r"(?s)mine.toml: mpi.family: .*did you mean openmpi"):
        site_from('extends = "owens"\nmpi.family = "OpenMPI"')


def test_the_published_schema_is_current_and_takes_what_hpcflow_takes(cli):
    schema = cli("sites", "schema").json()
    assert schema == json.loads((SITE_CONFIGS.parent / "docs/site.schema.json").read_text())
    valid = jsonschema.Draft202012Validator(schema).is_valid
    assert all(valid(tomllib.loads(path.read_text())) for path in site_files().values())
    assert valid(
        tomllib.loads('extends = "owens"\nstacks."1.3.0" = false\nnode_types.gpu.gpus = 2\nrates.gpu_hour = 1')
    )
    for mistake in (
        'title = "x"',
        'extends = "owens"\nmpi.famly = "mpich"',
        'extends = "owens"\nmpi.modules = ["a b"]',
    ):
        assert not valid(tomllib.loads(mistake))
